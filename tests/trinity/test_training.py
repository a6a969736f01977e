"""Gradients, populations, and the roles that users override."""

import json
import random
import urllib.request

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

import configs
import projekt
from forge import Config, God, Outputs, Policy, Sword, Trinity, UsageError, load
from tests.envs.toys import LINE, Counter, Fixed
from tests.helpers import Keeper, Witness, run, swords, weights
from tests.trinity.skills import Cue, RockPaperScissors, TwoKinds


def test_the_aggregate_is_the_gradient_of_the_pooled_batch(native):
    trinity = Trinity(pantheon=Witness, sword=Keeper)
    smith = native(trinity=trinity, envs=3, realms=2, minibatches=1, horizon=20, lr=0)
    smith.run()
    sword = swords(smith)[0]
    for population, gradient in smith.pantheon.seen[0].items():
        parts = [one.batches[population][0] for one in swords(smith)]
        assert len(parts[0].target) == 2 * len(parts[1].target)
        columns = {
            k: torch.cat([getattr(p, k) for p in parts])
            for k in vars(parts[0])
            if k not in ("obs", "population")
        }
        obs = {key: torch.cat([part.obs[key] for part in parts]) for key in parts[0].obs}
        pooled, model = type(parts[0])(population, obs, **columns), sword.models[population]
        assert (pooled.advantage.mean(), pooled.advantage.std(correction=0)) == pytest.approx(
            (0, 1), abs=1e-4
        )
        expected = model.gradient(
            Sword.loss(sword, pooled, model(obs, torch.zeros(gradient.count, 0)))
        )
        assert gradient.total / gradient.count == pytest.approx(expected, abs=1e-6)
        assert np.abs(expected).max() > 1e-3


def test_sixteen_realms_sum_in_a_tree_to_the_same_gradient(native):
    sums = []
    for fan_in in 3, 16:
        smith = native(
            trinity=Trinity(pantheon=Witness), envs=16, realms=16, fan_in=fan_in, minibatches=1
        )
        smith.run()
        sums.append(smith.pantheon.seen[0][0])
    assert sums[0].count == sums[1].count == 16 * 4 * 8
    assert sums[0].total == pytest.approx(sums[1].total, abs=1e-3)


def test_after_an_update_every_sword_has_the_pantheons_weights(native):
    smith = native(realms=2)
    before = weights(smith)
    smith.run()
    assert not np.array_equal(before, weights(smith))
    for sword in swords(smith):
        assert np.array_equal(
            np.concatenate([m.flat for m in sword.models.values()]), weights(smith)
        )


def test_a_population_with_one_sample_stays_finite_and_one_with_none_stays_put(native):
    class Unfair(God):
        def assign(self, slots):
            return np.int64(slots == 0)

    smith = native(trinity=Trinity(god=Unfair), populations=3, horizon=1)
    before = smith.pantheon.model[2].copy()
    run(smith, 2)
    assert np.isfinite(weights(smith)).all() and np.array_equal(before, smith.pantheon.model[2])
    assert [one.optimiser.steps for one in smith.pantheon._learners.values()][1:] == [2, 0]


def test_each_environment_has_its_own_stream_and_a_rerun_has_the_same(native):
    class Dice(Counter):
        def roll(self):
            return self.np_random.random(), np.random.rand(), random.random(), torch.rand(1).item()

    first, again, other = (
        native(env=Dice, envs=4, realms=2, seed=s).call_envs("roll") for s in (0, 0, 1)
    )
    assert first == again and len(set(np.ravel(first + other))) == 32


@pytest.mark.parametrize(("lr", "learns"), [(3e-3, True), (0, False)])
def test_a_short_run_learns_to_survive_but_not_with_lr_0(native, lr, learns):
    lifetime = run(native(agents=64, populations=1, envs=4, horizon=16, hidden=64, lr=lr), 20)[
        "lifetime"
    ]
    assert lifetime > 40 if learns else lifetime < 15


def test_the_original_algorithm_learns(native):
    smith = native(configs.Original, populations=1, envs=2, batch_lives=64)
    assert run(smith, 60)["lifetime"] > 30


def test_the_example_project_learns_targeting(native):
    smith = native(projekt.Attentive, envs=2, populations=1)
    before = load(smith.run_dir).module.heads.weight[9:-1]
    assert run(smith, 20)["lifetime"] > 20
    smith.close()
    assert not torch.equal(before, load(smith.run_dir).module.heads.weight[9:-1])


def test_bfloat16_trains_float32_weights(native):
    smith = native(precision="bfloat16", recurrent=True)
    before = weights(smith)
    assert smith.run()["kl"] == pytest.approx(native(recurrent=True).run()["kl"], rel=0.25)
    assert weights(smith).dtype == np.float32 and 0 < np.abs(weights(smith) - before).max() < 0.1


@pytest.mark.parametrize(
    ("settings", "cpu_has_it", "expected"),
    [
        ({}, True, "bfloat16"),
        ({}, False, "float32"),
        ({"env": "gym:CartPole-v1"}, True, "float32"),
        ({"env": "gym:CartPole-v1", "hidden": 256}, True, "bfloat16"),
    ],
)
def test_auto_takes_bfloat16_where_it_pays(native, monkeypatch, settings, cpu_has_it, expected):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: cpu_has_it)
    folder = native(precision="auto", **settings).run_dir
    assert json.loads((folder / "config.json").read_text())["precision"] == expected


class Tiny(Policy):
    state_size = 3

    def __init__(self, spec):
        super().__init__()
        self.spec, self.cell = spec, nn.GRUCell(spec.input_size, 3)
        self.head = nn.Linear(3, spec.output_size + 2)

    def forward(self, inputs):
        state = self.cell(self.spec.flatten(inputs.obs), inputs.state)
        found = self.head(state)
        return Outputs(found[:, 2:], found[:, 0], state, {"guess": found[:, 1]})


def test_a_sword_can_add_a_loss_on_the_policys_extras_and_log_it(native):
    class Guessing(Sword):
        def loss(self, batch, outputs):
            error = (outputs.extras["guess"] - 5).square().mean()
            self.log("guess_error", error, batch.population)
            return super().loss(batch, outputs) + error

    own = {"all": {"policy": Tiny, "lr": 0.05}}
    smith = native(
        env=Cue,
        env_kwargs={"length": 3},
        horizon=12,
        trinity=Trinity(sword=Guessing),
        per_population=own,
    )
    first, last = smith.run(), run(smith, 6)
    assert first["guess_error"] > 5 and last["populations"]["all"]["guess_error"] < 0.2


def test_a_sword_can_change_the_actions(native):
    class Stubborn(Sword):
        def act(self, turn):
            choice = super().act(turn)
            choice.choices[:] = 2
            return choice

    class Recorded(Fixed):
        def taken(self):
            return set(self.actions)

    smith = native(env=lambda: Recorded(LINE, np.zeros(1)), trinity=Trinity(sword=Stubborn))
    smith.step()
    assert smith.call_envs("taken") == [{2}, {2}] and smith.pantheon.agent_steps == 0


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ({"env": TwoKinds}, ["cat", "dog"]),
        ({"env": Cue}, ["all"]),
        ({"env": Cue, "mapping": "agent"}, ["a", "b", "c", "d"]),
        ({"env": Cue, "mapping": lambda agent: agent in "ab"}, ["True", "False"]),
        ({"env": Counter, "populations": 2}, ["0", "1"]),
        ({"env": "pettingzoo:magent2/battle_v4", "env_kwargs": {"map_size": 12}}, ["red+blue"]),
        (
            {
                "env": "pettingzoo:magent2/battle_v4",
                "env_kwargs": {"map_size": 12},
                "mapping": "team",
            },
            ["red", "blue"],
        ),
    ],
)
def test_agents_are_mapped_to_populations(native, settings, names):
    populations = native(horizon=2, epochs=1, **settings).run()["populations"]
    assert list(populations) == names and all("entropy" in one for one in populations.values())


def test_populations_can_be_frozen_scripted_or_have_their_own_rates(native):
    own = {0: {"frozen": True}, "1": {"script": "forager"}, 2: {"lr": 0.5, "entropy": 1}}
    smith = native(populations=4, per_population=own, anneal_steps=None)
    frozen = smith.pantheon.model[0].copy()
    populations = run(smith, 2)["populations"]
    assert np.array_equal(frozen, smith.pantheon.model[0]) and populations["1"]["deaths"] == 0
    assert [one.get("lr") for one in populations.values()] == [None, None, 0.5, smith.config.lr]
    assert swords(smith)[0]._entropy == {2: 1, 3: smith.config.entropy}


def test_the_score_leaves_out_opponents_that_do_not_learn(native):
    own = {"two": {"script": lambda obs, mask, rng: np.zeros(len(mask))}}
    smith = native(env=RockPaperScissors, mapping="agent", per_population=own, horizon=96, lr=0.01)
    assert run(smith, 6)["score"] > 2.5 and smith.evaluate(ticks=30)["score"] > 2.5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": TwoKinds, "populations": 1}, "'cat_0' and 'dog_0' have different spaces"),
        ({"env": TwoKinds, "mapping": lambda agent: "both"}, "different spaces"),
        ({"env": TwoKinds, "per_population": {"cats": {}}}, "Did you mean 'cat'"),
        ({"per_population": {0: {"frozn": True}}}, "Did you mean 'frozen'"),
        ({"per_population": {0: {"lr": -1}}}, "at least 0"),
        ({"env": TwoKinds, "critic": "state"}, "needs an environment with state"),
        ({"env": Counter, "populations": 3}, "more populations than agents"),
        ({"filter_observations": True}, "filter_observations does not suit"),
        ({"realms": 3}, "realms must be from 1 to envs"),
        ({"envs": 10**6, "agents": 128}, r"estimated [\d.]+ GB"),
        ({"horizon": 10**9}, r"estimated [\d.]+ GB"),
        ({"device": "cuda:99"}, "CUDA devices"),
        ({"device": "tpu"}, "auto, cpu, cuda"),
        ({"topology": "sharded", "asynchronous": True}, "asynchronous does not work"),
        ({"trinity": Trinity(sword=God)}, "subclass of forge.Sword"),
        ({"env": Counter, "pbt": True}, "pbt needs two"),
    ],
)
def test_what_cannot_work_is_refused_by_name(native, tmp_path, settings, message):
    with pytest.raises(UsageError, match=message):
        native(**settings)
    assert not list(tmp_path.iterdir())


def test_the_filter_holds_the_moments_of_all_realms(native):
    smith = native(env=lambda: Counter(99), envs=3, realms=2, horizon=5)
    run(smith, 2)
    moments = smith.pantheon._models[0].moments["obs"]
    assert (moments.count, moments.mean.item(), moments.variance.item()) == pytest.approx(
        (30, 4.5, 8.25)
    )


def test_a_curriculum_reaches_every_environment(native):
    smith = native(env=Counter, envs=4, realms=2, horizon=70)
    assert smith.call_envs("set_length", 7) == [7] * 4
    assert smith.run()["return"] == 7


def test_evaluation_at_intervals_leaves_training_as_it_was(native):
    plain, evaluated = (
        native(env="gym:CartPole-v1", horizon=16, eval_every=every, eval_ticks=40)
        for every in (None, 2)
    )
    assert "eval/score" not in run(plain, 4) and run(evaluated, 4)["eval/score"] > 8
    assert np.array_equal(weights(plain), weights(evaluated))


def test_metrics_are_complete_and_buffers_clear_every_32_updates(native):
    smith = native(updates=33, horizon=2, minibatches=1)
    smith.train()
    lines = [
        json.loads(line) for line in (smith.run_dir / "metrics.jsonl").read_text().splitlines()
    ]
    assert [line["update"] for line in lines] == list(range(1, 34))
    assert [line["update"] for line in lines if line.get("memory_mb", 0) > 50] == [32]
    last = lines[-1]
    assert last["agent_steps"] == 33 * 2 * 16 and last["score"] == last["lifetime"]
    assert {line["return"] for line in lines} == {-1, None}
    assert sum(
        value for key, value in last.items() if key.startswith("info/death/")
    ) == pytest.approx(1)
    for role in "blacksmith", "pantheon", "god", "sword":
        assert last[f"time/{role}/running"] > 0 and last[f"time/{role}/waiting"] > 0
    assert {
        "policy_loss",
        "value_loss",
        "entropy",
        "kl",
        "clip_fraction",
        "explained_variance",
        "grad_norm",
    } < set(last)


def test_a_score_function_replaces_the_score(native):
    metrics = native(env=Cue, horizon=8, score=lambda stats: -stats["info/right"]).run()
    assert metrics["score"] == -metrics["return"] < 0


def test_weights_written_between_updates_are_played_and_saved(native):
    with native() as smith:
        smith.pantheon.model[0][:] = 0
    assert not load(smith.run_dir).module.first.weight.any()
    resumed = native(resume=smith.run_dir)
    resumed.pantheon.model[1][:] = 0
    resumed.step()
    assert not swords(resumed)[0].models[1].flat.any()


def test_default_batches_shrink_for_many_agents(native):
    class Battle(Config):
        env = "pettingzoo:magent2/battle_v4"

    config = native(Battle).config
    assert (config.envs, config.horizon) == (1024 // 162, 16)


def test_evaluation_gives_every_population_a_world(native):
    populations = native(env=Counter, populations=10, envs=10).evaluate(ticks=3)["populations"]
    assert [one["agent_steps"] for one in populations.values()] == [3] * 10


def test_a_loaded_agent_has_its_populations_index(native):
    smith = native(env=Cue, mapping="agent", agent_index=True)
    first, own = load(smith.run_dir, "c").spawn(0), load(smith.run_dir, "c")
    assert own.value([1, 0]) == own.spawn(2).value([1, 0]) != first.value([1, 0])


def test_tensorboard_gets_pictures_of_the_world(native):
    with native(horizon=1, minibatches=1) as smith:
        run(smith, 32)
    assert set(EventAccumulator(str(smith.run_dir)).Reload().Tags()["images"]) == {
        "frame",
        "exploration",
    }


def test_render_serves_the_viewer_and_leaves_training_as_it_was(native):
    plain, shown = native(), native(render=True, ray="default")
    with urllib.request.urlopen(shown.render(port=0)) as page:
        assert b"<canvas" in page.read()
    assert run(plain, 2)["kl"] == run(shown, 2)["kl"]


def test_a_misspelt_override_is_named_and_a_helper_is_not(native, caplog):
    class Helped(Sword):
        def gradient(self, round): ...

        def losses(self): ...

        def logs(self): ...

        def loss(self, batch, outputs):
            return super().loss(batch, outputs)

    class Slipped(Trinity):
        Sword = sword = Helped
        God = God

        def buildPolicy(self, config, spec): ...

    native(trinity=Slipped)
    assert caplog.messages == [
        "Forge does not use Slipped.God. Is it 'god'?",
        "Forge does not use Slipped.buildPolicy. Is it 'build_policy'?",
        "Forge does not use Helped.gradient. Is it 'gradients'?",
    ]
