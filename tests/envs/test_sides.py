"""Who wins together, and what reaches agents that have ended."""

import functools
import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import forge
from forge import Config, EnvError, UsageError, check
from forge.envs.base import endings
from forge.experience.life_stats import LifeCounter, episode_statistics
from forge.search import Pool
from tests.envs.marks import needs_supersuit
from tests.envs.toys import LINE, Forgetful, Play, Relay, Rivals, start, step


class Bridge(gymnasium.Env):
    """Agent 0 falls in the first step. `pay` has both agents' rewards for each step."""

    observation_space = spaces.Tuple([LINE, LINE])
    action_space = spaces.Tuple([spaces.Discrete(2)] * 2)

    def __init__(self, pay=((0, 0), (1, 2), (0, 0)), info=None, **metadata):
        self.pay, self.info, self.metadata = pay, info or {}, metadata

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros((2, 1), np.float32), {}

    def step(self, actions):
        self.steps += 1
        ended = [True, self.steps == len(self.pay)]
        return np.zeros((2, 1), np.float32), self.pay[self.steps - 1], ended, False, self.info

    def get_state(self):
        return self.steps

    def set_state(self, steps):
        self.steps = steps


class Mourned(Relay):
    """`b` ends at the first move, and the second pays it 7."""

    def step(self, action):
        if self.terminations[self.agent_selection]:
            self._was_dead_step(action)
            self.agent_selection = "a"
            return
        self.moves += 1
        self.rewards = {"a": 0, "b": 7 * (self.moves == 2)}
        self.terminations["a"] = self.moves == 3
        if self.moves == 1:
            self.terminations["b"], self.agent_selection = True, "b"


class ByAgent(gymnasium.Env):
    """RLlib's shape. `b` ends at the first step, and the last pays and tells it something."""

    observation_space, action_space, possible_agents = LINE, spaces.Discrete(2), ["a", "b"]

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return dict.fromkeys("ab", np.zeros(1, np.float32)), {}

    def step(self, actions):
        self.steps += 1
        over = self.steps == 3
        infos = {"a": {"won": 1}, "b": {"won": 0, "avenged": 1}} if over else {}
        if self.steps == 2:
            infos["__common__"] = {"laps": 4, "weather": {"wind": 2}}
        ends = {"b": self.steps == 1, "__all__": over}
        return {"a": np.zeros(1, np.float32)}, {"b": 7.0 * over}, ends, {}, infos


def rewards(env, ticks, slot=0):
    return [step(env) and env.reward[slot].item() for _ in range(ticks)]


def rivals_as_rows():
    import supersuit

    return supersuit.pettingzoo_env_to_vec_env_v1(Rivals())


def sides(env):
    return [env.side_names[side] for side in env.side_of]


@pytest.mark.parametrize(
    ("env", "settings", "expected"),
    [
        (Bridge, {}, "agent agent"),
        (functools.partial(Bridge, sides="agents"), {}, "agent_0 agent_1"),
        (Rivals, {}, "us us them us"),
        (Rivals, {"isolate": True}, "us us them us"),
        (Rivals, {"sides": "teams"}, "red red blue green"),
        (Rivals, {"sides": '{"a": ["red", "green"], "b": "blue"}'}, "a a b a"),
        (Bridge, {"sides": '{"a": "agent_1", "b": "agent_0"}'}, "b a"),
        pytest.param(rivals_as_rows, {}, "us them us us", marks=needs_supersuit),
        (Forgetful, {}, "x y"),
        ("lbf:5x5-2p-1f", {}, "agent agent"),
        ("openspiel:kuhn_poker", {}, "player_0 player_1"),
        ("openspiel:tiny_hanabi", {}, "player player"),
        ("vmas:simple_speaker_listener", {}, "all all"),
        ("vmas:simple_adversary", {}, "adversary agent agent"),
    ],
)
def test_sides_are_declared_by_the_game_or_its_interface(env, settings, expected):
    made = start(env, worlds=2, **settings)
    made.close()
    assert sides(made) == expected.split() * 2 and made.declared_sides


def test_wrong_sides_in_the_metadata_are_named():
    with pytest.raises(EnvError, match=r"metadata, sides names 'agent_7'"):
        start(functools.partial(Bridge, sides={"us": ["agent_7"]}))


@pytest.mark.parametrize("typed", ["us,them", "{us:[agent_0]}", "us:agent_0", '{"": ["agent"]}'])
def test_sides_that_cannot_be_read_are_refused_with_the_right_form(typed):
    with pytest.raises(UsageError, match=r"""such as '\{"red": \[|without a name"""):
        start(Bridge, sides=typed)


@pytest.mark.parametrize("settings", [{"algorithm": "vdn"}, {"team_reward": 1}])
def test_teams_that_may_be_partners_are_not_split_in_silence(native, caplog, settings):
    names = ["red_0", "red_1", "blue_0"]
    settings = settings | {"env": lambda: Play([" ".join(names)], names), "mapping": "team"}
    native(**settings, sides="teams")
    assert "--sides" not in caplog.text
    native(**settings)
    assert "these learn apart: red, blue. If some win together, give --sides all" in caplog.text


def test_check_prints_the_sides(capsys):
    assert check.main(["--env", f"{__name__}:Rivals", "--ticks", "3"]) == 0
    assert "sides: us x 3, them x 1\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("pay", "metadata", "expected"),
    [
        ([(0, 0), (1, 2), (1, 0)], {}, [0, 1, 1]),
        ([(3, 3), (3, 3), (3, 3)], {}, [3, 3, 3]),  # pay for all
        ([(3, 0), (3, 0), (3, 3), (4, 0), (3, 0)], {}, [3, 0, 0, 4, 3]),
        ([(3, 0), (3, 0)], {"late_rewards": True}, [3, 3]),
        ([(3, 0), (4, 0)], {"late_rewards": False}, [3, 0]),
    ],
)
def test_late_pay_counts_and_a_reward_left_standing_does_not(pay, metadata, expected, caplog):
    env = start(functools.partial(Bridge, pay, **metadata), worlds=2, isolate=False)
    assert rewards(env, 2 * len(pay), slot=2) == 2 * expected
    assert caplog.text.count("repeats of its last reward, 3, are left out") == (len(pay) == 5)


@pytest.mark.parametrize(
    ("game", "expected"),
    [
        (lambda: Play(["a b", "a b!", "a b!", "a! b!"], ["a", "b"]), [1, 2, 3]),
        (Mourned, [0, 7, 0]),
        (ByAgent, [0, 0, 7]),
    ],
)
def test_every_interface_pays_the_slot_that_an_agent_has_left(game, expected):
    assert rewards(start(game), 6, slot=1) == 2 * expected


def test_a_newcomer_takes_a_slot_that_nobody_has_left():
    env = start(lambda: Play(["x7 x8", "x7 x8!", "x7", "x7 x9", "x7 x9 x8!"]), slots=3)
    assert rewards(env, 4, slot=1) == [1, 0, 0, 4] and env.alive.tolist() == [True, False, True]


@pytest.mark.parametrize("persistent", [False, True])
def test_pay_that_no_slot_can_take_is_reported_once(persistent, caplog):
    class Crowded(Play):
        metadata = {"persistent": persistent}

    env = start(lambda: Crowded(["x7 x8", "x7 x8! x9", "x7 x9 x8!", "x7 x9 x8!"]), slots=2)
    assert rewards(env, 3, slot=1) == [1, 2, 3]  # x9's own
    assert len(caplog.messages) == 1
    assert "'x8' at tick 2: its reward of 2 is lost" in caplog.text
    assert ("persistent" if persistent else "--slots") in caplog.text


def test_late_pay_and_episode_infos_survive_a_saved_state():
    pay, info = [(3, 0), (3, 0), (3, 3), (4, 0)], {"__common__": {"laps": 4}}
    env, twin = (start(functools.partial(Bridge, pay, info)) for _ in range(2))
    rewards(env, 2)
    twin.set_state(0, env.get_state(0))
    twin.envs[0].info = {}
    assert rewards(twin, 2) == [0, 4]
    assert {key: one.tolist() for key, one in twin.infos.items()} == {"episode/laps": [4, 4]}


def test_common_infos_and_those_of_the_dead_belong_to_the_episode():
    env = start(ByAgent)
    rewards(env, 3)
    last = {key: values[0] for key, values in env.infos.items()}
    assert last == {"won": 1, "episode/laps": 4, "episode/weather/wind": 2, "episode/avenged": 1}
    step(env)
    assert np.isnan(list(env.infos.values())).all()


@pytest.mark.parametrize("isolate", [False, True])
def test_an_info_for_one_agent_reaches_the_episode_whether_it_lives_or_not(isolate):
    def tell(tick, *result):
        result[4]["b"] = {"score": tick}

    class Alternating(Play):
        scripts = itertools.cycle([["a b", "a b!", "a!"], ["a b", "a! b!"]])

        def reset(self, **options):
            self.script = next(self.scripts)
            return super().reset(**options)

    env = start(lambda: Alternating([], ["a", "b"], tell), isolate=isolate, sides="all")
    counter, player = LifeCounter(env, 1), np.zeros(2, int)
    for _ in range(6):
        lived, life = env.alive.copy(), env.life.copy()
        step(env)
        ended = endings(env, lived, life)[0]
        counter.step(player, lived, env.reward, None)
        counter.end(player, lived, ended, ended, env.infos)
    env.close()
    assert episode_statistics(counter.take(player, env.alive))["episode/score"] == 1.5


@pytest.mark.parametrize("isolate", [False, True])
def test_a_reward_left_in_an_empty_slot_is_not_paid_again(isolate):
    env = start(Forgetful, worlds=2, isolate=isolate)
    paid = rewards(env, 2, slot=2)
    env.close()
    assert paid == [5, 0] and env.side_reward.tolist() == [0, 2, 0, 2]


def test_vec_env_and_the_planner_give_every_member_its_sides_reward():
    config = Config(env=Forgetful, envs=1, ray="local")
    with forge.VecEnv(config) as vec:
        vec.reset()
        steps = [vec.step(np.zeros(2, int)) for _ in range(2)]
    assert [one[1].tolist() for one in steps] == [[5, 7], [0, 7]]
    assert steps[1][4]["side_reward"].tolist() == [0, 2]
    with Pool(config) as pool:
        pool.reset()
        assert pool.step([0, 0], dt=2).reward.tolist() == [5, 14]
