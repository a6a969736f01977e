// Ties a source of frames to the stage, the panel and the controls.
import { Moment } from "./agents.js";
import { Followed } from "./followed.js";
import { Overlay } from "./overlay.js";
import { Panel, byId, write } from "./panel.js";
import { Live, Replay } from "./sources.js";
import { Stage } from "./stage.js";
import { Terrain } from "./terrain.js";

const SLOWEST_MOVE = 0.3; // seconds
const FOLLOW_SCALE = 24;

class Viewer {
  controls = { paused: false, speed: 8 };
  followed = null;
  status = { link: "", frames: "" };
  stage = new Stage(byId("stage"), (place) => this.selectNear(place));

  /** The slot of the followed agent, while it lives. */
  get selected() {
    return this.followed?.livesIn(this.frame) ? this.followed.slot : null;
  }

  /** Drop all that came from another server. */
  forget() {
    Object.assign(this, { scene: null, frame: null, followed: null });
    this.setNote("");
    this.setStatus({ frames: "Waiting for the first tick…" });
  }

  setScene(scene) {
    if (JSON.stringify(scene) === JSON.stringify(this.scene)) return;
    Object.assign(this, { scene, panel: new Panel(scene), frame: null, followed: null });
    this.terrain = scene.world && new Terrain(scene);
    this.overlay = scene.world && new Overlay(scene);
  }

  setNote(text) {
    byId("note").textContent = text;
  }

  /** What is wrong with the `link` to the server goes before what is wrong with the `frames`. */
  setStatus(change) {
    const { link, frames } = Object.assign(this.status, change);
    write(byId("status"), link || frames);
  }

  enableControls(enabled) {
    for (const id of ["pause", "step", "speed"]) byId(id).disabled = !enabled;
  }

  setControls(controls) {
    this.controls = controls;
    byId("pause").textContent = controls.paused ? "Play" : "Pause";
    byId("speed").value = controls.speed;
  }

  show(frame) {
    const last = this.frame;
    this.before = last && frame.tick[0] === last.tick[0] + 1 ? last : frame;
    Object.assign(this, { frame, progress: this.before === frame ? 1 : 0, isNew: true });
    const isBlind = !this.scene.world && !frame.png.length;
    this.setStatus({ frames: isBlind ? "This environment draws no pictures (render_mode='rgb_array')." : "" });
    if (this.scene.world && !last) this.fit();
    this.followed?.see(frame);
    if (!frame.png.length) return;
    const order = (this.requested = (this.requested ?? 0) + 1);
    createImageBitmap(new Blob([frame.png])).then((picture) => {
      if (order < this.decoded) return picture.close();
      this.picture?.close();
      Object.assign(this, { picture, decoded: order });
      this.stage.stale = true;
    });
  }

  fit() {
    if (this.terrain && this.frame) this.stage.fit(this.terrain.land(this.frame.tiles));
  }

  moment() {
    return new Moment(this.scene, this.frame, this.before, this.progress);
  }

  selectNear([x, y]) {
    if (!this.frame?.alive) return;
    const moment = this.moment();
    let [nearest, least] = [null, Math.max(1, 16 / this.stage.scale)];
    this.frame.alive.forEach((alive, slot) => {
      const [agentX, agentY] = moment.place(slot);
      const distance = Math.hypot(agentX - x, agentY - y);
      if (alive && distance < least) [nearest, least] = [slot, distance];
    });
    this.select(nearest);
  }

  select(slot) {
    Object.assign(this, { followed: slot === null ? null : new Followed(this.frame, slot), isNew: true });
    this.stage.following = slot !== null;
    if (slot !== null) this.stage.look({ scale: Math.max(this.stage.scale, FOLLOW_SCALE) });
  }

  /** Let `seconds` pass, and draw if anything has changed. */
  draw(seconds) {
    const { stage, frame, followed, selected } = this;
    if (!frame) return;
    const grave = followed?.graveIn(frame);
    const moves = this.progress < 1;
    const rate = Math.max(this.controls.speed || 1000, 1 / SLOWEST_MOVE);
    this.progress = Math.min(1, this.progress + seconds * rate);
    if (selected !== null) stage.follow(this.moment().place(selected), seconds);
    else if (grave) stage.follow([grave.column + 0.5, grave.row + 0.5], seconds);
    if (!(moves || this.isNew || stage.stale)) return;
    if (this.scene.world) {
      const kind = byId("overlay").value;
      const overlay = kind === "none" ? null : this.overlay.paint(kind);
      stage.drawWorld(this.moment(), this.terrain, overlay, selected, grave);
      this.panel.showScale(overlay && this.overlay.key);
    } else if (this.picture) stage.drawPicture(this.picture);
    if (this.isNew) this.panel.show(frame, followed, this.terrain);
    this.isNew = stage.stale = false;
  }
}

// Global, for the console and for scripts that drive the page.
const viewer = (window.viewer = new Viewer());
const recording = byId("recording");
const source = (viewer.source = recording
  ? await Replay.open(viewer, JSON.parse(recording.textContent))
  : new Live(viewer));

const keys = {
  " ": (byId("pause").onclick = () => source.order({ paused: !viewer.controls.paused })),
  ArrowRight: (byId("step").onclick = () => source.order({ step: 1 })),
  ArrowLeft: (byId("back").onclick = () => source.order({ step: -1 })),
  Escape: (byId("release").onclick = () => viewer.select(null)),
  f: (byId("fit").onclick = () => viewer.fit()),
  F: () => viewer.fit(),
  "+": () => viewer.stage.zoom(1.25),
  "=": () => viewer.stage.zoom(1.25), // the same key as +, without Shift
  "-": () => viewer.stage.zoom(0.8),
};
byId("speed").onchange = ({ target }) => source.order({ speed: Number(target.value) });
byId("overlay").onchange = () => (viewer.stage.stale = true);
document.onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || !keys[event.key]) return;
  event.preventDefault();
  // A menu keeps the focus after a choice, and some browsers would let it act on the key too.
  if (event.target.matches("select")) event.target.blur();
  keys[event.key]();
};

let then = performance.now();
requestAnimationFrame(function animate(now) {
  const seconds = Math.max(0, Math.min((now - then) / 1000, 0.25));
  then = now;
  source.advance(seconds);
  viewer.draw(seconds);
  requestAnimationFrame(animate);
});
