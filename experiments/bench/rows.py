"""The table's rows: the work, and who does it."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from configs import Battle, Spread
from experiments.bench.arithmetic import cost
from experiments.bench.games import make_world
from experiments.bench.job import GOAL_RETURN, Layout, Mode, Unit
from forge import Config
from forge.machine import usable_cores
from forge.models import SurvivalPolicy
from forge.models.policy import Spec
from forge.training.placement import choose_precision

PUFFER_MULTIPLY_ADDS = 118 * 128 + 4 * 128 * (128 + 128) + 128 * (3 + 1)
"""Its Breakout policy's encoder, LSTM and heads. The table shows the count of the real one."""
_SIZES = ("agents", "envs", "horizon", "epochs", "minibatches", "hidden", "bptt", "lr")
NAMES = {
    "forge": "Forge",
    "jaxmarl": "JaxMARL",
    "puffer": "PufferLib",
    "rllib": "RLlib",
    "sb3": "Stable-Baselines3",
}

_PLAIN_PPO = {
    "horizon": 128,
    "epochs": 4,
    "minibatches": 4,
    "gamma": 0.99,
    "gae_lambda": 0.95,
    "clip": 0.2,
    "value_weight": 0.5,
    "optimizer": None,
    "anneal_steps": None,
    "final_entropy_share": 1.0,
    "filter_observations": False,
    "scale_returns": False,
    "precision": "float32",
}
IPPO = _PLAIN_PPO | {
    "env": "mpe:simple_spread",
    "algorithm": "ippo",
    "envs": 16,
    "hidden": 64,
    "activation": "tanh",
    "lr": 2.5e-4,
    "entropy": 0.01,
    "max_grad_norm": 0.5,
}
"""The settings of JaxMARL's `ippo_ff_mpe`, as keywords of `Config`."""
MAPPO = _PLAIN_PPO | {
    "env": "smax:2s3z",
    "algorithm": "mappo",
    "envs": 128,
    "hidden": 128,
    "activation": "relu",
    "recurrent": True,
    "bptt": 128,
    "lr": 2e-3,
    "entropy": 0.0,
    "max_grad_norm": 0.25,
}
"""The settings of JaxMARL's `mappo_rnn_smax`."""
QUICK = IPPO | {"lr": 3e-3, "gamma": 0.9, "gae_lambda": 0.8}
"""With the learning rate and discounts of `configs.Spread`."""


@dataclass(frozen=True)
class Contender:
    name: str
    """A trainer, then optionally a dash and a variant."""
    settings: dict[str, Any]
    layouts: Sequence[Layout] = ({},)
    against: str = "forge"
    """The contender whose lead over this peer is shown."""

    @property
    def trainer(self) -> str:
        return self.name.partition("-")[0]


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    mode: Mode
    contenders: Sequence[Contender]
    unit: Unit = "agent_steps"


def rows() -> list[Row]:
    cores = usable_cores()
    threads = sorted({1, cores})
    # RLlib's learner waits while its runners play, so it can have all cores too.
    runners = [{"runners": count, "threads": cores} for count in (cores, 0)]
    small_net = [{"runners": cores, "threads": 1}, *runners]
    sb3_world = [{"stores": kind, "threads": n} for kind in ("bytes", "floats") for n in threads]
    sb3_games = [{"workers": 0, "threads": 1}, *({"workers": cores, "threads": n} for n in threads)]
    puffer = [{"workers": 0, "threads": cores, "pass_size": size} for size in (2048, 32768)]
    puffer += [{"workers": cores, "threads": n, "pass_size": 8192} for n in threads]
    # Either Forge's hyperparameters, or the more and smaller steps that are usual in RLlib.
    recipes = [small_net[0], small_net[0] | {"minibatch_size": 256, "lr": 1e-3}]

    world = _settings(Config())
    float32 = Contender("forge-float32", world | {"precision": "float32"})
    in_float32 = [] if choose_precision(Config()) == "float32" else [float32]
    few_worlds = world | {"envs": cores}
    recurrent = _settings(Config(recurrent=True, epochs=1, precision="float32"))
    recurrent["hidden"] = _recurrent_hidden()
    spread, tuned_spread = _settings(Spread(epochs=4, hidden=64)), _settings(Spread())
    # The standard map, with one policy that learns from both sides.
    both_sides = {"env_kwargs": {}, "mapping": "spaces", "per_population": {}}
    battle = _settings(Battle(**both_sides, epochs=4, hidden=64))

    def against_jaxmarl(name: str, title: str, mode: Mode, settings: dict[str, Any]) -> Row:
        # Its own scripts use one device. With one per core, each plays a share of the worlds.
        devices = [{"devices": n} for n in sorted({1, math.gcd(cores, settings["envs"])})]
        contenders = [Contender("forge", settings), Contender("jaxmarl", settings, devices)]
        return Row(name, title, mode, contenders, "env_steps")

    return [
        against_jaxmarl("ippo", "simple_spread, IPPO", "speed", IPPO),
        against_jaxmarl("ippo256", "simple_spread, IPPO", "speed", IPPO | {"envs": 256}),
        against_jaxmarl("smax", "SMAX 2s3z, recurrent MAPPO", "speed", MAPPO),
        against_jaxmarl("ippo-goal", f"simple_spread to a return of {GOAL_RETURN}", "goal", QUICK),
        Row(
            "world",
            "Default training, in Forge's own world",
            "speed",
            [
                Contender("forge", world),
                *in_float32,
                Contender("rllib", world, runners),
                Contender("sb3", world, sb3_world),
            ],
        ),
        Row(
            "spread",
            "PettingZoo's simple_spread_v4",
            "speed",
            [
                Contender("forge", spread),
                Contender("rllib", spread, small_net),
                Contender("sb3", spread, sb3_games),
            ],
        ),
        Row(
            "goal",
            f"PettingZoo's simple_spread_v4 to a return of {GOAL_RETURN}",
            "goal",
            [Contender("forge", tuned_spread), Contender("rllib", tuned_spread, recipes)],
        ),
        Row(
            "battle",
            "PettingZoo's battle_v4",
            "speed",
            [Contender("forge", battle), Contender("rllib", battle, runners)],
        ),
        Row(
            "recurrent",
            "Recurrent policy, each in its own game",
            "speed",
            [Contender("forge", recurrent), Contender("puffer", recurrent, puffer)],
        ),
        Row(
            "launch",
            "Launch to first update",
            "launch",
            [
                Contender("forge", few_worlds),
                Contender("forge-local", few_worlds | {"ray": "local"}),
                Contender("forge-full", world),
                Contender("rllib", few_worlds, runners),
                Contender("sb3", few_worlds, [{"stores": "floats", "threads": 1}], "forge-local"),
            ],
        ),
    ]


def _settings(config: Config) -> dict[str, Any]:
    """Sizes are spelt out, so that every trainer gets the same and a change shows in the cache."""
    return vars(config) | {name: getattr(config, name) for name in _SIZES}


def _recurrent_hidden() -> int:
    """The smallest `hidden` whose forward pass has no fewer multiply-adds than PufferLib's."""
    team = make_world(Config(), 1).teams[0]
    spec = Spec(team.observation_space, team.action_space)

    def forward(hidden: int) -> int:
        return cost(SurvivalPolicy(spec, hidden, recurrent=True), spec, Config()).forward

    return next(size for size in itertools.count(64, 8) if forward(size) >= PUFFER_MULTIPLY_ADDS)
