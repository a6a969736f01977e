"""docs/guides/extending.md lists every hook, and every field that one receives."""

import dataclasses
import inspect
import re
from pathlib import Path

import pytest

import forge
from forge.envs.survival.rules import CHANGEABLE
from tests.envs.toys import Counter
from tests.helpers import kept, swords

PAGE = (Path(__file__).parents[2] / "docs/guides/extending.md").read_text()
RECORDS = (
    "Spec",
    "Inputs",
    "TeamInputs",
    "Outputs",
    "Turn",
    "Choice",
    "Batch",
    "Round",
    "Gradient",
)
TOOLS = {"log_prob_and_entropy", "joint_of", "fill_targets", "kept_together"}
"""Methods that are there to be called."""


def listed(heading):
    """What is in backticks in the first column of the table under a heading."""
    section = re.search(rf"^#+ {heading}\n(.*?)(^#|\Z)", PAGE, re.S | re.M)[1]
    cells = " ".join(re.findall(r"^\|([^|]*)\|", section, re.M))
    return set(re.findall(r"`([^`]+)`", cells))


def written(name, member):
    if not inspect.isfunction(member):
        return name
    return f"{name}({', '.join(list(inspect.signature(member).parameters)[1:])})"


@pytest.mark.parametrize("name", RECORDS)
def test_every_field_of_a_record_is_listed(name):
    cls = getattr(forge, name)
    names = {*dir(cls), *(field.name for field in dataclasses.fields(cls))}
    assert listed(name) == {written(one, getattr(cls, one, None)) for one in names if one[0] != "_"}


def test_every_hook_that_receives_something_is_listed():
    bases = forge.Trinity, forge.Policy, forge.God, forge.Sword, forge.Pantheon, forge.Algorithm
    hooks = {
        f"{cls.__name__}.{written(name, member)}"
        for cls in bases
        for name, member in vars(cls).items()
        if inspect.isfunction(member) and name[0] != "_" and name not in TOOLS
        if name in getattr(cls, "for_subclasses", [name])
    }
    assert listed("What a hook receives") == {one for one in hooks if not one.endswith("()")}


def test_every_member_of_a_joint_is_listed(native):
    smith = native(env=Counter, horizon=2, epochs=1)
    smith.run()
    joint = swords(smith)[0]._minibatches[0].draw(0, {})
    names = (name for name in dir(joint) if name[0] != "_")
    assert listed("Joint") == {written(name, getattr(forge.Joint, name, None)) for name in names}


def test_a_rollouts_columns_and_a_models_members_are_real(native):
    smith = native(env=Counter, horizon=2, epochs=1)
    smith.run()
    assert listed("Rollout") == {*kept(smith)[0].columns, "world", "slot", "team", "side"}
    members = {name.split("(")[0] for name in listed("Model")} - {"model"}
    assert all(hasattr(swords(smith)[0].models[0], name) for name in members)


def test_the_rules_that_can_change_are_listed():
    (row,) = (line for line in PAGE.splitlines() if "that can change" in line)
    assert re.findall(r"`(\w+)`", row) == CHANGEABLE
