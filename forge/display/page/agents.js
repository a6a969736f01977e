// The artwork of agents, attacks and deaths, in tiles.
import { disc } from "./terrain.js";

export const VITALS = { health: "#e5484d", food: "#e0a526", water: "#2f8fe0" };
const DASHES = [[], [0.2, 0.22], [0.01, 0.3]]; // so that styles differ by more than colour

/** A population's body. When the colours run out, the shape changes. */
export function drawBody(pen, colours, population, x, y, radius) {
  const count = colours.populations.length;
  const sides = [0, 4, 3, 5, 6][Math.floor(population / count) % 5];
  pen.beginPath();
  if (!sides) pen.arc(x, y, radius, 0, 2 * Math.PI);
  for (let corner = 0; corner < sides; corner++) {
    const angle = (2 * Math.PI * corner) / sides;
    pen.lineTo(x + 1.2 * radius * Math.sin(angle), y - 1.2 * radius * Math.cos(angle));
  }
  pen.closePath();
  pen.fillStyle = colours.populations[population % count];
  pen.strokeStyle = colours.ink;
  pen.lineWidth = radius / 4.5;
  pen.fill();
  pen.stroke();
}

export function drawAttack(pen, colours, style, [x, y], [toX, toY]) {
  pen.strokeStyle = colours.attacks[style];
  pen.lineWidth = [0.26, 0.11, 0.2][style];
  pen.lineCap = "round";
  pen.setLineDash(DASHES[style]);
  pen.beginPath();
  pen.moveTo(x, y);
  pen.lineTo(toX, toY);
  pen.stroke();
  pen.setLineDash([]);
}

export function drawCross(pen, colour, x, y, size) {
  pen.strokeStyle = colour;
  pen.lineWidth = 0.17;
  pen.lineCap = "round";
  pen.beginPath();
  for (const tilt of [size, -size]) {
    pen.moveTo(x - size, y - tilt);
    pen.lineTo(x + size, y + tilt);
  }
  pen.stroke();
}

/** The moment `progress` (0 to 1) of the way from the frame `before` to `frame`. */
export class Moment {
  constructor(scene, frame, before, progress) {
    Object.assign(this, { scene, frame, before, progress });
  }

  isNewborn(slot) {
    return !this.before.alive[slot] || this.before.life[slot] !== this.frame.life[slot];
  }

  /** The centre of the agent that now holds a slot. */
  place(slot) {
    const { frame, before } = this;
    const behind = this.isNewborn(slot) ? 0 : 1 - this.progress;
    return ["column", "row"].map((key) => frame[key][slot] + 0.5 + behind * (before[key][slot] - frame[key][slot]));
  }

  /** The centre of the agent that held a slot during the tick. */
  placeOfActor(slot) {
    const { died, died_column, died_row } = this.frame;
    return died[slot] ? [died_column[slot] + 0.5, died_row[slot] + 0.5] : this.place(slot);
  }

  /** Faces and bars are drawn only when `close`. */
  draw(pen, close) {
    const { frame, progress, scene: { colours } } = this;
    frame.died.forEach((died, slot) => {
      if (!died) return;
      const [x, y] = this.placeOfActor(slot);
      if (progress < 1) drawBody(pen, colours, this.before.population[slot], x, y, 0.5 * (1 - progress));
      drawCross(pen, colours.ink, x, y, 0.12 + 0.24 * progress);
    });
    frame.attack_target.forEach((target, slot) => {
      if (target < 0) return;
      const [style, end] = [frame.attack_style[slot] - 1, this.placeOfActor(target)];
      disc(pen, ...end, 0.55 + 0.3 * progress, `${colours.attacks[style]}40`);
      drawAttack(pen, colours, style, this.placeOfActor(slot), end);
    });
    frame.alive.forEach((alive, slot) => alive && this.drawAgent(pen, slot, close));
  }

  drawAgent(pen, slot, close) {
    const { frame, before, scene: { colours, world } } = this;
    const [x, y] = this.place(slot);
    const isNewborn = this.isNewborn(slot);
    const size = close ? 0.44 : 0.4 + (0.17 * frame.health[slot]) / world.full.health;
    const radius = size * (isNewborn ? 0.2 + 0.8 * this.progress : 1);
    if (frame.frozen[slot]) disc(pen, x, y, radius + 0.22, "#eaf9ffd0");
    drawBody(pen, colours, frame.population[slot], x, y, radius);
    if (!close) return;
    const [right, down] = ["column", "row"].map((key) =>
      isNewborn ? 0 : 0.1 * Math.sign(frame[key][slot] - before[key][slot]));
    for (const side of [-0.14, 0.14]) disc(pen, x + side + right, y - 0.04 + down, radius / 6.5, colours.ink);
    pen.fillRect(x - 0.46, y - 0.98, 0.92, 0.43);
    Object.entries(VITALS).forEach(([name, colour], line) => {
      pen.fillStyle = colour;
      pen.fillRect(x - 0.42, y - 0.945 + 0.125 * line, (0.84 * frame[name][slot]) / world.full[name], 0.11);
    });
  }
}
