"""Vector environments, whose rows are worlds."""

import contextlib

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper

from forge import Config, EnvError, UsageError
from forge.check import examine
from forge.envs.source import EnvSource
from forge.play.evaluation import evaluate
from tests.envs.digits import Shared, Single, lives
from tests.envs.toys import Counter, start, step

modes = pytest.mark.parametrize("mode", list(AutoresetMode))


class Locked(Single):
    """Naming the digit is forbidden."""

    def pay(self, action):
        assert action != self.digit
        return 1.0

    def action_masks(self):
        return np.arange(3) != self.digit


class Told(Counter):
    """Its info has the tick, and a mask that allows only that number's parity."""

    def reset(self, **options):
        return super().reset(**options)[0], {"action_mask": np.int8([1, 0])}

    def step(self, action):
        assert action == self.shown[0] % 2
        shown, *result, _ = super().step(action)
        tick = int(self.shown[0])
        return (
            shown.copy(),
            *result,
            {"tick": tick, "action_mask": np.int8([1 - tick % 2, tick % 2])},
        )


@modes
@pytest.mark.parametrize("worlds", [2, 3, 7])
def test_each_mode_gives_whole_lives_however_many_worlds_are_wanted(mode, worlds):
    found = lives(start(lambda: SyncVectorEnv([Single] * 3, autoreset_mode=mode), worlds), 12)
    assert found == [(5, 5)] * 2 * worlds


@modes
def test_last_observations_infos_and_masks_belong_to_their_own_episode(mode):
    makers = [lambda length=length: Told(length) for length in (3, 4, 5)]
    env = start(lambda: VectorWrapper(SyncVectorEnv(makers, False, autoreset_mode=mode)), 2)
    rng, ends = np.random.default_rng(0), []
    for _ in range(9):
        step(env, rng)
        for slot in np.flatnonzero(env.truncated):
            ends.append((slot, env.final_obs[0]["obs"][slot, 0], env.infos["tick"][slot]))
            assert env.obs[0]["obs"][slot, 0] == 0 or not env.alive[slot]
    assert sorted(set(ends)) == [(0, 3, 3), (1, 4, 4)] and len(ends) >= 4


@modes
def test_training_counts_episodes_and_follows_the_rows_masks(native, mode):
    smith = native(env=lambda: SyncVectorEnv([Locked] * 2, autoreset_mode=mode), envs=4, horizon=12)
    metrics = smith.run()
    assert [metrics[key] for key in ("return", "episode_length")] == [5, 5]
    assert evaluate(smith._setup.lineup, episodes=3, worlds=3)["team_return"] == 5


def test_a_batch_is_stepped_once_a_tick_and_made_in_the_size_wanted():
    steps = []

    class Counted(SyncVectorEnv):
        def step(self, actions):
            steps.append(len(actions))
            return super().step(actions)

    env = start(lambda num_envs=2: Counted([Counter] * num_envs), 5)
    step(env)
    assert steps == [5] and env.call("set_length", 2) == [2] * 5


def test_the_default_run_is_a_whole_number_of_batches(native):
    class Default(type(native(env=Single).config)):
        env = staticmethod(lambda: SyncVectorEnv([Single] * 10))

    assert native(Default, realms=None).config.envs == 20


def test_an_unknown_mode_and_repeated_rows_are_refused():
    class Silent(VectorEnv):
        num_envs, metadata = 2, {}
        single_observation_space = single_action_space = Single.action_space

    with pytest.raises(EnvError, match=r"does not say when it resets.*autoreset_mode"):
        start(Silent)
    one = Single()
    with pytest.raises(UsageError, match="one and the same object"):
        start(lambda: SyncVectorEnv([lambda: one] * 2))


def rows_with_one_board():
    """Each vector environment has a board of its own, which its rows share."""

    class Row(Single):
        board = {}
        digit = property(lambda row: row.board[0], lambda row, value: row.board.update({0: value}))

    return SyncVectorEnv([Row] * 2)


@pytest.mark.parametrize(
    "make",
    [
        lambda: SyncVectorEnv([Shared] * 4),
        lambda num_envs=1: VectorWrapper(SyncVectorEnv([Shared] * num_envs)),
        rows_with_one_board,
        lambda: SyncVectorEnv([Single, Single, Shared, Shared]),
    ],
)
def test_rows_that_share_state_are_refused_unless_they_are_trusted(native, make):
    with pytest.raises(EnvError, match=r"rows of the .* share state.*--isolate.*AsyncVectorEnv"):
        native(env=make, envs=4)
    assert "share state" in examine(Config(env=make))["problems"][0]
    assert start(make, 4, isolate=False).worlds == 4


def test_rows_that_only_the_vectors_wrapper_makes_playable_train(native):
    class Words(gymnasium.Env):
        observation_space, action_space = spaces.Text(3), spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return "a", {}

        def step(self, action):
            return "ab", 2.0, True, False, {}

    def make():
        return gymnasium.wrappers.vector.VectorizeTransformObservation(
            SyncVectorEnv([Words] * 2),
            gymnasium.wrappers.TransformObservation,
            func=lambda text: np.float32([len(text)]),
            observation_space=spaces.Box(0, 3, (1,)),
        )

    assert native(env=make, horizon=4).run()["return"] == 2


def test_batches_that_share_state_are_refused_where_a_run_needs_two(native):
    class Row(Shared):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=seed or 0)

    def make():
        return SyncVectorEnv([Row], autoreset_mode=AutoresetMode.SAME_STEP)

    assert native(env=make, envs=1, horizon=10).run()["lifetime"] == 5
    with pytest.raises(EnvError, match=r"copies that share state.*--isolate"):
        native(env=make, envs=2)


def test_rows_with_a_process_each_share_nothing_and_give_their_masks():
    class Row(Shared):
        get_avail_actions = property(lambda self: np.arange(3) == self.digit)

    with contextlib.closing(start(lambda: AsyncVectorEnv([Row] * 2), 2)) as env:
        assert lives(env, 12) == [(5, 5)] * 4
        assert env.masks[0].tolist() == np.eye(3)[env.obs[0]["obs"]].tolist()


class Baselines:
    """Stable-Baselines3's interface. Row i pays 1 for each of its i + 2 steps."""

    num_envs, observation_space, action_space = 3, Single.observation_space, Single.action_space

    def reset(self):
        self.steps = np.zeros(3, int)
        return np.zeros(3, int)

    def step_async(self, actions):
        raise NotImplementedError

    def step(self, actions):
        self.steps = (self.steps + 1) % [2, 3, 4]
        ended = self.steps == 0
        infos = [{"terminal_observation": 0} if one else {} for one in ended]
        return np.zeros(3, int), np.ones(3), ended, infos


def test_the_rows_of_stable_baselines_are_games_of_their_own(native):
    smith = native(env=Baselines, envs=3, horizon=12)
    metrics = smith.run()
    assert metrics["agent_steps"] == metrics["env_steps"] == 36
    assert metrics["team_return"] == metrics["episode_length"] == 36 / (6 + 4 + 3)
    assert EnvSource(smith.config.replace(env=Single)).batch == 1
