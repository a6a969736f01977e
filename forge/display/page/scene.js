// A scene's lines, things and agents, on their way from one frame to the next.

const READABLE = 12; // pixels of width, from which a label or one bar can be read
const PER_BAR = 4;

/** The moment `progress` (0 to 1) of the way from the frame `before` to `frame`. */
export class Moment {
  constructor(frame, before, progress) {
    const { scene } = (this.frame = frame);
    const glide = (mark, old) => !old || progress === 1 ? mark : {
      ...mark, x: old.x + progress * (mark.x - old.x), y: old.y + progress * (mark.y - old.y),
    };
    const olds = new Map(before.scene?.things.map((mark) => [mark.key, mark]));
    this.things = scene.things.map((mark) => glide(mark, mark.key !== null && olds.get(mark.key)));
    this.agents = new Map([...scene.agents].map(([slot, mark]) =>
      [slot, glide(mark, frame.life[slot] === before.life[slot] && before.scene?.agents.get(slot))]));
  }

  /** The agents from the bottom to the top, where the followed one is. */
  stacked(followed) {
    return [...this.agents.values()].sort((a, b) => (a.key === followed) - (b.key === followed));
  }

  /** The slot of the topmost agent at a place, or else of the nearest within `reach`, or null. */
  agentAt(x, y, reach, followed) {
    const away = (mark) => Math.max(0, Math.hypot(mark.x - x, mark.y - y) - mark.look.size / 2);
    const near = this.stacked(followed).reverse().filter((mark) => away(mark) < reach);
    return near.sort((a, b) => away(a) - away(b))[0]?.key ?? null;
  }

  /** `pixels` is the width of a cell on the screen. */
  draw(pen, artist, pixels, followed) {
    const marks = this.things.concat(this.stacked(followed).flatMap((agent) =>
      [agent, ...agent.carried.map((one) => ({ ...one, x: agent.x + one.x, y: agent.y + one.y }))]));
    for (const { look, x, y, angle, label } of marks) {
      artist.shape(pen, look, x, y, angle);
      if (label && look.size * pixels >= READABLE) artist.label(pen, label, look, x, y);
    }
    for (const { look, start, end } of this.frame.scene.lines) artist.line(pen, look, start, end);
    for (const { look: { size }, x, y, bars } of marks) {
      const isReadable = Math.max(size, 1) * pixels >= READABLE + PER_BAR * (bars.length - 1);
      if (bars.length && isReadable) artist.bars(pen, bars, size, x, y, pixels);
    }
  }
}
