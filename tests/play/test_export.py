"""Exported files, run as their users run them. experiments/deployment.py tries more pairings."""

import json
import re
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import forge.export
from forge import Outputs, Policy, UsageError, export_policy, load
from forge.algorithms import PPO
from projekt.messages import COLOURS, Hats, TalkingTrinity
from tests.fixtures.measure import RUNS
from tests.play.games import Everything

ROOT = Path(__file__).parents[2]
CARTPOLE = RUNS["es"][0]
SMALL = {"env": "gym:CartPole-v1", "hidden": 8, "horizon": 4, "updates": 1}


def session_of(path):
    import onnxruntime  # only after an export, which turns its telemetry off

    return onnxruntime.InferenceSession(path)


def test_a_file_plays_whole_lives_as_the_agents_do(everything, tmp_path, caplog):
    result = export_policy(everything, tmp_path / "new" / "policy.onnx")
    assert "do not rely on `value`" in caplog.text
    session, env = session_of(result["file"]), Everything()
    keys = ["image", "kinds.0", "kinds.1", "obs.state", "units", "units_mask", "obs.value"]
    assert [one.name for one in session.get_inputs()] == [*keys, "mask", "state", "agent_index"]
    actions = ["action.count", "action.pick", "action.push"]
    assert list(result["outputs"]) == [*actions, "logits", "mean", "value", "next_state"]
    assert {one.shape[0] for one in (*session.get_inputs(), *session.get_outputs())} == {"batch"}
    assert str(ROOT).encode() not in Path(result["file"]).read_bytes()

    agents, state = [load(everything).spawn(index) for index in (0, 1)], np.zeros((2, 8), "f")
    seen, infos = env.reset(seed=9)
    while env.agents:
        rows = [[o["image"], *o["kinds"], *list(o.values())[2:]] for o in seen.values()]
        inputs = dict(zip(keys, map(np.stack, zip(*rows, strict=True)), strict=True))
        mask = np.stack([info["action_mask"] for info in infos.values()]) == 1
        inputs |= {"mask": mask, "state": state, "agent_index": np.arange(2)}
        *parts, state = session.run([*actions, "next_state"], inputs)
        chosen = [dict(zip(env.actions, row, strict=True)) for row in zip(*parts, strict=True)]
        for row, (agent, obs) in enumerate(zip(agents, seen.values(), strict=True)):
            assert chosen[row] in env.actions
            for key, wanted in agent.act(obs, mask[row], deterministic=True).items():
                assert chosen[row][key] == pytest.approx(wanted, abs=1e-3)
        seen, *_, infos = env.step(dict(zip(env.agents, chosen, strict=True)))
    many = {name: array.repeat(1000, 0) for name, array in inputs.items()}
    assert session.run(["next_state"], many)[0][::1000] == pytest.approx(state, abs=1e-5)


def test_a_released_survival_run_with_combat_and_memory_gives_the_recorded_answer(tmp_path, capsys):
    run, out = RUNS["format-1"][0], str(tmp_path / "policy.onnx")
    assert forge.export.main([str(run), "--out", out, "--population", "1", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["population"], result["populations"]) == ("1", ["0", "1"])

    wanted = json.loads((run / "expected.json").read_text())
    inputs = {
        name: np.ones((1, *one["shape"][1:]), one["dtype"]) * (name == "mask")
        for name, one in result["inputs"].items()
    }
    for key, seen in wanted["observation"].items():
        inputs[key][0] = seen
    action, value = session_of(out).run(["action", "value"], inputs)
    assert action[0].tolist() == wanted["action"]
    assert value[0] == pytest.approx(wanted["value"], abs=1e-4)


def test_the_docs_example_gets_the_loaded_agents_return(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    forge.export.main([str(CARTPOLE), "--out", "policy.onnx"])
    example = {}
    page = (ROOT / "docs/guides/deployment.md").read_text()
    exec(re.search(r"```py\n(import.*?)```", page, re.S)[1], example)

    agent, env, total, over = load(CARTPOLE), gymnasium.make("CartPole-v1"), 0, [False]
    obs, _ = env.reset(seed=0)
    while not any(over):
        obs, reward, *over, _ = env.step(agent.act(obs, deterministic=True))
        total += reward
    assert example["total"] == total


def test_sac_is_squashed_and_scaled_in_a_pt2_file_without_its_critics(native, tmp_path):
    smith = native(**SMALL | {"env": "gym:Pendulum-v1", "hidden": 128, "algorithm": "sac"})
    smith.train()
    result, agent = export_policy(smith.run_dir, tmp_path / "policy.pt2"), load(smith.run_dir)
    obs = 3 * torch.randn(500, 3, generator=torch.Generator().manual_seed(0))
    outputs = torch.export.load(result["file"]).module()({"obs": obs})
    torch.testing.assert_close(outputs["action"], 2 * outputs["mean"].tanh())
    wanted = agent.act_batch(obs, deterministic=True).actions
    assert outputs["action"].numpy() == pytest.approx(wanted, abs=1e-4)
    assert result["bytes"] < 2 * 4 * sum(one.numel() for one in agent.module.parameters())


def test_a_pt2_file_obeys_its_mask_and_takes_keys_in_any_order(tmp_path):
    result = export_policy(RUNS["turn-based"][0], tmp_path / "policy.pt2", "second")
    policy, masks = torch.export.load(result["file"]).module(), torch.eye(3, dtype=torch.bool)
    assert policy({"mask": masks, "obs": torch.full((3,), 5)})["action"].tolist() == [0, 1, 2]


def test_a_batch_is_one_team_to_a_policy_that_talks(native, tmp_path):
    smith = native(env=Hats, trinity=TalkingTrinity, envs=8, horizon=16, lr=3e-3, steps=10_000)
    smith.train()
    agent, result = load(smith.run_dir), export_policy(smith.run_dir, tmp_path / "policy.onnx")
    session, pairs = session_of(result["file"]), np.array(list(np.ndindex(COLOURS, COLOURS)))
    named = [session.run(["action"], {"obs": pair})[0].tolist() for pair in pairs]
    assert named == pairs[:, ::-1].tolist()
    together = agent.act_batch(pairs.ravel(), None, True, team=np.arange(len(pairs)).repeat(2))
    assert together.actions.reshape(-1, 2).tolist() == named
    for size in 1, 5:
        obs = np.arange(size) % COLOURS
        wanted = agent.act_batch(obs).params
        assert session.run(["logits"], {"obs": obs})[0] == pytest.approx(wanted, abs=1e-4)
    with pytest.raises(UsageError, match="act_batch"):
        agent.act(0)


class Plain(Policy):
    def __init__(self, spec):
        super().__init__()
        self.layer = nn.Linear(4, 3)

    def forward(self, inputs):
        outputs = self.layer(self.prepare(inputs.obs["obs"]))
        return Outputs(outputs[:, :2], outputs[:, 2])


class Branching(Plain):
    def prepare(self, obs):
        return obs if obs.sum() > 0 else -obs


class Peeking(Plain):
    def prepare(self, obs):
        return obs - obs.mean(0)


def frozen(policy):
    """Training would refuse it."""
    return {"populations": 2, "per_population": {0: {"policy": policy, "frozen": True}}}


class Contrary(PPO):
    def choose(self, spec, params, mask, noise):
        return super().choose(spec, -params, mask, noise)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (frozen(Branching), r"(?s)Branching cannot.*if obs\.sum"),
        (frozen(Peeking), "logits differs from the agent's"),
        ({"algorithm": Contrary}, "contrary cannot be exported.*`choose`"),
    ],
)
def test_what_a_file_would_get_wrong_is_refused_and_the_old_file_stays(
    native, tmp_path, settings, message
):
    smith, out = native(**SMALL, **settings), tmp_path / "out" / "policy.pt2"
    smith.train()
    out.parent.mkdir()
    out.write_text("good")
    with pytest.raises(UsageError, match=message):
        export_policy(smith.run_dir, out, config=smith.config)
    assert [path.read_text() for path in out.parent.iterdir()] == ["good"]


@pytest.mark.parametrize(
    ("run", "out", "options", "message"),
    [
        ("es", "policy.pt", {}, r"\.onnx or \.pt2"),
        ("es", "policy.pt2", {"population": "1"}, "no population 1"),
        ("private-paths", "policy.pt2", {"population": 3}, "scripted"),
        ("turn-based", "policy.pt2", {"mask": False}, "needs its mask"),
        ("box-actions", "policy.pt2", {"mask": True}, "needs discrete actions"),
    ],
)
def test_wrong_requests(tmp_path, run, out, options, message):
    with pytest.raises(UsageError, match=message):
        export_policy(RUNS[run][0], tmp_path / out, **options)
    assert not list(tmp_path.iterdir())


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(UsageError, match=r"'onnxruntime' is missing.*\[onnx\]"):
        export_policy(CARTPOLE, tmp_path / "policy.onnx")


class Unlit(forge.Env):
    """It forbids an action only at a tick that no check reaches."""

    def __init__(self, worlds=1):
        super().__init__([forge.Team("t", spaces.Discrete(2), spaces.Discrete(2), ["a"])], worlds)

    def reset(self, seed):
        self.ticks = 0

    def step(self, actions):
        self.ticks += 1
        self.masks[0][:, 0] = self.ticks < 10**6


@pytest.mark.parametrize(("env", "inputs"), [(Unlit, 2), ("mpe:simple_spread", 1)])
def test_a_file_takes_a_mask_wherever_the_environment_gives_one(native, tmp_path, env, inputs):
    result = export_policy(native(env=env, hidden=4).run_dir, tmp_path / "policy.pt2")
    assert list(result["inputs"]) == ["obs", "mask"][:inputs]
