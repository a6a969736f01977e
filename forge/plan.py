"""Play without training: a swarm searches ahead from the true state before every move."""

import argparse
from collections.abc import Sequence
from dataclasses import replace

from forge import cli
from forge.config import Config, Setting
from forge.config.fields import Field
from forge.envs.source import EnvSource
from forge.search import Pool, plan
from forge.search.settings import SEARCH, TICKS, WORKERS

_POOL_FLAGS = {
    "others": Field(str, None, "who plays the rest: random, forager or a RUN", name="plan.others"),
    "agent": Setting(str, None, "name or number of the agent to steer; None for the first"),
    "workers": WORKERS,
    "ray": replace(
        Config.fields["ray"], default=None, help="None uses Ray for several workers or swarms"
    ),
}
_PLAN_FLAGS = {"ticks": TICKS, **SEARCH}


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("plan", __doc__)
    parser.add_settings(_PLAN_FLAGS | _POOL_FLAGS, default=argparse.SUPPRESS)
    parser.add_world([*cli.WORLD_FIELDS, "seed"])
    parser.add_json()
    arguments = parser.read(argv)

    with cli.quiet_stdout():
        config = cli.world_config(arguments)
        seed = getattr(arguments, "seed", config.seed)
        config = EnvSource(config).config  # with the defaults that the world brings
        defaults = {"others": _POOL_FLAGS["others"].__get__(config)}
        with Pool(config, **defaults | cli.given(arguments, _POOL_FLAGS)) as pool:
            pool.reset(seed)
            actions, reward, state = plan(pool, seed=seed, **cli.given(arguments, _PLAN_FLAGS))
    outcome = "terminated" if state.terminated else "truncated" if state.truncated else "alive"
    if arguments.json:
        result = {"return": reward, "ticks": len(actions), "outcome": outcome, "seed": seed}
        cli.print_json(result | {"actions": actions})
    else:
        print(f"return {reward:g}, {outcome} after {len(actions)} ticks (seed {seed})")
    return 0


if __name__ == "__main__":
    cli.run(main)
