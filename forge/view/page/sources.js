// Where frames come from. Both sources take the same orders: {paused}, {step} and {speed}.
import { fromBase64, inflate, unpack } from "./frames.js";
import { TRACED } from "./overlay.js";

/** Frames from the server, which also keeps the pace. */
export class Live {
  constructor(viewer) {
    this.viewer = viewer;
    // A hidden tab lets go, so that it does not slow a training run down.
    document.addEventListener("visibilitychange", () => this.connect());
    this.connect();
  }

  connect() {
    if (this.socket) {
      this.socket.onclose = null;
      this.socket.close();
    }
    if (document.hidden) return;
    const viewer = this.viewer;
    this.socket = new WebSocket(`ws://${location.host}/frames`);
    this.socket.binaryType = "arraybuffer";
    this.socket.onclose = () => viewer.setStatus("The viewer has stopped.");
    this.socket.onmessage = ({ data }) => {
      if (typeof data !== "string") {
        const frame = unpack(viewer.scene, new Uint8Array(data));
        if (frame.tick[0] !== viewer.frame?.tick[0]) viewer.overlay?.add(frame);
        return viewer.show(frame);
      }
      const { scene, note, controls } = JSON.parse(data);
      if (scene) viewer.setScene(scene);
      if (note !== undefined) viewer.setNote(note);
      if (controls) viewer.setControls(controls);
    };
  }

  order(order) {
    if (this.socket?.readyState === WebSocket.OPEN) this.socket.send(JSON.stringify(order));
  }

  advance() {}
}

/** Frames from the file itself. */
export class Replay {
  static async open(viewer, recording) {
    const rows = await inflate(recording.packed, recording.pictures.length);
    return new Replay(viewer, recording, rows);
  }

  constructor(viewer, { scene, note, pictures }, rows) {
    Object.assign(this, { viewer, rows, pictures, time: -1, owed: 0, last: rows.length - 1 });
    this.slider = document.getElementById("time");
    Object.assign(this.slider, { hidden: false, max: this.last });
    this.slider.oninput = () => {
      this.order({ paused: true });
      this.seek(this.slider.valueAsNumber);
    };
    viewer.setScene(scene);
    viewer.setNote(note);
    this.seek(0);
  }

  order({ step, ...change }) {
    if (change.paused === false && this.time === this.last) this.seek(0);
    this.viewer.setControls({ ...this.viewer.controls, ...change, ...(step && { paused: true }) });
    if (step) this.seek(this.time + step);
  }

  advance(seconds) {
    const { paused, speed } = this.viewer.controls;
    if (paused) return;
    this.owed += seconds * (speed || 240);
    if (this.owed >= 1) this.seek(this.time + Math.floor(this.owed));
    this.owed %= 1;
    if (this.time === this.last) this.order({ paused: true });
  }

  seek(wanted) {
    const { scene, overlay } = this.viewer;
    const time = Math.max(0, Math.min(wanted, this.last));
    if (overlay) {
      if (time < this.time) overlay.clear();
      for (let past = time < this.time ? 0 : this.time + 1; past <= time; past++) {
        overlay.add(unpack(scene, this.rows[past], TRACED));
      }
    }
    this.slider.value = this.time = time;
    this.viewer.show({ ...unpack(scene, this.rows[time]), png: fromBase64(this.pictures[time]) });
  }
}
