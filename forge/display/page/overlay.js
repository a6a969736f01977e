// Where agents have been, and what their critics thought there.
import { channels } from "./artist.js";

/** Covers the cells without data. Pale grass would pass for the top of the scale, which has no grey. */
export const BLANK = [112, 116, 122];
const [OPACITY, BLANK_OPACITY] = [225, 190];
const WORDS = {
  visits: { title: "Visits to a cell, on a log scale", unknown: "no visit" },
  value: { title: "Mean value of the agents on a cell", unknown: "no value" },
};

export class Overlay {
  constructor({ heat }) {
    Object.assign(this, { stops: heat.map(channels), size: "", painted: null });
  }

  /** Start again if the scene has another size. */
  fitTo({ size, width, height }) {
    if (String(size) === this.size) return;
    const perCell = () => new Float64Array(width * height);
    this.canvas = new OffscreenCanvas(width, height);
    Object.assign(this, { size: String(size), visits: perCell(), valued: perCell(), values: perCell(), painted: null });
  }

  /** A `weight` of -1 takes a frame out again. */
  add({ scene, value, verdict }, weight = 1) {
    if (!scene?.hasCells || verdict) return;
    this.fitTo(scene);
    for (const [slot, mark] of scene.agents) {
      const [x, y] = [Math.round(mark.x), Math.round(mark.y)];
      if (x < 0 || y < 0 || x >= scene.width || y >= scene.height) continue;
      const cell = y * scene.width + x;
      this.visits[cell] += weight;
      if (value[slot] === null) continue;
      this.valued[cell] += weight;
      this.values[cell] += weight * value[slot];
    }
    this.painted = null;
  }

  /** Paint "visits" or "value", a pixel to a cell, and set `key` to the scale's labels. */
  paint(kind, scene) {
    this.fitTo(scene);
    if (this.painted === kind) return this.canvas;
    const isVisits = kind === "visits";
    const amounts = isVisits
      ? this.visits.map((count) => (count ? Math.log(count) : NaN))
      : this.values.map((sum, cell) => sum / this.valued[cell]);
    const sorted = amounts.filter(Number.isFinite).sort();
    // A few extreme values would leave one colour for all the rest.
    const trim = isVisits ? 0 : Math.floor(sorted.length / 20);
    const [low, high] = [sorted[trim], sorted.at(-1 - trim)];
    const label = (end) => (isVisits ? Math.round(Math.exp(end)) : end.toFixed(2));
    const [least, most] = sorted.length ? [label(low), label(high)] : ["", ""];
    this.key = { ...WORDS[kind], low: least, high: most };

    const image = new ImageData(this.canvas.width, this.canvas.height);
    amounts.forEach((amount, cell) => {
      const level = (amount - low) / (high - low || 1);
      image.data.set(Number.isFinite(amount) ? [...this.colour(level), OPACITY] : [...BLANK, BLANK_OPACITY], 4 * cell);
    });
    this.canvas.getContext("2d").putImageData(image, 0, 0);
    this.painted = kind;
    return this.canvas;
  }

  colour(level) {
    const place = Math.max(0, Math.min(level, 0.999)) * (this.stops.length - 1);
    const [below, above] = this.stops.slice(Math.floor(place));
    return below.map((part, i) => part + (above[i] - part) * (place % 1));
  }
}
