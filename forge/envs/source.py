"""Turn a config's `env` into batches of worlds, the same in every process."""

import contextlib
import dataclasses
import functools
import logging
import operator
from collections.abc import Iterator
from typing import Any, Self

from forge.config import Config, derive, preset_of
from forge.config.preset import PACKAGED, Preset
from forge.envs.adapters.games.game import close_game
from forge.envs.adapters.games.recognition import is_playable
from forge.envs.adapters.games.vector import parts_of
from forge.envs.adapters.reading import Reading
from forge.envs.adapters.wrapping import Wrapping
from forge.envs.base import Env, fix_paid_sides
from forge.envs.builder import Builder
from forge.envs.checks.sharing import SharingTrial, refuse_shared_rows
from forge.envs.game_files import FILES
from forge.envs.processes.child import Child
from forge.envs.processes.isolated import Isolated
from forge.envs.sizes import refuse_oversized_worlds, world_bytes
from forge.envs.stack import Stack
from forge.errors import EnvError, UsageError

log = logging.getLogger(__name__)


class EnvSource:
    """Makes a config's worlds. The driver builds it with a trial copy, and workers get it pickled.

    Its `config` is the given one, with the preset that the environment brings and its readings.
    """

    def __init__(self, config: Config) -> None:
        self._builder = builder = Builder(config)
        self.config = config = builder.config
        self.name = builder.name
        """Short text for messages and folder names."""
        self._isolates, self.is_strict = config.isolate, config.strict
        self._timeout = config.timeout
        self._wrapping: Wrapping | None = None
        self._sharing = SharingTrial()
        self._draws = "render_mode" in builder.parameters
        self._takes_rows = False
        refuse_oversized_worlds(self.name, 1, world_bytes(config))
        if self._isolates:
            self._survey_apart()
        if self._wrapping is None:
            self._survey()
        readings: dict[str, Any] | None = {FILES: builder.files} if builder.files else None
        if wrapping := self._wrapping:
            # Masks from a method decide no shape, so every launch looks for them anew.
            readings = wrapping.roster.reading.saved(mask_method=Reading.of(config).mask_method)
            for note in wrapping.roster.notes:
                log.warning(f"Observation key {note}.")
            if modes := wrapping.render_modes:
                self._draws = "rgb_array" in modes and (self._draws or builder.takes_any)
        self.config = derive(self.config, preset=self._preset(), readings=readings)
        self._world_bytes = world_bytes(self.config, is_wrapped=not self.is_batched)

    @property
    def batch(self) -> int:
        """How many worlds come at a time: more than one in a vector environment of fixed size."""
        return self._wrapping.worlds if self._wrapping and not self._takes_rows else 1

    @property
    def kind(self) -> str:
        """Its interface, in words."""
        return self._wrapping.kind if self._wrapping else "array-native"

    @property
    def is_batched(self) -> bool:
        """Whether one object holds all the worlds of a realm."""
        return self._wrapping.is_vector if self._wrapping else self._builder.takes_worlds

    def make(self, worlds: int, render: bool = False) -> Env:
        """New worlds, yet to be reset. With `render`, they draw pictures if they can."""
        refuse_oversized_worlds(self.name, worlds, self._world_bytes)
        has_company = self.needs_copies(worlds) or self._sharing.in_use()
        if self._isolates or (has_company and self._objection()):
            if not self._isolates:
                log.info(f"'{self.name}' {self._objection()}. So each world gets a process here.")
            make = functools.partial(self._make_here, 1, render)
            env: Env = Isolated(make, worlds, self._timeout)
        else:
            env = self._sharing.note(self._make_here(worlds, render))
        if self.config.sides is not None:
            with contextlib.ExitStack() as unless_sound:
                unless_sound.callback(env.close)
                fix_paid_sides(env)
                env.declare_sides(self.config.sides)
                unless_sound.pop_all()
        return env

    def make_for_training(self, config: Config, worlds: int) -> Env:
        """As `make`, but a run starts a process for each world only if it was asked to."""
        if self.needs_copies(worlds) or (config.ray == "local" and config.envs > worlds):
            self.refuse_sharing()
        elif config.ray == "local" and config.eval_every:
            self._objection()  # while its trial cannot disturb the run's world
        return self.make(worlds, config.render)

    def needs_copies(self, worlds: int) -> bool:
        """Whether that many worlds are more than one of the environment's objects holds."""
        return not self._takes_rows and worlds > self.batch

    def refuse_sharing(self) -> None:
        """Raise an error if its worlds cannot be together in one process, as they would be."""
        if objection := self._objection():
            raise EnvError(
                f"'{self.name}' {objection}. "
                "Set --isolate to give each world a process of its own, or "
                f"--envs {self._wrapping.worlds if self._wrapping else 1}."
            )

    def allows_copies(self) -> bool:
        """Whether more worlds may be opened beside a run's own."""
        return not self._objection()

    @contextlib.contextmanager
    def probe(self) -> Iterator[Env]:
        """One world that has been reset, to plan with."""
        with contextlib.closing(self.make(1)) as env:
            env.reset(0)
            yield env

    def _objection(self) -> str | None:
        """Why two copies cannot share a process. A `forge.Env` that takes `worlds` is trusted."""
        is_trusted = self._builder.takes_worlds and not self._wrapping
        if self._isolates is not None or is_trusted:
            return None
        return self._sharing.objection(functools.partial(self._make_here, 1, False))

    def _make_here(self, worlds: int, render: bool) -> Env:
        if self._wrapping:
            return self._wrapping.adapt(lambda: self._build(1, render, worlds), worlds)
        if self._builder.takes_worlds or worlds == 1:
            return self._build(worlds, render)
        return Stack([self._build(1, render) for _ in range(worlds)])

    def _survey(self) -> Self:
        """Open one copy, and find its preset or how to wrap it."""
        with _closing(self._build(1)) as trial:
            self.config = config = self._builder.config_for(trial)
            if not isinstance(trial, Env):
                self._wrapping = Wrapping.of(trial, config.slots, Reading.of(config))
                self._takes_rows = self._wrapping.is_vector and (
                    "num_envs" in self._builder.parameters.keys() - config.env_kwargs.keys()
                )
                self._try_rows(trial, config.slots)
        return self

    def _try_rows(self, trial: Any, slots: int) -> None:
        """Refuse a vector environment whose rows share state, which isolate cannot part."""
        assert self._wrapping is not None
        if self._isolates is False or not (self._wrapping.is_vector and parts_of(trial)):
            return
        if not self._takes_rows:
            refuse_shared_rows(trial, slots, self._wrapping.roster.reading)
        elif not self._isolates:
            with _closing(self._build(1, rows=2)) as pair:
                refuse_shared_rows(pair, slots, self._wrapping.roster.reading)

    def _survey_apart(self) -> None:
        """Survey in a child, since some simulators cannot be opened twice, even once closed."""
        names = "_wrapping", "_takes_rows"
        with contextlib.closing(Child(self._survey, self._timeout)) as child:
            vars(self).update(zip(names, child.ask_twice(operator.attrgetter(*names)), strict=True))

    def _preset(self) -> Preset:
        """The environment's preset, with what its package, its batch and `isolate` change in it."""
        preset, wrapping = preset_of(self.config), self._wrapping
        if wrapping and self.config.use_preset and not preset.settings:
            preset = dataclasses.replace(preset, settings=PACKAGED.get(wrapping.module, {}))
        if wrapping and wrapping.is_vector and not self._takes_rows:
            envs = self.batch * max(2, Config.fields["envs"].default // self.batch)
            preset = dataclasses.replace(preset, settings={"envs": envs, **preset.settings})
            if vars(self.config).get("envs", 0) % self.batch:
                log.warning(
                    f"'{self.name}' steps {self.batch} worlds at a time, and envs is no multiple "
                    "of that, so some are played for nothing."
                )
        if self._isolates and preset.measures:
            log.warning(f"With isolate, evaluation leaves out the measures of '{self.name}'.")
        if self._isolates:
            preset = dataclasses.replace(preset, pictures=None, measures=None)
        return preset

    def _build(self, worlds: int, render: bool = False, rows: int = 1) -> Any:
        more: dict[str, Any] = {"num_envs": rows} if self._takes_rows else {}
        if render and self._draws:
            more["render_mode"] = "rgb_array"
        env = self._builder.build(worlds, **more)
        if not is_playable(env):
            raise UsageError(
                f"env gave a {type(env).__module__}.{type(env).__name__}. It must give an object "
                "with reset and step, such as a gymnasium.Env, a PettingZoo environment or a "
                "forge.Env."
            )
        if not isinstance(env, Env):
            return env
        if not hasattr(env, "slots"):
            raise EnvError(f"{type(env).__name__} must call super().__init__(teams, worlds).")
        if env.worlds != worlds:
            raise EnvError(
                f"'{self.name}' made {env.worlds} worlds where {worlds} were wanted. "
                "Take a keyword `worlds`, and pass it to Env.__init__."
            )
        return env


@contextlib.contextmanager
def _closing(env: Any) -> Iterator[Any]:
    try:
        yield env
    finally:
        close_game(env)
