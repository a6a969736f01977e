"""Every topology on real Ray actors."""

import os
import signal
import time

import gymnasium
import numpy as np
import pytest

from forge import Config, Sword, Trinity, UsageError, VecEnv
from tests.envs.toys import Counter
from tests.helpers import Witness, run, weights
from tests.trinity.skills import TwoKinds

pytestmark = pytest.mark.usefixtures("private_ray")

TOPOLOGIES = {
    "native": {"realms": 2},
    "rapid": {"topology": "rapid"},
    "asynchronous": {"asynchronous": True},
    "sharded": {"topology": "sharded"},
}
TASKS = {
    "world": {},
    "game": {"env": "pettingzoo:classic/tictactoe_v3", "horizon": 12, "epochs": 1},
    "recurrent": {"recurrent": True, "bptt": 4},
}


def test_local_and_ray_give_the_same_weights_and_resume_exactly(native):
    local = native(realms=2)
    run(local, 20)
    with native(realms=2, ray="default") as first:
        run(first, 10)
    second = native(resume=first.run_dir)
    run(second, 10)
    assert np.array_equal(weights(local), weights(second))


def test_the_topologies_give_the_same_gradients(native):
    found = []
    for topology in "native", "rapid", "sharded":
        smith = native(
            ray="default",
            topology=topology,
            populations=3,
            horizon=20,
            minibatches=1,
            trinity=Trinity(pantheon=Witness),
        )
        smith.run()
        assert os.getpid() not in smith.realms.pids().values()
        found.append(
            np.concatenate([one.total / one.count for one in smith.pantheon.seen[0].values()])
        )
    assert np.abs(found[0]).max() > 0.01
    assert found[1] == pytest.approx(found[0], abs=1e-5) and found[2] == pytest.approx(
        found[0], abs=1e-5
    )


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_each_topology_trains_and_resumes(native, topology, task):
    """The game starts on Ray. The other tasks, and every resumed run, stay in this process."""
    ray = "default" if task == "game" else "local"
    with native(ray=ray, **TOPOLOGIES[topology], **TASKS[task]) as first:
        start, before = weights(first), run(first, 3)
    second = native(resume=first.run_dir, ray="local")
    assert np.array_equal(weights(first), weights(second)) and not np.array_equal(
        start, weights(first)
    )
    after = run(second, 3)
    assert (after["update"], after["agent_steps"]) == (6, 2 * before["agent_steps"])
    assert after["restarts"] == 0 and np.isfinite(after["kl"])
    assert after.get("lag") == {"rapid": 1, "asynchronous": 2}.get(topology)


@pytest.mark.parametrize(
    ("topology", "victim"),
    [("native", 0), ("rapid", 0), ("rapid", 1), ("asynchronous", 1), ("sharded", 1)],
)
def test_a_killed_actor_is_replaced(native, caplog, tmp_path, topology, victim):
    """Victim 0 is a worker of the driver's, and 1 a worker of that worker's."""

    class Signing(Sword):
        def act(self, turn):
            (tmp_path / f"{os.getpid()}.pid").touch()
            return super().act(turn)

    smith = native(ray="default", trinity=Trinity(sword=Signing), **TOPOLOGIES[topology])
    full = smith.run()["agent_steps"]
    pids = smith.realms.pids()[0], int(next(tmp_path.glob("*.pid")).stem)
    os.kill(pids[victim], signal.SIGKILL)
    history = [smith.run() for _ in range(5)]
    assert history[-1]["restarts"] == 1 and "Replacing a realm" in caplog.text
    assert history[-1]["agent_steps"] - history[-2]["agent_steps"] == full
    if topology == "native":
        assert history[0]["agent_steps"] == 1.5 * full and history[1]["kl"] < 0.1


class Moody(Counter):
    nap, fails = 0, False

    def step(self, action):
        time.sleep(self.nap)
        if self.fails:
            raise ZeroDivisionError("mine")
        return super().step(action)

    def pid(self):
        return os.getpid()

    def turn(self, pid, **mood):
        if pid in (None, os.getpid()):
            vars(self).update(mood)


def test_a_hung_realm_is_replaced_and_an_id_registered_here_works_there(native):
    gymnasium.register("Moody-v0", Moody)
    smith = native(ray="default", env="gym:Moody-v0", realms=2, horizon=4, epochs=1, timeout=3)
    smith.run()
    smith.call_envs("turn", smith.realms.pids()[1], nap=600)
    assert [(m["agent_steps"], m["restarts"]) for m in (smith.run(), smith.run())] == [
        (12, 1),
        (20, 1),
    ]


def test_a_slow_realm_does_not_hold_up_the_others_and_an_exception_arrives(native):
    smith = native(
        ray="default",
        env=Moody,
        realms=2,
        horizon=4,
        epochs=1,
        asynchronous=True,
        max_lag=2,
        max_restarts=0,
    )
    smith.call_envs("turn", smith.call_envs("pid")[0], nap=1)
    history = [smith.run() for _ in range(6)]
    smith.call_envs("turn", None, nap=0)
    history += [smith.run() for _ in range(4)]
    assert max(line["max_lag"] for line in history) <= 2 <= sum(line["dropped"] for line in history)
    smith.call_envs("turn", None, fails=True)
    with pytest.raises(ZeroDivisionError, match="mine"):
        run(smith, 9)


def test_several_gods_share_the_realms(native):
    settings = {"ray": "default", "topology": "rapid", "envs": 4, "realms": 4, "minibatches": 1}
    one, two = (native(gods=gods, **settings) for gods in (1, 2))
    assert os.getpid() not in two.realms.pids().values()
    assert run(one, 2)["agent_steps"] == run(two, 2)["agent_steps"]
    assert weights(one) == pytest.approx(weights(two), abs=1e-3)


def test_more_realms_than_cores_run_with_a_warning(native, caplog, monkeypatch):
    monkeypatch.setattr("forge.cluster.cluster.usable_cores", lambda: 1)
    assert (
        native(ray="default", env=Counter, envs=3, realms=3, horizon=2, fan_in=2).run()[
            "agent_steps"
        ]
        == 6
    )
    assert "3 workers share 1 cores" in caplog.text


def test_vecenv_signals_deaths_and_births():
    with VecEnv(Config(agents=8, populations=2, envs=3, realms=2)) as envs:
        obs, infos = envs.reset()
        assert obs["tiles"].shape == (24, 15, 15) and infos["born"].all()
        for tick in range(1, 37):
            envs.send(np.zeros(24, int))
            obs, rewards, terminated, truncated, infos = envs.recv()
            assert np.array_equal(terminated, infos["born"]) and np.array_equal(
                rewards, -1.0 * terminated
            )
            assert terminated.any() == (tick == 36) and not truncated.any()
        with pytest.raises(UsageError, match="persistent"):
            envs.reset()
        with pytest.raises(UsageError, match=r"shape \(3,\), and must have \(24,\)"):
            envs.step(np.zeros(3, int))
        with pytest.raises(UsageError, match="from 0 to 4"):
            envs.step(np.full(24, 5))
        with pytest.raises(UsageError, match="send before recv"):
            envs.recv()


def test_vecenv_gives_last_observations_and_teams_by_name():
    with VecEnv(Config(env=Counter, envs=2, ray="local")) as envs:
        envs.reset()
        obs, _, _, truncated, infos = [envs.step([0, 1]) for _ in range(3)][-1]
        assert truncated.all() and not obs.any() and infos["final_obs"].tolist() == [[3], [3]]
    with VecEnv(Config(env=TwoKinds, envs=2, ray="local")) as envs:
        assert envs.step(envs.reset()[0])[1].tolist() == [1] * 4
