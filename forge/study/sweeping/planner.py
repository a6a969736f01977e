"""Turns the values of the axes into runs, and tries their configs before anything starts."""

import dataclasses
import json
import logging
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from forge.config.budgets import budgets_of
from forge.config.fields import LATER_SETTINGS, Config, is_shadowed, later_settings, later_value
from forge.config.importing import import_object
from forge.config.saved import save_config
from forge.config.settings import Setting
from forge.config.topology import learns_apart, workers
from forge.errors import UsageError, suggest
from forge.play.lineup import follow_initial_architecture
from forge.runs import checkpoints, history, trust
from forge.runs.loggers import Loggers
from forge.study.facts import facts, in_words
from forge.study.sweeping.axes import entry_value
from forge.study.sweeping.earlier import Earlier
from forge.training.resources import Resources
from forge.training.setup import RunSetup

Settings = dict[str, Any]

WAITING, RUNNING, STOPPED = "waiting", "running", "stopped"
FINISHED, FAILED, PRUNED = "finished", "failed", "pruned"


class Recipe(NamedTuple):
    """A config as plain values. A worker imports the class itself, to save it by its path."""

    class_path: str
    values: Settings

    def config(self, **more: Any) -> Config:
        return import_object(self.class_path)(**self.values | more)


@dataclasses.dataclass(eq=False)
class Run:
    folder: Path
    settings: Settings
    """Its values of the axes."""
    seed: int
    recipe: Recipe
    status: str = WAITING
    progress: float = 0.0
    value: float | None = None
    """Of the sweep's metric, over the last tenth of the agent-steps so far."""
    error: str | None = None
    last_line: dict[str, Any] = dataclasses.field(default_factory=dict)
    has_metric: bool = False
    """Whether any of its updates had a value."""
    too_early: bool = False
    """Whether the value is a lifetime from the warm-up, which is far too high."""
    starts_anew: bool = False
    """Whether its folder holds an untrained run with other settings or code, to be replaced."""


def describe(settings: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={in_words(value)}" for name, value in settings.items()) or "all"


class Planner:
    """`flags` hold for every run. A setting of an algorithm goes only to those that have it."""

    def __init__(
        self, class_path: str, flags: Settings, mode: str, folder: Path, metric: str
    ) -> None:
        self._class_path, self.flags, self._mode = class_path, flags, mode
        self._class: type[Config] = import_object(class_path)
        self.folder, self.metric = folder, metric
        self._records: dict[str, history.Record] = {}
        self.points: list[Settings] = []
        """All values of the axes that have passed `check`."""
        self.tried: list[Config] = []
        """Every config that has passed `check`, as its run will follow it."""

    def known(self, settings: Mapping[str, Any]) -> dict[str, Setting]:
        """The settings that there are, with the algorithm that these values choose."""
        algorithm = {**self.flags, **settings}.get("algorithm", self._class.algorithm)
        algorithm = Config.fields["algorithm"].read("algorithm", algorithm)
        return later_settings(algorithm) | self._class.fields

    def refuse_unknown(self, axes: Mapping[str, Sequence[str]]) -> None:
        choices = [{"algorithm": one} for one in axes.get("algorithm", ())] or [{}]
        known = {name: one for choice in choices for name, one in self.known(choice).items()}
        for name in axes:
            field, dot, _ = name.partition(".")
            if field not in known:
                raise UsageError(f"The axis '{field}' is not a setting.{suggest(field, known)}")
            if dot and known[field].kind is not dict:
                raise UsageError(f"{field} is no dict, so '{name}' names nothing.")
            if name in self.flags:
                raise UsageError(f"{name} is both a flag and an axis. Give only one.")

    def read(self, typed: Mapping[str, Any]) -> Settings:
        """The values that apply, converted."""
        known = self.known(typed)
        return {
            name: entry_value(value) if "." in name else known[name].read(name, value)
            for name, value in typed.items()
            if name.partition(".")[0] in known
        }

    def check(self, settings: Settings) -> history.Record:
        """Set a run up in this process, and give its config as the run would save it."""
        key = json.dumps(settings, default=repr)
        if key not in self._records:
            logger = logging.getLogger("forge")
            level = logger.level
            logger.setLevel(logging.ERROR)  # the runs give their own warnings
            try:
                setup = self._set_up(settings)
            except UsageError as error:
                where = f"With {describe(settings)}: " if settings else ""
                raise type(error)(f"{where}{error}") from None
            finally:
                logger.setLevel(level)
            self._records[key] = history.record(history.describe(save_config(setup.lineup.config)))
            self.points.append(settings)
            self.tried.append(setup.config)
        return self._records[key]

    def open(self, axes: Collection[str]) -> None:
        """Read the runs that the folder holds, once it is claimed."""
        self.earlier = Earlier(self.folder, axes, self.metric)

    def run(self, name: str, settings: Settings, seed: int, may_grow: bool) -> Run:
        """With what its folder shows of an earlier launch, whose budget `may_grow`."""
        folder = self.folder / name
        recipe = self._recipe(settings, seed=seed, run_dir=str(folder), resume="auto")
        run = Run(folder, settings, seed, recipe)
        if (result := self.earlier.results.get(folder)) is None:
            return run
        budget = recipe.config()
        if not self.earlier.goes_on(folder, self.check(settings), budget, may_grow):
            run.starts_anew = True
            return run
        run.value, run.progress = result.final(self.metric), min(1, result.progress(budget))
        run.status, run.last_line = FINISHED if run.progress == 1 else STOPPED, result.last_line
        if run.status == STOPPED and not (checkpoint := checkpoints.find(folder, [])).is_own:
            trust.config_of(checkpoint, budget)  # refuses now what the worker would refuse
        run.has_metric, run.too_early = result.has(self.metric), self.metric in result.too_early
        return run

    def edited_file(self) -> str | None:
        """The name of a file of the user's that has changed since this launch's checks."""
        for then in {repr(one["_files"]): one for one in self._records.values()}.values():
            old, new = facts([then, history.record(history.describe(then))])
            for key in old.files:
                if new.files.get(key) != old.files[key]:
                    return key[1]
        return None

    def _set_up(self, settings: Settings) -> RunSetup:
        config = self._recipe(settings).config(ray="remote" if self._mode == "remote" else "local")
        follow_initial_architecture(config)
        Loggers(later_value(config, "log", LATER_SETTINGS["log"]))
        with Resources(config) as resources, resources.starting() as probe:
            return RunSetup(config, probe, None, resources)

    def _recipe(self, settings: Settings, **more: Any) -> Recipe:
        known = self.known(settings)
        values = {name: one for name, one in (self.flags | settings).items() if name in known}
        config = self._class(**values)
        for name in settings.keys() - values.keys():
            field, _, key = name.partition(".")
            is_later = field not in config.fields
            rest = later_value(config, field, known[field]) if is_later else getattr(config, field)
            values[field] = {**values.get(field, rest), key: settings[name]}
        # One realm unless more are asked for, so that a result does not depend on the machine.
        realms = config.realms or (config.gods if learns_apart(config) else 1)
        ray = self._mode if workers(config, realms) > 1 else "local"
        budget = budgets_of(config)  # it replaces a saved one
        if is_shadowed(config, "env_steps"):
            del budget["env_steps"]
        place = {"realms": realms, "ray": ray, "render": False}
        return Recipe(self._class_path, values | budget | place | more)
