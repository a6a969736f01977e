"""Small worlds in plain Python, whose every number is known."""

import numpy as np
from gymnasium import spaces

import forge

MARKUP = "</script><img src=x onerror=alert(1)>"


class Nim(forge.Env):
    """Two take turns at taking up to `most` sticks, and who takes the last one wins."""

    action_names = "take 1", "take 2", "take 3"

    def __init__(self, sticks=5, most=3):
        team = forge.Team("player", spaces.Discrete(sticks + 1), spaces.Discrete(3), ["a", "b"])
        super().__init__([team], sides="agents")
        self.sticks, self.most = sticks, most

    def reset(self, seed):
        self.left, self.acts[:] = self.sticks, (True, False)
        self._show()

    def step(self, actions):
        taken = 1 + actions[0]["action"][self.acts][0]
        assert taken <= min(self.left, self.most)
        self.left -= taken
        self.terminated[:] = is_over = self.left == 0
        self.reward[:] = np.where(self.acts, 1, -1) * is_over
        self.acts[:] = ~self.acts
        self._show()
        if is_over:
            self.before_restart(0)
            self.life += 1
            self.reset(0)

    def _show(self):
        self.obs[0]["obs"][:], self.masks[0][:] = (
            self.left,
            np.arange(3) < min(self.left, self.most),
        )

    def scene(self, world=0):
        scene = forge.Scene(1, self.sticks)
        for stick in range(self.left):
            scene.thing(forge.Look("stick"), 0, stick)
        return scene


class Walk(forge.Env):
    """Two partners walk along a line for 6 ticks. Each step to the right pays its walker 1, and
    the end pays the side 10. All the names are `name`."""

    def __init__(self, name="walker", draws=True):
        team = forge.Team(name, spaces.Discrete(1), spaces.Discrete(3), [f"{name}0", f"{name}1"])
        super().__init__([team], sides="all")
        self.name, self.draws, self.action_names = name, draws, ["stay", "right", name]
        self.infos = {f"episode/{name}": np.zeros(2, np.float32)}

    def reset(self, seed):
        self.places, self.ticks = np.zeros(2, int), 0

    def step(self, actions):
        self.reward[:] = steps = actions[0]["action"] == 1
        self.places += steps
        self.ticks += 1
        self.terminated[:] = is_over = self.ticks == 6
        self.side_reward[:], self.infos[f"episode/{self.name}"][:] = 10 * is_over, self.places.sum()
        if is_over:
            self.before_restart(0)
            self.life += 1
            self.reset(0)

    def scene(self, world=0):
        scene = forge.Scene(1, 7)
        for agent, place in enumerate(self.places):
            bars = [forge.Bar(self.name, place, 6)]
            scene.agent(agent, 0, place, forge.Look(self.name), label=self.name, bars=bars)
        scene.say(self.name)
        return scene if self.draws else None


class Siege(forge.Env):
    """One agent falls in each tick. Red is first and earns 5. Only the last blue is told `won`."""

    def __init__(self, sides, won):
        one = spaces.Discrete(1)
        teams = forge.Team("red", one, one, ["red"]), forge.Team("blue", one, one, ["b0", "b1"])
        super().__init__(teams, sides=sides)
        self.won, self.infos = won, {"won": np.zeros(3, np.float32)}

    def reset(self, seed):
        self.alive[:] = self.acts[:] = True

    def step(self, actions):
        self.terminated[:] = falls = np.arange(3) == self.alive.argmax()
        self.reward[0], self.infos["won"][2] = 5 * falls[0], self.won
        self.alive[falls] = self.acts[falls] = False
        if falls[2]:
            self.life += 1
            self.reset(0)
