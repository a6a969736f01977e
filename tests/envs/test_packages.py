"""The real packages that the manual lists."""

import contextlib
import sys

import gymnasium
import numpy as np
import pytest
import torch

import forge
from forge import Config, UsageError
from forge.check import examine
from forge.envs.source import EnvSource
from forge.play.evaluation import evaluate, open_lineup
from tests.envs.marks import needs_supersuit
from tests.envs.toys import start, step


@pytest.mark.parametrize(
    ("name", "ticks"),
    [
        ("lbforaging:Foraging-5x5-2p-2f-v3", 40),
        ("rware:rware-tiny-2ag-v2", 10),
        ("highway_env:intersection-multi-agent-v1", 1),
    ],
)
def test_a_tuple_of_agents_plays_as_in_its_own_package(name, ticks):
    light = {"config": {"initial_vehicle_count": 1}} if name.startswith("highway") else {}
    env = start(f"gym:{name}", seed=3, env_kwargs=light)
    own, rng = gymnasium.make(name, disable_env_checker=True, **light), np.random.default_rng(0)
    seen, _ = own.reset(seed=3)
    assert env.agents == ("agent_0", "agent_1") and len(env.teams) == 1
    for _ in range(ticks):
        np.testing.assert_array_equal(env.obs[0]["obs"], np.float32(seen))
        seen, rewards, terminated, _, _ = own.step(tuple(step(env, rng)[0]["action"]))
        assert env.reward == pytest.approx(rewards) and (env.terminated == terminated).all()
        if np.any(terminated):
            break


def test_a_packaged_game_brings_settings_behind_a_function_too_and_flags_go_first():
    config = Config(env=lambda: gymnasium.make("lbforaging:Foraging-5x5-2p-2f-v3"), epochs=3)
    config = EnvSource(config).config
    assert (config.envs, config.epochs) == (128, 3)
    assert EnvSource(Config(env="pettingzoo:mpe2/simple_spread_v4")).config.gamma == 0.9


def test_minigrid_trains_without_its_mission(native, caplog):
    smith = native(env="gym:minigrid:MiniGrid-Empty-5x5-v0", horizon=100)
    assert 0 <= smith.run()["return"] < 1 and "'mission' is text" in caplog.text


@needs_supersuit
@pytest.mark.parametrize("processes", [0, 2])
def test_supersuits_rows_are_the_agents_of_its_games(processes):
    import supersuit
    from mpe2 import simple_spread_v4

    def make():
        rows = supersuit.pettingzoo_env_to_vec_env_v1(simple_spread_v4.parallel_env(max_cycles=3))
        return supersuit.concat_vec_envs_v1(rows, 2, num_cpus=processes)

    plain = start(simple_spread_v4.parallel_env, 2, 5, env_kwargs={"max_cycles": 3})
    with contextlib.closing(start(make, 2, 5)) as env:
        for _ in range(3):
            env.step(step(plain, np.random.default_rng(0)))
            assert env.reward == pytest.approx(plain.reward)
    assert env.truncated.all() and env.alive.all() and len(env.agents) == 3
    np.testing.assert_array_equal(env.final_obs[0]["obs"], plain.final_obs[0]["obs"])


@needs_supersuit
def test_supersuits_rows_get_their_games_masks():
    import supersuit
    from mpe2 import simple_spread_v4

    def make():
        game = simple_spread_v4.parallel_env()
        game.action_masks = dict(zip(game.possible_agents, np.eye(3, 5), strict=True))
        return supersuit.pettingzoo_env_to_vec_env_v1(game)

    assert start(make, 2).masks[0].argmax(1).tolist() == [0, 1, 2] * 2


def test_shimmys_board_games_pay_the_winner_once():
    import shimmy

    env = start(lambda: shimmy.OpenSpielCompatibilityV0(game_name="tic_tac_toe"))
    rewards = []
    for square in (0, 3, 1, 4, 2):
        env.step([{"action": np.full(2, square)}])
        rewards.append(env.reward.tolist())
    assert rewards == [[0, 0]] * 4 + [[1, -1]] and env.terminated.all()


def test_rllibs_tic_tac_toe_fines_a_taken_square_and_pays_the_winner_once():
    env = start("ray.rllib.examples.envs.classes.multi_agent.tic_tac_toe:TicTacToe")
    turns, rewards = [env.acts.argmax(), env.acts.argmin()], []
    for square in (0, 0, 1, 4, 2):
        env.step([{"action": np.full(2, square)}])
        rewards.append(env.reward[turns].tolist())
    assert rewards == [[0, 0], [0, -0.5], [0, 0], [0, 0], [1, -1]] and env.terminated.all()


def test_the_old_gym_package_is_played_with_its_own_spaces():
    import gym

    result = examine(Config(env=lambda: gym.make("CartPole-v1", disable_env_checker=True)), 40)
    assert result["ok"] and result["lives_ended"] and not result["warnings"]
    assert result["groups"][0]["action_space"] == "Discrete(2)"


def test_vmas_plays_as_its_own_batch_and_shares_its_arrays():
    import vmas

    env = start("vmas:balance", 3, seed=4, env_kwargs={"max_steps": 4})
    tensors, rng = env.on_device("cpu"), np.random.default_rng(0)
    assert np.shares_memory(tensors.obs[0]["obs"].numpy(), env.obs[0]["obs"])
    own = vmas.make_env("balance", 3, seed=4)
    own.reset(seed=4)
    for _ in range(4):
        moves = torch.from_numpy(step(env, rng)[0]["action"]).view(3, -1, 2)
        seen, rewards, _, infos = own.step(list(moves.unbind(1)))
        assert torch.equal(tensors.reward, torch.stack(rewards, 1).ravel())
    assert env.truncated.all() and not env.terminated.any() and (env.life == 2).all()
    assert torch.equal(tensors.final_obs[0]["obs"], torch.stack(seen, 1).flatten(0, 1))
    assert torch.equal(tensors.final_state, torch.cat(seen, 1))
    assert env.infos["pos_rew"][0] == infos[0]["pos_rew"][0]
    assert (env.obs[0]["obs"] != env.final_obs[0]["obs"]).any()


def test_vmas_has_a_final_state_on_ticks_that_end_no_world():
    env = start("vmas:balance", 2)
    step(env)
    tensors = env.on_device("cpu")
    assert not env.truncated.any() and tensors.state.any()
    assert torch.equal(tensors.final_state, tensors.state)


def test_vmas_restarts_only_the_worlds_that_have_ended():
    env = start("vmas:simple_speaker_listener", 2, env_kwargs={"max_steps": 3})
    env.on_device("cpu")._simulator.steps[1] = 2
    before = env.global_state().copy()
    step(env)
    assert env.truncated.tolist() == [False, False, True, True]
    assert [team.name for team in env.teams] == ["speaker", "listener"]
    assert (env.global_state() != before).any(1).tolist() == [False, True]


@pytest.mark.parametrize(("game", "figure"), [("kuhn_poker", 0.458), ("leduc_poker", 2.374)])
def test_uniform_poker_has_the_known_exploitability(game, figure):
    result = evaluate(open_lineup("random", Config(env=f"openspiel:{game}")), episodes=8)
    assert result["exploitability"] == pytest.approx(figure, abs=1e-3)
    assert result["team_return"] == 0


def test_a_policys_exploitability_is_that_of_its_loaded_agent(native):
    import pyspiel

    smith = native(env="OpenSpiel:kuhn_poker", envs=16, horizon=8, updates=3, lr=0.03)
    smith.train()
    agent, game, policy = forge.load(smith.run_dir), pyspiel.load_game("kuhn_poker"), {}
    states = [game.new_initial_state()]
    for state in states:
        states += map(state.child, state.legal_actions())
        if state.current_player() >= 0:
            bets = agent.act(state.information_state_tensor(), deterministic=True)
            policy[state.information_state_string()] = [(0, 1.0 - bets), (1, float(bets))]
    lineup = open_lineup(smith.run_dir, Config())
    greedy, mixed = (evaluate(lineup, ticks=1, deterministic=flag) for flag in (True, False))
    assert greedy["exploitability"] == pytest.approx(pyspiel.exploitability(game, policy))
    assert 0 < mixed["exploitability"] != greedy["exploitability"]


def test_openspiels_deals_follow_their_odds_and_the_loser_pays_once():
    env, rewards = start("openspiel:kuhn_poker", 600), np.zeros(1200)
    cards = env.obs[0]["obs"][::2, 2:5].argmax(1)
    for _ in range(2):  # both bet
        env.step([{"action": np.ones(1200, int)}])
        rewards += env.reward
    assert env.terminated.all() and (np.abs(rewards) == 2).all()
    assert (rewards[::2][cards == 2] == 2).all() and (rewards[::2][cards == 0] == -2).all()
    assert np.bincount(cards) / 600 == pytest.approx([1 / 3] * 3, abs=0.06)


@pytest.mark.parametrize("game", ["negotiation", "zerosum(game=negotiation(rng_seed=3))"])
def test_a_game_with_dice_of_its_own_follows_the_seed_and_is_saved(game):
    def deals(worlds, seed):
        return [
            row.tobytes() for row in start(f"openspiel:{game}", worlds, seed).obs[0]["obs"][::2]
        ]

    assert len({*deals(3, 0), *deals(3, 3)}) == 6 and deals(3, 0)[1:] == deals(2, 1)
    env, other = start(f"openspiel:{game}"), start(f"openspiel:{game}", seed=9)
    for tick in range(40):
        if tick == 5:
            other.set_state(0, env.get_state(0))
        actions = step(env, np.random.default_rng(tick))
        if tick >= 5:
            other.step(actions)
            assert (other.obs[0]["obs"] == env.obs[0]["obs"])[env.acts].all()
            assert (other.reward == env.reward).all()
    assert env.life[0] > 1


@pytest.mark.parametrize("game", ["goofspiel(num_cards=3)", "2048", "breakthrough"])
def test_other_kinds_of_game_pass_the_check_and_have_no_exploitability(game):
    config = Config(env=f"openspiel:{game}")
    result = examine(config, 20)
    assert (result["problems"], result["warnings"], result["can_save"]) == ([], [], True)
    assert "exploitability" not in evaluate(open_lineup("random", config), ticks=1, worlds=1)


@pytest.mark.parametrize(
    ("env", "keywords", "complaint"),
    [
        ("vmas:navigaton", {}, "Did you mean 'navigation'"),
        ("vmas:balance", {"agents": 2}, "refused env_kwargs"),
        ("vmas:balance", {"num_envs": 2}, "Forge sets VMAS's 'num_envs'"),
        ("openspiel:kuhn", {}, "Did you mean 'kuhn_poker'"),
        ("openspiel:kuhn_poker", {"player": 3}, "Did you mean 'players'"),
        ("openspiel:kuhn_poker", {"players": 1}, "cannot load"),
    ],
)
def test_mistakes_are_named(env, keywords, complaint):
    with pytest.raises(UsageError, match=complaint):
        EnvSource(Config(env=env, env_kwargs=keywords))


@pytest.mark.parametrize(("module", "env"), [("vmas", "vmas:x"), ("pyspiel", "openspiel:x")])
def test_a_missing_suite_names_its_extra(monkeypatch, module, env):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UsageError, match=rf"pip install '\.\[{env[:-2]}\]'"):
        EnvSource(Config(env=env))
