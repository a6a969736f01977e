"""What is trained and measured for one seed, and what each stage waits for."""

import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

RULES = {"births_per_tick": 1}
MERGE_SIZES = (16, 32, 64, 128)
COVERAGE_SIZES = (1, 8, 32, 128)
COMMON_CROWD = 8
"""Every coverage arm also plays among this many, which parts what it learned from its numbers."""
NICHE_AGENTS, NICHE_GROUPS = 128, 8


class Arm(NamedTuple):
    agents: int
    populations: int

    @classmethod
    def of(cls, agents: int) -> "Arm":
        """One population per 16 agents."""
        return cls(agents, max(1, agents // 16))

    def __str__(self) -> str:
        return f"{self.agents}x{self.populations}"


NICHE_ARMS = (Arm(NICHE_AGENTS, 1), Arm(NICHE_AGENTS, NICHE_GROUPS))


class Stage(NamedTuple):
    """A job for one core. `kind` names its function in `stages`."""

    kind: str
    seed: int
    arms: tuple[Arm, ...]

    def __str__(self) -> str:
        return f"seed{self.seed}/" + "-".join([self.kind, *map(str, self.arms)])

    @property
    def needs(self) -> list["Stage"]:
        trained = () if self.kind == "train" else self.arms
        return [Stage("train", self.seed, (arm,)) for arm in trained]


@dataclass(frozen=True)
class Study:
    out: Path
    steps: int
    slots: int
    """Over all of an arm's worlds, so that every arm has the same room for a batch."""
    worlds: int
    ticks: int

    def run_dir(self, seed: int, arm: Arm) -> str:
        return str(self.out / f"seed{seed}" / str(arm))

    def result_file(self, stage: Stage) -> Path:
        return self.out / f"{stage}.json"


def stages_of(seed: int) -> list[Stage]:
    """Training first. The findings share the arms that they have in common."""
    pairs = itertools.combinations(map(Arm.of, MERGE_SIZES), 2)
    measures = [
        *(Stage("duel", seed, pair) for pair in pairs),
        *(Stage("coverage", seed, (Arm.of(size),)) for size in COVERAGE_SIZES),
        *(Stage("niches", seed, (arm,)) for arm in NICHE_ARMS),
    ]
    return [*dict.fromkeys(need for stage in measures for need in stage.needs), *measures]
