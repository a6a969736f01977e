"""A game that hangs. A process of its own imports this file, so it imports little."""

import os
import subprocess
import time
from pathlib import Path

import gymnasium


class Stalling(gymnasium.Env):
    """Pays 1 for each of five steps. While the file `trap` exists, the method that it names hangs.

    With a second word "once", the first to hang takes the file away, and with "dies" it crashes.
    """

    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, trap):
        self.trap = Path(trap)
        self.stall("__init__")

    def reset(self, *, seed=None, options=None):
        self.stall("reset")
        self.steps = 0
        return 0, {}

    def step(self, action):
        self.stall("step")
        self.steps += 1
        return 0, 1.0, self.steps == 5, False, {}

    def close(self):
        self.stall("close")

    def start_simulator(self):
        return subprocess.Popen(["sleep", "1000"]).pid

    def stall(self, method):
        words = self.trap.read_text().split() if self.trap.exists() else []
        if method in words:
            if "once" in words:
                self.trap.unlink()
            if "dies" in words:
                os.abort()
            time.sleep(1000)
