"""Disciples for the tests of Ascend."""

import os
import random
import threading
import time

import numpy as np

from forge import generators
from forge.cluster import Ascend
from forge.errors import EnvError


class Picky(Exception):
    """Plain pickling cannot bring this one back."""

    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")
        self.lock = threading.Lock()


def term(number):
    """Of such different sizes that their float32 sum depends on its grouping."""
    values = np.random.default_rng(number).standard_normal(30_000) * 10.0 ** (number % 5)
    return values.astype(np.float32)


class Pupil:
    def __init__(self, number, error=None):
        if error:
            raise error
        self.number = number
        self.first_draw = random.random()

    def echo(self, *args):
        return self.number, *args

    def apply(self, function, *args):
        return function(*args)

    def draw(self):
        return self.first_draw, random.gauss(), np.random.normal()

    def state(self):
        return generators.get_state()

    def term(self, failing=None):
        if self.number == failing:
            raise KeyError("no term")
        return term(self.number)

    def fail(self, kind):
        raise {"key": KeyError("missing"), "env": EnvError("bad shape"), "picky": Picky(1, 2)}[kind]

    def sleep(self, seconds):
        time.sleep(seconds)
        return seconds

    def die(self):
        os._exit(1)

    def recruit(self, cluster):
        self.pupils = Ascend(cluster, Pupil, [(self.number + 10,)])
        return self.pupils.pids()[0]

    def relay(self, method, *args):
        return self.pupils.step(method, *args)[0]
