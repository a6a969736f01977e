"""Turns the values of the axes into runs, and tries their configs before anything starts."""

import json
import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from forge.config.fields import BUDGETS, LATER_SETTINGS, Config, later_settings, later_value
from forge.config.importing import import_object
from forge.config.saved import differences, save_config
from forge.config.settings import Setting
from forge.config.topology import learns_apart, workers
from forge.errors import UsageError, suggest
from forge.play.lineup import follow_initial_architecture
from forge.runs import checkpoints
from forge.runs.folder import holds_run
from forge.runs.loggers import Loggers
from forge.study.labels import NOT_THE_EXPERIMENT, in_words
from forge.study.results import Result, share_spent
from forge.study.sweeping.axes import entry_value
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


@dataclass(eq=False)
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


def describe(settings: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={in_words(value)}" for name, value in settings.items()) or "all"


class Planner:
    """`flags` hold for every run. A setting of an algorithm goes only to those that have it."""

    def __init__(
        self, class_path: str, flags: Settings, mode: str, folder: Path, metric: str
    ) -> None:
        self._class_path, self._flags, self._mode = class_path, flags, mode
        self._class: type[Config] = import_object(class_path)
        self.folder, self.metric = folder, metric
        self._saved_forms: dict[str, dict[str, Any]] = {}
        self.tried: list[Config] = []
        """Every config that has passed `check`, as its run will follow it."""

    def known(self, settings: Mapping[str, Any]) -> dict[str, Setting]:
        """The settings that there are, with the algorithm that these values choose."""
        algorithm = {**self._flags, **settings}.get("algorithm", self._class.algorithm)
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
            if name in self._flags:
                raise UsageError(f"{name} is both a flag and an axis. Give only one.")

    def read(self, typed: Mapping[str, Any]) -> Settings:
        """The values that apply, converted."""
        known = self.known(typed)
        return {
            name: entry_value(value) if "." in name else known[name].read(name, value)
            for name, value in typed.items()
            if name.partition(".")[0] in known
        }

    def check(self, settings: Settings) -> dict[str, Any]:
        """Set a run up in this process, and give its config as the run would save it."""
        key = json.dumps(settings, default=repr)
        if key not in self._saved_forms:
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
            self._saved_forms[key] = save_config(setup.lineup.config)
            self.tried.append(setup.config)
        return self._saved_forms[key]

    def run(self, name: str, settings: Settings, seed: int, fixed: Collection[str] = ()) -> Run:
        """With what its folder shows of an earlier launch. `fixed` names settings that may not
        have changed since, besides those that make the experiment."""
        folder = self.folder / name
        recipe = self._recipe(settings, seed=seed, run_dir=str(folder), resume="auto")
        run = Run(folder, settings, seed, recipe)
        if not holds_run(folder):
            return run
        try:
            checkpoint = checkpoints.find(folder, [])
            result = Result.read(checkpoint, [self.metric])
        except UsageError:
            return run  # it will fail alone, with that message
        saved, now = result.settings, self.check(settings)
        for changed in differences(saved, now):
            if changed in fixed or changed not in NOT_THE_EXPERIMENT:
                raise UsageError(
                    f"{folder} was trained with {changed}={in_words(saved[changed])}, and this "
                    f"sweep has {in_words(now[changed])}. Change it back, or choose another --out."
                )
        run.value, run.status = result.final(self.metric), STOPPED
        if result.saved_line:
            run.progress = min(1, share_spent(recipe.config(), result.saved_line))
        if run.progress == 1:
            run.status = FINISHED
        return run

    def _set_up(self, settings: Settings) -> RunSetup:
        config = self._recipe(settings).config(ray="remote" if self._mode == "remote" else "local")
        follow_initial_architecture(config)
        Loggers(later_value(config, "log", LATER_SETTINGS["log"]))
        with Resources(config) as resources, resources.starting() as probe:
            return RunSetup(config, probe, None, resources)

    def _recipe(self, settings: Settings, **more: Any) -> Recipe:
        known = self.known(settings)
        values = {name: one for name, one in (self._flags | settings).items() if name in known}
        config = self._class(**values)
        for name in settings.keys() - values.keys():
            field, _, key = name.partition(".")
            is_later = field not in config.fields
            rest = later_value(config, field, known[field]) if is_later else getattr(config, field)
            values[field] = {**values.get(field, rest), key: settings[name]}
        # One realm unless more are asked for, so that a result does not depend on the machine.
        realms = config.realms or (config.gods if learns_apart(config) else 1)
        ray = self._mode if workers(config, realms) > 1 else "local"
        budget = {name: getattr(config, name) for name in BUDGETS}  # it replaces a saved one
        place = {"realms": realms, "ray": ray, "render": False}
        return Recipe(self._class_path, values | budget | place | more)
