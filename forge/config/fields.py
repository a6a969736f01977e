"""Every setting of a run. Subclass `Config`, or pass keywords; each field is also a flag."""

import copy
import dataclasses
import difflib
import inspect
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from forge.config.aliases import suggest_field
from forge.config.preset import ALGORITHMS, Preset, preset_on
from forge.config.settings import Computed, Setting, is_type, own_setting
from forge.config.values import found
from forge.errors import UsageError

BUDGETS = ("steps", "env_steps", "seconds", "updates")
WORLD_FIELDS = ("env", "env_kwargs", "agents", "populations", "combat", "random_cap", "slots")
DEFAULT_SECONDS = 180.0
DEFAULT_WORLD = "survival"
ENV_FORMS = "survival, lbf:NAME, rware:NAME, mpe:NAME, gym:ID, pettingzoo:family/name, vmas:NAME, openspiel:NAME, module:callable or path/file.py:callable"
WORLD_SETTINGS = {
    "isolate": Setting(bool, None, "give each world a process of its own; None tries whether they can share one, and False trusts that they can"),
    "strict": Setting(bool, True, "stop at an observation outside its Box, an unmarked life or a partial get_state; False only warns"),
    "mask_key": Setting(bool, None, "whether a key called 'mask' holds the legal actions, or is part of what the agent sees; None stops at one that could be either"),
    "max_items": Setting(int, 64, "most items in a Sequence observation", low=1, high=100_000),
    "trust": Setting(bool, False, "let a run from elsewhere import and call the code that it names"),
}  # fmt: skip
"""The later settings that every command with a world takes."""
NOT_BY_ALGORITHM = (
    *WORLD_FIELDS,
    *WORLD_SETTINGS,
    "algorithm",
    "seed",
    "ray",
    "threads",
    "render",
    "resume",
    "run_dir",
)
"""Fields that are read before torch is loaded, so that no algorithm has a say in them."""

LATER_SETTINGS: dict[str, Setting] = {
    **WORLD_SETTINGS,
    "env_steps": Setting(int, None, "stop at this many ticks of all worlds, counted across resumes", low=1),
    "eval_episodes": Setting(int, None, "whole episodes that each evaluation in training plays; None for at least 32, and at least 2000 ticks", low=1, high=1_000_000),
    "eval_deterministic": Setting(bool, False, "evaluation in training takes the likeliest actions"),
    "log": Setting(str, None, "where metrics go besides TensorBoard, with commas: wandb, mlflow or path/file.py:function"),
    "on_device": Setting(bool, None, "keep the worlds, rollouts and optimiser on the device; None does so with --device cuda, where it can"),
    "eval_curriculum": Setting(bool, None, "whether evaluation in training repeats call_envs; None does not, with a warning"),
    "optimizer": Setting(object, None, "a name in torch.optim, a class, or a function of (parameters, lr); None for Forge's own Adam"),
    "optimizer_kwargs": Setting(dict, {}, "keywords for that optimizer"),
}  # fmt: skip
"""New settings go here or into an algorithm, never into `Config`: a user's subclass may have a
field of that name already. They are keywords and flags as well. Read them with `later_value`."""


@dataclasses.dataclass
class Field(Setting):
    """A setting whose default the config's world or algorithm may have tuned."""

    name: str = ""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, config: Any, owner: type | None = None) -> Any:
        plain = super().__get__(config)
        if config is None or self.name == "env":
            return preset_on(DEFAULT_WORLD).settings.get(self.name, plain)
        value = tuned(config, self.name).get(self.name, plain)
        return min(value, config.agents) if self.name == "populations" and value else value

    @property
    def defaults(self) -> str:
        at_home = self.__get__(None)
        return str(at_home) + ("" if at_home == self.default else f", elsewhere {self.default}")


def field(kind: type, default: Any, help: str, **details: Any) -> Any:
    """Declare a field. It returns Any so that the field's annotation can be its value's type."""
    return Field(kind, default, help, **details)


@dataclasses.dataclass(frozen=True)
class Origins:
    """What a config knows about its values, besides the values."""

    inherited: frozenset[str] = frozenset()
    """The fields that came from a class's body, not from a keyword or a flag."""
    own: frozenset[str] = frozenset()
    """The user's own fields in a saved run, whose class may have been replaced since."""
    preset: Preset | None = None
    """What the environment turned out to bring, once it has been made."""
    policy: Any = None
    """The default policy that a saved run was trained with."""
    plain_world: bool = False
    """Whether a saved run was trained without its world's preset."""
    misfit: str | None = None
    """Why the world's own policy and settings were found not to suit the run."""
    batch: int = 1
    """How many worlds the environment comes in at a time."""
    passed_on: frozenset[str] = frozenset()
    """The fields that were given, and so reach the world even at Forge's default."""


class Config:
    """A run's settings. Untouched fields take the default that suits the world and the algorithm.

    A subclass overrides fields with or without annotations. An annotated new name is a field
    of the user's own, and becomes a flag too.
    """

    # fmt: off
    # Environment
    env: Any = field(object, DEFAULT_WORLD, ENV_FORMS)
    env_kwargs: dict[str, Any] = field(dict, {}, "keywords for the environment; the built-in world's other rules")
    agents: int = field(int, 128, "agents in each built-in world", low=1, high=1_000_000)
    combat: bool = field(bool, False, "let agents in the built-in world attack")
    random_cap: bool = field(bool, False, "draw each built-in world's agent cap at random, up to `agents`")
    slots: int = field(int, 64, "most agents alive at once per team, in an environment without possible_agents", low=1, high=1_000_000)
    envs: int = field(int, 16, "environments in all, split over the realms; elsewhere the default shrinks to about 1,024 agents in all", low=1, high=1_000_000)

    # Populations
    populations: int | None = field(int, None, "number of policies; None for what `mapping` gives", low=1, high=10_000)
    mapping: Any = field(object, "spaces", "which agents share a policy; also a function from an agent's name to a population's", choices=("spaces", "team", "agent"))
    per_population: dict[Any, dict[str, Any]] = field(dict, {}, "by population name, its own lr, entropy, policy, init_from, frozen or script")

    # Budget
    steps: int | None = field(int, None, "stop at this many agent-steps, counted across resumes", low=1)
    updates: int | None = field(int, None, "stop at this many updates, counted across resumes", low=1)
    seconds: float | None = field(float, None, f"stop after training this long in this launch; {DEFAULT_SECONDS:.0f} when no budget is given", above=0, is_time=True)

    # Policy
    trinity: Any = field(object, None, "a Trinity subclass or instance, or its import path")
    architecture: int = field(int, 2, "version of the default policies and of how observations are read; a saved run keeps its own", low=1, high=2)
    hidden: int = field(int, 64, "width of the default policy's layers", low=1, high=100_000)
    recurrent: bool = field(bool, False, "give the default policy a memory per life")
    bptt: int = field(int, 16, "actions that a recurrent policy is trained through at a time", low=1, high=100_000)
    critic: str = field(str, "local", "what the critic sees besides the agent's observation: nothing, state(), or all agents' observations; auto is state if there is one, else joint", choices=("local", "state", "joint", "auto"))
    agent_index: bool = field(bool, False, "add the agent's index to its observation")
    filter_observations: bool = field(bool, True, "standardise Box observations with running moments")
    scale_returns: bool = field(bool, True, "learn values in units of the running size of returns")

    # Learning
    algorithm: Any = field(object, "ppo", "how experience becomes gradients (docs/algorithms.md); also an Algorithm subclass, or path/file.py:Class", choices=tuple(ALGORITHMS))
    seed: int = field(int, 0, "seed of the weights, worlds and actions", low=0, high=2**32 - 1)
    gamma: float = field(float, 0.99, "discount per action", low=0, high=1)
    gae_lambda: float = field(float, 0.95, "GAE's lambda", low=0, high=1)
    lr: float = field(float, 1e-3, "the optimiser's learning rate", low=0)
    anneal_steps: int | None = field(int, None, "agent-steps over which lr falls to a tenth; None keeps it", low=1)
    horizon: int = field(int, 128, "ticks played per update; elsewhere the default shrinks to about 8,192 agent-steps, but not below 16", low=1, high=10_000_000)
    epochs: int = field(int, 4, "passes over each rollout", low=1, high=100_000)
    minibatches: int = field(int, 4, "gradient steps per epoch", low=1, high=100_000)
    clip: float = field(float, 0.2, "PPO's clip range", above=0)
    entropy: float = field(float, 0.003, "weight of the entropy bonus", low=0)
    value_weight: float = field(float, 0.5, "weight of the value loss", low=0)
    max_grad_norm: float = field(float, 0.5, "each population's gradient is clipped to this norm", above=0)
    batch_lives: int = field(int, 16, "finished lives per update, over all realms, with algorithm=lives", low=1, high=1_000_000)
    max_life: int | None = field(int, None, "cut a life after this many actions, as a truncation; 1000 with algorithm=lives", low=1)
    team_reward: float = field(float, 0.0, "share of each reward that is replaced by the team's mean", low=0, high=1)
    score: Any = field(object, "return", "what ranks policies; also a function of the dict of life statistics", choices=("lifetime", "return"))

    # Competition
    league: bool = field(bool, False, "give some lives to frozen past selves and scripted baselines")
    league_share: float = field(float, 0.25, "share of new lives that go to the league", low=0, high=0.9)
    league_size: int = field(int, 8, "snapshots in the pool; at least one per learning population", low=1, high=1000)
    league_every: int = field(int, 10, "updates between ratings, and between snapshots", low=1)
    pbt: bool = field(bool, False, "let the worst populations start again from the best")
    pbt_every: int = field(int, 20, "updates between such replacements", low=1)
    es_pairs: int = field(int, 16, "mirrored perturbations per population, with algorithm=es; at most half its slots", low=1, high=1000)
    es_sigma: float = field(float, 0.1, "deviation of the perturbations", above=0)

    # Placement
    ray: str = field(str, "default", "one process, a private Ray on this machine, or the cluster at RAY_ADDRESS", choices=("local", "default", "remote"))
    realms: int | None = field(int, None, "actors that hold environments; None for the usable cores, capped by envs and memory", low=1, high=100_000)
    topology: str = field(str, "native", "where acting and learning run", choices=("native", "rapid", "sharded"))
    gods: int = field(int, 1, "learning Gods, with topology=rapid or asynchronous sampling", low=1, high=10_000)
    swords: int = field(int, 2, "Swords per realm, with topology=sharded", low=1, high=10_000)
    asynchronous: bool = field(bool, False, "let realms play ahead of the learner")
    max_lag: int = field(int, 4, "asynchronous rollouts older than this many updates are dropped", low=1)
    device: str = field(str, "auto", "auto, cpu, cuda or cuda:N")
    precision: str = field(str, "auto", "auto is bfloat16 where it is native, on CPUs only for policies that gain from it", choices=("auto", "float32", "bfloat16"))
    threads: int = field(int, 1, "torch threads in each process", low=1, high=1024)
    fan_in: int = field(int, 8, "most gradients that one process sums; more realms sum in a tree", low=2)
    timeout: float = field(float, 300.0, "seconds after which a silent realm, or a silent world with isolate, is replaced", above=0, is_time=True)
    max_restarts: int = field(int, 10, "failures that one launch survives; realms lost together count as one", low=0)

    # Run folder
    run_dir: str | None = field(str, None, "the run's folder; None for a new one under runs/")
    resume: str | None = field(str, None, "continue this RUN; auto continues run_dir if it holds a run")
    init_from: str | None = field(str, None, "start from this RUN's weights")
    checkpoint_seconds: float = field(float, 60.0, "seconds between checkpoints", low=0, is_time=True)
    keep_checkpoints: int = field(int, 5, "checkpoints kept besides the best", low=2)
    eval_every: int | None = field(int, None, "updates between evaluations on unseen seeds", low=1)
    eval_ticks: int | None = field(int, None, "ticks that each such evaluation plays in place of whole episodes; None for 2000 in a world that never resets", low=1)
    render: bool = field(bool, False, "train on one local realm, and show it in the viewer")
    # fmt: on

    # Kept out of vars(), which holds values only.
    __slots__ = ("__dict__", "_origins")
    _origins: Origins
    _later_in_body: ClassVar[frozenset[str]] = frozenset()
    fields: ClassVar[dict[str, Setting]]

    def __init_subclass__(cls) -> None:
        cls.fields = {}
        for base in reversed(cls.__mro__[1:]):
            cls.fields.update(getattr(base, "fields", {}))
        annotated = inspect.get_annotations(cls)
        for name in annotated.keys() - vars(cls).keys():
            if not is_type(annotated[name], strictly=name in cls.fields):
                raise UsageError(
                    f"{cls.__name__}.{name} has a colon where '=' belongs, so it gets no value. "
                    f"Write {name} = {annotated[name]!r}."
                )
        for name, value in list(vars(cls).items()):
            if name.startswith("_") or name == "fields":
                continue
            takes_self = inspect.isfunction(value) and value.__code__.co_varnames[:1] == ("self",)
            if name in cls.fields:
                if callable(value) and not takes_self and not isinstance(value, staticmethod):
                    setattr(cls, name, staticmethod(value))
                elif isinstance(value, property):
                    # Tuned defaults depend on these two, so computing one must not ask for it.
                    circular = name in ("env", "algorithm")
                    meanwhile = {name: Config.fields[name].default} if circular else {}
                    setattr(cls, name, Computed(value, meanwhile))
                continue
            is_typo = difflib.get_close_matches(name, Config.fields, n=1, cutoff=0.85)
            if takes_self or isinstance(value, property | staticmethod | classmethod):
                continue
            if name not in annotated and name in later_settings(cls.algorithm):
                cls._later_in_body |= {name}
                if inspect.isfunction(value):
                    setattr(cls, name, staticmethod(value))
                continue
            if is_typo or name not in annotated:
                raise UsageError(
                    f"{cls.__name__}.{name} is not a config field.{suggest_field(name, cls.fields)} "
                    "A field of your own needs a type annotation and a distinct name."
                )
            cls.fields[name] = own_setting(annotated[name], value, f"a field of {cls.__name__}")
            if inspect.isfunction(value):
                setattr(cls, name, staticmethod(value))

    def __init__(self, **overrides: Any) -> None:
        self._origins = Origins()
        from_classes = {
            name: getattr(self, name)
            for name in (*self.fields, *self._later_in_body)
            if name not in overrides
            and not isinstance(inspect.getattr_static(self, name), Setting | Computed)
        }
        self._set({**from_classes, **overrides})
        remember(self, inherited=frozenset(from_classes))

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_origins":
            return super().__setattr__(name, value)
        known = self.fields if name in self.fields else self.fields | later_settings(self.algorithm)
        if name not in known:
            refuse_setting_of_others(name, self.algorithm)
            raise UsageError(f"'{name}' is not a config field.{suggest_field(name, known)}")
        vars(self)[name] = known[name].read(name, value)
        remember(self, inherited=self._origins.inherited - {name})
        if name == "env":
            self._origins = Origins(self._origins.inherited, self._origins.own)

    def __repr__(self) -> str:
        given = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({given})"

    @property
    def built_in(self) -> bool:
        """Whether the environment is the survival world."""
        return isinstance(self.env, str) and self.env == "survival"

    def replace(self, **overrides: Any) -> Self:
        """A copy with some fields changed."""
        changed = copy.copy(self)
        changed._set(overrides)
        return changed

    def _set(self, values: Mapping[str, Any]) -> None:
        # The fields go first, since the algorithm decides which other names there are.
        for name in sorted(values, key=lambda name: name not in self.fields):
            setattr(self, name, values[name])


Config.fields = {name: one for name, one in vars(Config).items() if isinstance(one, Setting)}


def origins(config: Config) -> Origins:
    return config._origins


def remember(config: Config, **changes: Any) -> None:
    """Change some of a config's `Origins`."""
    config._origins = dataclasses.replace(config._origins, **changes)


def code_of(*configs: Config) -> list[object]:
    """Whatever in the configs may be the user's code, which a cluster's nodes need."""
    return [part for config in configs for part in (type(config), *vars(config).values())]


def preset_of(config: Config) -> Preset:
    """What the config's world brings. Behind a function or a path, `EnvSource` finds it."""
    known = config._origins
    preset = Preset() if known.plain_world else known.preset or preset_on(config.env)
    return preset if known.policy is None else dataclasses.replace(preset, policy=known.policy)


def algorithm_class(algorithm: Any) -> Any:
    """The class that a config's `algorithm` stands for. This loads torch."""
    named = ALGORITHMS.get(algorithm.lower()) if isinstance(algorithm, str) else None
    cls = found(named or algorithm)
    if not (isinstance(cls, type) and issubclass(cls, found("forge:Algorithm"))):
        raise UsageError(f"algorithm must be a subclass of forge.Algorithm, not {cls!r}.")
    return cls


def tuned(config: Config, name: str) -> dict[str, Any]:
    """The tuned defaults that count for `name`: the world's, under the algorithm's."""
    preset = preset_of(config)
    if name in NOT_BY_ALGORITHM or name.startswith("plan."):
        return dict(preset.settings)
    algorithm = algorithm_class(config.algorithm)
    paired = preset.by_algorithm.get(algorithm.name, {})
    return {**preset.settings, **algorithm.defaults, **paired}


def later_settings(algorithm: Any) -> dict[str, Setting]:
    """The settings that are no fields of `Config`, with that algorithm."""
    return LATER_SETTINGS | algorithm_class(algorithm).settings


def refuse_setting_of_others(name: str, algorithm: Any) -> None:
    """Raise an error if `name`, which `algorithm` lacks, is a setting of other algorithms."""
    if owners := [one for one in ALGORITHMS if name in algorithm_class(one).settings]:
        raise UsageError(
            f"{name} is a setting of {', '.join(owners)}, and the algorithm here is "
            f"{algorithm_class(algorithm).name}. Leave it out, or change algorithm."
        )


def is_shadowed(config: Config, name: str) -> bool:
    """Whether the config's class uses the name of a later setting for something of its own."""
    in_class = hasattr(type(config), name) and name not in config._later_in_body
    return in_class or name in config.fields or name in config._origins.own


def later_value(config: Config, name: str, setting: Setting | None = None) -> Any:
    """The value of one of `LATER_SETTINGS`, or of an algorithm's `setting`.

    A field of the user's own never stands in for it.
    """
    if name in vars(config) and not is_shadowed(config, name):
        return vars(config)[name]
    return tuned(config, name).get(name, (setting or LATER_SETTINGS[name]).default)
