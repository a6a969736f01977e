"""What is measured. A row names no tuned setting: those come with its world or its config."""

from dataclasses import dataclass, field
from typing import Any

Result = dict[str, Any]
"""What is kept of one seed."""

SECTIONS = {
    "foraging": "Level-Based Foraging",
    "warehouse": "RWARE",
    "particles": "simple_spread and VMAS",
    "control": "Single agents",
    "poker": "Poker",
}
SPEED = "speed"
"""The one row that trains nothing."""
_AS_IN_BENCHMARL = {"navigation": {"n_agents": 3, "shared_rew": False}, "balance": {"n_agents": 4}}


@dataclass(frozen=True)
class Row:
    name: str
    section: str
    env: str
    algorithm: str
    steps: int
    """Agent-steps."""
    metric: str
    published: str = ""
    original: str | None = None
    """Where it is scored, if not in `env`."""
    episodes: int = 1000
    deterministic: bool = False
    config: str | None = None
    fields: dict[str, Any] = field(default_factory=dict)
    """Further fields of the config."""
    peer: str | None = None
    peer_steps: int = 0
    """Environment steps."""

    @property
    def trainers(self) -> list[str]:
        return ["forge", *filter(None, [self.peer])]

    def recipe(self, trainer: str) -> dict[str, Any]:
        """All that decides a result, besides the code and the seed."""
        scoring = {"episodes": self.episodes, "deterministic": self.deterministic}
        if trainer != "forge":
            task = {"env": self.env, "env_kwargs": self.fields.get("env_kwargs", {})}
            return {**task, "algorithm": self.algorithm, "steps": self.peer_steps, **scoring}
        return {**self.settings, "config": self.config, "original": self.original, **scoring}

    @property
    def settings(self) -> dict[str, Any]:
        return {"env": self.env, "algorithm": self.algorithm, "steps": self.steps, **self.fields}


def _foraging(task: str, algorithm: str, steps: int, mappo: float, qmix: float) -> Row:
    # lbforaging has no setting for the paper's food levels, which only the coop tasks are without.
    scoring: dict[str, Any] = (
        {"original": f"gym:lbforaging:Foraging-{task}-v3"}
        if task.endswith("coop")
        else {"fields": {"env_kwargs": {"paper_levels": True}}}
    )
    name, published = f"lbf-{task}-{algorithm}", f"MAPPO {mappo:.2f}, QMIX {qmix:.2f}"
    return Row(
        name, "foraging", f"lbf:{task}", algorithm, steps, "team_return", published, **scoring
    )


def _warehouse(task: str, steps: int, mappo: int) -> Row:
    given = f"rware:{task}", "mappo", steps, "team_return", f"MAPPO about {mappo}"
    return Row(f"rware-{task}", "warehouse", *given, f"gym:rware:rware-{task}-v2", episodes=30)


def _vmas(task: str, algorithm: str, steps: int, peer_steps: int = 0) -> Row:
    return Row(
        f"vmas-{task}-{algorithm}",
        "particles",
        f"vmas:{task}",
        algorithm,
        steps,
        "return",
        episodes=200,
        deterministic=True,
        fields={"env_kwargs": _AS_IN_BENCHMARL[task]},
        peer="benchmarl" if peer_steps else None,
        peer_steps=peer_steps,
    )


def _control(name: str, env: str, algorithm: str, steps: int, **rest: Any) -> Row:
    return Row(name, "control", f"gym:{env}", algorithm, steps, "return", episodes=100, **rest)


def _poker(name: str, steps: int, every: int, uniform: float) -> Row:
    given = f"openspiel:{name}_poker", "mmd", steps, "exploitability", f"uniform play {uniform}"
    return Row(name, "poker", *given, episodes=1, fields={"eval_every": every, "eval_ticks": 1})


ROWS = [
    _foraging("8x8-2p-2f-coop", "ippo", 400_000, 1.0, 0.96),
    _foraging("8x8-2p-2f-coop", "mappo", 400_000, 1.0, 0.96),
    _foraging("8x8-2p-2f-coop", "vdn", 600_000, 1.0, 0.96),
    _foraging("8x8-2p-2f-coop", "qmix", 1_200_000, 1.0, 0.96),
    _foraging("2s-8x8-2p-2f-coop", "mappo", 1_200_000, 0.85, 1.0),
    _foraging("10x10-3p-3f", "mappo", 8_000_000, 0.99, 0.84),
    _foraging("2s-10x10-3p-3f", "mappo", 3_000_000, 0.72, 0.9),
    _foraging("15x15-3p-5f", "mappo", 1_600_000, 0.77, 0.09),
    _foraging("15x15-4p-3f", "mappo", 2_500_000, 0.96, 0.15),
    _foraging("15x15-4p-5f", "mappo", 1_000_000, 0.7, 0.25),
    _warehouse("tiny-2ag", 6_000_000, 17),
    _warehouse("tiny-4ag", 12_000_000, 42),
    Row(
        "spread",
        "particles",
        "mpe:simple_spread",
        "ippo",
        500_000,
        "return",
        original="pettingzoo:mpe2/simple_spread_v4",
    ),
    _vmas("navigation", "mappo", 1_500_000, peer_steps=180_000),
    _vmas("balance", "mappo", 4_000_000, peer_steps=180_000),
    _vmas("navigation", "masac", 500_000),
    _control(
        "cartpole",
        "CartPole-v1",
        "dqn",
        50_000,
        fields={"anneal_steps": 50_000},
        peer="sb3",
        peer_steps=50_000,
    ),
    _control(
        "pendulum",
        "Pendulum-v1",
        "sac",
        30_000,
        deterministic=True,
        fields={"anneal_steps": 50_000},
        peer="sb3",
        peer_steps=20_000,
    ),
    _control("hopper", "Hopper-v5", "ppo", 1_000_000, config="configs.Hopper", published="2,383"),
    _poker("kuhn", 1_600_000, 10, 0.458),
    _poker("leduc", 3_000_000, 25, 2.37),
]
