// The big canvas: what part of the world it shows, and how the pointer changes that.
import { drawCross } from "./agents.js";

const CLOSE = 17; // pixels to a tile, from which faces and bars can be read

/** A scale with whole pixels to a tile, at which the land is copied and need not be resampled. */
const crisp = (scale, round) => Math.max(1, round(scale * devicePixelRatio)) / devicePixelRatio;

export class Stage {
  /** `onClick` gets a place in tiles. */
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

  look(change) {
    Object.assign(this, { fitted: null, stale: true }, change);
  }

  resize() {
    this.canvas.width = Math.round(this.canvas.clientWidth * devicePixelRatio);
    this.canvas.height = Math.round(this.canvas.clientHeight * devicePixelRatio);
    this.stale = true;
    if (this.fitted) this.fit(this.fitted);
  }

  fit(box) {
    clearTimeout(this.settling);
    const { left, top, right, bottom } = box;
    const { clientWidth, clientHeight } = this.canvas;
    const scale = Math.min(clientWidth / (right - left + 0.5), clientHeight / (bottom - top + 0.5));
    const centre = { x: (left + right) / 2, y: (top + bottom) / 2 };
    this.look({ ...centre, scale: crisp(scale, Math.floor), following: false, fitted: box });
  }

  /** Zoom about the pointer, or about the agent that is followed. */
  zoom(factor, pointer) {
    if (factor === 1) return;
    this.rescale(Math.max(1 / devicePixelRatio, Math.min(this.scale * factor, 96)), pointer);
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
    const share = 1 - Math.exp(-4 * seconds);
    this.look({ x: this.x + (x - this.x) * share, y: this.y + (y - this.y) * share });
  }

  clear(colour) {
    this.pen.resetTransform();
    this.pen.fillStyle = colour;
    this.pen.fillRect(0, 0, this.canvas.width, this.canvas.height);
  }

  /** `selected` is the slot of the followed agent while it lives, and `grave` its grave after. */
  drawWorld(moment, terrain, overlay, selected, grave) {
    const { pen, canvas } = this;
    const { world, colours } = moment.scene;
    const pixels = Math.fround(this.scale * devicePixelRatio);
    const land = terrain.paint(moment.frame.tiles, pixels);
    const corner = [canvas.width / 2 - this.x * pixels, canvas.height / 2 - this.y * pixels];
    this.clear(colours.terrain.at(-1));
    pen.setTransform(pixels, 0, 0, pixels, ...corner.map(Math.round));
    pen.imageSmoothingEnabled = terrain.pixels !== pixels;
    pen.drawImage(land, 0, 0, world.width, world.height);
    pen.imageSmoothingEnabled = false;
    if (overlay) pen.drawImage(overlay, 0, 0);
    moment.draw(pen, this.scale >= CLOSE);
    if (grave) drawCross(pen, colours.ink, grave.column + 0.5, grave.row + 0.5, 0.36);
    if (selected === null) return;
    const [x, y] = moment.place(selected);
    const reach = world.radius + 0.5;
    pen.strokeStyle = colours.ink;
    pen.lineWidth = 1.5 / this.scale;
    pen.beginPath();
    pen.arc(x, y, 1.2, 0, 2 * Math.PI);
    pen.roundRect(x - reach, y - reach, 2 * reach, 2 * reach, 0.4);
    pen.stroke();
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
