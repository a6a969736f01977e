"""What the survival world brings to training. This module loads without numpy."""

import contextlib
from collections.abc import Collection
from typing import Any

from forge.config import Setting
from forge.config.preset import Preset
from forge.errors import UsageError
from forge.survival_layout import (
    COLUMN,
    EXTRA_OWN,
    EXTRA_TILES,
    LARGEST_MAP,
    MOVES,
    OTHER_COLUMNS,
    OWN_COLUMNS,
    ROW,
)

_AGENT_BYTES, _TILE_BYTES = 700, 16
_SIZES = {
    "size": Setting(int, 80, "", low=1, high=LARGEST_MAP),
    "view": Setting(int, 15, "", low=3, high=255),
    "visible": Setting(int, 8, "", low=1, high=254),
}


def _misfit(env: Any, config: Any) -> str | None:
    if config.filter_observations:
        return "filter_observations does not suit its own policy"
    square, others = (env.rules.view,) * 2, (env.rules.visible, OTHER_COLUMNS)
    known = {"tiles": square, "crowd": square, "own": (OWN_COLUMNS,), "others": others}
    for seen, actions in zip(env.obs_layouts, env.action_layouts, strict=True):
        extras = {EXTRA_TILES: ("uint8", square), EXTRA_OWN: ("int16", ())}
        shapes = {leaf.key: leaf.shape for leaf in seen.leaves if leaf.key not in extras}
        for leaf in (leaf for leaf in seen.leaves if leaf.key in extras):
            dtype, rest = extras[leaf.key]
            if not leaf.shape or (leaf.dtype, leaf.shape[1:]) != (dtype, rest):
                return f"its {leaf.key} is not {dtype} [{', '.join(map(str, ('N', *rest)))}]"
        if shapes != known or actions.branches[:1].tolist() != [len(MOVES)]:
            return "its spaces are not those of Survival"
    return None


def _world_bytes(config: Any) -> int:
    given = {name: setting.default for name, setting in _SIZES.items()}
    for name in given.keys() & config.env_kwargs.keys():
        with contextlib.suppress(UsageError):  # the world's own check says what is wrong with it
            given[name] = _SIZES[name].read(name, config.env_kwargs[name])
    height = width = given["size"]
    rows = config.env_kwargs.get("map")
    if isinstance(rows, Collection):
        height = len(rows)
        width = max((len(row) for row in rows if isinstance(row, Collection)), default=0)
    # Now and at an episode's end: two planes of bytes, and the others' int16.
    seen = 2 * (2 * given["view"] ** 2 + 2 * given["visible"] * OTHER_COLUMNS)
    return config.agents * (_AGENT_BYTES + seen) + height * width * _TILE_BYTES


PRESET = Preset(
    policy="forge.models:SurvivalPolicy",
    settings={
        "envs": 64,
        "populations": 8,
        "filter_observations": False,
        "scale_returns": False,
        "gamma": 0.985,
        "gae_lambda": 0.8,
        "lr": 3e-3,
        "anneal_steps": 30_000_000,
        "horizon": 16,
        "epochs": 1,
        "entropy": 0.045,
        "value_weight": 2.0,
        "batch_lives": 1024,
        "score": "lifetime",
        "plan.others": "forager",
        "plan.ticks": 200,
        "plan.walkers": 16,
        "plan.epochs": 10,
        "plan.dt": 3,
        "plan.imitate": 0.6,
    },
    by_algorithm={
        # Lives overlap here, so a rollout need not hold whole ones, and a long one would be huge.
        "es": {"envs": 64, "horizon": 16, "lr": 3e-3, "anneal_steps": 50_000_000},
        # It learns more slowly under PPO's entropy weight and annealing.
        "lives": {"gamma": 0.97, "entropy": 0.03, "anneal_steps": 50_000_000},
    },
    on_card={"envs": 4096, "minibatches": 8, "anneal_steps": 1_500_000_000},
    keywords=("agents", "populations", "combat", "random_cap"),
    replaces={"size": "map"},
    baselines={"forager": "forge.envs.survival.baselines:forager"},
    pictures="forge.envs.survival.picture:training_pictures",
    misfit=_misfit,
    place_columns={"own": (ROW, COLUMN), "others": (ROW, COLUMN)},
    world_bytes=_world_bytes,
    bfloat16=True,
)
