// The agent that the user follows.

/** Whoever holds a slot: in each episode, or life after life for a person who plays. */
export class FollowedSlot {
  constructor(slot) {
    this.slot = slot;
  }

  see() {}

  livesIn({ alive }) {
    return alive[this.slot];
  }

  graveIn(frame) {
    return this.livesIn(frame) ? null : frame.graves[this.slot];
  }

  /** Why it is not in a frame, or "" if it is. */
  fateIn(frame) {
    const grave = this.graveIn(frame);
    if (grave) return `Died at tick ${grave.tick}${grave.cause && ` (${grave.cause})`}.`;
    return this.livesIn(frame) ? "" : "Not alive now.";
  }
}

/** One life in a world that never resets. It stays chosen after its death, and before its birth. */
export class FollowedLife extends FollowedSlot {
  constructor(slot, { tick, life, age }) {
    super(slot);
    Object.assign(this, { life: life[slot], born: tick - age[slot], lastSeen: tick, goneAt: Infinity, grave: null });
  }

  /** Learn from a frame whether the life has ended, and how. */
  see(frame) {
    const [{ tick }, grave] = [frame, frame.graves[this.slot]];
    if (tick <= this.lastSeen || this.goneAt < Infinity) return;
    if (grave?.life === this.life) Object.assign(this, { grave, goneAt: grave.tick });
    else if (this.livesIn(frame)) this.lastSeen = tick;
    else this.goneAt = tick;
  }

  livesIn({ alive, life }) {
    return alive[this.slot] && life[this.slot] === this.life;
  }

  graveIn({ tick }) {
    return tick >= this.goneAt ? this.grave : null;
  }

  fateIn(frame) {
    if (this.livesIn(frame) || this.graveIn(frame)) return super.fateIn(frame);
    if (frame.tick < this.goneAt) return `Not born until tick ${this.born}.`;
    return `Died unseen, between ticks ${this.lastSeen} and ${this.goneAt}.`;
  }
}
