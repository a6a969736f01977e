// Where frames come from. Both sources take the same orders: {paused}, {step} and {speed}.
import { inflate, unpack } from "./frames.js";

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
const [HOLD_SECONDS, HOLD_TICKS] = [1.5, 12]; // as in controls.py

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
    const { server, setup, note, frame, controls, ending } = JSON.parse(data);
    if (server) {
      if (server !== this.server) viewer.forget();
      this.setLink(this.server && server !== this.server ? "restarted" : null);
      this.server = server;
    }
    if (setup) viewer.setUp(setup);
    if (frame) {
      unpack(frame);
      if (frame.tick !== viewer.frame?.tick || viewer.frame.verdict) viewer.overlay.add(frame);
      viewer.show(frame);
    }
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
    return new Replay(viewer, recording, await Promise.all(recording.streams.map(inflate)));
  }

  /** Each of `streams` has a line for every frame, with a part of it. */
  constructor(viewer, { setup, note, speed }, streams) {
    Object.assign(this, { viewer, streams, time: -1, owed: 0, last: streams[0].length - 1 });
    this.slider = document.getElementById("time");
    Object.assign(this.slider, { hidden: false, max: this.last });
    document.getElementById("back").hidden = false;
    this.slider.oninput = () => {
      this.order({ paused: true });
      this.seek(this.slider.valueAsNumber);
    };
    viewer.setUp(setup);
    viewer.setControls({ paused: false, speed });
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
    // Frame by frame, so that no episode's last position is passed over.
    while (this.time < this.last) {
      const cost = 1 + (this.viewer.frame.verdict ? Math.min(HOLD_SECONDS * speed, HOLD_TICKS) : 0);
      if (this.owed < cost) return;
      this.owed -= cost;
      this.seek(this.time + 1);
    }
    this.owed = 0;
    this.order({ paused: true });
  }

  read(time) {
    const parts = this.streams.map((lines) => JSON.parse(new TextDecoder().decode(lines[time])));
    return unpack(Object.assign(...parts));
  }

  seek(wanted) {
    const { overlay, followed } = this.viewer;
    const time = Math.max(0, Math.min(wanted, this.last));
    const frame = this.read(time);
    for (let at = this.time; at > time; at--) overlay.add(this.read(at), -1);
    for (let at = this.time + 1; at <= time; at++) {
      const passed = at === time ? frame : this.read(at);
      overlay.add(passed);
      // A slot keeps only its last grave, so a jump must not pass over the followed agent's.
      followed?.see(passed);
    }
    this.slider.value = this.time = time;
    this.viewer.show(frame);
  }
}
