"""HAPPO, MADDPG, PQN and MAT, each against what is particular to it, and with the rest of Forge."""

import ast
import itertools
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

from forge import Config, Env, Pantheon, Sword, Team, Trinity, UsageError, export_policy, load
from forge.algorithms import PQN
from forge.algorithms.mat import Transformer
from forge.arena import tournament
from forge.play.watched_match import WatchedMatch
from tests.algorithms.games import Balance, Duel, Escort, Ladder, Squad, TwoStep
from tests.envs.toys import Play
from tests.helpers import kept, run, swords, weights

QUICK = {"envs": 16, "horizon": 4, "hidden": 16, "minibatches": 2, "lr": 0.02}


def chances(model):
    """A one-shot policy's probability of each action."""
    obs = {"obs": torch.zeros(1, dtype=torch.long)}
    with torch.no_grad():
        return model(obs, torch.empty(1, 0)).params[0].softmax(0).numpy()


class Diary(Pantheon):
    """Keeps who stepped in each round, with all weights and Adam's counts after it."""

    rounds = ()

    def step(self, gradients):
        super().step(gradients)
        after = {
            p: (flat.copy(), self.learners[p].optimiser.get_state())
            for p, flat in self.model.items()
        }
        self.rounds = [*self.rounds, (list(gradients), after)]


def test_happos_compound_ratio_is_the_product_of_the_earlier_agents_ratios(native):
    class Spy(Sword):
        seen = ()

        def loss(self, batch, outputs):
            before, loss = batch.advantage, super().loss(batch, outputs)
            actions = {p: batch.joint.batch(p).choices[:, 0] for p in range(3)}
            self.seen = [*self.seen, (batch.population, batch.advantage / before, actions)]
            return loss

    smith = native(algorithm="happo", env=Squad, trinity=Trinity(sword=Spy), **QUICK)
    models = smith.pantheon.player_models
    old = {p: chances(model) for p, model in models.items()}
    smith.run()
    ratios = {p: chances(model) / old[p] for p, model in models.items()}
    order = list(dict.fromkeys(population for population, *_ in swords(smith)[0].seen))
    assert len(order) == 3 and all(np.ptp(ratio) > 0.05 for ratio in ratios.values())
    for population, found, actions in swords(smith)[0].seen:
        expected = np.ones(len(found))
        for earlier in order[: order.index(population)]:
            expected *= ratios[earlier][actions[earlier]]
        assert found.numpy() == pytest.approx(expected, rel=1e-4)


def test_in_happo_idle_agents_rest_and_the_order_changes(native):
    smith = native(algorithm="happo", env=Squad, trinity=Trinity(Diary), **QUICK | {"epochs": 1})
    run(smith, 4)
    rounds = smith.pantheon.rounds
    for (_, before), ((learner,), after) in itertools.pairwise(rounds):
        for population in range(3):
            if population == learner:
                assert (before[learner][0] != after[learner][0]).any()
            else:
                np.testing.assert_equal(after[population], before[population])
    orders = np.reshape([learner for (learner,), _ in rounds], (4, 3, 2))[:, :, 0]
    assert (np.sort(orders) == [0, 1, 2]).all() and len(np.unique(orders, axis=0)) > 1


def test_mat_correlates_its_actions_and_independent_policies_cannot(native):
    """Independent choices earn at most 2/9, by using three roads. A shared one earns 3/4."""
    earned = {}
    for algorithm in "mat", "mappo":
        smith = native(algorithm=algorithm, env=Escort, **QUICK | {"envs": 64, "lr": 3e-3})
        earned[algorithm] = np.mean([smith.run()["team_return"] for _ in range(30)][-5:])
    assert earned["mat"] > 0.68 and earned["mappo"] < 0.3


def test_a_loaded_mat_chooses_in_turn_whatever_the_order_of_the_rows(native):
    with native(algorithm="mat", env=Escort, **QUICK | {"envs": 64, "lr": 3e-3}) as smith:
        run(smith, 30)
    team, index = np.repeat(np.arange(200), 2), np.tile([1, 0], 200)
    roads = load(smith.run_dir, seed=0).act_batch([0] * 400, team=team, index=index).actions
    roads = np.reshape(roads, (200, 2))
    assert np.mean(roads[:, 0] == roads[:, 1]) > 0.9 and np.bincount(roads[:, 0]).max() < 100


@pytest.mark.parametrize(
    "env", [Balance, lambda: Play(["a_0 a_1 a_2", "a_0! a_1 a_2", "a_1 a_2"] * 9)]
)
def test_mat_learns_from_the_odds_that_it_acted_with(native, env):
    class Check(Sword):
        def loss(self, batch, outputs):
            log_prob, _ = self.algorithm.log_prob_and_entropy(batch, outputs)
            self.log("gap", (log_prob - batch.log_prob).abs().max())
            return super().loss(batch, outputs)

    smith = native(algorithm="mat", env=env, trinity=Trinity(sword=Check), horizon=2, lr=0)
    smith.pantheon.model[0][:] += np.random.default_rng(0).normal(0, 0.1, len(weights(smith)))
    assert smith.run()["gap"] < 1e-4


def test_maddpgs_critic_reads_the_opponents_action(native):
    settings = QUICK | {"lr": 0.01, "scale_returns": False, "actor_lr": 0, "sides": "agents"}
    smith = native(algorithm="maddpg", env=Duel, **settings)
    run(smith, 60)
    model = smith.pantheon.player_models[0]
    obs = {"obs": torch.zeros(4).long(), "agent_index": torch.zeros(4).long()}
    seen = model.critic_inputs(obs | {"@critic": torch.tensor([[1.0, 0, 1, 0]] * 4)})
    own, other = torch.eye(2)[[0, 0, 1, 1]], torch.eye(2)[[0, 1, 0, 1]]
    q = model.heads["critic"](torch.cat([seen, own, torch.zeros(4, 2), other], 1))
    assert q.tolist() == pytest.approx([0, -1, 1, 0], abs=0.1)


@pytest.mark.parametrize("algorithm", ["maddpg", "masac"])
def test_a_policy_each_finds_its_part_of_a_box(native, algorithm):
    settings = QUICK | {
        "mapping": "agent",
        "entropy": 0.05,
        "lr": 0.01,
        "minibatches": 4,
        "hidden": 32,
    }
    with native(algorithm=algorithm, env=Balance, **settings) as smith:
        run(smith, 40)
    actions = [load(smith.run_dir, p).act(np.zeros(1), deterministic=True)[0] for p in "ab"]
    assert actions == pytest.approx([0.5, -0.5], abs=0.15)


def test_maddpg_takes_no_illegal_action_and_finds_the_best_legal_ones(native):
    smith = native(algorithm="maddpg", env=Ladder, **QUICK | {"lr": 0.005})
    run(smith, 60)
    assert smith.evaluate(episodes=4)["return"] == 4
    assert np.array_equal(smith.realms.local[0].god.inspect_slots()[1], [[0, 1, 0]] * 16)


class Known(PQN):
    """Every best Q is 100 x the observation, and that of the action taken is never used."""

    def target_values(self, joint, population, head):
        assert head is None
        best = 100 * joint.batch(population).obs["obs"][:, 0]
        return best - 1e6, best


@pytest.mark.parametrize("fading", [0, 0.3, 1])
@pytest.mark.parametrize("agents", [1, 2])
def test_pqns_targets_are_pengs_lambda_returns_of_the_sides_sum(native, fading, agents):
    """Each agent is paid t at tick t. The rollout ends after three, with the lives under way."""
    script = [" ".join(f"a_{index}" for index in range(agents))] * 9
    settings = {"envs": 1, "horizon": 3, "gamma": 0.5, "gae_lambda": fading, "slots": 2}
    smith = native(algorithm=Known, env=lambda: Play(script), **settings)
    smith.run()
    third = 3 + 0.5 * 300
    second = 2 + 0.5 * ((1 - fading) * 200 + fading * third)
    first = 1 + 0.5 * ((1 - fading) * 100 + fading * second)
    rollout, rows = kept(smith)
    expected = agents * np.repeat([first, second, third], agents)
    assert (rollout["value"] + rollout["advantage"])[rows] == pytest.approx(expected)


def test_pqn_has_layer_norm_and_neither_replay_nor_a_target_network(native):
    smith = native(algorithm="pqn", env=TwoStep, sum_q=False)
    model = smith.pantheon.player_models[0]
    assert "replay_rows" not in smith.run() and not len(model.heads)
    assert sum(isinstance(layer, torch.nn.LayerNorm) for layer in model.policy.modules()) == 4


SPREAD = {"env": "mpe:simple_spread", "envs": 4, "horizon": 10, "minibatches": 2, "hidden": 16}


class Relay(Env):
    """A speaker sees a number, and a listener with other spaces is paid for being near it."""

    def __init__(self, worlds=1, boxes=False):
        moves = [spaces.Box(-1, 1, (n,)) if boxes else spaces.Discrete(n + 1) for n in (1, 2)]
        seen = [spaces.Box(-9, 9, (n,)) for n in (1, 3)]
        teams = [Team(name, seen[i], moves[i], [name]) for i, name in enumerate(["says", "hears"])]
        super().__init__(teams, worlds, "all")
        self.clock = np.zeros(worlds, int)

    def reset(self, seed):
        self.clock[:] = seed % 7 + np.arange(self.worlds)
        self.show()

    def step(self, actions):
        moves = [np.reshape(table["action"], (self.slots, -1)).sum(1) for table in actions]
        self.side_reward[:] = -np.abs(moves[0][::2] + moves[1][1::2] - self.clock % 3).repeat(2)
        self.clock += 1
        self.terminated[:] = self.clock.repeat(2) % 4 == 0
        self.life += self.terminated
        self.show()

    def show(self):
        for table in self.obs:
            table["obs"][:] = self.clock.repeat(2)[:, None] % 3

    def render(self, world=0):
        return np.zeros((2, 2, 3), np.uint8)

    def get_state(self, world):
        return {"clock": self.clock[world].copy(), "life": self.life[self.world == world]}

    def set_state(self, world, state):
        self.clock[world], self.life[self.world == world] = state["clock"], state["life"]
        self.show()


UNLIKE = SPREAD | {"env": Relay}
BOXES = {"env_kwargs": {"boxes": True}}
CASES = {
    "happo": SPREAD | {"algorithm": "happo", "recurrent": True, "bptt": 4},
    "maddpg": SPREAD | {"algorithm": "maddpg", "recurrent": True, "bptt": 4},
    "pqn": SPREAD | {"algorithm": "pqn"},
    "mat": SPREAD | {"algorithm": "mat"},
    "qmix": UNLIKE | {"algorithm": "qmix", "recurrent": True},
    "masac": UNLIKE | BOXES | {"algorithm": "masac"},
}


@pytest.mark.parametrize("name", CASES)
def test_it_resumes_exactly_and_plays_everywhere(native, tmp_path, name):
    whole = native(**CASES[name])
    run(whole, 4)
    with native(**CASES[name]) as first:
        run(first, 2)
    with native(resume=first.run_dir) as resumed:
        run(resumed, 2)
    assert np.array_equal(weights(resumed), weights(whole))

    folder = str(resumed.run_dir)
    assert np.isfinite(
        tournament([folder, "random"], worlds=2, ticks=25, ray="local")["cross_play"]
    ).all()
    with WatchedMatch([folder], Config()) as watched:
        watched.match.tick()
        assert np.isfinite(watched.match.inspect()[0]).all()
    agent = load(folder)
    seen = [np.zeros(agent.spec.observation_space.shape, np.float32)]
    state = np.zeros((1, agent.state_size))
    assert agent.spec.action_space.contains(
        agent.act_batch(seen, state=state, index=[0]).actions[0]
    )
    if name == "mat":
        with pytest.raises(UsageError, match=r"algorithm=mat.*one after another"):
            export_policy(folder, tmp_path / "policy.pt2")
    elif name in ("maddpg", "pqn"):
        assert export_policy(folder, tmp_path / "policy.pt2")["bytes"] > 0


def test_a_policy_that_sees_its_own_action_in_learning_is_refused(native):
    class Peeking(Transformer):
        def _decode(self, seen, actions, turns):
            return super()._decode(seen, actions.roll(-1, 1), turns)

    with pytest.raises(UsageError, match="Peeking gives other params"):
        native(algorithm="mat", env=Escort, per_population={"pair": {"policy": Peeking}})


@pytest.mark.parametrize("name", ["happo", "maddpg", "pqn", "mat"])
def test_it_imports_only_what_the_docs_offer(name):
    root = Path(__file__).parents[2]
    docs = "".join(page.read_text() for page in (root / "docs").rglob("*.md"))
    shown = {*re.findall(r"\w+", " ".join(re.findall(r"`+([^`]+)`+", docs)))}
    tree = ast.parse((root / f"forge/algorithms/{name}.py").read_text())
    imports = [one for one in tree.body if getattr(one, "module", "").startswith("forge")]
    assert imports and {alias.name for one in imports for alias in one.names} <= shown
