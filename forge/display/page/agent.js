// The followed agent's part of the side panel.
import { byId, element, rebuild, rounded, write } from "./dom.js";
import { ILLEGAL, UNKNOWN } from "./frames.js";
import { keyName } from "./seat.js";

const LONG_NAME = 7; // letters, from which a choice needs a wide cell

export class AgentPanel {
  /** `press(branch, choice)` is for the clicks of a person who plays. */
  constructor(setup, panel, press) {
    Object.assign(this, { setup, panel, press });
  }

  show(frame, followed, controls) {
    rebuild(byId("agents"), [this.setup.agents, frame.renamed], () =>
      [new Option("nobody", ""), ...this.setup.agents.map((name, slot) => new Option(frame.renamed[slot] ?? name, slot))]);
    byId("agents").value = followed?.slot ?? "";
    byId("agent").hidden = !followed;
    byId("hint").hidden = Boolean(followed);
    if (!followed) return;
    const [{ slot }, lives, grave] = [followed, followed.livesIn(frame), followed.graveIn(frame)];
    write(byId("fate"), followed.fateIn(frame));
    // Once a life has ended, its slot's numbers may be another's.
    const isOwn = lives || !this.setup.persistent;
    if (isOwn) rebuild(byId("player"), [frame.population[slot], this.setup.names], () => [this.panel.badge(frame.population[slot])]);
    const own = (column) => (isOwn ? column?.[slot] : null);
    const mark = lives && frame.scene?.agents.get(slot);
    const last = grave && Object.entries(grave.bars).map(([name, value]) => ({ name: `last ${name}`, value, full: 1, colour: "none" }));
    this.showBars(mark?.bars ?? last ?? []);
    byId("sight").hidden = !mark?.sight;
    write(byId("action"), own(frame.action) ?? "");
    write(byId("reward"), rounded(own(frame.reward)));
    write(byId("return"), rounded(own(frame.earned)));
    write(byId("value"), rounded(own(frame.value)));
    write(byId("age"), rounded(grave?.age ?? own(frame.age)));
    const [menu, odds] = (lives && frame.choices?.[slot]) || [];
    const keys = slot === this.setup.seat && frame.seat.keys;
    // The last choices stay, dimmed, so that the panel does not jump between turns.
    byId("actions").classList.toggle("idle", !odds);
    byId("actions").hidden = !odds && (!lives || this.shown !== slot);
    if (odds) this.showChoices(frame.menus[menu], odds, keys, controls.settings);
    if (odds) this.shown = slot;
  }

  showBars(bars) {
    const node = byId("bars");
    rebuild(node, bars.map(({ name }) => name), () =>
      bars.map(({ name }) => element("div", element("p", name, element("b")), element("i"))));
    bars.forEach(({ value, full, colour }, at) => {
      const [text, bar] = node.children[at].children;
      write(text.lastChild, rounded(value));
      Object.assign(bar.style, { background: colour, width: `${100 * Math.max(0, Math.min(value / full, 1))}%` });
    });
  }

  showChoices(menu, odds, keys, settings) {
    rebuild(byId("actions"), [menu, keys], () => menu.flatMap(([title, , choices, names], branch) => {
      const cells = choices.map((choice, at) => {
        const cell = element(keys ? "button" : "div", element("b"), element("span", names[at] || "–"));
        if (keys) cell.prepend(element("kbd", keyName(keys[branch][at])));
        if (keys) cell.onclick = () => (cell.blur(), this.press(branch, choice));
        return Object.assign(cell, { title: names[at], branch, choice });
      });
      const className = names.some((name) => name.length >= LONG_NAME) ? "branch wide" : "branch";
      const heading = `${keys ? "your keys, and the policy's odds" : "odds"}: next ${title}`;
      return [element("h3", branch ? title : heading), Object.assign(element("div", ...cells), { className })];
    }));
    byId("actions").querySelectorAll(".branch > *").forEach((cell, at) => {
      const percent = odds[at];
      write(cell.querySelector("b"), percent === ILLEGAL || percent === UNKNOWN ? "" : `${percent}%`);
      cell.style.setProperty("--share", `${Math.max(percent, 0)}%`);
      cell.classList.toggle("illegal", (cell.disabled = percent === ILLEGAL));
      cell.classList.toggle("set", Boolean(keys) && settings?.[cell.branch] === cell.choice);
    });
  }
}
