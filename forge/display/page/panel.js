// The side panel's tables and legend, and the words on and under the stage.
import { byId, element, rebuild, rounded, write } from "./dom.js";
import { BLANK } from "./overlay.js";

const BLIND = "This environment has no scene and draws no pictures. The panel follows its agents.";
const row = (tag, cells) => element("tr", ...cells.map((cell) => element(tag, ...[cell].flat())));

export class Panel {
  constructor(setup, artist) {
    Object.assign(this, { setup, artist, named: new Set() });
    document.title = `${setup.title} · Forge`;
    write(byId("title"), setup.title);
    for (const id of ["legend", "populations", "sides", "infos"]) rebuild(byId(id), null, () => []);
    byId("ramp").style.background = `linear-gradient(to right, ${setup.heat})`;
    byId("blank").style.background = `rgb(${BLANK})`;
  }

  /** A population's icon and its short name. */
  badge(population) {
    const { bodies, labels, names } = this.setup;
    const icon = this.artist.icon(bodies[population]);
    return Object.assign(element("span", icon, labels[population]), { title: names[population], className: "badge" });
  }

  show(frame, followed) {
    const { tick, table, sides = [], infos = [], scene, picture } = frame;
    write(byId("tick"), tick);
    write(byId("verdict"), frame.verdict);
    write(byId("caption"), frame.caption);
    const columns = Object.values(table);
    this.fill("populations", ["population", ...Object.keys(table)], this.setup.names, (_, at) => this.badge(at),
      this.setup.names.map((_, at) => columns.map((column) => column[at])));
    const side = ([name, players]) => [name, ...(this.setup.names.length > 1 ? players : []).map((one) => this.badge(one))];
    this.fill("sides", ["return by side", "now", "mean"], sides.map((one) => one.slice(0, 2)), side,
      sides.map((one) => one.slice(2)));
    this.fill("infos", ["episode", "last", "mean"], infos.map(([name]) => name), String, infos.map((one) => one.slice(1)));

    const texts = scene?.texts.filter(([, to]) => to === null || to === followed?.slot).map(([text]) => text);
    write(byId("words"), texts?.join("\n") ?? (picture ? "" : BLIND));
    document.body.dataset.shows = scene?.hasCells ? "scene" : picture ? "picture" : "words";
    // The legend only grows, so that it does not flicker.
    for (const look of scene?.legend.filter(({ name }) => !this.named.has(name)) ?? []) {
      this.named.add(look.name);
      byId("legend").append(element("span", this.artist.icon(look, scene.kinds[0]?.colour ?? scene.background), look.name));
    }
  }

  /** A table whose rows start with `first(key)`, and go on with `numbers`. */
  fill(id, headings, keys, first, numbers) {
    const table = byId(id);
    table.parentNode.hidden = !keys.length;
    rebuild(table, [headings, keys], () =>
      [row("th", headings), ...keys.map((key, at) => row("td", [first(key, at), ...numbers[at].map(() => "")]))]);
    numbers.forEach((cells, at) => cells.forEach((number, nth) => write(table.rows[at + 1].cells[nth + 1], rounded(number))));
  }

  showScale(key) {
    byId("scale").hidden = !key;
    if (!key) return;
    write(byId("scale-title"), key.title);
    for (const part of ["low", "high", "unknown"]) write(byId(part), key[part]);
  }
}
