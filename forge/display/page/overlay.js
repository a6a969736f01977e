// Where agents have been, and what their critics thought there.

export const TRACED = ["alive", "row", "column", "value"];
/** Covers the tiles without data. Pale grass would pass for the top of the scale, which has no grey. */
export const BLANK = [112, 116, 122];
const [OPACITY, BLANK_OPACITY] = [225, 190];
const WORDS = {
  visits: { title: "Visits to a tile, on a log scale", unknown: "no visit" },
  value: { title: "Mean value of the agents on a tile", unknown: "no value" },
};

export class Overlay {
  constructor({ world, colours }) {
    this.width = world.width;
    this.canvas = new OffscreenCanvas(world.width, world.height);
    this.stops = colours.heat.map((hex) => [1, 3, 5].map((i) => parseInt(hex.slice(i, i + 2), 16)));
    const perTile = () => new Float64Array(this.canvas.width * this.canvas.height);
    Object.assign(this, { visits: perTile(), valued: perTile(), values: perTile(), painted: null });
  }

  /** A `weight` of -1 takes a frame out again. */
  add({ alive, row, column, value }, weight = 1) {
    alive.forEach((isAlive, slot) => {
      if (!isAlive) return;
      const tile = row[slot] * this.width + column[slot];
      this.visits[tile] += weight;
      if (Number.isNaN(value[slot])) return;
      this.valued[tile] += weight;
      this.values[tile] += weight * value[slot];
    });
    this.painted = null;
  }

  /** Paint "visits" or "value", a pixel to a tile, and set `key` to the scale's labels. */
  paint(kind) {
    if (this.painted === kind) return this.canvas;
    const isVisits = kind === "visits";
    const amounts = isVisits
      ? this.visits.map((count) => (count ? Math.log(count) : NaN))
      : this.values.map((sum, tile) => sum / this.valued[tile]);
    const sorted = amounts.filter(Number.isFinite).sort();
    // A few extreme values would leave one colour for all the rest.
    const trim = isVisits ? 0 : Math.floor(sorted.length / 20);
    const [low, high] = [sorted[trim], sorted.at(-1 - trim)];
    const label = (end) => (isVisits ? Math.round(Math.exp(end)) : end.toFixed(2));
    const [least, most] = sorted.length ? [label(low), label(high)] : ["", ""];
    this.key = { ...WORDS[kind], low: least, high: most };

    const image = new ImageData(this.canvas.width, this.canvas.height);
    amounts.forEach((amount, tile) => {
      const level = (amount - low) / (high - low || 1);
      image.data.set(Number.isFinite(amount) ? [...this.colour(level), OPACITY] : [...BLANK, BLANK_OPACITY], 4 * tile);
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
