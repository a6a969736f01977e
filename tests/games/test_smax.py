"""The compiled SMAX against JaxMARL's: steps, starts, armies, names and keywords."""

import collections

import jax
import numpy as np
import pytest
from jax import numpy as jnp
from jaxmarl.environments.smax import SMAX, HeuristicEnemySMAX, heuristic_enemy_smax_env, smax_env
from jaxmarl.environments.smax.heuristic_enemy import HeuristicPolicyState
from scipy import stats

import forge
from forge.check import examine
from forge.games import smax
from tests.games.test_originals import assert_alike, ours

pytestmark = pytest.mark.usefixtures("hasty_jax")

JITTER = 0.03
"""What both games add to every reload, in place of a draw."""


class FedEnemy(HeuristicEnemySMAX):
    """Its script's state is (memory, luck), and each unit's luck is used in place of a key."""

    def get_enemy_actions(self, key, state, seen):
        def choice(luck, items, p):
            return items[jnp.argmax(jnp.cumsum(p > 0) > jnp.floor(luck * jnp.sum(p > 0)))]

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(jax.random, "split", lambda luck: (luck, luck))
            patch.setattr(jax.random, "choice", choice)
            actions, memory = jax.vmap(self.heuristic_policy)(state[1], state[0], seen)
        return dict(zip(self.enemy_agents, actions, strict=True)), memory


def original_step(name, self_play=False, **keywords):
    """The original, and its step of a batch from given states and without draws."""
    game = (SMAX if self_play else FedEnemy)(
        scenario=smax_env.map_name_to_scenario(name), **keywords
    )

    def step(state, script, actions):
        state = state if self_play else heuristic_enemy_smax_env.State(state, script)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(jax.random, "uniform", lambda key, minval, maxval: jnp.float32(JITTER))
            moves = dict(zip(game.agents, actions, strict=True))
            obs, state, rewards, dones, _ = game.step_env(jax.random.key(0), state, moves)
        masks = game.get_avail_actions(state)
        inner, memory = (state, script[0]) if self_play else (state.state, state.enemy_policy_state)
        return obs, masks, rewards, dones, inner.unit_alive, memory

    return game, jax.jit(jax.vmap(step))


def units_of(env):
    return np.stack([env.inspect(world).units.view(np.ndarray) for world in range(env.worlds)])


def original_state(env, ticks):
    units = units_of(env)
    is_enemy = np.arange(units.shape[1]) >= env.inspect().allies
    return smax_env.State(
        done=np.zeros(env.worlds, bool),
        step=ticks,
        unit_positions=np.stack([units["x"], units["y"]], 2),
        unit_alive=units["health"] > 0,
        unit_teams=np.broadcast_to(is_enemy, units.shape).astype(float),
        unit_health=units["health"],
        unit_types=units["kind"].astype(np.uint8),
        unit_weapon_cooldowns=units["cooldown"],
        prev_movement_actions=np.zeros((*units.shape, 2)),
        prev_attack_actions=np.zeros(units.shape, int),
    )


def coming_luck(env, alive):
    """What each living enemy will draw at the start of the next tick, [worlds, enemies]."""
    luck = np.zeros(alive.shape)
    for world in range(env.worlds):
        w = env.inspect(world)
        before = w.generator
        luck[world, alive[world]] = [w.random() for _ in range(alive[world].sum())]
        w.generator = before
    return luck


def mixed_actions(env, rng):
    """[worlds, agents]. A quarter of the worlds each: any action, legal or not; the first agent
    walks north; and twice, all close in and focus their fire."""
    units, allies = units_of(env), env.inspect().allies
    actions = np.zeros((env.worlds, len(env.agents)), int)
    for agent in range(len(env.agents)):
        mask = env.masks[env.team[agent]][agent :: len(env.agents)]
        foes = units[:, allies:] if agent < allies else units[:, allies - 1 :: -1]
        foe = foes[np.arange(env.worlds), (foes["health"] > 0).argmax(1)]
        right, up = foe["x"] - units["x"][:, agent], foe["y"] - units["y"][:, agent]
        attacks = mask[:, smax.ATTACK :]
        approach = np.argmax([up, right, -up, -right], 0)
        actions[:, agent] = np.where(attacks.any(1), smax.ATTACK + attacks.argmax(1), approach)
        actions[::4, agent] = rng.integers(mask.shape[1], size=env.worlds // 4)
    actions[1::4, 0] = 0
    return actions


def compare_steps(name, keywords, worlds=24, steps=150):
    """Counts what happened, and the steps in which anything differs from the original."""
    env, (game, step) = ours(f"smax:{name}", worlds, **keywords), original_step(name, **keywords)
    assert list(env.agents) == game.agents
    env.declare(constants={"jitter": (JITTER, JITTER)})
    env.reset(0)
    rng, counts, size = np.random.default_rng(0), collections.Counter(), len(env.agents)
    ticks, allies = np.zeros(worlds, int), game.num_allies
    goals, targets = np.zeros((worlds, game.num_enemies, 2)), np.zeros((worlds, game.num_enemies))
    for _ in range(steps):
        for world in np.flatnonzero((ticks == 0) & (np.arange(worlds) % 4 == 3)):
            env.inspect(world).units["health"][allies:] = 9  # so that the allies can win
        state, actions = original_state(env, ticks), mixed_actions(env, rng)
        fresh = (ticks == 0)[:, None]
        memory = HeuristicPolicyState(
            goals * ~fresh[..., None], np.where(fresh, -1, targets).astype(int)
        )
        script = memory, coming_luck(env, state.unit_alive[:, allies:])
        obs, masks, rewards, dones, alive, memory = jax.device_get(step(state, script, actions))
        goals, targets, over = memory.default_target, memory.last_attacked_enemy, dones["__all__"]
        env.step([{"action": actions.ravel()}] * len(env.teams))

        won = over & alive[:, :allies].any(1) & ~alive[:, allies:].any(1)
        pairs = [(env.final_global_state(), obs["world_state"])]
        for agent, called in enumerate(env.agents):
            team, rows = env.team[agent], slice(agent, None, size)
            last, now = env.final_obs[team]["obs"][rows], env.obs[team]["obs"][rows]
            pairs += [
                (np.where(over[:, None], last, now), obs[called]),
                (env.masks[team][rows] | over[:, None], masks[called] | over[:, None]),
                (env.side_reward[rows], rewards[called]),
                (env.terminated[rows], state.unit_alive[:, agent] & (dones[called] | over)),
                (env.alive[rows], over | ~dones[called]),
                (env.infos["episode/won"][rows], won),
            ]
        close = [np.isclose(one, other, 0, 2e-4).reshape(worlds, -1) for one, other in pairs]
        assert not env.truncated.any() and not env.reward.any()
        died, by_wall = state.unit_alive & ~alive, state.unit_positions.max(2) > 31
        counts.update(
            different=(~np.hstack(close).all(1)).sum(),
            deaths=died.sum(),
            at_a_wall=by_wall[died if game.walls_cause_death else alive].sum(),
            wins=won.sum(),
            losses=(~alive[:, :allies].any(1)).sum(),
            time_outs=(over & alive[:, :allies].any(1) & ~won).sum(),
        )
        ticks = np.array([env.inspect(world).ticks for world in range(worlds)])
    return counts


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("3s_vs_5z", {"max_steps": 30}),
        (
            "smacv2_5_units",
            {"max_steps": 25, "attack_mode": "random", "see_enemy_actions": False}
            | {"walls_cause_death": False, "won_battle_bonus": 3.0},
        ),
        ("5m_vs_6m", {"max_steps": 30, "self_play": True}),
        ("smacv2_5_units", {"max_steps": 25, "self_play": True, "use_self_play_reward": True}),
    ],
)
def test_smax_steps_as_the_original(name, keywords):
    counts = compare_steps(name, keywords)
    # The original has float32, so once in a long while it finds a unit just in or out of range.
    assert counts.pop("different") <= 2
    assert min(counts.values()) >= 5, counts


@pytest.mark.parametrize("name", ["3s_vs_5z", "smacv2_5_units"])
def test_smax_starts_as_the_original(name):
    env, game = ours(f"smax:{name}", 4000), SMAX(scenario=smax_env.map_name_to_scenario(name))
    keys = jax.random.split(jax.random.key(0), env.worlds)
    theirs = jax.jit(jax.vmap(lambda key: game.reset(key)[0]["world_state"]))(keys)

    def figures(state):
        units = state[:, : smax.OWN * game.num_agents].reshape(len(state), -1, smax.OWN)
        units = units[:, [0, 1, game.num_allies, -1]]
        places, kinds = units[..., 1:3], units[..., 4:].argmax(2)
        gaps = np.linalg.norm(places[:, [0, 0, 0, 2]] - places[:, [1, 2, 3, 3]], axis=2)
        from_centre, alike = np.linalg.norm(places - 16, axis=2), kinds[:, :1] == kinds[:, 1:]
        return np.hstack([places[..., 0], places[..., 1], gaps, from_centre, kinds, alike])

    assert_alike(figures(env.global_state()), figures(np.asarray(theirs)))


def test_the_armies_kinds_and_spaces_are_the_originals():
    assert smax.MAPS.keys() == smax_env.MAP_NAME_TO_SCENARIO.keys()
    for name, scenario in smax_env.MAP_NAME_TO_SCENARIO.items():
        env, game = smax.Smax(map_name=name, self_play=True), SMAX(scenario=scenario)
        armies = np.where(scenario.smacv2_unit_type_generation, -1, scenario.unit_types.tolist())
        assert env.inspect().armies.tolist() == armies.tolist()
        assert (list(env.agents), env.side_names) == (game.agents, ("ally", "enemy"))
        assert env.global_state().shape == (1, game.state_size)
        for team in env.teams:
            assert team.observation_space.shape == (game.obs_size,)
            assert team.action_space.n == game.action_spaces[team.agents[0]].n
    tables = "health attacks weapon_cooldowns attack_ranges sight_ranges velocities radiuses"
    for field, table in zip(smax.KINDS.dtype.names, tables.split(), strict=True):
        np.testing.assert_allclose(smax.KINDS[field], getattr(game, f"unit_type_{table}"), 1e-6)


def test_a_reload_varies_as_the_originals():
    env = ours("smax:3m", 500)
    for world in range(env.worlds):
        env.inspect(world).units["x"] = 16 + np.arange(6) / 2
    env.step([{"action": np.full(env.slots, smax.ATTACK)}])
    waits = units_of(env)["cooldown"][:, :3].ravel() + 7 / 16  # all shot in the first moment
    assert stats.kstest(waits, stats.uniform(0.61 - 1 / 16, 3 / 16).cdf).pvalue > 1e-3


def test_a_draw_is_no_win():
    env = ours("smax:3m")
    units = env.inspect().units
    units["x"], units["y"], units["health"] = [15, 0, 0, 17, 0, 0], 16, [9, 0, 0, 9, 0, 0]
    env.step([{"action": np.full(3, smax.ATTACK)}])
    assert env.terminated.all() and not env.infos["episode/won"].any()
    assert env.side_reward == pytest.approx([9 / 45 / 3] * 3)


def test_a_peaceful_enemy_is_faced_for_101_ticks():
    env, ends = ours("smax:3m", enemy_shoots=False, walls_cause_death=False), []
    for _ in range(101):
        env.step([{"action": np.full(3, smax.STOP)}])
        ends.append(env.terminated.sum())
    assert ends == [0] * 100 + [3] and (env.final_global_state()[0, :60:10] == 1).all()


@pytest.mark.parametrize("keywords", [{"walls_cause_death": False}, {"self_play": True}])
def test_smax_keeps_the_contract_and_draws_its_armies(keywords):
    found = examine(forge.Config(env="smax:smacv2_5_units", env_kwargs=keywords), ticks=120)
    assert (found["problems"], found["warnings"]) == ([], []) and found["global_state"]
    picture = ours("smax:2s3z", **keywords).render(0)
    colours = (230, 159, 0), (216, 80, 92)
    left, right = (np.argwhere((picture == one).all(2))[:, 1] for one in colours)
    assert left.max() < picture.shape[1] / 2 < right.min()


@pytest.mark.parametrize(
    ("name", "keywords", "message"),
    [
        ("smax:2s3", {}, "Did you mean '2s3z'"),
        ("smax", {}, "Its maps are 3m, 8m"),
        ("smax:3m", {"attack_mode": "weakest"}, "closest"),
        ("smax:3m", {"max_steps": 0}, "max_steps must be a whole number"),
        ("smax:3m", {"won_battle_bonus": "much"}, "won_battle_bonus must be a number"),
        ("smax:3m", {"walls_cause_death": "often"}, "walls_cause_death must be"),
        ("smax:3m", {"selfplay": True}, "Did you mean 'self_play'"),
        ("smax:3m", {"self_play": True, "attack_mode": "random"}, "for the scripted enemy"),
    ],
)
def test_a_bad_name_or_keyword_is_explained(name, keywords, message):
    with pytest.raises(forge.UsageError, match=message):
        ours(name, **keywords)
