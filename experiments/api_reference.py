"""Write docs/reference/api.md: the names that users may rely on, from their docstrings.

Run `python -m experiments.api_reference` after changing a name or the first line of its docstring.
A test checks the page. The site shows the whole docstrings in its place (docs/conf.py).
"""

import ast
import functools
import inspect
import itertools
import pkgutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/reference/api.md"

_ALGORITHMS = "PPO MAPPO HAPPO MAT MMD IQL VDN QMIX PQN MADDPG SAC MASAC Lives ES"
PUBLIC = {
    "Training": {
        "forge.Config": "replace",
        "forge.Native": "run train evaluate step call_envs save pantheon run_dir",
        "forge.VecEnv": "reset step send recv slots team teams",
        "forge.Blacksmith": "close render clear_buffers",
        "forge.train.main": "",
        "forge.ForgeError": "",
        "forge.UsageError": "",
        "forge.EnvError": "",
    },
    "Trained policies": {
        "forge.load": "",
        "forge.Agent": "act act_batch probabilities value reset spawn module state_size",
        "forge.Decisions": "actions probabilities values state params",
        "forge.export_policy": "",
        "forge.arena.tournament": "",
        "forge.arena.record": "",
    },
    "Environments": {
        "forge.Env": "reset step close get_state set_state global_state render new_actions "
        "declare_sides persistent preset has_masks can_save why_not_saved scene action_names "
        "before_restart",
        "forge.World": "declare set_up inspect to_pettingzoo compiled max_tick_seconds",
        "forge.Team": "name observation_space action_space agents",
        "forge.Preset": "policy settings by_algorithm by_budget on_card keywords replaces "
        "baselines pictures measures misfit place_columns world_bytes bfloat16",
        "forge.spaces.Table": "",
    },
    "The viewer": {
        "forge.Scene": "tiles thing agent line say count add_bar focus",
        "forge.Look": "",
        "forge.Bar": "",
        "forge.replay": "",
        "forge.view.replays.Replay": "page save",
    },
    "The survival world": {
        "forge.envs.survival.Survival": "set_rules more_observations get_state set_state snapshot "
        "visits",
        "forge.envs.survival.Rules": "size border ring octaves frequency lacunarity gain "
        "water_below grass_below forest_below map forest_food drink regrowth max_health max_food "
        "max_water hunger thirst healing heal_above empty_damage births_per_tick melee_range "
        "melee_damage ranged_range ranged_damage mage_range mage_damage freeze immunity "
        "auto_target view visible max_shown_age death_reward alive_reward",
        "forge.survival_layout": "",
        "forge.envs.survival.baselines.forager": "",
        "forge.envs.survival.parallel.parallel_env": "",
        "forge.envs.survival.tick.tick": "",
        "forge.envs.survival.observe.observe": "",
    },
    "Policies": {
        "forge.Policy": "forward state_size by_team autoregressive reads_raw fast_pass fast_encode "
        "can_unroll",
        "forge.Spec": "observation_space action_space observations actions leaves population "
        "flatten input_size output_size critic_size action_size others_size indices coalition",
        "forge.Inputs": "obs state critic",
        "forge.TeamInputs": "team mates places choose actions",
        "forge.Outputs": "params value state extras",
        "forge.models.GeneralPolicy": "",
        "forge.models.SurvivalPolicy": "",
        "forge.models.SurvivalEncoder": "",
        "forge.games.lbf.ForagingPolicy": "",
        "forge.games.rware.WarehousePolicy": "",
    },
    "Algorithms": {f"forge.algorithms.{name}": "" for name in _ALGORITHMS.split()},
    "Writing an algorithm": {
        "forge.Algorithm": "loss rewards heads side_heads after_step check defaults fixed_fields "
        "policy_class learns_by by_team has_mixer mix_values plan_rounds before_round "
        "parameter_groups choose squash probabilities has_played whole_lives keep keep_all "
        "estimate_advantages fast_loss get_state set_state why_inexact extra_memory pairs "
        "perturbation estimate log_prob_and_entropy fill_targets joint_of kept_together config "
        "models coalitions round agent_steps training state generator log runs_on_device "
        "loss_is_capturable changes_rewards action_rule",
        "forge.algorithms.OffPolicy": "set_targets",
        "forge.algorithms.QLearning": "fill_q_targets",
        "forge.Batch": "population obs mask choices draws log_prob reward advantage target world "
        "slot tick team_tick actions terminated next_obs next_mask next_state joint outputs_of",
        "forge.Joint": "populations batch outputs rollout rows size tick sum by_agent others state "
        "following heads value_scale once",
        "forge.Round": "epoch minibatch populations groups advantages weights",
        "forge.experience.rollout.Rollout": "obs size",
        "forge.models.model.Model": "policy heads spec device flat value_scale standardised "
        "critic_inputs",
        "forge.config.setting": "",
        "forge.models.slow_copy.slow_copy": "",
        "forge.models.slow_copy.follow": "",
        "forge.algorithms.base.certainties": "",
        "forge.algorithms.base.refuse_box_actions": "",
        "forge.algorithms.base.refuse_open_bounds": "",
    },
    "Roles": {
        "forge.Trinity": "build_policy pantheon god sword",
        "forge.Sword": "act loss gradients models config state log",
        "forge.God": "assign env populations generator config state log",
        "forge.Pantheon": "step model updates agent_steps config state log",
        "forge.NativeRealm": "",
        "forge.Turn": "obs mask population state noise",
        "forge.Choice": "choices draws log_prob value state",
        "forge.Gradient": "total count",
    },
    "Planning": {
        "forge.search.Pool": "reset step step_batch get_state set_state sync_states call map "
        "agents",
        "forge.search.Search": "run get_best outcome",
        "forge.search.plan": "",
        "forge.search.minimize": "",
        "forge.search.Plan": "actions reward state",
        "forge.search.Steps": "states observations rewards terminated truncated infos ticks",
        "forge.search.State": "observation mask terminated truncated",
        "forge.search.Walker": "actions reward state",
    },
    "Workers": {
        "forge.cluster.Cluster": "close",
        "forge.cluster.Ascend": "call call_each start step distribute synchronize ready total "
        "replace failures living local pids",
        "forge.cluster.runtime": "",
        "forge.cluster.Lost": "",
    },
}
"""By section, each public name with its public members."""

INTRODUCTION = """\
# Python API

<!-- Written by experiments/api_reference.py from the docstrings. -->

You may rely on these names and members, on the [settings](config.md), on the commands with their
flags, and on [the run folder](run-format.md). Everything else may change, including the
constructors of the roles and of objects that Forge hands to you. `Ascend` and `runtime` can also
be imported from `forge`.

The full docstrings are in the source, in `help()`, and on this page of the site that `make docs`
builds.
"""


def summary(path: str, members: list[str]) -> str:
    """A name as an item of a list: a link to its source, its first line and its members."""
    module, text = _described_in(path)
    file = module.__name__.replace(".", "/") + ".py"
    item = f"- [`{path}`](../../{file}): {text.splitlines()[0]}"
    return item + f"\n  Members: {', '.join(f'`{one}`' for one in members)}." * bool(members)


def in_full(path: str, members: list[str]) -> str:
    """A name as a directive of Sphinx's autodoc."""
    lines = [f".. auto{_kind(path)}:: {path}"]
    if _kind(path) == "data":  # for an alias, autodoc would show the docstring of its target
        lines = [f".. data:: {path}", "", f"   {_described_in(path)[1]}"]
    if shown := [one for one in members if one in documented(pkgutil.resolve_name(path))]:
        lines.append(f"   :members: {', '.join(shown)}")
    return "\n".join(["```{eval-rst}", *lines, "```"])


def page(entry: Callable[[str, list[str]], str] = summary) -> str:
    lines = [INTRODUCTION.rstrip()]
    for section, names in PUBLIC.items():
        lines += ["", f"## {section}", ""]
        lines += [entry(path, members.split()) for path, members in names.items()]
    return "\n".join(lines) + "\n"


def documented(cls: type) -> set[str]:
    """The members of a class, and of its bases in Forge, that have a docstring."""
    own = (base for base in cls.__mro__ if base.__module__.startswith("forge."))
    return {name for base in own for name in _docstrings(sys.modules[base.__module__], base)}


def _described_in(path: str) -> tuple[ModuleType, str]:
    """The module that defines a name, and the name's docstring."""
    if _kind(path) == "data":
        owner, name = path.rsplit(".", 1)
        module = pkgutil.resolve_name(owner)
        return module, _docstrings(module)[name]
    found = pkgutil.resolve_name(path)
    return inspect.getmodule(found), found.__doc__


def _kind(path: str) -> str:
    found = pkgutil.resolve_name(path)
    kinds = {"module": inspect.ismodule, "function": inspect.isfunction, "class": inspect.isclass}
    return next((kind for kind, is_it in kinds.items() if is_it(found)), "data")


@functools.cache
def _docstrings(module: ModuleType, cls: type | None = None) -> dict[str, str]:
    """Read from the source, since Python does not keep an attribute's docstring."""
    body = ast.parse(inspect.getsource(module)).body
    if cls is not None:
        (body,) = (one.body for one in body if getattr(one, "name", None) == cls.__name__)
    return dict(_described(body))


def _described(body: list[ast.stmt]) -> Iterator[tuple[str, str]]:
    for node, after in itertools.zip_longest(body, body[1:]):
        match node, after:
            case ast.FunctionDef(name="__init__"), _:
                yield from _described(node.body)
            case ast.FunctionDef(), _ if text := ast.get_docstring(node):
                yield node.name, text
            case (
                ast.AnnAssign(target=target) | ast.Assign(targets=[target]),
                ast.Expr(value=ast.Constant(value=str(text))),
            ):
                yield ast.unparse(target).removeprefix("self."), text


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
