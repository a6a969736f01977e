// The side panel. Names come from users' files, so they only ever become text nodes.
import { VITALS, drawAttack, drawBody, drawCross } from "./agents.js";
import { UNKNOWN } from "./frames.js";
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

function write(node, content) {
  if (node.textContent !== String(content)) node.textContent = content;
}

export class Panel {
  constructor(scene) {
    const { world, names, colours } = (this.scene = scene);
    document.title = `${scene.title} · Forge`;
    document.body.classList.toggle("pictures", !world);
    write(byId("title"), scene.title);

    const perLife = (frame, key, i) => (frame[key][i] / Math.max(1, frame.deaths[i])).toFixed(1);
    this.columns = {
      alive: (frame, i) => frame.living[i],
      deaths: (frame, i) => frame.deaths[i],
      lifetime: (frame, i) => perLife(frame, "steps", i),
    };
    if (world?.styles.length) this.columns.hits = (frame, i) => frame.hits[i];
    if (!world) this.columns.return = (frame, i) => perLife(frame, "reward", i);
    const headings = Object.keys(this.columns);
    byId("columns").replaceChildren(...["population", ...headings].map((text) => element("th", text)));
    this.rows = names.map((name, i) => {
      const body = icon((pen) => drawBody(pen, colours, i, 0.5, 0.5, 0.4));
      const label = Object.assign(element("td", body, name), { title: name });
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

  show(frame, selected, terrain) {
    write(byId("tick"), frame.tick[0]);
    const columns = Object.values(this.columns);
    this.rows.forEach((row, i) => columns.forEach((read, at) => write(row.cells[at + 1], read(frame, i))));
    byId("agent").hidden = selected === null;
    byId("hint").hidden = selected !== null;
    if (selected !== null) this.showAgent(frame, selected, terrain);
  }

  showScale(ends) {
    byId("scale").hidden = !ends;
    ends?.forEach((end, i) => write(byId(["low", "high"][i]), end));
  }

  showAgent(frame, slot, terrain) {
    const { world, names } = this.scene;
    write(byId("agent-name"), `Agent ${slot} of population ${names[frame.population[slot]]}`);
    for (const { name, number, bar } of this.vitals) {
      const amount = frame[name][slot];
      write(number, name !== "value" ? amount : Number.isNaN(amount) ? "none" : amount.toPrecision(3));
      if (name in VITALS) bar.style.width = `${(100 * amount) / world.full[name]}%`;
    }
    const percents = frame.percent.subarray(slot * this.choices.length);
    byId("actions").hidden = percents[0] === UNKNOWN;
    this.choices.forEach((cell, i) => {
      write(cell.firstChild, `${percents[i]}%`);
      cell.style.setProperty("--share", `${percents[i]}%`);
    });
    this.drawSight(frame, slot, terrain);
  }

  /** The tiles and the crowd in the agent's observation. Beyond the map it sees stone. */
  drawSight(frame, slot, terrain) {
    const { world, colours } = this.scene;
    const canvas = byId("sight");
    const pen = canvas.getContext("2d");
    const side = 2 * world.radius + 1;
    const [left, top] = [frame.column[slot] - world.radius, frame.row[slot] - world.radius];
    const pixels = canvas.width / side;
    pen.setTransform(pixels, 0, 0, pixels, -left * pixels, -top * pixels);
    pen.fillStyle = colours.terrain[world.materials.indexOf("stone")];
    pen.fillRect(left, top, side, side);
    pen.drawImage(terrain.canvas, 0, 0, world.width, world.height);
    const draw = (agent, radius) =>
      drawBody(pen, colours, frame.population[agent], frame.column[agent] + 0.5, frame.row[agent] + 0.5, radius);
    frame.alive.forEach((alive, agent) => alive && draw(agent, 0.42));
    draw(slot, 0.6);
  }
}
