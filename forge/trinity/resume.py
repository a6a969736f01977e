"""Finds the checkpoint that a config continues, and decides how much of it still applies."""

import logging
from pathlib import Path
from typing import Any

from forge.config import BUDGETS, WORLD_FIELDS, Config
from forge.errors import UsageError
from forge.runs import checkpoints
from forge.runs.folder import holds_run
from forge.saved_config import differences, restore_config, save_config, unapplied_edits
from forge.trinity.cast import Cast
from forge.trinity.fleet import Fleet

_SEATS = ("mapping", "per_population")
_POLICY = ("trinity", "architecture", "hidden", "recurrent", "critic", "agent_index")
_PER_LAUNCH = {*BUDGETS, "resume", "init_from", "run_dir", "render"}
_LAYOUT = ("envs", "topology", "swords", "algorithm", "league", "league_size", "es_pairs")

log = logging.getLogger(__name__)


class Resume:
    """A checkpoint, with `config`: the saved one under the fields that were given."""

    def __init__(self, run: str, given: Config) -> None:
        self.checkpoint = checkpoints.find(run)
        self.config = restore_config(self.checkpoint.meta["config"], given)
        # A class's run_dir is for new runs; only a flag or a keyword starts a branch.
        branch = None if "run_dir" in given._inherited else given.run_dir
        self.config.run_dir = branch or str(self.checkpoint.run)
        self.config.resume, self.config.init_from = run, None
        self.config.render = given.render
        self.in_place = Path(self.config.run_dir).expanduser().resolve() == self.checkpoint.run
        if self.in_place and not self.checkpoint.is_latest:
            raise UsageError(
                f"{run} is not the run's latest checkpoint, and continuing in its folder would "
                "overwrite what came after. Give a new --run-dir."
            )
        if edits := [name for name in unapplied_edits(self.config) if name not in _PER_LAUNCH]:
            log.warning(
                f"The config class has other values for {', '.join(edits)} now, and the run keeps "
                "its saved ones. To take the new ones, pass the class again with --config."
            )
        saved, now = self.checkpoint.meta["config"], save_config(self.config)
        self._changes = {
            name: f"{name} was {saved[name]} and is now {now[name]}"
            for name in differences(saved, now)
        }

    @classmethod
    def asked_for(cls, config: Config) -> "Resume | None":
        if config.resume == "auto":
            found = config.run_dir is not None and holds_run(config.run_dir)
            return cls(str(config.run_dir), config) if found else None
        return None if config.resume is None else cls(config.resume, config)

    def restore_models(self, cast: Cast) -> None:
        """Give the players their saved models, or name the fields that stand in the way."""
        if self._changed("filter_observations"):
            raise self._misfit(self._changed("filter_observations"))
        own = [name for name in self.config.fields if name not in Config.fields]
        suspects = self._changed(*WORLD_FIELDS, *_SEATS, *_POLICY, *own)
        if cast.describe()["populations"] != self.checkpoint.meta["populations"]:
            raise self._misfit(suspects or ["the environment's spaces or teams have changed"])
        for player, saved in zip(cast.players, self.checkpoint.read("model"), strict=True):
            player.saved = saved
            if saved is not None and player.script is None and suspects:
                try:
                    player.make_model()
                except UsageError:
                    raise self._misfit(suspects) from None

    def restore_realms(self, fleet: Fleet, realms: int) -> None:
        """Put the worlds back, and say so where the resume is not exact."""
        checkpoint = self.checkpoint
        saved: list[Any] = checkpoint.read("realms") if checkpoint.has("realms") else []
        if news := self._changed(*sorted(self._changes.keys() - _PER_LAUNCH)):
            log.info(f"Changed since the checkpoint: {'; '.join(news)}.")
        start = f"Resuming at update {checkpoint.update}"
        if new_worlds := self._changed(*WORLD_FIELDS):
            saved = [realm | {"worlds": []} for realm in saved]
        changes = self._changed(*_LAYOUT, *_SEATS)
        if realms != checkpoint.meta["realms"]:
            changes.append(f"realms was {checkpoint.meta['realms']} and is now {realms}")
        if saved:
            fleet.step("set_state", saved, not changes)
        why = checkpoint.meta["inexact"] or "; ".join(new_worlds or changes)
        if not any(realm["worlds"] for realm in saved):
            log.warning(f"{start}, inexactly: the environments restart their episodes ({why}).")
        elif why:
            log.warning(f"{start} in the saved worlds, but inexactly ({why}).")
        else:
            log.info(f"{start}.")

    def _changed(self, *names: str) -> list[str]:
        return [self._changes[name] for name in names if name in self._changes]

    def _misfit(self, changes: list[str]) -> UsageError:
        return UsageError(
            f"The weights of {self.checkpoint.run} do not fit this config: {'; '.join(changes)}. "
            "Resume without that change, or start a new run."
        )
