"""Writes one population's policy as a file, once that file has passed its check."""

import json
import logging
import os
from pathlib import Path
from typing import Any

import numpy as np

import forge
from forge import generators
from forge.cluster import Cluster
from forge.config import Config
from forge.errors import UsageError
from forge.experience.rollout import take
from forge.models.policy import spec_to_json
from forge.play.agent import agent_of, find_population
from forge.play.evaluation import open_lineup
from forge.play.export.check import Tick, check, sample
from forge.play.export.formats import Writer, writer_of
from forge.play.export.graph import Graph
from forge.play.lineup import Lineup
from forge.runs import disk
from forge.runs.trust import trusting
from forge.spaces import Table

_EXAMPLE_ROWS = 3
"""torch.export takes a size of 0 or 1 for a constant."""

log = logging.getLogger(__name__)


def export_policy(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str],
    population: int | str = 0,
    config: Config | type[Config] | None = None,
    *,
    mask: bool | None = None,
    trust: bool = False,
) -> dict[str, Any]:
    """Writes one population's policy to an .onnx or .pt2 file that runs without Forge.

    `population`, `config` and `trust` are as for `load`. `mask` says whether the file takes one: by
    default it does if the environment gives masks. A file of the survival world suits one map size.
    An error leaves `out` as it was.

    The file takes these inputs, whose first axis is the batch. With `by_team`, a batch is one team.

    - `obs`, or one input for each key of a Dict or Tuple, such as `sensors.0`, in the space's
      dtype. A key that clashes gets `obs.` in front. A `Sequence` is as in `Inputs.obs`.
    - `mask`: true where legal, with all branches side by side and two for each MultiBinary switch.
    - `state`: zeros at birth, and then that agent's last `next_state`.
    - `agent_index`: the agent's place among the environment's agents, team by team.

    It gives these outputs. A .pt2 file maps a dict of tensors to another, by the same names.

    - `action`, or `action.KEY` for each part: the likeliest legal action.
    - `logits`: -1e30 where illegal. Draw from each branch's softmax for a mixed strategy.
    - `mean`: a Gaussian's mean, before any tanh and the scaling.
    - `value`: unreliable with a centralised critic, which gets zeros for what one agent cannot see.
    - `next_state`.

    The file does not check its inputs. Its metadata `forge.json` has the population, the algorithm,
    the spaces, what a batch is, and Forge's version.

    Before it is written, it must agree with the loaded agent to 1 part in 10,000 on 50 to 500 ticks
    of play, and choose the same actions except in ties. The result has `file`, `bytes`,
    `population`, `populations`, `batch`, `inputs`, `outputs`, `checked`, `largest_error` and
    `ties`.
    """
    path = Path(out).expanduser()
    write = writer_of(path)
    if path.is_dir():
        raise UsageError(f"'{path}' is a folder. Give a file's name.")
    lineup = open_lineup(run, trusting(config, trust))
    names = [player.name for player in lineup.players]
    if isinstance(population, str) and population not in names and population.isdecimal():
        population = int(population)
    number = find_population(lineup, population, run)
    if own := lineup.with_own_acts().players[number].own_act:
        raise UsageError(
            f"The run chooses its actions in {own.sword.__name__}.act, which a file cannot hold. "
            "To export the policy alone, give a config whose trinity has no such Sword."
        )
    with generators.seeded(0), Cluster("local", lineup.config.threads):
        data, facts = _checked_file(write, lineup, number, mask)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        disk.replace_file(path, data)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror or error}.") from None
    if lineup.players[number].spec.critic_size:
        log.warning(
            "The run's critic is centralised, and the file gives it zeros for what one agent "
            "cannot see. The actions are exact, but do not rely on `value`."
        )
    about = {"file": str(path), "bytes": len(data), "population": names[number]}
    return about | {"populations": names} | facts


def _checked_file(
    write: Writer, lineup: Lineup, population: int, mask: bool | None
) -> tuple[bytes, dict[str, Any]]:
    player, agent = lineup.players[population], agent_of(lineup, population)
    if getattr(agent.module, "autoregressive", False) is True:
        raise UsageError(
            f"{type(agent.module).__name__} (algorithm={player.algorithm.name}) chooses its side's "
            "actions one after another, which a file cannot hold. Use forge.load and act_batch."
        )
    ticks, has_masks = sample(lineup, population, getattr(agent.module, "by_team", False) is True)
    graph = Graph(player, _takes_mask(mask, has_masks, ticks))
    first, rows = ticks[0], np.zeros(_EXAMPLE_ROWS, int)
    state = np.zeros((len(rows), agent.state_size), np.float32)
    obs = take(first.obs, rows)
    example = graph.inputs(obs, first.mask[rows], state, first.agent_index[rows])
    batch = "one team" if graph.by_team else "any agents"
    notes = {"forge": forge.__version__, "algorithm": player.algorithm.name, "batch": batch}
    data, runner = write(graph, example, json.dumps(notes | spec_to_json(player.spec)))
    figures = check(runner, graph, agent, player.algorithm, ticks)
    ends = {"inputs": _described(example), "outputs": _described(runner(example))}
    return data, {"batch": batch} | ends | figures


def _takes_mask(asked: bool | None, has_masks: bool, ticks: list[Tick]) -> bool:
    has_choices = ticks[0].mask.size > 0
    if asked and not has_choices:
        raise UsageError("A mask needs discrete actions, and this policy has none.")
    if asked is False and not all(tick.mask.all() for tick in ticks):
        raise UsageError("The environment forbids some actions, so the file needs its mask.")
    return has_choices and (has_masks if asked is None else asked)


def _described(arrays: Table) -> dict[str, Any]:
    return {
        name: {"dtype": array.dtype.name, "shape": ["batch", *array.shape[1:]]}
        for name, array in arrays.items()
    }
