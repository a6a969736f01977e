"""Play without training: a swarm searches ahead from the true state before every move."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from forge import cli
from forge.config import WORLD_FIELDS, Config
from forge.search import Pool, plan
from forge.search.settings import SEARCH, TICKS, WORKERS
from forge.settings import Setting

_POOL_FLAGS = {
    "others": Setting(
        str, None, "who plays the other agents: random, forager (the built-in default) or a RUN"
    ),
    "agent": Setting(str, None, "name or number of the agent to steer; None for the first"),
    "workers": WORKERS,
    "ray": replace(
        Config.fields["ray"], default=None, help="None uses Ray for several workers or swarms"
    ),
}
_PLAN_FLAGS = {"ticks": TICKS, **SEARCH}


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("plan", __doc__)
    for name, field in (_PLAN_FLAGS | _POOL_FLAGS).items():
        parser.add_setting(name, field, default=argparse.SUPPRESS)
    parser.add_config()
    parser.add_fields([*WORLD_FIELDS, "seed"])
    parser.add_json()
    arguments = parser.read(argv)

    with cli.quiet_stdout():
        config = cli.config_class(arguments.config)(**cli.given(arguments, WORLD_FIELDS))
        seed = getattr(arguments, "seed", config.seed)
        defaults: dict[str, Any] = {"others": "forager"} if config.built_in else {}
        with Pool(config, **defaults | cli.given(arguments, _POOL_FLAGS)) as pool:
            pool.reset(seed)
            actions, reward, state = plan(pool, seed=seed, **cli.given(arguments, _PLAN_FLAGS))
    outcome = "terminated" if state.terminated else "truncated" if state.truncated else "alive"
    if arguments.json:
        result = {"return": reward, "ticks": len(actions), "outcome": outcome, "seed": seed}
        cli.print_json(result | {"actions": _plain(actions)})
    else:
        print(f"return {reward:g}, {outcome} after {len(actions)} ticks (seed {seed})")
    return 0


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(part) for part in value]
    return np.asarray(value).tolist()


if __name__ == "__main__":
    cli.run(main)
