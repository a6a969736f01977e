// The artwork of the land. Everything is drawn in tiles: a tile is 1 by 1.

const [GRASS, FOREST, SCRUB, WATER, STONE, LAVA] = [0, 1, 2, 3, 4, 5];
const LARGEST_CANVAS = 4096;

export function disc(pen, x, y, radius, colour) {
  pen.fillStyle = colour;
  pen.beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  pen.fill();
}

function block(pen, colour, ...box) {
  pen.fillStyle = colour;
  pen.beginPath();
  pen.roundRect(...box);
  pen.fill();
}

/** One tile at the origin. `like(right, down)` tells if a neighbour has the same material. */
export function drawTile(pen, colours, material, like = () => false, chance = 0.5) {
  const colour = colours[material];
  const [north, east, south, west] = [like(0, -1), like(1, 0), like(0, 1), like(-1, 0)];
  // Only outer corners are round, so that neighbours merge into lakes and ridges.
  const corners = (radius) =>
    [north || west, north || east, south || east, south || west].map((joined) => (joined ? 0 : radius));
  pen.fillStyle = material === LAVA ? colour : colours[GRASS];
  pen.fillRect(0, 0, 1, 1);
  const x = 0.44 + 0.12 * chance;
  if (material === GRASS && chance < 0.25) {
    block(pen, "#bfd09c", 0.2 + 2 * chance, 0.4, 0.07, 0.2, 0.03);
    block(pen, "#bfd09c", 0.32 + 2 * chance, 0.46, 0.07, 0.14, 0.03);
  } else if (material === FOREST) {
    block(pen, "#8d7f5e", x - 0.05, 0.6, 0.1, 0.34, 0.03);
    for (const [right, y] of [[-0.17, 0.54], [0.17, 0.54], [0, 0.33]]) disc(pen, x + right, y, 0.26, colour);
    disc(pen, x - 0.06, 0.29, 0.13, "#93bb85");
  } else if (material === SCRUB) {
    disc(pen, x, 0.58, 0.36, colour);
    block(pen, "#b0a07a", x - 0.08, 0.5, 0.16, 0.24, 0.05);
  } else if (material === WATER) {
    block(pen, north ? colour : "#86b3cd", 0, 0, 1, 1, corners(0.38));
    if (!north) block(pen, colour, 0, 0.14, 1, 0.86, corners(0.38));
    if (chance < 0.6) block(pen, "#cfe6f1", 0.2 + chance / 3, 0.4 + chance / 2, 0.34, 0.07, 0.04);
  } else if (material === STONE) {
    block(pen, south ? colour : "#908c88", 0, 0, 1, 1, corners(0.3));
    if (!south) block(pen, colour, 0, 0, 1, 0.78, corners(0.3));
    if (chance > 0.4) block(pen, "#c3c0ba", chance / 2, 0.7 - chance / 2, 0.26, 0.14, 0.07);
  } else if (material === LAVA) {
    const glow = "#c8502a";
    if (!north) block(pen, glow, 0, 0, 1, 0.22, 0);
    if (!south) block(pen, glow, 0, 0.78, 1, 0.22, 0);
    if (!west) block(pen, glow, 0, 0, 0.22, 1, 0);
    if (!east) block(pen, glow, 0.78, 0, 0.22, 1, 0);
    if (chance < 0.15) disc(pen, 0.3 + 3 * chance, 0.5, 0.06 + chance / 2, "#6b2d20");
  }
}

/** The whole map on a canvas of its own, where only the tiles that change are drawn again. */
export class Terrain {
  constructor({ world, colours }) {
    Object.assign(this, { width: world.width, height: world.height, colours: colours.terrain });
  }

  /** The map with `wanted` pixels to a tile. During a zoom, any sharp enough size will do. */
  paint(tiles, wanted) {
    const { width, height } = this;
    const most = Math.max(1, Math.floor(LARGEST_CANVAS / Math.max(width, height)));
    const inBetween = this.pixels > wanted / 2 ? this.pixels : Math.ceil(wanted);
    const pixels = Math.min(most, Number.isInteger(wanted) ? wanted : inBetween);
    if (pixels !== this.pixels) {
      this.canvas = new OffscreenCanvas(width * pixels, height * pixels);
      Object.assign(this, { pixels, drawn: null });
    }
    if (tiles === this.drawn) return this.canvas;
    const pen = this.canvas.getContext("2d", { alpha: false });
    tiles.forEach((material, tile) => {
      if (material === this.drawn?.[tile]) return;
      const [x, y] = [tile % width, Math.floor(tile / width)];
      const isOutside = (x, y) => x < 0 || y < 0 || x >= width || y >= height;
      const like = (right, down) =>
        isOutside(x + right, y + down) || tiles[tile + down * width + right] === material;
      pen.setTransform(pixels, 0, 0, pixels, x * pixels, y * pixels);
      drawTile(pen, this.colours, material, like, Math.abs(Math.sin(tile * 12.9898) * 43758.5) % 1);
    });
    this.drawn = tiles;
    return this.canvas;
  }

  /** The box around all that is not lava, in tiles. */
  land(tiles) {
    const box = { left: this.width, top: this.height, right: 0, bottom: 0 };
    tiles.forEach((material, tile) => {
      if (material === LAVA) return;
      const [x, y] = [tile % this.width, Math.floor(tile / this.width)];
      [box.left, box.right] = [Math.min(box.left, x), Math.max(box.right, x + 1)];
      [box.top, box.bottom] = [Math.min(box.top, y), Math.max(box.bottom, y + 1)];
    });
    return box;
  }
}
