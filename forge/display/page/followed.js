// The life that the user follows. It stays chosen after its death, and before its birth.

const GRAVE = ["life", "tick", "cause", "age", "health", "food", "water", "row", "column"];
/** The fields of a frame that `see` reads. */
export const FOLLOWED = ["tick", "alive", "life", ...GRAVE.map((key) => `grave_${key}`)];
const CAUSES = new Map([
  ["starved", "of hunger"], ["thirst", "of thirst"], ["lava", "in lava"], ["killed", "in a fight"],
]);

export class Followed {
  constructor(frame, slot) {
    const [tick] = frame.tick;
    Object.assign(this, { slot, life: frame.life[slot], population: frame.population[slot] });
    Object.assign(this, { born: tick - frame.age[slot], lastSeen: tick, goneAt: Infinity, grave: null });
  }

  /** Learn from a frame whether the life has ended, and how. */
  see(frame) {
    const { slot, life } = this;
    const [tick] = frame.tick;
    if (tick <= this.lastSeen || this.goneAt < Infinity) return;
    if (frame.grave_life[slot] === life && frame.grave_tick[slot] > this.lastSeen) {
      this.grave = Object.fromEntries(GRAVE.map((key) => [key, frame[`grave_${key}`][slot]]));
      this.goneAt = this.grave.tick;
    } else if (frame.alive[slot] && frame.life[slot] === life) this.lastSeen = tick;
    else this.goneAt = tick;
  }

  livesIn({ tick: [tick], alive, life }) {
    return this.born <= tick && tick < this.goneAt && alive[this.slot] && life[this.slot] === this.life;
  }

  graveIn({ tick: [tick] }) {
    return tick >= this.goneAt ? this.grave : null;
  }

  /** Why it is not in a frame, or "" if it is. */
  fateIn(frame, causes) {
    if (this.livesIn(frame)) return "";
    if (frame.tick[0] < this.goneAt) return `Not born until tick ${this.born}.`;
    if (!this.grave) return `Died unseen, between ticks ${this.lastSeen} and ${this.goneAt}.`;
    const cause = causes[this.grave.cause];
    const how = cause === undefined ? "Its life ended" : `Died ${CAUSES.get(cause) ?? `(${cause})`}`;
    return `${how} at tick ${this.goneAt}. Its last stores:`;
  }
}
