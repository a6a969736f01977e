"""Plays exported files with onnxruntime alone: python player.py GAME FILE"""

import json
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

EPISODES = 10
Life = Callable[[Any, Any], Any]
"""One agent's life: from each observation and mask to its action."""


def returns(game: str, born: Callable[[int], Life]) -> list[float]:
    """The summed rewards of seeded episodes. `born` starts a life in a place."""
    if game.endswith("-v1"):
        import gymnasium

        return [_alone(gymnasium.make(game), born(0), seed) for seed in range(EPISODES)]
    if game in ("foraging", "combat"):
        from forge.envs.survival.parallel import parallel_env

        env = parallel_env(max_cycles=60, agents=8, combat=game == "combat")
    else:
        from mpe2 import simple_spread_v4

        env = simple_spread_v4.parallel_env(continuous_actions=game == "continuous spread")
    return [_together(env, born, seed) for seed in range(EPISODES)]


def _alone(env: Any, life: Life, seed: int) -> float:
    obs, total, over = env.reset(seed=seed)[0], 0.0, [False]
    while not any(over):
        obs, reward, *over, _ = env.step(life(obs, None))
        total += float(reward)
    return total


def _together(env: Any, born: Callable[[int], Life], seed: int) -> float:
    (seen, infos), total, lives = env.reset(seed=seed), 0.0, {}
    while env.agents:
        lives = {name: lives.get(name) or born(place) for place, name in enumerate(env.agents)}
        actions = {name: lives[name](seen[name], infos[name].get("action_mask")) for name in lives}
        seen, rewards, *_, infos = env.step(actions)
        total += float(sum(rewards.values()))
    return total


def from_file(path: str) -> Callable[[int], Life]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    shapes = {one.name: one.shape[1:] for one in session.get_inputs()}
    wanted = ["action", "next_state"] if "state" in shapes else ["action"]

    def born(place: int) -> Life:
        known = {"agent_index": place, "state": np.zeros(shapes.get("state", 0), np.float32)}

        def act(obs: Any, mask: Any) -> Any:
            known.update(obs if isinstance(obs, dict) else {"obs": obs})
            if "mask" in shapes:
                known["mask"] = np.hstack(mask) == 1
            action, *state = session.run(wanted, {k: np.asarray(known[k])[None] for k in shapes})
            known["state"] = state[0][0] if state else None
            return action[0]

        return act

    return born


if __name__ == "__main__":
    print(json.dumps(returns(sys.argv[1], from_file(sys.argv[2]))))
