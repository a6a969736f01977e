// The side panel. Names come from users' files, so they only ever become text nodes.
import { VITALS, drawAttack, drawBody, drawCross } from "./agents.js";
import { UNKNOWN } from "./frames.js";
import { BLANK } from "./overlay.js";
import { drawTile } from "./terrain.js";

export const byId = (id) => document.getElementById(id);

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

/** A small picture; `draw` gets a pen whose canvas is 1 by 1. */
function icon(draw) {
  const canvas = Object.assign(element("canvas"), { width: 32, height: 32, className: "icon" });
  const pen = canvas.getContext("2d");
  pen.scale(32, 32);
  draw(pen);
  return canvas;
}

export function write(node, content) {
  if (node.textContent !== String(content)) node.textContent = content;
}

const decimal = (number, digits) => (Number.isNaN(number) ? "" : number.toFixed(digits));

export class Panel {
  constructor(scene) {
    const { world, names, labels, colours, episodes } = (this.scene = scene);
    document.title = `${scene.title} · Forge`;
    document.body.classList.toggle("pictures", !world);
    write(byId("title"), scene.title);

    this.columns = {
      alive: (frame, i) => frame.living[i],
      [episodes ? "finished" : "deaths"]: (frame, i) => frame.ends[i],
      lifetime: (frame, i) => decimal(frame.lifetime[i], 1),
    };
    if (world?.styles.length) this.columns.hits = (frame, i) => frame.hits[i];
    if (!world) this.columns.return = (frame, i) => decimal(frame.return[i], Math.abs(frame.return[i]) < 10 ? 2 : 1);
    const headings = Object.keys(this.columns);
    byId("columns").replaceChildren(...["population", ...headings].map((text) => element("th", text)));
    this.rows = names.map((name, i) => {
      const body = icon((pen) => drawBody(pen, colours, i, 0.5, 0.5, 0.4));
      const label = Object.assign(element("td", body, labels[i]), { title: name });
      return element("tr", label, ...headings.map(() => element("td")));
    });
    byId("populations").replaceChildren(...this.rows);
    if (!world) return;
    this.buildLegend();
    this.buildAgent();
  }

  buildLegend() {
    const { world, colours } = this.scene;
    const entry = (name, material, draw) => element("span", icon((pen) => {
      drawTile(pen, colours.terrain, material);
      draw?.(pen);
    }), name);
    byId("legend").replaceChildren(
      ...world.materials.map((name, material) => entry(name, material)),
      entry("death", 0, (pen) => drawCross(pen, colours.ink, 0.5, 0.5, 0.25)),
      ...world.styles.map((name, style) =>
        entry(name, 0, (pen) => drawAttack(pen, colours, style, [0.18, 0.82], [0.82, 0.18]))),
    );
    byId("ramp").style.background = `linear-gradient(to right, ${colours.heat})`;
    byId("blank").style.background = `rgb(${BLANK})`;
  }

  buildAgent() {
    this.vitals = [...Object.keys(VITALS), "age", "value"].map((name) => {
      const [number, bar] = [Object.assign(element("b"), { id: name }), element("i")];
      bar.style.background = VITALS[name] ?? "none";
      return { name, number, bar, row: element("div", element("p", name, number), bar) };
    });
    byId("vitals").replaceChildren(...this.vitals.map(({ row }) => row));
    this.choices = [];
    byId("actions").replaceChildren(...this.scene.world.branches.flatMap(([name, labels]) => {
      const cells = labels.map((label) => element("div", element("b"), label));
      this.choices.push(...cells);
      return [element("h3", name), Object.assign(element("div", ...cells), { className: "branch" })];
    }));
  }

  show(frame, followed, terrain) {
    write(byId("tick"), frame.tick[0]);
    const columns = Object.values(this.columns);
    this.rows.forEach((row, i) => columns.forEach((read, at) => write(row.cells[at + 1], read(frame, i))));
    write(byId("caption"), this.caption(frame));
    byId("agent").hidden = !followed;
    byId("hint").hidden = Boolean(followed);
    if (followed) this.showAgent(frame, followed, terrain);
  }

  caption({ ends, lifetime }) {
    if (!this.scene.episodes) return lifetime.some(Number.isNaN) ? "Lifetime waits for enough deaths." : "";
    return ends.includes(0) ? "Until a life has finished, lifetime is the mean age." : "Means over finished lives.";
  }

  showScale(key) {
    byId("scale").hidden = !key;
    if (!key) return;
    write(byId("scale-title"), key.title);
    for (const part of ["low", "high", "unknown"]) write(byId(part), key[part]);
  }

  showAgent(frame, followed, terrain) {
    const { world, names, causes } = this.scene;
    const [slot, lives, grave] = [followed.slot, followed.livesIn(frame), followed.graveIn(frame)];
    write(byId("agent-name"), `Agent ${slot} of population ${names[followed.population]}`);
    write(byId("fate"), followed.fateIn(frame, causes));
    const percents = frame.percent.subarray(slot * this.choices.length);
    byId("actions").hidden = !lives || percents[0] === UNKNOWN;
    byId("body").hidden = !(lives || grave);
    if (!(lives || grave)) return;
    // Once it has died, its slot's numbers are another agent's.
    const read = (name) => (lives ? frame[name][slot] : (grave[name] ?? NaN));
    for (const { name, number, bar } of this.vitals) {
      const amount = read(name);
      write(number, name !== "value" ? amount : Number.isNaN(amount) ? "none" : amount.toPrecision(3));
      if (name in VITALS) bar.style.width = `${(100 * amount) / world.full[name]}%`;
    }
    this.choices.forEach((cell, i) => {
      write(cell.firstChild, `${percents[i]}%`);
      cell.style.setProperty("--share", `${percents[i]}%`);
    });
    this.drawSight(frame, lives ? slot : null, read("column"), read("row"), terrain);
  }

  /** The tiles and the crowd in the agent's observation. Beyond the map it sees stone.
   * With no `slot`, those around its grave. */
  drawSight(frame, slot, column, row, terrain) {
    const { world, colours } = this.scene;
    const canvas = byId("sight");
    const pen = canvas.getContext("2d");
    const side = 2 * world.radius + 1;
    const [left, top] = [column - world.radius, row - world.radius];
    const pixels = canvas.width / side;
    pen.setTransform(pixels, 0, 0, pixels, -left * pixels, -top * pixels);
    pen.fillStyle = colours.terrain[world.materials.indexOf("stone")];
    pen.fillRect(left, top, side, side);
    pen.drawImage(terrain.canvas, 0, 0, world.width, world.height);
    const draw = (agent, radius) =>
      drawBody(pen, colours, frame.population[agent], frame.column[agent] + 0.5, frame.row[agent] + 0.5, radius);
    frame.alive.forEach((alive, agent) => alive && draw(agent, 0.42));
    if (slot === null) drawCross(pen, colours.ink, column + 0.5, row + 0.5, 0.5);
    else draw(slot, 0.6);
  }
}
