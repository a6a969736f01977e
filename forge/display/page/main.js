// Ties a source of frames to the stage, the panels and the controls.
import { AgentPanel } from "./agent.js";
import { Artist } from "./artist.js";
import { byId, write } from "./dom.js";
import { FollowedLife, FollowedSlot } from "./followed.js";
import { fromBase64 } from "./frames.js";
import { Overlay } from "./overlay.js";
import { Panel } from "./panel.js";
import { Moment } from "./scene.js";
import { Seat } from "./seat.js";
import { Live, Replay } from "./sources.js";
import { Stage } from "./stage.js";

const SLOWEST_MOVE = 0.3; // seconds
const QUICKEST_ANSWER = 0.12; // the same for a person who plays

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
    Object.assign(this, { setup: null, frame: null, followed: null });
    this.setNote("");
    this.setStatus({ frames: "Waiting for the first tick…" });
  }

  setUp(setup) {
    if (JSON.stringify(setup) === JSON.stringify(this.setup)) return;
    const artist = new Artist(setup);
    const panel = new Panel(setup, artist);
    const seat = Number.isInteger(setup.seat) ? new Seat(setup.seat, (order) => this.source.order(order)) : null;
    Object.assign(this, { setup, panel, seat, overlay: new Overlay(setup), frame: null, followed: null });
    this.agentPanel = new AgentPanel(setup, panel, (...choice) => seat.click(...choice));
    this.stage.setArtist(artist);
    document.body.classList.toggle("playing", Boolean(seat));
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
    for (const id of ["pause", "step", "speed", "turns"]) byId(id).disabled = !enabled;
  }

  setControls(controls) {
    Object.assign(this, { controls, isNew: true });
    byId("pause").textContent = controls.paused ? "Play" : "Pause";
    byId("speed").value = controls.speed;
    byId("turns").checked = controls.turns;
  }

  show(frame) {
    const [last, { scene }] = [this.frame, frame];
    this.before = last && !last.verdict && frame.tick === last.tick + 1 ? last : frame;
    Object.assign(this, { frame, progress: this.before === frame ? 1 : 0, isNew: true });
    this.setStatus({ frames: "" });
    if (scene && String(scene.size) !== String(last?.scene?.size)) this.fit();
    if (!last && (this.seat || !scene?.agents.size)) this.select(this.seat?.slot ?? 0);
    this.followed?.see(frame);
    if (!frame.picture) return;
    const order = (this.requested = (this.requested ?? 0) + 1);
    createImageBitmap(new Blob([fromBase64(frame.picture)])).then((picture) => {
      if (order < this.decoded) return picture.close();
      this.picture?.close();
      Object.assign(this, { picture, decoded: order });
      this.stage.stale = true;
    });
  }

  fit() {
    if (this.frame?.scene?.hasCells) this.stage.fit(this.frame.scene.focus);
  }

  moment() {
    return new Moment(this.frame, this.before, this.progress);
  }

  selectNear([x, y]) {
    if (!this.frame?.scene?.agents.size) return;
    this.select(this.moment().agentAt(x, y, Math.max(0.3, 12 / this.stage.scale), this.selected));
  }

  /** Follow the next living agent, or with a `step` of -1 the one before. */
  selectNext(step) {
    const living = this.frame?.alive.flatMap((alive, slot) => (alive ? [slot] : [])) ?? [];
    if (step < 0) living.reverse();
    const from = this.followed?.slot ?? -step * Infinity;
    this.select(living.find((slot) => step * slot > step * from) ?? living[0] ?? null);
  }

  /** Follow a slot. With null nobody is followed, or the person's own agent. */
  select(slot) {
    if (!this.frame) return;
    slot ??= this.seat?.slot ?? null;
    const isLife = this.setup.persistent && slot !== this.seat?.slot && this.frame.alive[slot];
    this.followed = slot === null ? null : new (isLife ? FollowedLife : FollowedSlot)(slot, this.frame);
    this.isNew = true;
    this.stage.setFollowing(slot !== null, this.frame.scene?.agents.get(slot));
  }

  /** Let `seconds` pass, and draw if anything has changed. */
  draw(seconds) {
    const { stage, frame, followed } = this;
    if (!frame) return;
    const moves = this.progress < 1;
    const rate = Math.max(this.controls.speed || 1000, 1 / (this.seat ? QUICKEST_ANSWER : SLOWEST_MOVE));
    this.progress = Math.min(1, this.progress + seconds * rate);
    if (this.isNew) {
      this.panel.show(frame, followed);
      this.agentPanel.show(frame, followed, this.controls);
      this.seat?.show(frame, this.controls);
    }
    if (frame.scene?.hasCells) this.drawScene(seconds, moves || this.isNew);
    else if (this.picture && stage.stale) stage.drawPicture(this.picture);
    this.isNew = stage.stale = false;
  }

  drawScene(seconds, hasChanged) {
    const { stage, selected } = this;
    const moment = this.moment();
    const [mark, grave] = [moment.agents.get(selected), this.followed?.graveIn(this.frame)?.place];
    if (stage.fitted) stage.fit(this.frame.scene.focus, seconds);
    else if (mark || grave) stage.follow(mark ? [mark.x, mark.y] : [grave[1], grave[0]], seconds);
    if (!(hasChanged || stage.stale)) return;
    const kind = byId("overlay").value;
    const overlay = kind === "none" ? null : this.overlay.paint(kind, this.frame.scene);
    stage.drawScene(moment, overlay, selected, grave);
    if (mark?.sight) stage.drawSight(byId("sight"), moment, mark);
    this.panel.showScale(overlay && this.overlay.key);
  }
}

// Global, for the console and for scripts that drive the page.
const viewer = (window.viewer = new Viewer());
const recording = byId("recording");
const source = (viewer.source = recording
  ? await Replay.open(viewer, JSON.parse(recording.textContent))
  : new Live(viewer));

const pause = () => source.order({ paused: !viewer.controls.paused });
const keys = {
  " ": (byId("pause").onclick = pause),
  p: pause,
  ArrowRight: (byId("step").onclick = () => source.order({ step: 1 })),
  ArrowLeft: (byId("back").onclick = () => source.order({ step: -1 })),
  Escape: () => viewer.select(null),
  "]": () => viewer.selectNext(1),
  "[": () => viewer.selectNext(-1),
  f: (byId("fit").onclick = () => viewer.fit()),
  "+": () => viewer.stage.zoom(1.25),
  "=": () => viewer.stage.zoom(1.25), // the same key as +, without Shift
  "-": () => viewer.stage.zoom(0.8),
};
byId("speed").onchange = ({ target }) => source.order({ speed: Number(target.value) });
byId("turns").onchange = ({ target }) => source.order({ turns: target.checked });
byId("overlay").onchange = () => (viewer.stage.stale = true);
byId("agents").onchange = ({ target }) => viewer.select(target.value ? Number(target.value) : null);
document.onkeydown = (event) => {
  // Some keyboards need AltGr for brackets.
  if ((event.ctrlKey || event.metaKey || event.altKey) && !"[]".includes(event.key)) return;
  const isMove = viewer.seat?.keyDown(event, viewer.frame);
  const action = keys[event.key] ?? keys[event.key.toLowerCase()];
  if (!(isMove || action)) return;
  event.preventDefault();
  // A control keeps the focus after a choice, and some browsers would let it act on the key too.
  if (event.target.matches("select, input, button")) event.target.blur();
  if (!isMove) action();
};
document.onkeyup = (event) => viewer.seat?.keyUp(event);
window.onblur = () => viewer.seat?.keyUp();

let then = performance.now();
requestAnimationFrame(function animate(now) {
  const seconds = Math.max(0, Math.min((now - then) / 1000, 0.25));
  then = now;
  source.advance(seconds);
  viewer.draw(seconds);
  requestAnimationFrame(animate);
});
