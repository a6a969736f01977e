"""Finds the checkpoint that a config continues, and decides how much of it still applies."""

import contextlib
import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from forge.algorithms.off_policy import REPLAYS_KEY
from forge.config import BUDGETS, Affects, Config, affecting, algorithm_class, origins, settings_of
from forge.config.saved import differences, save_config, unapplied_edits
from forge.errors import EnvError, UsageError
from forge.play.lineup import Lineup
from forge.populations.mapping import options_of
from forge.runs import checkpoints, migrations, trust
from forge.runs.folder import run_to_resume
from forge.text import listed
from forge.training.realm_pool import RealmPool
from forge.trinity.realm import Realm

_PER_LAUNCH = {*affecting(Affects.BUDGET | Affects.LAUNCH), "init_from"}

log = logging.getLogger(__name__)


class Resume:
    """A checkpoint, with `config`: the saved one under the fields that were given."""

    def __init__(self, run: str, given: Config) -> None:
        self.checkpoint = checkpoints.find(run)
        self.config = trust.config_of(self.checkpoint, given)
        migrations.refuse_outdated_class(type(self.config), self.checkpoint.meta["config"])
        # A class's run_dir is for new runs; only a flag or a keyword starts a branch.
        branch = None if "run_dir" in origins(given).in_class else given.run_dir
        self.config.run_dir = branch or str(self.checkpoint.run)
        self.config.resume, self.config.init_from = run, None
        self.in_place = Path(self.config.run_dir).expanduser().resolve() == self.checkpoint.run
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
        if self.checkpoint.is_latest:
            self._warn_of_edited_record(saved, now)

    @classmethod
    def asked_for(cls, config: Config) -> "Resume | None":
        run = run_to_resume(config)
        return None if run is None else cls(run, config)

    @property
    def has_all_worlds(self) -> bool:
        """Whether `restore_realms` is sure to replace every world."""
        is_whole = self.checkpoint.has("realms") and not self.checkpoint.meta["inexact"]
        return is_whole and not self._changes_to(Affects.WORLD | Affects.LAYOUT)

    def restore_models(self, lineup: Lineup) -> None:
        """Give the players their saved models, or name the fields that stand in the way."""
        if changed := self._changed("filter_observations", "activation"):  # no shape shows them
            raise self._misfit(changed)
        own = [name for name in self.config.fields if name not in Config.fields]
        suspects = self._changes_to(Affects.WORLD | Affects.WEIGHTS) + self._changed(*own)
        if lineup.describe()["populations"] != self.checkpoint.meta["populations"]:
            raise self._misfit(suspects or ["the environment's spaces or teams have changed"])
        for player, saved in zip(lineup.players, self.checkpoint.read("model"), strict=True):
            player.saved = saved
            if saved is not None and player.script is None and suspects:
                try:
                    player.make_model()
                except UsageError:
                    raise self._misfit(suspects) from None

    def trainer(self, lineup: Lineup, sides: Sequence[str]) -> dict[str, Any]:
        """The saved trainer, without what the changed settings have outdated."""
        trainer = self.checkpoint.read("trainer")
        if trainer["sides"] not in (None, list(sides)):  # as after an edit of the world
            was, now = listed(trainer["sides"]), listed(sides)
            self._changes.setdefault("sides", f"the sides were {was} and are now {now}")
        if self._changes_to(Affects.WORLD) or self._changed("sides"):
            trainer["window"], trainer["episode_keys"] = [], []
        if self._changes_to(Affects.WORLD | Affects.LAYOUT):
            trainer["ledger"] = None
        for index, player in enumerate(lineup.players):
            own = options_of(self.config, player.name, index)
            evolved = trainer["pantheon"]["learners"].get(player.name, {}).get("rates")
            if not evolved:
                continue
            for place, name in enumerate(("lr", "entropy")):
                if self._changed("per_population" if name in own else name):
                    evolved[place] = own.get(name, getattr(self.config, name))
        return trainer

    def restore_realms(self, pool: RealmPool, realms: int) -> None:
        """Put the worlds back, and say so where the resume is not exact."""
        checkpoint = self.checkpoint
        saved: list[Any] = checkpoint.read("realms") if checkpoint.has("realms") else []
        if news := self._changed(*sorted(self._changes.keys() - _PER_LAUNCH)):
            log.info(f"Changed since the checkpoint: {'; '.join(news)}.")
        start = f"Resuming at update {checkpoint.update}"
        if new_worlds := self._changes_to(Affects.WORLD):
            saved = [realm | {"worlds": []} for realm in saved]
        if (outdated := self._changes_to(Affects.WORLD | Affects.REWARDS)) and _drop_replays(saved):
            log.warning(f"The replay is dropped, since {'; '.join(outdated)}.")
        changes = self._changes_to(Affects.LAYOUT)
        if realms != checkpoint.meta["realms"]:
            changes.append(f"realms was {checkpoint.meta['realms']} and is now {realms}")
        if saved:
            pool.call(Realm.set_state, saved, not changes)
        why = checkpoint.meta["inexact"] or "; ".join(new_worlds or changes)
        if not any(realm["worlds"] for realm in saved):
            log.warning(f"{start}, inexactly: the environments restart their episodes ({why}).")
        elif why:
            log.warning(f"{start} in the saved worlds, but inexactly ({why}).")
        else:
            log.info(f"{start}.")

    def _warn_of_edited_record(self, saved: dict[str, Any], now: dict[str, Any]) -> None:
        """Warn of edits to config.json, which looks like an input but is only a record."""
        fixed = algorithm_class(self.config.algorithm)(self.config).fixed_fields()
        # config.json has what these came to.
        decided = {"realms", *fixed, *(name for name in saved if saved[name] == "auto")}
        ignored = _PER_LAUNCH - {*BUDGETS} | decided
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
            record = json.loads((self.checkpoint.run / "config.json").read_bytes())
            record = migrations.upgrade_config(record, self.checkpoint.meta)
            edits = set(differences(saved, record)) & set(differences(now, record))
            for name in sorted(edits - ignored):
                flag = "--" + name.replace("_", "-")
                log.warning(
                    f"config.json has {name} = {record[name]}, but it is only a record, and the "
                    f"run goes on with {now[name]}. To change that, give {flag}."
                )

    @contextlib.contextmanager
    def blaming_another_environment(self) -> Iterator[None]:
        """Blame a refusal on a changed `env`, and not on the settings saved for the old one."""
        try:
            yield
        except UsageError as error:
            if "env" not in self._changes or isinstance(error, EnvError):
                raise
            raise UsageError(
                f"The environment differs from that of {self.checkpoint.run}: "
                f"{self._changes['env']}. Resume without --env, or start a new run. ({error})"
            ) from None

    def _changed(self, *names: str) -> list[str]:
        return [self._changes[name] for name in names if name in self._changes]

    def _changes_to(self, what: Affects) -> list[str]:
        return self._changed(*affecting(what, settings_of(self.config)))

    def _misfit(self, changes: list[str]) -> UsageError:
        return UsageError(
            f"The weights of {self.checkpoint.run} do not fit this config: {'; '.join(changes)}. "
            "Resume without that change, or start a new run."
        )


def _drop_replays(realms: list[dict[str, Any]]) -> bool:
    """Take the replays out of saved realms, and say whether there were any."""
    swords = [one for realm in realms for one in (*realm["god"]["swords"], realm.get("learner"))]
    dropped = [sword["algorithm"].pop(REPLAYS_KEY, None) for sword in swords if sword]
    return any(dropped)
