"""What the checks in a user's compiled rules cost training, on one core.

A checked and an unchecked run with the same seed take turns, update by update, and so do the same
work. The cost is the median over the pairs of the checked one's extra processor time.
"""

import contextlib
import functools
import statistics
import time

from experiments.common import run_parts, scratch_runner, show
from forge import Config, Native, World
from projekt.berries import Berries
from projekt.salt import Salty

WARM_UP = 5


def milliseconds(smith: Native) -> float:
    started = time.process_time()
    smith.run()
    return 1000 * (time.process_time() - started)


def compare(world: type[World], pairs: int) -> None:
    with contextlib.ExitStack() as stack:
        runners = []
        for is_checked in True, False:
            kind = type(world.__name__, (world,), {"_is_checked": is_checked})
            config = Config(env=kind, ray="local", realms=1, device="cpu", seed=0)
            runners.append(stack.enter_context(scratch_runner(config)))
        rows = []
        for pair in range(WARM_UP + pairs):
            order = 1 if pair % 2 else -1
            rows.append([milliseconds(smith) for smith in runners[::order]][::order])
    rows = rows[WARM_UP:]
    low, middle, high = statistics.quantiles(100 * (ours / theirs - 1) for ours, theirs in rows)
    checked, unchecked = (round(statistics.median(column), 2) for column in zip(*rows, strict=True))
    show(
        world.__name__,
        update_ms={"checked": checked, "unchecked": unchecked},
        cost_percent=round(middle, 1),
        quartiles=[round(low, 1), round(high, 1)],
    )


if __name__ == "__main__":
    parts = {"berries": (Berries, 300), "salt": (Salty, 80)}
    run_parts(__doc__, {name: functools.partial(compare, *one) for name, one in parts.items()})
