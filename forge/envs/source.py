"""Turn a config's `env` into batches of worlds, the same in every process."""

import contextlib
import dataclasses
import functools
import inspect
import logging
import operator
import re
from collections.abc import Iterator
from typing import Any, Self

from forge.config.fields import Config, later_value, origins, preset_of, remember
from forge.config.preset import PACKAGED, Preset, named_world, preset_on
from forge.config.values import found
from forge.envs.adapters.games.recognition import is_playable
from forge.envs.adapters.games.vector import parts_of
from forge.envs.adapters.reading import Reading
from forge.envs.adapters.wrapping import Wrapping
from forge.envs.base import Env
from forge.envs.processes.child import Child
from forge.envs.processes.isolated import Isolated
from forge.envs.processes.sharing import Sharing, refuse_shared_rows
from forge.envs.resolve import naming_missing_packages, resolve
from forge.envs.sizes import refuse_oversized_worlds, world_bytes
from forge.envs.stack import Stack
from forge.errors import EnvError, UsageError, suggest

_ONLY_FOR_WORLDS = ("agents", "combat", "random_cap")

log = logging.getLogger(__name__)


class EnvSource:
    """Made once, in the driver, which tries the environment out. Workers get a pickled copy.

    From then on, `config` has the defaults that the environment brings.
    """

    def __init__(self, config: Config) -> None:
        self._maker = resolve(config.env)
        self.name = self._maker.name
        """Short text for messages and folder names."""
        remember(config, preset=preset_on(self._maker.target))
        self._isolates, self.is_strict = (later_value(config, n) for n in ("isolate", "strict"))
        self._timeout = vars(config).get("timeout", Config.timeout)
        self.reading = Reading.of(config)
        self._wrapping: Wrapping | None = None
        self._sharing = Sharing()
        self._parameters = _parameters(self._maker.target)
        self._draws = "render_mode" in self._parameters
        refuse_oversized_worlds(self.name, 1, world_bytes(config))
        offered = preset_of(config).keywords
        # A subclass that takes any keyword passes those of its world on.
        open_ended = any(one.kind is one.VAR_KEYWORD for one in self._parameters.values())
        passes_on = open_ended and bool(offered)
        taken = [name for name in ("worlds", *offered) if passes_on or name in self._parameters]
        self._takes_rows = False
        if "worlds" in taken and "worlds" in config.env_kwargs:
            raise UsageError("env_kwargs cannot set 'worlds'. Set the number with --envs.")
        if origins(config).policy is None:  # a saved run has a value for every field
            given = (name for name in offered if vars(config).get(name) is not None)
            remember(config, passed_on=frozenset(given))
        if self._isolates:
            self._survey_apart(config, taken)
        if self._wrapping is None:
            self._survey(config, taken)
        if self._isolates:
            self._drop_what_needs_the_world(config)
        if wrapping := self._wrapping:
            for note in wrapping.roster.notes:
                log.warning(f"Observation key {note}.")
            modes = wrapping.render_modes
            self._draws = "rgb_array" in modes if modes else self._draws
            if wrapping.module in PACKAGED and not preset_of(config).settings:
                remember(config, preset=Preset(settings=PACKAGED[wrapping.module]))
            if wrapping.game is None:
                self._fit_batches(config, wrapping.worlds)
        self._world_bytes = world_bytes(config, is_wrapped=not self.is_batched)

    @property
    def kind(self) -> str:
        """Its interface, in words."""
        return self._wrapping.kind if self._wrapping else "array-native"

    @property
    def is_batched(self) -> bool:
        """Whether one object holds all the worlds of a realm."""
        return self._wrapping.game is None if self._wrapping else self._takes_worlds

    def make(self, worlds: int, render: bool = False) -> Env:
        """New worlds, yet to be reset. With `render`, they draw pictures if they can."""
        refuse_oversized_worlds(self.name, worlds, self._world_bytes)
        has_company = self.needs_copies(worlds) or self._sharing.in_use()
        if self._isolates or (has_company and self._objection()):
            if not self._isolates:
                log.info(f"'{self.name}' {self._objection()}. So each world gets a process here.")
            return Isolated(functools.partial(self._make_here, 1, render), worlds, self._timeout)
        return self._sharing.note(self._make_here(worlds, render))

    def make_for_training(self, config: Config, worlds: int) -> Env:
        """As `make`, but a run starts a process for each world only if it was asked to."""
        if self.needs_copies(worlds) or (config.ray == "local" and config.envs > worlds):
            self.refuse_sharing()
        elif config.ray == "local" and config.eval_every:
            self._objection()  # while its trial cannot disturb the run's world
        return self.make(worlds, config.render)

    def needs_copies(self, worlds: int) -> bool:
        """Whether that many worlds are more than one of the environment's objects holds."""
        return not self._takes_rows and worlds > (self._wrapping.worlds if self._wrapping else 1)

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
        is_trusted = self._takes_worlds and not self._wrapping
        if self._isolates is not None or is_trusted or self.reading.as_released:
            return None
        return self._sharing.objection(functools.partial(self._make_here, 1, False))

    def _make_here(self, worlds: int, render: bool) -> Env:
        if self._wrapping:
            return self._wrapping.adapt(lambda: self._build(1, render, worlds), worlds)
        if self._takes_worlds or worlds == 1:
            return self._build(worlds, render)
        return Stack([self._build(1, render) for _ in range(worlds)])

    def _survey(self, config: Config, taken: list[str]) -> Self:
        with _closing(self._try_out(config, taken)) as trial:
            if isinstance(trial, Env):
                self._refuse_unheeded(config, trial)
                self._adopt_preset(config, trial, [name for name in taken if name != "worlds"])
                self._check_fit(config, trial)
            else:
                self._wrapping = Wrapping.of(trial, config.slots, self.reading)
                self._takes_rows = self._wrapping.game is None and (
                    "num_envs" in self._parameters.keys() - config.env_kwargs.keys()
                )
                self._try_rows(trial, config.slots)
        return self

    def _try_rows(self, trial: Any, slots: int) -> None:
        """With isolate too, the rows of one vector environment are in one process."""
        assert self._wrapping is not None
        is_trusted = self._isolates is False or self.reading.as_released
        if is_trusted or self._wrapping.game or not parts_of(trial):
            return
        if not self._takes_rows:
            refuse_shared_rows(trial, slots, self._wrapping.roster.reading)
        elif not self._isolates:
            with _closing(self._build(1, rows=2)) as pair:
                refuse_shared_rows(pair, slots, self._wrapping.roster.reading)

    def _survey_apart(self, config: Config, taken: list[str]) -> None:
        """Some simulators cannot be opened twice in a process, even after they have been closed."""
        names = "_wrapping", "_takes_worlds", "_takes_rows", "_kwargs"
        survey = functools.partial(self._survey, config, taken)
        with contextlib.closing(Child(survey, self._timeout)) as child:
            vars(self).update(zip(names, child.ask_twice(operator.attrgetter(*names)), strict=True))

    def _drop_what_needs_the_world(self, config: Config) -> None:
        preset = preset_of(config)
        if preset.measures:
            log.warning(f"With isolate, evaluation leaves out the measures of '{self.name}'.")
        if preset.measures or preset.pictures:
            remember(config, preset=dataclasses.replace(preset, pictures=None, measures=None))

    def _fit_batches(self, config: Config, worlds: int) -> None:
        """A vector environment is made in the size wanted, or else the run takes its size."""
        if self._takes_rows:
            return
        preset = preset_of(config)
        settings = {"envs": worlds * max(2, Config.fields["envs"].default // worlds)}
        preset = dataclasses.replace(preset, settings=settings | dict(preset.settings))
        remember(config, preset=preset, batch=worlds)
        if vars(config).get("envs", 0) % worlds:
            log.warning(
                f"'{self.name}' steps {worlds} worlds at a time, and envs is no multiple of that, "
                "so some are played for nothing."
            )

    def _try_out(self, config: Config, taken: list[str]) -> Any:
        """One world. The keywords that a subclass turns out to set itself leave `taken`."""
        self._takes_worlds = "worlds" in taken
        self._kwargs = self._keywords(config, [name for name in taken if name != "worlds"])
        try:
            return self._build(1)
        except TypeError as error:
            twice = re.search(r"multiple values for .*argument '(\w+)'", str(error))
            if not twice or twice[1] not in taken:
                raise
        taken.remove(twice[1])
        return self._try_out(config, taken)

    def _keywords(self, config: Config, taken: list[str]) -> dict[str, Any]:
        """`env_kwargs`, and the fields among `taken` that were given or that the config changes."""
        defaults = {name: getattr(Config, name, None) for name in (*_ONLY_FOR_WORLDS, *taken)}
        if "populations" in taken and "populations" in vars(config):
            defaults["populations"] = None  # a subclass may have another default
        changed = {
            n for n, default in defaults.items() if getattr(config, n) not in (default, None)
        }
        for name in sorted(changed - set(taken)):
            raise UsageError(
                f"{name} is a setting of the built-in world, not of '{self.name}'. "
                "Pass that environment's own settings in env_kwargs."
            )
        for name in sorted(config.env_kwargs.keys() & set(taken)):
            if named_world(config.env) or (name in changed and name in _ONLY_FOR_WORLDS):
                raise UsageError(f"Set {name} as a config field or a flag, not in env_kwargs.")
        passed = changed | (origins(config).passed_on & set(taken))
        return {name: getattr(config, name) for name in passed} | config.env_kwargs

    def _refuse_unheeded(self, config: Config, trial: Env) -> None:
        """A subclass may set a field's value itself, and a saved run may have played with that."""
        given = vars(config).keys() - config.env_kwargs.keys() - self._kwargs.keys()
        if is_saved := origins(config).policy is not None:
            given -= origins(config).inherited
        for name in sorted(given & {*preset_on(trial).keywords} & {*_ONLY_FOR_WORLDS}):
            asked = getattr(config, name)
            own = len(trial.agents) if name == "agents" else getattr(trial, name, asked)
            if own != asked:
                fix = "set it in env_kwargs" if is_saved else "have the class take that keyword"
                raise UsageError(
                    f"'{self.name}' plays with {name}={own}, not {asked}. "
                    f"Leave {name} out, or {fix}."
                )

    def _adopt_preset(self, config: Config, trial: Env, taken: list[str]) -> None:
        preset, keywords = preset_on(trial), [n for n in taken if n not in config.env_kwargs]
        if "populations" in keywords and not self._takes_teams():
            keywords.remove("populations")
        settings = dict(preset.settings)
        if "populations" in preset.keywords:  # a subclass may have made other teams
            by_team = "populations" in keywords or config.mapping == "spaces"
            settings["populations"] = len(trial.teams) if by_team else None
        preset = dataclasses.replace(preset, settings=settings, keywords=tuple(keywords))
        remember(config, preset=preset)

    def _takes_teams(self) -> bool:
        """Whether it makes the teams that it is asked for. A subclass may insist on its own."""
        asked = self._arguments(1) | {"populations": 3, "team_sizes": [1, 1, 1]}
        with contextlib.suppress(Exception), contextlib.closing(self._maker.make(**asked)) as env:
            return len(env.teams) == len(env.agents) == 3
        return False

    def _check_fit(self, config: Config, trial: Env) -> None:
        """Fall back on the general policy where the world's own does not suit a new run.

        A saved run stays as it began, and a world that was chosen by name has nothing to fall
        back on.
        """
        preset, by_name = preset_of(config), named_world(config.env)
        if origins(config).policy is None:
            why = found(preset.misfit)(trial, config) if preset.misfit else None
            if why and by_name and config.trinity is None:
                raise UsageError(f"'{self.name}' cannot be played, because {why}.")
            if why and not by_name:
                log.warning(f"'{self.name}' gets the general policy and settings, because {why}.")
            remember(config, misfit=None if by_name else why)
        if origins(config).misfit and not by_name:
            remember(config, preset=Preset(keywords=preset.keywords, pictures=preset.pictures))

    def _arguments(self, worlds: int) -> dict[str, Any]:
        return self._kwargs | ({"worlds": worlds} if self._takes_worlds else {})

    def _build(self, worlds: int, render: bool = False, rows: int = 1) -> Any:
        kwargs = self._arguments(worlds) | ({"num_envs": rows} if self._takes_rows else {})
        if render and self._draws:
            try:
                return self._checked(
                    self._maker.make(**kwargs | {"render_mode": "rgb_array"}), worlds
                )
            except TypeError as error:
                if "render_mode" not in str(error):
                    raise
        return self._checked(self._call(kwargs), worlds)

    def _call(self, kwargs: dict[str, Any]) -> Any:
        library = self._maker.from_library
        try:
            with naming_missing_packages(self.name) if library else contextlib.nullcontext():
                return self._maker.make(**kwargs)
        except UsageError:
            raise
        except MemoryError as error:
            culprits = ", ".join([*self._kwargs, "envs"])
            raise UsageError(
                f"'{self.name}' does not fit in memory: {error}. Lower one of: {culprits}."
            ) from None
        except Exception as error:
            text = str(error) if isinstance(error, TypeError) else ""
            unknown = re.search(r"unexpected keyword argument '(.+?)'", text)
            if unknown and unknown[1] in self._kwargs:
                hint = suggest(unknown[1], self._parameters)
                raise UsageError(
                    f"'{self.name}' takes no keyword '{unknown[1]}'.{hint} Correct env_kwargs."
                ) from None
            missing = re.search(r"missing \d+ required .*?: '(\w+)'", text)
            if missing and missing[1] in self._parameters and missing[1] not in kwargs:
                raise UsageError(f"'{self.name}' needs '{missing[1]}' in env_kwargs.") from None
            if library and self._kwargs:
                raise UsageError(
                    f"'{self.name}' refused env_kwargs {self._kwargs}: {error!r}"
                ) from None
            raise

    def _checked(self, env: Any, worlds: int) -> Any:
        if not isinstance(env, Env):
            _refuse_unplayable(env)
        elif not hasattr(env, "slots"):
            raise EnvError(f"{type(env).__name__} must call super().__init__(teams, worlds).")
        elif env.worlds != worlds:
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
        if hasattr(env, "close"):
            env.close()


def _refuse_unplayable(env: Any) -> None:
    if not is_playable(env):
        raise UsageError(
            f"env gave a {type(env).__module__}.{type(env).__name__}. It must give an object with "
            "reset and step, such as a gymnasium.Env, a PettingZoo environment or a forge.Env."
        )


def _parameters(target: Any) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(target).parameters)
    except (TypeError, ValueError):
        return {}
