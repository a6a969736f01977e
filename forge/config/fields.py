"""The table of a config's fields: for each its kind, default, help, topic and what it affects."""

import dataclasses
from collections.abc import Callable
from typing import Any

from forge.config.game_names import env_forms
from forge.config.preset import ALGORITHMS, preset_on
from forge.config.scores import EPISODE_FIGURES
from forge.config.settings import Affects, Setting

DEFAULT_SECONDS = 180.0
DEFAULT_WORLD = "survival"


@dataclasses.dataclass
class Field(Setting):
    """A setting whose default a world or an algorithm may have tuned."""

    name: str = ""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, config: Any, owner: type | None = None) -> Any:
        """The default, where a config holds no value. For a class it is the built-in world's."""
        if config is None:
            return preset_on(DEFAULT_WORLD).settings.get(self.name, super().__get__(None))
        return config.default_of(self.name, self)

    @property
    def defaults(self) -> str:
        at_home = self.__get__(None)
        return str(at_home) + ("" if at_home == self.default else f", elsewhere {self.default}")


def _topic(topic: str, affects: Affects = Affects.LEARNING) -> Callable[..., Any]:
    """A function that declares fields of one topic, which by default affect that."""

    def field(kind: type, default: Any, help: str, **details: Any) -> Field:
        details.setdefault("affects", affects)
        return Field(kind, default, help, topic=topic, **details)

    return field


_environment = _topic("Environment", Affects.WORLD)
_reading = _topic("Reading the environment", Affects.READING)
_populations = _topic("Populations", Affects.WEIGHTS | Affects.LAYOUT)
_budget = _topic("Budget", Affects.BUDGET)
_policy = _topic("Policy", Affects.WEIGHTS)
_learning = _topic("Learning")
_competition = _topic("Competition")
_evaluation = _topic("Evaluation in training", Affects.EVALUATION)
_placement = _topic("Placement")
_run_folder = _topic("Run folder", Affects.LAUNCH)


class FieldTable:
    """The base of `Config`. The defaults here are tuned for PPO."""

    # fmt: off
    env: Any = _environment(object, DEFAULT_WORLD, env_forms())
    env_kwargs: dict[str, Any] = _environment(dict, {}, "keywords for the environment; the built-in world's other rules")
    agents: int = _environment(int, 128, "agents in each built-in world", low=1, high=1_000_000)
    combat: bool = _environment(bool, False, "let agents in the built-in world attack")
    random_cap: bool = _environment(bool, False, "draw each built-in world's agent cap at random, up to `agents`")
    slots: int = _environment(int, 64, "most agents alive at once per team, in an environment without possible_agents", low=1, high=1_000_000)
    envs: int = _environment(int, 16, "environments in all, split over the realms; elsewhere the default shrinks to about 1,024 agents in all", low=1, high=1_000_000, affects=Affects.LAYOUT)
    use_preset: bool = _environment(bool, True, "take the policy, the tuned defaults and all else that the environment brings", affects=Affects.WEIGHTS)

    isolate: bool | None = _reading(bool, None, "give each world a process of its own; None tries whether they can share one, and False trusts that they can")
    strict: bool = _reading(bool, True, "stop at an observation outside its Box, an unmarked life or a partial get_state; False only warns")
    mask_key: bool | None = _reading(bool, None, "whether a key called 'mask' holds the legal actions, or is part of what the agent sees; None stops at one that could be either")
    max_items: int = _reading(int, 64, "most items in a Sequence observation", low=1, high=100_000)

    populations: int | None = _populations(int, None, "number of policies; None for what `mapping` gives", low=1, high=10_000, affects=Affects.WORLD)
    mapping: Any = _populations(object, "spaces", "which agents share a policy; also a function from an agent's name to a population's", choices=("spaces", "team", "agent"))
    sides: Any = _populations(object, None, "who wins or loses together; also a mapping from each side to its agents and teams; None for what the environment says, or else teams", choices=("all", "teams", "agents"), mapping_example='{"red": ["ann", "bo"], "blue": ["orc"]}', affects=Affects.WEIGHTS | Affects.LAYOUT | Affects.REWARDS | Affects.SCORE)
    per_population: dict[Any, dict[str, Any]] = _populations(dict, {}, "by population name, its own lr, entropy, policy, init_from, frozen or script")

    steps: int | None = _budget(int, None, "stop at this many agent-steps, counted across resumes", low=1)
    env_steps: int | None = _budget(int, None, "stop at this many ticks of all worlds, counted across resumes", low=1)
    updates: int | None = _budget(int, None, "stop at this many updates, counted across resumes", low=1)
    seconds: float | None = _budget(float, None, f"stop after training this long in this launch; {DEFAULT_SECONDS:.0f} when no budget is given", above=0, is_time=True)

    trinity: Any = _policy(object, None, "a Trinity subclass or instance, or its import path")
    policy: Any = _policy(object, None, "a Policy class, or its import path, in place of the default policy and of the trinity's")
    hidden: int = _policy(int, 64, "width of the default policy's layers", low=1, high=100_000)
    activation: str = _policy(str, "tanh", "between the general policy's layers", choices=("tanh", "relu"))
    encode_entities: bool = _policy(bool, True, "give each list of entities an order-blind encoder and a filter of its own")
    recurrent: bool = _policy(bool, False, "give the default policy a memory per life")
    bptt: int = _policy(int, 16, "actions that a recurrent policy is trained through at a time", low=1, high=100_000, affects=Affects.LEARNING)
    critic: str = _policy(str, "local", "what the critic sees besides the agent's observation: nothing, state(), or all agents' observations; auto is state if there is one, else joint", choices=("local", "state", "joint", "auto"))
    agent_index: bool = _policy(bool, False, "add the agent's index to its observation")
    filter_observations: bool = _policy(bool, True, "standardise Box observations with running moments")
    scale_returns: bool = _policy(bool, True, "learn values in units of the running size of returns", affects=Affects.LEARNING)

    algorithm: Any = _learning(object, "ppo", "how experience becomes gradients (docs/guides/algorithms.md); also an Algorithm subclass, or path/file.py:Class", choices=tuple(ALGORITHMS), affects=Affects.WEIGHTS | Affects.LAYOUT)
    seed: int = _learning(int, 0, "seed of the weights, worlds and actions", low=0, high=2**32 - 1)
    gamma: float = _learning(float, 0.99, "discount per action", low=0, high=1)
    gae_lambda: float = _learning(float, 0.95, "GAE's lambda", low=0, high=1)
    lr: float = _learning(float, 1e-3, "the optimiser's learning rate", low=0)
    anneal_steps: int | None = _learning(int, None, "agent-steps over which lr falls to a tenth; None keeps it. A standard game's or an algorithm's default follows a budget in steps", low=1)
    horizon: int = _learning(int, 128, "ticks played per update; elsewhere the default shrinks to about 8,192 agent-steps, but not below 16", low=1, high=10_000_000)
    stagger: int = _learning(int, 0, "start the worlds up to this many random ticks apart, so that a short rollout sees all parts of a long episode; these ticks are not counted or learned from", low=0, high=100_000)
    epochs: int = _learning(int, 4, "passes over each rollout", low=1, high=100_000)
    minibatches: int = _learning(int, 4, "gradient steps per epoch", low=1, high=100_000)
    entropy: float = _learning(float, 0.003, "weight of the entropy bonus", low=0)
    final_entropy_share: float = _learning(float, 1.0, "share of that weight that is left after anneal_steps", low=0, high=1)
    value_weight: float = _learning(float, 0.5, "weight of the value loss", low=0)
    max_grad_norm: float = _learning(float, 0.5, "each population's gradient is clipped to this norm", above=0)
    optimizer: Any = _learning(object, None, "soap, a name in torch.optim, a class, or a function of (parameters, lr); None for Forge's own Adam")
    optimizer_kwargs: dict[str, Any] = _learning(dict, {}, "keywords for that optimizer")
    max_life: int | None = _learning(int, None, "cut a life after this many actions, as a truncation; 1000 with algorithm=lives", low=1, affects=Affects.SCORE)
    team_reward: float = _learning(float, 0.0, "share of each reward that is replaced by the side's mean", low=0, high=1, affects=Affects.REWARDS)
    shaping_steps: int = _learning(int, 5_000_000, "agent-steps over which a world's shaping reward fades to nothing; 0 leaves it out", low=0, affects=Affects.REWARDS)
    score: Any = _learning(object, "return", "what ranks policies and picks the best checkpoint; also a function of the dict of life statistics", choices=("lifetime", "return", "team_return"), patterns=EPISODE_FIGURES, affects=Affects.SCORE)

    league: bool = _competition(bool, False, "give some lives to frozen past selves and scripted baselines", affects=Affects.LAYOUT)
    league_share: float = _competition(float, 0.25, "share of new lives that go to the league", low=0, high=0.9)
    league_size: int = _competition(int, 8, "snapshots in the pool; at least one per learning population", low=1, high=1000, affects=Affects.LAYOUT)
    league_every: int = _competition(int, 10, "updates between ratings, and between snapshots", low=1)
    partners: list[str] | None = _competition(list, None, "frozen RUNs that fill a side's other seats", takes_words=True, affects=Affects.LAYOUT | Affects.SCORE)
    pbt: bool = _competition(bool, False, "let the worst populations start again from the best")
    pbt_every: int = _competition(int, 20, "updates between such replacements", low=1)

    eval_every: int | None = _evaluation(int, None, "updates between evaluations on unseen seeds", low=1, affects=Affects.UPKEEP)
    eval_episodes: int | None = _evaluation(int, None, "whole episodes that each evaluation in training plays; None for at least 32, and at least 2000 ticks", low=1, high=1_000_000)
    eval_ticks: int | None = _evaluation(int, None, "ticks that each such evaluation plays in place of whole episodes; None for 2000 in a world that never resets", low=1)
    eval_deterministic: bool = _evaluation(bool, False, "evaluation in training takes the likeliest actions")
    eval_curriculum: bool | None = _evaluation(bool, None, "whether evaluation in training repeats call_envs; None does not, with a warning")

    ray: str = _placement(str, "default", "one process, a private Ray on this machine, or the cluster at RAY_ADDRESS", choices=("local", "default", "remote"), affects=Affects.UPKEEP)
    realms: int | None = _placement(int, None, "actors that hold environments; None for the usable cores, capped by envs and memory, and fewer for a small batch", low=1, high=100_000, affects=Affects.UPKEEP)
    topology: str = _placement(str, "native", "where acting and learning run", choices=("native", "rapid", "sharded"), affects=Affects.LAYOUT)
    gods: int = _placement(int, 1, "learning Gods, with topology=rapid or asynchronous sampling", low=1, high=10_000)
    swords: int = _placement(int, 2, "Swords per realm, with topology=sharded", low=1, high=10_000, affects=Affects.LAYOUT)
    asynchronous: bool = _placement(bool, False, "let realms play ahead of the learner")
    max_lag: int = _placement(int, 4, "asynchronous rollouts older than this many updates are dropped", low=1)
    device: str = _placement(str, "auto", "cpu, cuda or cuda:N; auto is the CPU")
    on_device: bool | None = _placement(bool, None, "keep the worlds, rollouts and optimiser on the device; None does so with --device cuda, where it can")
    precision: str = _placement(str, "auto", "auto is bfloat16 where it is native and the policy is known to gain from it", choices=("auto", "float32", "bfloat16"))
    threads: int = _placement(int, 1, "torch threads in each process", low=1, high=1024, affects=Affects.UPKEEP)
    fan_in: int = _placement(int, 8, "most gradients that one process sums; more realms sum in a tree", low=2)
    timeout: float = _placement(float, 300.0, "seconds after which a silent realm, or a silent world with isolate, is replaced", above=0, is_time=True, affects=Affects.UPKEEP | Affects.READING)
    max_restarts: int = _placement(int, 10, "failures that one launch survives; realms lost together count as one", low=0, affects=Affects.UPKEEP)

    run_dir: str | None = _run_folder(str, None, "the run's folder; None for a new one under runs/")
    resume: str | None = _run_folder(str, None, "continue this RUN; auto continues run_dir if it holds a run")
    init_from: str | None = _run_folder(str, None, "start from this RUN's weights", affects=Affects.LEARNING)
    trust: bool = _run_folder(bool, False, "let a run from elsewhere import and call the code that it names", affects=Affects.LAUNCH | Affects.READING)
    checkpoint_seconds: float = _run_folder(float, 60.0, "seconds between checkpoints", low=0, is_time=True, affects=Affects.UPKEEP)
    keep_checkpoints: int = _run_folder(int, 5, "checkpoints kept besides the best", low=2, affects=Affects.UPKEEP)
    log: str | None = _run_folder(str, None, "where metrics go besides TensorBoard, with commas: wandb, mlflow or path/file.py:function", affects=Affects.UPKEEP)
    render: bool = _run_folder(bool, False, "train on one local realm, and show it in the viewer")
    # fmt: on


FIELDS: dict[str, Setting] = {
    name: one for name, one in vars(FieldTable).items() if isinstance(one, Field)
}


def affecting(what: Affects, settings: dict[str, Setting] = FIELDS) -> list[str]:
    """The names of the settings that affect any of `what`."""
    return [name for name, setting in settings.items() if setting.affects & what]


BUDGETS = affecting(Affects.BUDGET)
CODE_FIELDS = [name for name, field in FIELDS.items() if field.kind is object]
"""The fields whose text may be an import path."""
NOT_BY_ALGORITHM = {
    *affecting(Affects.WORLD | Affects.READING | Affects.LAUNCH),
    *("use_preset", "algorithm", "seed", "ray", "threads"),
}
"""The fields that are read before torch is loaded, so that no algorithm has a say in them."""
