// The keyboard of a person who plays. The server checks every choice again.
import { byId, write } from "./dom.js";
import { ILLEGAL } from "./frames.js";

const NAMES = { ArrowUp: "↑", ArrowDown: "↓", ArrowLeft: "←", ArrowRight: "→", " ": "Space" };
const NEWS_TICKS = 6;
export const keyName = (key) => NAMES[key] ?? key.toUpperCase();
const keyOf = ({ key }) => (key.length === 1 ? key.toLowerCase() : key);

export class Seat {
  constructor(slot, order) {
    Object.assign(this, { slot, order, held: null, refusal: null });
  }

  /** Take a key that went down. Gives whether it belongs to the game. */
  keyDown(event, frame) {
    const key = keyOf(event);
    const [menu, odds] = frame?.choices?.[this.slot] ?? [];
    const listed = odds ? frame.menus[menu].flatMap(([, , choices, names], branch) =>
      choices.map((choice, at) => ({ branch, choice, name: names[at], key: frame.seat.keys[branch][at] }))) : [];
    const at = listed.findIndex((one) => one.key === key);
    if (at < 0 || event.repeat) return at >= 0 || key in NAMES;
    const { branch, choice, name } = listed[at];
    this.refusal = odds[at] === ILLEGAL && { frame, words: `${name ? `"${name}"` : "That move"} is not legal now.` };
    if (this.refusal) write(byId("prompt"), this.refusal.words);
    else this.order({ press: [branch, choice] });
    if (!(branch || this.refusal)) this.held = key;
    return true;
  }

  /** Without an event, whichever key is down. */
  keyUp(event) {
    if (!event || keyOf(event) === this.held) this.order({ release: true });
  }

  click(branch, choice) {
    this.order({ press: [branch, choice] });
    this.order({ release: true });
  }

  /** Say whom the world waits for. */
  show(frame, { paused, turns }) {
    const { tick, choices, alive, graves, verdict, seat } = frame;
    const grave = graves[this.slot];
    let words = "";
    if (verdict) words = "";
    else if (this.refusal?.frame === frame) words = this.refusal.words;
    else if (paused) words = "Paused. P goes on.";
    else if (!alive[this.slot]) words = "You are out. The others play on.";
    else if (tick - grave?.tick < NEWS_TICKS) words = `You died${grave.cause && ` (${grave.cause})`}. This is a new life.`;
    else if (!choices[this.slot]) words = "Wait for your turn.";
    else if (turns || !seat.idles) words = "Your move.";
    else if (!seat.begun) words = "Make a move to start. The panel has the keys.";
    write(byId("prompt"), words);
  }
}
