// A scene's tiles on a canvas of their own, where only those that change are drawn again.

const LARGEST_CANVAS = 4096;
const SIDES = [[-1, 0], [0, 1], [1, 0], [0, -1]];

export class Ground {
  constructor(artist) {
    this.artist = artist;
  }

  /** The tiles with `wanted` pixels to each. During a zoom, any sharp enough size will do. */
  paint({ tiles: packed, kinds, width, height }, wanted) {
    const most = Math.max(1, Math.floor(LARGEST_CANVAS / Math.max(width, height)));
    const inBetween = this.pixels > wanted / 2 ? this.pixels : Math.ceil(wanted);
    const pixels = Math.min(most, Number.isInteger(wanted) ? wanted : inBetween);
    const basis = JSON.stringify([pixels, width, height, kinds]);
    if (basis !== this.basis) {
      this.canvas = new OffscreenCanvas(width * pixels, height * pixels);
      Object.assign(this, { basis, pixels, packed: null, tiles: null });
    }
    if (packed === this.packed) return this.canvas;
    const [pen, tiles, old] = [this.canvas.getContext("2d", { alpha: false }), Uint8Array.from(packed, (sign) => sign.charCodeAt(0) - 48), this.tiles];
    pen.setTransform(pixels, 0, 0, pixels, pixels / 2, pixels / 2);
    const within = (at, size) => Math.max(0, Math.min(at, size - 1));
    tiles.forEach((kind, tile) => {
      const [x, y] = [tile % width, Math.floor(tile / width)];
      const beside = (side) => within(y + SIDES[side][0], height) * width + within(x + SIDES[side][1], width);
      const isSame = (at) => tiles[at] === old[at];
      if (old && isSame(tile) && SIDES.every((_, side) => isSame(beside(side)))) return;
      pen.fillStyle = kinds[0].colour;
      pen.fillRect(x - 0.5, y - 0.5, 1, 1);
      this.artist.shape(pen, kinds[kind], x, y, 0, (side) => tiles[beside(side)] === kind);
    });
    Object.assign(this, { packed, tiles });
    return this.canvas;
  }
}
