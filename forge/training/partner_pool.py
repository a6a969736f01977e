"""Opens the runs that `partners` names, and keeps a copy of each in the run's folder.

A resume then cannot take other weights, and the code that opens any run vets and upgrades the
copies. To take a partner's newer weights, name it with another word, such as RUN:latest.
"""

import dataclasses
import hashlib
import logging
import math
import shutil
from pathlib import Path

import numpy as np

from forge.config import Config
from forge.config.fields import CODE_FIELDS
from forge.config.saved import save_config
from forge.envs.base import Env
from forge.errors import UsageError
from forge.play.entrants import buildable, enter, expanded
from forge.play.lineup import Lineup
from forge.populations.partners import Partner
from forge.populations.players import BASELINES
from forge.runs import checkpoints, disk, history
from forge.runs.folder import run_to_resume
from forge.runs.trust import is_trusting, trusting
from forge.text import listed

FOLDER = "partners"

log = logging.getLogger(__name__)


@dataclasses.dataclass
class _Run:
    """A member of the pool. A baseline has no lineup."""

    name: str
    lineup: Lineup | None = None
    update: int = 0


class PartnerPool:
    """The runs behind each word of `partners`, from their folders or a resumed run's copies."""

    def __init__(self, config: Config) -> None:
        self._config, resumed = config, run_to_resume(config)
        self._resumed = None if resumed is None else checkpoints.find(resumed, [])
        self._words = config.partners or []
        if not all(isinstance(word, str) and word for word in self._words):
            raise UsageError(f"partners must be a list of RUNs, as text, not {self._words!r}.")
        self._runs = {word: self._open_all(word) for word in dict.fromkeys(self._words)}

    def players(self, env: Env, agents: np.ndarray) -> list[Partner]:
        """The extra players that can fill the seats of these `agents`, by their indices."""
        pool = [run for word in self._words for run in self._runs[word]]
        groups, partners = np.unique(env.group[agents]).tolist(), []
        for number, run in enumerate(pool):
            entrant = enter(run.name, run.lineup, self._config, env, groups, "Partner")
            if own_act := entrant.players[0].own_act:
                raise UsageError(
                    f"Partner '{run.name}' chooses in {own_act.sword.__name__}.act, which cannot "
                    "play in another run's training. Leave it out, or clone its play "
                    "(docs/guides/cooperation.md)."
                )
            turns = len(entrant.players)
            if entrant.seats is not None:
                turns = math.lcm(len(entrant.seats), len(env.agents)) // len(env.agents)
            cast = np.full((turns, len(env.agents)), -1)
            cast[:, agents] = [[entrant.player_of(env, a, t) for a in agents] for t in range(turns)]
            for index, player in enumerate(entrant.players):
                name = f"partner {player.name}"
                frozen = dataclasses.replace(player, name=name, learns=False, extra=True)
                partners.append(Partner(**vars(frozen), run=number, seats=cast == index))
        names = [f"{one.name} (update {one.update})" if one.lineup else one.name for one in pool]
        log.info(f"Training and its evaluations play beside {listed(names)}.")
        return partners

    def store(self, run_dir: Path) -> None:
        """Write the copies that a run's folder lacks. Each word's appear whole or not at all."""
        in_place = self._resumed is not None and self._resumed.run == run_dir.resolve()
        for word, runs in self._runs.items():
            target = _place(run_dir, word)
            if word in BASELINES or (in_place and target.exists()):
                continue
            draft = disk.temporary(target)
            shutil.rmtree(draft, ignore_errors=True)
            for number, run in enumerate(runs):
                assert run.lineup is not None
                meta = {**history.describe(save_config(run.lineup.config)), **run.lineup.describe()}
                meta |= {"partner": run.name, "folder": str((target / str(number)).resolve())}
                parts = {"model": [player.saved for player in run.lineup.players]}
                checkpoints.save(draft / str(number), run.update, meta, parts, keep=1)
            with disk.writing(target):
                (draft / "count").write_text(str(len(runs)))
                disk.discard(target)
                draft.rename(target)
                disk.sync_folder(target.parent)

    def _open_all(self, word: str) -> list[_Run]:
        if word in BASELINES:
            return [_Run(word)]
        if (resumed := self._resumed) is not None:
            place = _place(resumed.run, word)
            if place.exists() or word in (resumed.meta["config"]["partners"] or ()):
                return self._open_copies(word, place)
        return [self._open(run, run) for run in expanded([word])]

    def _open_copies(self, word: str, place: Path) -> list[_Run]:
        try:
            count = int((place / "count").read_text())
        except (OSError, ValueError):
            raise UsageError(
                f"The run's copy of partner '{word}' is gone from {place}, and that partner may "
                "have changed since. Put the copy back, or name the partner anew in --partners, "
                "as RUN:UPDATE or RUN:latest."
            ) from None
        return [self._open(str(place / str(number)), None) for number in range(count)]

    def _open(self, run: str, name: str | None) -> _Run:
        """A run under its own config. A copy knows its `name`."""
        checkpoint = checkpoints.find(run, ["model"])
        name = name or checkpoint.meta["partner"]
        # What a script defines cannot be imported, but this script may have given it again.
        theirs, ours = checkpoint.meta["config"], save_config(self._config)
        unsaved = [field for field in CODE_FIELDS if "$unsaved" in str(theirs[field])]
        again = {one: getattr(self._config, one) for one in unsaved if theirs[one] == ours[one]}
        given = trusting(Config(**again), is_trusting(self._config))
        lineup = Lineup.open(checkpoint.path, given)
        return _Run(name, buildable(lineup, f"Partner '{name}'"), checkpoint.update)


def _place(run_dir: Path, word: str) -> Path:
    return run_dir / FOLDER / hashlib.sha256(word.encode(errors="replace")).hexdigest()[:12]
