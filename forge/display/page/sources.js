// Where frames come from. Both sources take the same orders: {paused}, {step} and {speed}.
import { FOLLOWED } from "./followed.js";
import { fromBase64, inflate, unpack } from "./frames.js";
import { TRACED } from "./overlay.js";

const AGAIN = "This page reconnects when a server is back.";
const LINK = {
  finished: `The run has finished. ${AGAIN}`,
  stopped: `The server was stopped by Ctrl-C or a signal. ${AGAIN}`,
  failed: `The server ended with an error: see its terminal. ${AGAIN}`,
  lost: `The connection broke: the server was killed, or a tunnel closed. ${AGAIN}`,
  absent: `The server ended while this tab was hidden. ${AGAIN}`,
  silent: "The server does not answer: it is suspended, or out of reach. Waiting for it…",
  restarted: "The server has restarted, and this is its new world.",
};
const PATIENCE = 3; // seconds; the server speaks every second
const NEWS_SECONDS = 5;

/** Frames from the server, which also keeps the pace. */
export class Live {
  constructor(viewer) {
    Object.assign(this, { viewer, server: null, link: null });
    // A hidden tab lets go, so that it does not slow a training run down.
    document.addEventListener("visibilitychange", () => this.connect());
    setInterval(() => this.check(), 1000);
    this.connect();
  }

  connect() {
    if (this.socket) {
      this.socket.onclose = this.socket.onmessage = null;
      this.socket.close();
    }
    Object.assign(this, { socket: null, silence: 0, heard: false });
    if (document.hidden) return;
    this.socket = new WebSocket(`ws://${location.host}/frames`);
    this.socket.binaryType = "arraybuffer";
    this.socket.onmessage = ({ data }) => this.receive(data);
    this.socket.onclose = () => {
      if (!this.hasEnded) this.setLink(this.heard || this.link === "silent" ? "lost" : "absent");
    };
  }

  get isUsable() {
    return this.link === null || this.link === "restarted";
  }

  get hasEnded() {
    return !this.isUsable && this.link !== "silent";
  }

  /** `link` is a key of LINK, or null when all is well. */
  setLink(link) {
    Object.assign(this, { link, linkAge: 0 });
    this.viewer.setStatus({ link: LINK[link] ?? "" });
    this.viewer.enableControls(this.isUsable);
  }

  /** Counts its calls and reads no clock, so that a busy page does not blame the server. */
  check() {
    if (!this.socket) return;
    if (this.socket.readyState === WebSocket.CLOSED) this.connect();
    else if (++this.silence > PATIENCE && this.isUsable) this.setLink("silent");
    if (this.link === "restarted" && ++this.linkAge > NEWS_SECONDS) this.setLink(null);
  }

  receive(data) {
    const viewer = this.viewer;
    Object.assign(this, { silence: 0, heard: true });
    if (this.link === "silent") this.setLink(null);
    if (typeof data !== "string") {
      const frame = unpack(viewer.scene, new Uint8Array(data));
      if (frame.tick[0] !== viewer.frame?.tick[0]) viewer.overlay?.add(frame);
      return viewer.show(frame);
    }
    const { server, scene, note, controls, ending } = JSON.parse(data);
    if (server) {
      if (server !== this.server) viewer.forget();
      this.setLink(this.server && server !== this.server ? "restarted" : null);
      this.server = server;
    }
    if (scene) viewer.setScene(scene);
    if (note !== undefined) viewer.setNote(note);
    if (controls) viewer.setControls(controls);
    if (ending) this.setLink(ending);
  }

  order(order) {
    if (this.isUsable && this.socket?.readyState === WebSocket.OPEN) this.socket.send(JSON.stringify(order));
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
    document.getElementById("back").hidden = false;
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
    const { scene, overlay, followed } = this.viewer;
    const time = Math.max(0, Math.min(wanted, this.last));
    const read = (at, fields) => unpack(scene, this.rows[at], fields);
    for (let at = this.time; overlay && at > time; at--) overlay.add(read(at, TRACED), -1);
    for (let at = this.time + 1; overlay && at <= time; at++) {
      overlay.add(read(at, TRACED));
      // A slot keeps only its last grave, so a jump must not pass over the followed agent's.
      if (followed?.goneAt === Infinity) followed.see(read(at, FOLLOWED));
    }
    this.slider.value = this.time = time;
    this.viewer.show({ ...unpack(scene, this.rows[time]), png: fromBase64(this.pictures[time]) });
  }
}
