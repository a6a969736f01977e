"""Every setting of a run. Subclass `Config`, or pass keywords; each field is also a flag."""

import copy
import difflib
import inspect
from typing import Any, ClassVar, Self

from forge.errors import UsageError, suggest
from forge.settings import Computed, Setting, own_setting, setting

__all__ = ["Config"]

BUDGETS = ("steps", "seconds", "updates")
WORLD_FIELDS = ("env", "env_kwargs", "agents", "populations", "combat", "random_cap", "slots")
DEFAULT_SECONDS = 180.0


class Config:
    """A run's settings. Untouched fields take the default that suits the environment.

    A subclass overrides fields with or without annotations. An annotated new name is a field
    of the user's own, and becomes a flag too.
    """

    # fmt: off
    # Environment
    env: Any = setting(object, "survival", "survival, gym:ID, pettingzoo:family/name, module:callable or path/file.py:callable")
    env_kwargs: dict[str, Any] = setting(dict, {}, "keywords for the environment; the built-in world's other rules")
    agents: int = setting(int, 128, "agents in each built-in world", low=1)
    combat: bool = setting(bool, False, "let agents in the built-in world attack")
    random_cap: bool = setting(bool, False, "draw each built-in world's agent cap at random, up to `agents`")
    slots: int = setting(int, 64, "most agents alive at once per team, in an environment without possible_agents", low=1)
    envs: int = setting(int, 64, "environments in all, split over the realms; elsewhere the default shrinks to about 1,024 agents in all", elsewhere=16, low=1)

    # Populations
    populations: int | None = setting(int, 8, "number of policies; None for what `mapping` gives", elsewhere=None, low=1, high=10_000, at_most="agents")
    mapping: Any = setting(object, "spaces", "which agents share a policy; also a function from an agent's name to a population's", choices=("spaces", "team", "agent"))
    per_population: dict[Any, dict[str, Any]] = setting(dict, {}, "by population name, its own lr, entropy, policy, init_from, frozen or script")

    # Budget
    steps: int | None = setting(int, None, "stop at this many agent-steps, counted across resumes", low=1)
    updates: int | None = setting(int, None, "stop at this many updates, counted across resumes", low=1)
    seconds: float | None = setting(float, None, f"stop after training this long in this launch; {DEFAULT_SECONDS:.0f} when no budget is given", above=0, is_time=True)

    # Policy
    trinity: Any = setting(object, None, "a Trinity subclass or instance, or its import path")
    architecture: int = setting(int, 1, "version of the default policies; a saved run keeps its own", low=1, high=1)
    hidden: int = setting(int, 64, "width of the default policy's layers", low=1)
    recurrent: bool = setting(bool, False, "give the default policy a memory per life")
    bptt: int = setting(int, 16, "actions that a recurrent policy is trained through at a time", low=1)
    critic: str = setting(str, "local", "what the critic sees besides the agent's observation: nothing, state(), or all agents' observations", choices=("local", "state", "joint"))
    agent_index: bool = setting(bool, False, "add the agent's index to its observation")
    filter_observations: bool = setting(bool, False, "standardise Box observations with running moments", elsewhere=True)
    scale_returns: bool = setting(bool, False, "learn values in units of the running size of returns", elsewhere=True)

    # Learning
    algorithm: str = setting(str, "ppo", "ppo on segments; lives takes one gradient from the Monte Carlo returns of whole lives; es is evolution strategies", choices=("ppo", "lives", "es"))
    seed: int = setting(int, 0, "seed of the weights, worlds and actions", low=0, high=2**32 - 1)
    gamma: float = setting(float, 0.97, "discount per action", elsewhere=0.99, low=0, high=1)
    gae_lambda: float = setting(float, 0.8, "GAE's lambda", elsewhere=0.95, low=0, high=1)
    lr: float = setting(float, 3e-3, "Adam's learning rate", elsewhere=1e-3, low=0)
    anneal_steps: int | None = setting(int, 50_000_000, "agent-steps over which lr falls to a tenth; None keeps it", elsewhere=None, low=1)
    horizon: int = setting(int, 16, "ticks played per update; elsewhere the default shrinks to about 8,192 agent-steps, but not below 16", elsewhere=128, low=1)
    epochs: int = setting(int, 1, "passes over each rollout", elsewhere=4, low=1)
    minibatches: int = setting(int, 4, "gradient steps per epoch", low=1)
    clip: float = setting(float, 0.2, "PPO's clip range", above=0)
    entropy: float = setting(float, 0.03, "weight of the entropy bonus", elsewhere=0.003, low=0)
    value_weight: float = setting(float, 2.0, "weight of the value loss", elsewhere=0.5, low=0)
    max_grad_norm: float = setting(float, 0.5, "each population's gradient is clipped to this norm", above=0)
    batch_lives: int = setting(int, 1024, "finished lives per update, over all realms, with algorithm=lives", elsewhere=16, low=1)
    max_life: int | None = setting(int, None, "cut a life after this many actions, as a truncation; 1000 with algorithm=lives", low=1)
    team_reward: float = setting(float, 0.0, "share of each reward that is replaced by the team's mean", low=0, high=1)
    score: Any = setting(object, "lifetime", "what ranks policies; also a function of the dict of life statistics", elsewhere="return", choices=("lifetime", "return"))

    # Competition
    league: bool = setting(bool, False, "give some lives to frozen past selves and scripted baselines")
    league_share: float = setting(float, 0.25, "share of new lives that go to the league", low=0, high=0.9)
    league_size: int = setting(int, 8, "snapshots in the pool; at least one per learning population", low=1, high=1000)
    league_every: int = setting(int, 10, "updates between ratings, and between snapshots", low=1)
    pbt: bool = setting(bool, False, "let the worst populations start again from the best")
    pbt_every: int = setting(int, 20, "updates between such replacements", low=1)
    es_pairs: int = setting(int, 16, "mirrored perturbations per population, with algorithm=es; at most half its slots", low=1, high=1000)
    es_sigma: float = setting(float, 0.1, "deviation of the perturbations", above=0)

    # Placement
    ray: str = setting(str, "default", "one process, a private Ray on this machine, or the cluster at RAY_ADDRESS", choices=("local", "default", "remote"))
    realms: int | None = setting(int, None, "actors that hold environments; None for the usable cores, capped by envs and memory", low=1)
    topology: str = setting(str, "native", "where acting and learning run", choices=("native", "rapid", "sharded"))
    gods: int = setting(int, 1, "learning Gods, with topology=rapid or asynchronous sampling", low=1)
    swords: int = setting(int, 2, "Swords per realm, with topology=sharded", low=1)
    asynchronous: bool = setting(bool, False, "let realms play ahead of the learner")
    max_lag: int = setting(int, 4, "asynchronous rollouts older than this many updates are dropped", low=1)
    device: str = setting(str, "auto", "auto, cpu, cuda or cuda:N")
    precision: str = setting(str, "auto", "auto is bfloat16 where it is native, on CPUs only for the built-in world and large policies", choices=("auto", "float32", "bfloat16"))
    threads: int = setting(int, 1, "torch threads in each process", low=1)
    fan_in: int = setting(int, 8, "most gradients that one process sums; more realms sum in a tree", low=2)
    timeout: float = setting(float, 300.0, "seconds after which a silent realm is replaced", above=0, is_time=True)
    max_restarts: int = setting(int, 10, "failures that one launch survives; realms lost together count as one", low=0)

    # Run folder
    run_dir: str | None = setting(str, None, "the run's folder; None for a new one under runs/")
    resume: str | None = setting(str, None, "continue this RUN; auto continues run_dir if it holds a run")
    init_from: str | None = setting(str, None, "start from this RUN's weights")
    checkpoint_seconds: float = setting(float, 60.0, "seconds between checkpoints", low=0, is_time=True)
    keep_checkpoints: int = setting(int, 5, "checkpoints kept besides the best", low=2)
    eval_every: int | None = setting(int, None, "updates between evaluations on unseen seeds", low=1)
    eval_ticks: int = setting(int, 2000, "ticks that each such evaluation plays", low=1)
    render: bool = setting(bool, False, "train on one local realm, and show it in the viewer")
    # fmt: on

    # Which values came from a class's body, not from a keyword or a flag. It is kept out of
    # vars(), which holds fields only.
    __slots__ = ("__dict__", "_inherited")
    _inherited: frozenset[str]
    fields: ClassVar[dict[str, Setting]]

    def __init_subclass__(cls) -> None:
        cls.fields = {}
        for base in reversed(cls.__mro__[1:]):
            cls.fields.update(getattr(base, "fields", {}))
        annotated = inspect.get_annotations(cls)
        for name, value in list(vars(cls).items()):
            if name.startswith("_") or name == "fields":
                continue
            takes_self = inspect.isfunction(value) and value.__code__.co_varnames[:1] == ("self",)
            if name in cls.fields:
                if callable(value) and not takes_self and not isinstance(value, staticmethod):
                    setattr(cls, name, staticmethod(value))
                elif isinstance(value, property):
                    setattr(cls, name, Computed(value))
                continue
            is_typo = difflib.get_close_matches(name, Config.fields, n=1, cutoff=0.85)
            if takes_self or isinstance(value, property | staticmethod | classmethod):
                continue
            if is_typo or name not in annotated:
                raise UsageError(
                    f"{cls.__name__}.{name} is not a config field.{suggest(name, cls.fields)} "
                    "A field of your own needs a type annotation and a distinct name."
                )
            cls.fields[name] = own_setting(annotated[name], value, f"a field of {cls.__name__}")
            if inspect.isfunction(value):
                setattr(cls, name, staticmethod(value))

    def __init__(self, **overrides: Any) -> None:
        from_classes = {
            name: getattr(self, name)
            for name in self.fields
            if name not in overrides
            and not isinstance(inspect.getattr_static(self, name), Setting | Computed)
        }
        self._inherited = frozenset()
        for name, value in {**from_classes, **overrides}.items():
            setattr(self, name, value)
        self._inherited = frozenset(from_classes)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_inherited":
            return super().__setattr__(name, value)
        self._inherited -= {name}
        if name not in self.fields:
            raise UsageError(f"'{name}' is not a config field.{suggest(name, self.fields)}")
        vars(self)[name] = self.fields[name].read(name, value)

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
        for name, value in overrides.items():
            setattr(changed, name, value)
        return changed


Config.fields = {name: field for name, field in vars(Config).items() if isinstance(field, Setting)}
