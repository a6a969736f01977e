"""Each way to write an environment gives the right return, or a message."""

import functools
import json
import pickle

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from pettingzoo.utils import BaseParallelWrapper, aec_to_parallel, turn_based_aec_to_parallel

from forge import Config, EnvError
from forge.check import examine
from forge.envs.adapters.packing import pack, unpack
from forge.envs.adapters.shortcuts import TupleAdapter
from forge.envs.source import EnvSource
from tests.envs.digits import (
    ByName,
    Old,
    Pair,
    Parallel,
    Plain,
    PlainParallel,
    Single,
    Turns,
    lives,
)
from tests.envs.toys import LINE, Fixed, start, step, trace


def edited(cls, **parts):
    """`cls`, with functions applied to what its step returns."""

    def edit(*result):
        names = "seen", "reward", "dead", "cut", "info"
        return tuple(parts.get(n, lambda x: x)(one) for n, one in zip(names, result, strict=True))

    return functools.partial(cls, edit)


class Listed(Pair):
    observation_space = action_space = [Discrete(3)] * 2


class OldPair(Old, Pair):
    pass


class OneSpaceForAll(ByName):
    possible_agents = ["red", "blue"]
    observation_space = action_space = Discrete(3)


class NoInfos(Single):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], None


def spoiling(name, value):
    """A turn-based game whose step leaves an attribute with that value."""

    def step(self, action):
        Turns.step(self, action)
        setattr(self, name, value)

    return type("Spoilt", (Turns,), {"step": step})


ALONE = {
    "no base class": Plain,
    "old API": Old,
    "no infos": edited(NoInfos, info=lambda _: None),
    "tensors": edited(
        Single,
        seen=torch.tensor,
        reward=lambda reward: torch.tensor([reward], requires_grad=True),
        dead=torch.tensor,
    ),
    "flags that agree": edited(Single, dead=lambda flag: [flag] * 2, cut=lambda _: np.zeros(2)),
}
TOGETHER = {
    "tuple": Pair,
    "lists of spaces": Listed,
    "arrays": edited(Pair, seen=np.array, reward=np.array, dead=lambda flag: np.full(2, flag)),
    "old tuple": edited(OldPair, dead=lambda flag: [flag] * 2),
    "by name": ByName,
    "by name, one space": OneSpaceForAll,
    "parallel with __all__": Parallel,
    "parallel, no base class": edited(PlainParallel, info=lambda _: None),
    "parallel, one flag": edited(Parallel, dead=lambda flags: flags["__all__"], cut=bool),
    "turns": Turns,
    "turns, only rewards": lambda: Turns("rewards"),
    "turns, only last()": lambda: Turns("last"),
    "turns as parallel": lambda: turn_based_aec_to_parallel(Turns()),
    "turns as parallel, wrapped": lambda: BaseParallelWrapper(turn_based_aec_to_parallel(Turns())),
}


@pytest.mark.parametrize("name", [*ALONE, *TOGETHER])
def test_naming_five_digits_earns_five(name):
    env = start((ALONE | TOGETHER)[name], 2)
    assert len(env.agents) == (1 if name in ALONE else 2)
    found = lives(env)
    assert set(found) == {(5, 5)} and len(found) >= 2 * env.slots


def test_an_old_environment_follows_its_seed_and_its_time_limit():
    shown = [start(Old, 8, seed).obs[0]["obs"].tolist() for seed in (0, 0, 1)]
    assert shown[0] == shown[1] and shown[0][1:] == shown[2][:-1] and len(set(shown[0])) > 1
    env = start(edited(Old, info=lambda _: {"TimeLimit.truncated": True}))
    lives(env, 5)
    assert (env.truncated[0], env.terminated[0]) == (True, False)


def test_a_tuples_agents_are_a_team_for_each_pair_of_spaces():
    assert [(team.name, team.agents) for team in start(Pair).teams] == [
        ("agent", ("agent_0", "agent_1"))
    ]

    class Unequal(Pair):
        action_space = Tuple([Discrete(3), Discrete(4)])

    assert [team.action_space.n for team in start(Unequal).teams] == [3, 4]


def test_an_agent_of_a_tuple_dies_alone_and_gets_its_own_info():
    class Early(Pair):
        def step(self, actions):
            seen, rewards, over, _, _ = super().step(actions)
            return seen, rewards, (self.steps >= 2, False), over, {"own": (1, 2), "both": 7}

    env = start(Early)
    assert lives(env, 5) == [(2, 2), (5, 5)]
    assert (env.truncated.tolist(), env.alive.all()) == ([False, True], True)
    assert (env.infos["own"][1], env.infos["both"][1]) == (2, 7)


def test_one_reward_means_one_agent_who_plays_until_all_flags_are_set(caplog):
    class Team(Pair):
        n_agents = 2

        def step(self, actions):
            seen, rewards, over, *rest = super().step(actions)
            return seen, sum(rewards), [self.steps >= 2, over], *rest

    env, total = start(Team), []
    while not env.terminated[0]:
        env.step([{key: digits.copy() for key, digits in env.obs[0].items()}])
        total.append(env.reward[0])
    assert total == [2] * 5 and "2 agents but one reward" in caplog.text


def test_rllibs_players_take_turns_and_are_paid_before_their_first():
    class Fold(OneSpaceForAll):
        agents = ["red", "blue"]

        def reset(self, *, seed=None, options=None):
            return {"red": 1}, {}

        def step(self, actions):
            return {}, {"red": -1, "blue": 1}, {"__all__": False}, {"__all__": True}, {}

    env = start(Fold)
    assert env.acts.tolist() == [True, False]
    assert lives(env, 1) == [(-1, 1), (1, 0)] and env.truncated.all()


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (edited(Single, dead=lambda _: [True, False]), "'agent' at tick 1: key 'terminated'.*any"),
        (edited(Single, cut=lambda _: {"x": False}), "key 'truncated' is .*, not a flag"),
        (edited(Single, dead=str), "key 'terminated' is 'False', not a flag"),
        (edited(Parallel, reward=lambda _: {0: 1, 1: 1}), "rewards have the key 0"),
        (edited(Single, dead=lambda _: np.nan), "key 'terminated' is nan, not a flag"),
        (edited(Single, reward=lambda r: [r, r]), "key 'reward' is .*Sum its parts"),
        (edited(Pair, reward=lambda r: r * 2), "'agent_0' at tick 1: key 'reward' has 4 entries"),
        (edited(Pair, dead=lambda _: [False] * 3), "key 'terminated' has 3 entries"),
        (edited(Parallel, reward=lambda r: r | {"team": 7}), "rewards have the key 'team'"),
        (edited(ByName, reward=lambda r: r | {"__all__": 7}), "rewards have the key '__all__'"),
        (edited(Parallel, dead=lambda _: {"done": True}), "end flags have the key 'done'"),
        (edited(Parallel, dead=lambda _: [False] * 2), "key 'terminated' is a list"),
        (edited(Single, dead=lambda _: [0, np.nan]), "key 'terminated' is .*, not a flag"),
        (edited(Parallel, info=lambda _: np.zeros(2)), "key 'info' is a ndarray"),
        (type("Counted", (Parallel,), {"agents": 2}), "self.agents is 2. Give a list"),
        (spoiling("rewards", [0, 1]), "must keep self.rewards, a dict by agent"),
        (spoiling("truncations", False), "must keep self.truncations"),
        (spoiling("agent_selection", ["red"]), "name its mover in self.agent_selection"),
        (lambda: Turns("stale"), "'red' at tick 2: key 'rewards' gave it 2 .* last.. gives 1"),
        (lambda: aec_to_parallel(Turns("last")), "'red' at tick 1: last.. gives the reward 1"),
        (lambda: gymnasium.Wrapper(OldPair()), "OldPair.reset takes no seed.*old Gym API"),
    ],
)
def test_what_has_two_readings_or_none_is_refused(make, complaint):
    with pytest.raises(EnvError, match=complaint):
        lives(start(make))


class OldSingle(Old, gymnasium.Env):
    pass


class Converter(gymnasium.Wrapper):
    def reset(self, seed=None, options=None):
        return self.env.reset(), {}


class OldWrapper:
    def __init__(self, env):
        self.env = self.unwrapped = env

    def __getattr__(self, name):
        return getattr(self.env, name)

    def reset(self, **options):
        return self.env.reset(**options)


@pytest.mark.parametrize(
    "make",
    [
        lambda: OldWrapper(Old()),
        lambda: gymnasium.Wrapper(Converter(OldSingle())),
        edited(Parallel, reward=lambda r: r | {"__all__": sum(r.values())}),
        edited(Parallel, dead=lambda flags: flags | {"env": all(flags.values())}),
        lambda: Converter(OldSingle()),
    ],
)
def test_what_is_unusual_but_has_one_reading_is_not_refused(make):
    assert set(lives(start(make))) == {(5, 5)}


def test_observations_under_other_keys_than_the_agents_are_refused():
    class Numbered(Parallel):
        def deal(self):
            return {0: 0, 1: 0}

    with pytest.raises(EnvError, match=r"'red' at tick 0: the observations have the keys \[0, 1\]"):
        start(Numbered)


@pytest.mark.parametrize("pays", ["both", "last"])
def test_the_sums_that_last_is_held_to_are_saved(pays):
    env, other = start(lambda: Turns(pays)), start(lambda: Turns(pays))
    lives(env, 3)
    other.set_state(0, env.get_state(0))
    assert lives(other, 17) == lives(env, 17)


@pytest.mark.parametrize(
    "space",
    [
        Discrete(3),
        MultiDiscrete([2, 3]),
        Box(0, 1, ()),
        Dict(a=Discrete(2), b=Tuple([Discrete(2), LINE])),
    ],
)
def test_actions_pass_for_the_types_of_a_sample(space):
    def types(value):
        parts = value.values() if isinstance(value, dict) else value
        is_nested = isinstance(value, dict | tuple)
        return list(map(types, parts)) if is_nested else (value.__class__, value.dtype)

    env = start(lambda: Fixed(LINE, [0.0], space))
    step(env)
    assert types(env.envs[0].actions[0]) == types(space.sample())


def using_its_action(use):
    class Picky(Single):
        def pay(self, action):
            assert use(action)
            return super().pay(action)

    return Picky


@pytest.mark.parametrize("worlds", [1, 2])
@pytest.mark.parametrize(
    "use",
    [
        lambda action: isinstance(action, int) and isinstance(action, np.integer),
        lambda action: json.loads(json.dumps(action)) == action,
        lambda action: not ~(action == action) and ~(action < 0) and {int(action): 1}[action],
        lambda action: action.item() == action.astype(float) and action.shape == (),
        lambda action: np.array(action).dtype == np.int64 and torch.tensor(action) == action,
        lambda action: unpack(pack(action)).item() == pickle.loads(pickle.dumps(action)).item(),
    ],
)
def test_a_discrete_action_is_both_pythons_integer_and_numpys(use, worlds):
    assert set(lives(start(using_its_action(use), worlds))) == {(5, 5)}


def test_a_game_that_needs_the_exact_type_is_told_the_fix():
    picky = using_its_action(lambda action: type(action) is int)
    with pytest.raises(AssertionError, match=r"write int\(action\)"):
        lives(start(picky))
    assert "write int(action)" in examine(Config(env=picky))["problems"][0]


def test_a_step_that_decides_the_interface_raises_its_own_error_unless_the_reading_is_given():
    broken = Config(env=edited(Pair, reward=lambda _: 1 / 0))
    with pytest.raises(ZeroDivisionError):
        EnvSource(broken)
    assert start(broken.env, readings={"interface": "tuple"}).agents == ("agent_0", "agent_1")


def test_one_flat_mask_for_a_tuple_means_one_agent():
    class Whole(Pair):
        def action_masks(self):
            return np.array([0, 1, 0, 1, 1, 1])

        def pay(self, actions):
            assert actions[0] == 1
            return 1.0

    assert start(Whole).agents == ("agent",)


def test_a_stub_for_masks_does_not_make_one_agent_of_a_tuple():
    class Stubbed(Pair):
        def get_avail_actions(self):
            raise NotImplementedError

    assert set(lives(start(Stubbed))) == {(5, 5)}


def test_pay_through_last_counts_without_infos_and_its_own_errors_are_not_swallowed():
    class Bare(Turns):
        def step(self, action):
            self.infos = dict.fromkeys(self.agents)
            super().step(action)
            self.infos = None

    class Misspelt(Turns):
        def last(self, observe=True):
            return self.typo

    assert set(lives(start(lambda: Bare("last")))) == {(5, 5)}
    with pytest.raises(AttributeError, match="typo"):
        start(lambda: Misspelt("last"))


def test_undeclared_keys_are_read_as_agents_with_a_warning(caplog):
    assert start(lambda: Fixed(LINE, {"place": [0.0]})).agents[0] == "place_0"
    assert "['place'], so each is read as an agent" in caplog.text


def test_one_agent_may_have_dicts_with_equal_keys():
    env = start(edited(ByName, reward=lambda each: sum(each.values()), dead=any, cut=bool))
    assert env.agents == ("agent",) and list(env.obs[0]) == ["blue", "red"]


def test_a_teams_plain_steps_are_copied_as_the_general_path_would():
    name = "gym:lbforaging:Foraging-5x5-2p-1f-v3"
    quick, general = start(name, 3), start(name, 3)
    general.screen = lambda agent, team, seen: seen
    assert type(quick) is TupleAdapter and trace(quick, 60) == trace(general, 60)


def test_a_space_of_another_package_is_named_with_its_module():
    foreign = type("Discrete", (), {"__module__": "elsewhere.spaces"})()
    with pytest.raises(EnvError, match=r"elsewhere\.spaces\.Discrete\. Import .* gymnasium"):
        start(lambda: Fixed(foreign, 0))
