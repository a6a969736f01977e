"""The interface of an algorithm: its settings, its declarations and the hooks that roles call."""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from forge.algorithms.rounds import Round
from forge.config import NOT_BY_ALGORITHM, Config, Setting
from forge.config.settings import own_setting
from forge.errors import UsageError, suggest
from forge.experience import targets
from forge.experience.batch import Batch, FastLoss, Joint
from forge.experience.life_stats import LifeStats
from forge.experience.minibatches import whole
from forge.experience.returns import advantages
from forge.experience.rollout import Rollout
from forge.models.claims import definer, withdraw
from forge.models.distribution import branch_log_probs, log_prob_and_entropy, sample
from forge.models.model import Model
from forge.models.policy import Outputs, Spec

_HOST_HOOKS = (
    "choose",
    "rewards",
    "keep",
    "keep_all",
    "estimate_advantages",
    "has_played",
    "heads",
    "side_heads",
    "pairs",
    "parameter_groups",
    "plan_rounds",
    "before_round",
    "after_step",
)
"""Training on the device calls none of these."""
_HOST_FLAGS = "learns_by", "has_mixer", "by_team", "whole_lives"


class _FromConfig:
    """An algorithm's setting as its attribute: the config's value, until one is assigned."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, algorithm: Any, cls: Any) -> Any:
        default = cls.settings[self._name].__get__(None)
        return default if algorithm is None else getattr(algorithm.config, self._name, default)


class Algorithm:
    """The base of learning algorithms. Subclass it, write `loss`, and name it in `--algorithm`.

    An annotated class attribute is a setting of its own: a flag, a keyword of `Config`, and an
    attribute of each instance. `forge.config.setting` gives it a help text and a range. A subclass
    that assigns a setting of its base, as in `clip = 0.1`, changes the default, and
    `self.clip = 0.1` overrules the config.

    The Pantheon and every Sword have an instance each. Overriding a hook withdraws the inherited
    claim about it, such as `runs_on_device`. Set the claim in the same class if it still holds.
    """

    name: ClassVar[str]
    """Its class's name in lower case, by which a world tunes settings for it."""
    settings: ClassVar[dict[str, Setting]] = {}
    defaults: ClassVar[dict[str, Any]] = {}
    """Tuned defaults of config fields."""
    policy_class: ClassVar[Callable[..., nn.Module] | None] = None
    """(spec, hidden, recurrent) -> a policy, in place of the one that the world brings."""
    learns_by: str | None = None
    """With "side" or "world", the populations that meet there form a coalition. A minibatch then
    holds all their rows of a tick, as `batch.joint`."""
    has_mixer: bool = False
    """Whether `mix_values` is fitted to a side's rewards, which its learners then split evenly."""
    by_team: bool = False
    """As `learns_by = "side"`, for a loss that needs each side to be one population."""
    whole_lives: ClassVar[bool] = False
    """Whether a life's rows wait until it has ended, instead of being bootstrapped."""

    # A subclass that overrides a hook loses the claim about it, unless it declares that again.
    runs_on_device: ClassVar[bool] = True
    """Whether `loss` is all that the device path needs of it."""
    loss_is_capturable: ClassVar[bool] = False
    """Whether a CUDA graph may capture `loss`. Such a loss reads no observation and no changing
    number on the host, and leaves the batch as it is."""
    changes_rewards: ClassVar[bool] = False
    """Whether `rewards` is called."""
    action_rule: ClassVar[str] = "sample"
    """A name for what `choose` does. Weights act alike under algorithms with the same rule."""

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__.lower())
        _withdraw_claims(cls)
        cls.settings = dict(vars(cls).get("settings", _inherited(cls, "settings")))
        cls.defaults = vars(cls).get("defaults", _inherited(cls, "defaults"))
        for name, annotation in inspect.get_annotations(cls).items():
            is_plain = name in vars(cls) and "ClassVar" not in str(annotation)
            if name.startswith("_") or hasattr(Algorithm, name) or not is_plain:
                continue
            if name in Config.fields:
                raise UsageError(f"{name} is a config field. Put it in {cls.__name__}.defaults.")
            value = vars(cls)[name]
            help = f"a setting of {cls.name}"
            declared = value if isinstance(value, Setting) else own_setting(annotation, value, help)
            cls.settings[name] = replace(declared, topic="The algorithm's own")
        for name, setting in cls.settings.items():
            if not isinstance(value := vars(cls).get(name, setting), Setting):
                cls.settings[name] = replace(setting, default=setting.read(name, value))
            setattr(cls, name, _FromConfig(name))
        tunable = {k: one for k, one in Config.fields.items() if k not in NOT_BY_ALGORITHM}
        tunable |= cls.settings
        for name in cls.defaults.keys() - tunable.keys():
            raise UsageError(
                f"{cls.__name__}.defaults cannot set '{name}'.{suggest(name, tunable)}"
            )
        cls.defaults = {name: tunable[name].read(name, one) for name, one in cls.defaults.items()}

    def __init__(self, config: Config) -> None:
        _withdraw_claims(type(self))  # again, since a decorator may have set a hook
        self.config = config
        """The run's config, with every value resolved."""
        for name in self.settings.keys() & config.fields.keys():  # annotated in a config's class
            self.settings[name].read(name, getattr(config, name))
        self.models: dict[int, Model] = {}
        """By population. Each has its `policy` and `heads`, and is called as `loss` describes."""
        self.coalitions: list[tuple[int, ...]] = []
        """The populations that learn, as they learn together. Without `learns_by`, each alone."""
        self.entropy: dict[int, float] = {}
        """Each population's entropy weight, which PBT may have changed."""
        self.agent_steps = 0
        """The run's agent-steps so far, for schedules."""
        self.round = Round(0, 0)
        """The round under way."""
        self.training = False
        """False in evaluation, tournaments and loaded agents."""
        self.state: dict[str, Any] = {}
        """For tensors, arrays and JSON values. It is saved and resumed with the run."""
        self.generator = np.random.default_rng(config.seed)
        """In a Sword it is the Sword's own, which is saved with the run."""
        self.log: Callable[..., None] = lambda name, value, population=None: None
        """Reports a metric, as a role's `log` does."""

    # Before the run

    def check(self, specs: Sequence[Spec]) -> None:
        """Raise a UsageError if it cannot train these populations with this config."""

    @classmethod
    def why_on_host(cls) -> list[str]:
        """What keeps it off the device, as "Class.member". It is empty if nothing does."""
        members = [flag for flag in _HOST_FLAGS if getattr(cls, flag)]
        if not cls.runs_on_device:
            hooks = [h for h in _HOST_HOOKS if not vars(definer(cls, h)).get("runs_on_device")]
            members = [*(hooks or ["runs_on_device"]), *members]
        return [f"{cls.__name__}.{member}" for member in members]

    def fixed_fields(self) -> dict[str, Any]:
        """Config fields that it sets, whatever was asked for."""
        return {}

    def heads(self, spec: Spec, policy: nn.Module) -> dict[str, nn.Module]:
        """Modules that train, travel and are saved with a policy, such as a frozen target."""
        return {}

    def side_heads(self, specs: Sequence[Spec]) -> dict[str, nn.Module]:
        """Modules of a whole coalition, such as a mixer. Its first population's model has them."""
        return {}

    def parameter_groups(self, model: Model) -> dict[str, tuple[Iterable[Tensor], float]]:
        """By name, parameters that are clipped and stepped apart, and their rate as a factor of lr.

        All others are the group "default".
        """
        return {}

    @property
    def ticks_held(self) -> int:
        """About how many ticks of experience it holds at once, for the estimate of memory."""
        return self.config.horizon + 1

    def extra_memory(self, models: Sequence[Model], rows: int, available: int) -> float:
        """The bytes that it needs besides a rollout of `rows` rows, over all realms.

        It may refuse to start, if it can say what to lower. `models` are those that learn.
        """
        return 0

    # In a realm

    def has_played(self, ticks: int, lives: float) -> bool:
        """Whether a rollout is done. `lives` have ended in it, scaled to all realms."""
        return ticks >= self.config.horizon

    def choose(
        self, spec: Spec, params: np.ndarray, mask: np.ndarray, noise: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The `choices`, `draws` and `log_prob` of a `Choice`, from a policy's params [N, outputs].

        `mask` and `noise` are those of the `Turn`.
        """
        return sample(spec.actions, params, mask, noise)

    def squash(self, draws: Tensor) -> Tensor:
        """What `choose` does to a Gaussian's draws [N, dimensions], in plain torch.

        The likeliest action is each branch's highest legal logit, and the squashed mean.
        """
        return draws

    def probabilities(self, spec: Spec, params: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """How often `choose` takes each discrete choice outside training: [N, logits]."""
        branches = branch_log_probs(spec.actions, torch.from_numpy(params), torch.from_numpy(mask))
        return torch.cat(branches).exp().numpy().T

    def rewards(self, batch: Batch) -> Tensor:
        """The rewards [N] to learn from, for all of one population's new transitions.

        It comes before `keep` and the advantages, with autograd off. Metrics ignore it.

        Each Sword calls it on its own rows, so a mean over the batch, or a count in `state`, is
        that Sword's. A replay buffer stores the result, and does not ask again. To train a module
        for it, return that from `heads` and add its error to `loss`.
        """
        return batch.reward

    def keep(self, rollout: Rollout, lagged: bool) -> Rollout:
        """The rows to learn from, given one group's new rollout: by default, all of them.

        The rollout's memory is used again, so `select` or `extend` a copy to replay it later.
        A `lagged` one was played with older weights.
        """
        self.estimate_advantages(rollout, np.ones(rollout.size, np.float32))
        return rollout

    def keep_all(self, rollouts: Mapping[int, Rollout], lagged: bool) -> dict[int, Rollout]:
        """`keep` for all groups. Both are by population, and those of a group share a rollout."""
        by_group = {rollout.group: rollout for rollout in rollouts.values()}
        kept = {group: self.keep(by_group[group], lagged) for group in sorted(by_group)}
        return {population: kept[rollout.group] for population, rollout in rollouts.items()}

    def kept_together(self, coalition: Sequence[int]) -> str | None:
        """Whose rows of one tick stay together in learning: a "side"'s, a "world"'s or nobody's."""
        by_team = self.by_team or self.models[coalition[0]].by_team
        return self.learns_by or ("side" if by_team else None)

    def joint_of(self, rollouts: Mapping[int, Rollout]) -> Joint:
        """All rows of a coalition's rollouts, last observations too. Use it without autograd."""
        return whole(self.models, rollouts, self.config.bptt, self.kept_together([*rollouts]))

    def mix_values(self, joint: Joint, values: targets.Values, target: bool = False) -> Tensor:
        """With `has_mixer`, the value [joint ticks] of a side, from its agents' own: their sum."""
        return joint.sum(values)

    def fill_targets(self, joint: Joint, taken: targets.Values, onward: targets.Values) -> None:
        """Make `batch.target` Q(lambda), from each row's Q of the action taken and its value.

        With `has_mixer` it is the side's, by `mix_values(..., target=True)`.
        """
        fading = self.config.gamma, self.config.gae_lambda
        if self.has_mixer:
            mix = functools.partial(self.mix_values, target=True)
            targets.side_targets(joint, taken, onward, fading, mix)
        else:
            targets.life_targets(joint, taken, onward, fading)

    def estimate_advantages(self, rollout: Rollout, weight: np.ndarray) -> None:
        """Fill that column by GAE; with `weight` [rows] = min(1, importance ratio), V-trace."""
        columns = (rollout[name] for name in ("reward", "value", "following", "closed"))
        arguments: Any = *columns, weight, self.config.gamma, self.config.gae_lambda
        rollout["advantage"][:] = advantages(*arguments)

    def before_round(self, joint: Joint) -> None:
        """Look at all that a coalition kept, under the round's weights. Autograd is off."""

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        """A mean over one population's minibatch. `outputs` are the policy's for it.

        For other outputs, call the model: `model(batch.next_obs, batch.next_state, head="target")`.

        In a coalition, each population gets the gradient of the summed losses.
        """
        raise UsageError(f"{type(self).__name__} must define loss(self, batch, outputs).")

    def fast_loss(self, population: int) -> FastLoss | None:
        """`loss` on arrays, for a policy with a `fast_pass`, or None to use `loss` itself.

        It is not used where a subclass overrides `loss`.
        """
        return None

    def log_prob_and_entropy(self, batch: Batch, outputs: Outputs) -> tuple[Tensor, Tensor]:
        """Under `outputs`, the log-probability [N] of the batch's actions, and the entropy [N]."""
        actions = self.models[batch.population].spec.actions
        return log_prob_and_entropy(actions, outputs.params, batch.mask, batch.choices, batch.draws)

    # In the Pantheon

    def plan_rounds(self) -> Iterator[Round]:
        """An update's rounds: by default `epochs` x `minibatches`, in which all learn."""
        for epoch in range(self.config.epochs):
            for minibatch in range(self.config.minibatches):
                yield Round(epoch, minibatch)

    def after_step(self, model: Model) -> None:
        """Follow a step of one population's weights, as a target network does. Autograd is off."""

    # In a checkpoint

    def get_state(self) -> dict[str, Any]:
        """What is saved: tensors, arrays and JSON values, by text keys. The caller copies it."""
        return self.state

    def set_state(self, saved: dict[str, Any]) -> None:
        """Restore what `get_state` gave."""
        self.state = saved

    @property
    def why_inexact(self) -> str | None:
        """What `get_state` leaves out, if a resume cannot be exact without it."""
        return None

    # Without a backward pass

    @property
    def pairs(self) -> int:
        """How many pairs of perturbed copies play in each population's place.

        With any, `estimate` gives the gradient, and no minibatch is drawn."""
        return 0

    def perturbation(self, seed: int, size: int) -> np.ndarray:
        """What one copy of a pair adds to the flat weights, and the other subtracts: [size]."""
        raise NotImplementedError

    def estimate(self, stats: LifeStats, seeds: list[int], size: int) -> np.ndarray:
        """The summed gradient of the loss [size], from how the copies did, each [pairs, 2].

        `stats` has the copies' sums by name, such as `steps`, `rewards`, `lives` and `survivors`.
        """
        raise NotImplementedError


def certainties(spec: Spec, params: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The `probabilities` [N, logits] of always taking each branch's best legal choice."""
    branches, best = spec.actions.branches, sample(spec.actions, params, mask, None)[0]
    certain = np.zeros(mask.shape, np.float32)
    np.put_along_axis(certain, best + branches.cumsum() - branches, 1, 1)
    return certain


def refuse_box_actions(algorithm: Any, specs: Sequence[Spec], instead: str) -> None:
    """Raise a UsageError for continuous actions, which names the algorithms to use `instead`."""
    for spec in specs:
        if spec.actions.dimensions:
            raise UsageError(
                f"algorithm={algorithm} needs discrete actions, and '{spec.population}' has "
                f"{spec.action_space}. Use {instead}."
            )


def refuse_open_bounds(algorithm: Any, specs: Sequence[Spec]) -> None:
    """Raise a UsageError for a Box of actions that tanh cannot span."""
    for spec in specs:
        if any(np.abs([leaf.low, leaf.high]).max() >= 1e18 for leaf in spec.actions.leaves):
            raise UsageError(
                f"An action of '{spec.population}' lacks a bound, and {algorithm} squashes its "
                "actions into the Box's bounds. Give the Box the bounds that you mean, or use ppo."
            )


def _withdraw_claims(cls: type) -> None:
    withdraw(cls, "runs_on_device", _HOST_HOOKS, False)
    withdraw(cls, "loss_is_capturable", ["loss"], False)
    withdraw(cls, "fast_loss", ["loss"], Algorithm.fast_loss)
    withdraw(cls, "changes_rewards", ["rewards"], True)
    withdraw(cls, "action_rule", ["choose"], f"{cls.__module__}.{cls.__qualname__}")


def _inherited(cls: type, table: str) -> dict[str, Any]:
    """That table of all its bases, merged, so that a mixin does not hide the algorithm's."""
    tables = (getattr(base, table, {}) for base in reversed(cls.__bases__))
    return {name: value for one in tables for name, value in one.items()}
