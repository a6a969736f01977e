// The big canvas: what part of the world it shows, and how the pointer changes that.
import { Ground } from "./ground.js";

const FOLLOW_SCALE = 24; // pixels to an agent's width, at least
const LARGEST_SCALE = 320;
const GLIDE = 4; // how fast the view catches up, per second

/** A scale with whole pixels to a cell, at which the ground is copied and need not be resampled. */
const crisp = (scale, round) => Math.max(1, round(scale * devicePixelRatio)) / devicePixelRatio;

export class Stage {
  /** `onClick` gets a place in cells. */
  constructor(canvas, onClick) {
    Object.assign(this, { canvas, x: 0, y: 0, scale: 10, following: false, fitted: null, stale: true });
    this.pen = canvas.getContext("2d", { alpha: false });
    new ResizeObserver(() => this.resize()).observe(canvas);
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      const { offsetX, offsetY } = event; // some browsers forget them once the event is over
      this.zoom(Math.exp(-event.deltaY * (event.deltaMode ? 0.05 : 0.002)), { offsetX, offsetY });
    }, { passive: false });

    let drag = null;
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      drag = { from: event, x: this.x, y: this.y, moved: false };
    };
    canvas.onpointermove = (event) => {
      if (!drag) return;
      const [right, down] = [event.clientX - drag.from.clientX, event.clientY - drag.from.clientY];
      drag.moved ||= Math.hypot(right, down) > 4;
      if (!drag.moved) return;
      this.following = false;
      this.look({ x: drag.x - right / this.scale, y: drag.y - down / this.scale });
    };
    canvas.onpointerup = (event) => {
      if (drag && !drag.moved) onClick(this.placeOf(event));
      drag = null;
    };
    canvas.onpointercancel = () => (drag = null);
  }

  setArtist(artist) {
    Object.assign(this, { artist, ground: new Ground(artist) });
  }

  /** Zoom in on an agent's `mark` if it is small. A view that shows all, and large enough, stays. */
  setFollowing(follows, mark) {
    const scale = crisp(FOLLOW_SCALE / Math.max(mark?.look.size ?? 1, 1), Math.ceil);
    if (mark && this.scale < (this.fitted ? scale / 2 : scale)) this.look({ scale });
    this.following = follows && !this.fitted;
  }

  look(change) {
    Object.assign(this, { fitted: null, stale: true }, change);
  }

  resize() {
    this.canvas.width = Math.round(this.canvas.clientWidth * devicePixelRatio);
    this.canvas.height = Math.round(this.canvas.clientHeight * devicePixelRatio);
    this.stale = true;
    if (this.fitted) this.fit(this.fitted);
  }

  /** Show a box, or with `seconds` glide toward that. */
  fit(box, seconds = Infinity) {
    clearTimeout(this.settling);
    const { left, top, right, bottom } = box;
    const { clientWidth, clientHeight } = this.canvas;
    const scale = Math.min(clientWidth / (right - left + 0.3), clientHeight / (bottom - top + 0.3));
    const goal = { x: (left + right) / 2, y: (top + bottom) / 2, scale: crisp(scale, Math.floor) };
    const gaps = Object.entries(goal).map(([key, value]) => [key, value - this[key]]);
    if (seconds < Infinity && gaps.every(([, gap]) => !gap)) return;
    const rest = (gap) => (Math.abs(gap) < 0.02 ? 0 : gap * Math.exp(-GLIDE * seconds));
    const near = Object.fromEntries(gaps.map(([key, gap]) => [key, goal[key] - rest(gap)]));
    this.look({ ...near, following: false, fitted: box });
  }

  /** Zoom about the pointer, or about the agent that is followed. */
  zoom(factor, pointer) {
    if (factor === 1) return;
    this.following ||= Boolean(this.fitted) && this.hasMark;
    this.rescale(Math.max(1 / devicePixelRatio, Math.min(this.scale * factor, LARGEST_SCALE)), pointer);
    // Rounding to the nearest would undo a small step, so it goes on the way it was going.
    const onward = factor > 1 ? Math.ceil : Math.floor;
    clearTimeout(this.settling);
    this.settling = setTimeout(() => this.rescale(crisp(this.scale, onward), pointer), 200);
  }

  rescale(scale, pointer) {
    const [x, y] = pointer && !this.following ? this.placeOf(pointer) : [this.x, this.y];
    const kept = this.scale / scale;
    this.look({ scale, x: x + (this.x - x) * kept, y: y + (this.y - y) * kept });
  }

  placeOf({ offsetX, offsetY }) {
    const { clientWidth, clientHeight } = this.canvas;
    return [this.x + (offsetX - clientWidth / 2) / this.scale, this.y + (offsetY - clientHeight / 2) / this.scale];
  }

  /** Glide toward an agent's place. */
  follow([x, y], seconds) {
    if (!this.following || Math.hypot(x - this.x, y - this.y) < 0.01) return;
    const share = 1 - Math.exp(-GLIDE * seconds);
    this.look({ x: this.x + (x - this.x) * share, y: this.y + (y - this.y) * share });
  }

  clear(colour) {
    this.pen.resetTransform();
    this.pen.fillStyle = colour;
    this.pen.fillRect(0, 0, this.canvas.width, this.canvas.height);
  }

  /** `selected` is the slot of the followed agent while it lives, and `grave` its last place after. */
  drawScene(moment, overlay, selected, grave) {
    const { pen, canvas, artist, ground, scale } = this;
    const { scene } = moment.frame;
    const pixels = Math.fround(scale * devicePixelRatio);
    const corner = [canvas.width / 2 - (this.x + 0.5) * pixels, canvas.height / 2 - (this.y + 0.5) * pixels];
    this.clear(scene.background);
    pen.setTransform(pixels, 0, 0, pixels, ...corner.map((part) => Math.round(part) + pixels / 2));
    const tiles = scene.tiles && ground.paint(scene, pixels);
    pen.imageSmoothingEnabled = ground.pixels !== pixels;
    if (tiles) pen.drawImage(tiles, -0.5, -0.5, scene.width, scene.height);
    pen.imageSmoothingEnabled = false;
    if (overlay) pen.drawImage(overlay, -0.5, -0.5);
    if (grave) artist.outline(pen, { shape: "dot", size: 1 }, grave[1], grave[0], scale);
    const mark = moment.agents.get(selected);
    this.hasMark = Boolean(mark);
    if (mark) artist.outline(pen, { shape: "dot", size: 1.15 * mark.look.size + 8 / scale }, mark.x, mark.y, scale);
    if (mark?.sight) artist.outline(pen, mark.sight, mark.x, mark.y, scale);
    moment.draw(pen, artist, scale, selected);
  }

  /** What is within an agent's sight, on a square canvas of its own. Call `drawScene` first. */
  drawSight(canvas, moment, { x, y, sight, key }) {
    const [pen, { scene }, pixels] = [canvas.getContext("2d"), moment.frame, canvas.width / sight.size];
    pen.reset();
    pen.setTransform(canvas.width, 0, 0, canvas.width, canvas.width / 2, canvas.width / 2);
    pen.clip(this.artist.shapes[sight.shape][0].path);
    this.artist.shape(pen, { shape: "flat", colour: scene.background, size: 1 }, 0, 0);
    pen.scale(1 / sight.size, 1 / sight.size);
    pen.translate(-x, -y);
    if (scene.tiles) pen.drawImage(this.ground.canvas, -0.5, -0.5, scene.width, scene.height);
    moment.draw(pen, this.artist, pixels / 2, key);
  }

  drawPicture(picture) {
    const { width, height } = this.canvas;
    const scale = Math.min(width / picture.width, height / picture.height);
    const [across, down] = [picture.width * scale, picture.height * scale];
    this.clear("#0e1015");
    this.pen.imageSmoothingEnabled = scale < 2;
    this.pen.drawImage(picture, (width - across) / 2, (height - down) / 2, across, down);
  }
}
