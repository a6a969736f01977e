// Draws shapes, lines, labels and bars, in cells, as envs/scenes/painter.py does.

export const channels = (hex) => [1, 3, 5].map((i) => parseInt(hex.slice(i, i + 2), 16));

export class Artist {
  constructor({ shapes, strokes, ink }) {
    const part = ([points, shade, joins]) => ({ path: new Path2D(`M${points.join("L")}Z`), shade, joins });
    this.shapes = Object.fromEntries(Object.entries(shapes).map(([name, parts]) => [name, parts.map(part)]));
    Object.assign(this, { strokes, ink, shades: new Map() });
  }

  shaded(colour, shade) {
    const key = colour + shade;
    if (!this.shades.has(key)) {
      const mixed = channels(colour).map((own) => Math.round(own + shade * (shade < 0 ? own : 255 - own)));
      this.shades.set(key, `rgb(${mixed})`);
    }
    return this.shades.get(key);
  }

  /** `joined(side)` tells if a tile's neighbour is of its kind. */
  shape(pen, { shape, colour, size }, x, y, angle = 0, joined = () => false) {
    pen.save();
    pen.translate(x, y);
    pen.rotate(angle);
    pen.scale(size, size);
    for (const { path, shade, joins } of this.shapes[shape]) {
      if (joins !== null && !joined(joins)) continue;
      pen.fillStyle = this.shaded(colour, shade);
      pen.fill(path, "evenodd");
    }
    pen.restore();
  }

  /** A shape's edge, in light and dark, so that it shows on any ground. */
  outline(pen, { shape, size }, x, y, pixels) {
    const path = new Path2D();
    path.addPath(this.shapes[shape][0].path, new DOMMatrix([size, 0, 0, size, x, y]));
    for (const [colour, width] of [[`${this.ink}80`, 3], ["#ffffff", 1.3]]) {
      Object.assign(pen, { strokeStyle: colour, lineWidth: width / pixels });
      pen.stroke(path);
    }
  }

  line(pen, { shape, colour, size }, [fromY, fromX], [y, x]) {
    Object.assign(pen, { strokeStyle: colour, lineWidth: size, lineCap: "round" });
    pen.setLineDash(this.strokes[shape][1] ? this.strokes[shape].map((part) => part * size) : []);
    pen.beginPath();
    pen.moveTo(fromX, fromY);
    pen.lineTo(x, y);
    pen.stroke();
    pen.setLineDash([]);
    this.shape(pen, { shape: "dot", colour, size: 2 * size }, x, y);
  }

  label(pen, text, { colour, size }, x, y) {
    const [red, green, blue] = channels(colour);
    pen.save();
    pen.translate(x, y);
    pen.scale(size / 40, size / 40); // browsers refuse fonts of a fraction of a pixel
    pen.fillStyle = 0.3 * red + 0.6 * green + 0.1 * blue > 125 ? this.ink : "#ffffff";
    Object.assign(pen, { font: "bold 22px system-ui, sans-serif", textAlign: "center" });
    pen.fillText(text, 0, 8, 28);
    pen.restore();
  }

  bars(pen, bars, size, x, y, pixels) {
    const [thick, edge] = [Math.max(2 / pixels, 0.12 * size), 1 / pixels];
    const [left, above] = [x - size / 2, y - 0.62 * size - thick * bars.length];
    const top = y >= -0.5 ? Math.max(above, edge - 0.5) : above; // or the first row's would be cut off
    pen.fillStyle = this.ink;
    pen.fillRect(left - edge, top - edge, size + 2 * edge, thick * bars.length + 2 * edge);
    bars.forEach(({ value, full, colour }, nth) => {
      pen.fillStyle = colour;
      pen.fillRect(left, top + nth * thick, size * Math.max(0, Math.min(value / full, 1)), thick);
    });
  }

  /** A small canvas with one look, on a `ground` colour if one is given. */
  icon(look, ground) {
    const canvas = Object.assign(document.createElement("canvas"), { width: 32, height: 32, className: "icon" });
    const pen = canvas.getContext("2d");
    pen.setTransform(32, 0, 0, 32, 16, 16);
    if (ground) this.shape(pen, { shape: "flat", colour: ground, size: 1 }, 0, 0);
    if (look.shape in this.strokes) this.line(pen, { ...look, size: 0.14 }, [0.3, -0.3], [-0.3, 0.3]);
    else this.shape(pen, { ...look, size: look.shape === "flat" ? 1 : 0.84 }, 0, 0);
    return canvas;
  }
}
