"""The docs' code runs, and their links, names and flags exist."""

import dataclasses
import importlib
import inspect
import pkgutil
import re
import runpy
import shlex
import sys
from collections import Counter
from pathlib import Path

import pytest

import forge
from experiments import api_reference
from forge import cli
from forge.__main__ import COMMANDS
from forge.config import algorithm_class
from forge.config.preset import ALGORITHMS
from forge.envs.survival import Rules
from forge.experience.rollout import Rollout
from tests.envs import toys
from tests.helpers import kept, swords

ROOT = Path(__file__).parent.parent
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
CURRENT = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *MANUAL]
"""All but the changelog, which also names what is gone."""
PUBLIC = {
    path: members.split()
    for names in api_reference.PUBLIC.values()
    for path, members in names.items()
}
ROLES = forge.Trinity, forge.Sword, forge.God, forge.Pantheon, forge.Native, forge.VecEnv


def blocks(page, language):
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M))


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)


def quoted(page):
    return re.findall(r"`([^`]+)`", prose(page))


def commands(page):
    """Each `python -m forge.COMMAND` in a shell block, with its words."""
    text = blocks(page, "sh").replace("\\\n", " ")
    found = re.findall(r"python -m forge\.(\w+)(.*)", text)
    return [(name, shlex.split(rest, comments=True)) for name, rest in found]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings}


def members(path):
    cls = pkgutil.resolve_name(path)
    return {name for base in cls.__mro__ for name in PUBLIC.get(f"forge.{base.__name__}", [])}


@pytest.fixture
def flags(monkeypatch):
    """By command, the flags that its parser has when it is about to read them."""

    class Built(Exception):
        pass

    def stop(parser, argv):
        raise Built(*parser._option_string_actions)

    monkeypatch.setattr(cli.Parser, "read", stop)
    found = {}
    for name in COMMANDS:
        with pytest.raises(Built) as built:
            importlib.import_module(f"forge.{name}").main(["--out", "x"])
        found[name] = set(built.value.args)
    own = {name for one in ALGORITHMS for name in algorithm_class(one).settings}
    found["train"] |= {f"--{no}{name}".replace("_", "-") for name in own for no in ("", "no-")}
    found["sweep"] |= found["train"]
    return found


@pytest.mark.parametrize(
    "page", [page for page in CURRENT if blocks(page, "python")], ids=lambda page: page.name
)
def test_a_pages_python_runs_as_one_script(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("page.py").write_text(blocks(page, "python"))
    runpy.run_path("page.py", run_name="__main__")


def test_the_tutorial_ends_with_its_figure(tmp_path, monkeypatch):
    """With a smaller budget and fewer seeds, in this process."""
    page = ROOT / "docs/start/tutorial.md"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    Path("switches.py").write_text(blocks(page, "python"))
    small = ["--env-steps", "200", "--envs", "2", "--horizon", "50", "--ray", "local"]
    less = {"train": small, "sweep": [*small, "--seeds", "1"], "report": ["--format", "png"]}
    for name, words in commands(page):
        assert importlib.import_module(f"forge.{name}").main(words + less.get(name, [])) == 0
    (figure,) = (one for one in quoted(page) if one.endswith(".png"))
    assert Path(figure).exists()


def test_links_lead_to_a_file_and_a_heading():
    broken = []
    for page in [*CURRENT, ROOT / "CHANGELOG.md"]:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, file, anchor))
    assert not broken


def test_the_index_lists_every_page():
    index = ROOT / "docs/index.md"
    linked = {index.parent / one for one in re.findall(r"\]\((.*?)\)", index.read_text())}
    assert linked == set(MANUAL) - {index}


def test_the_pages_that_the_source_names_exist():
    files = [*(ROOT / "forge").rglob("*.py"), *(ROOT / "experiments").rglob("*.py")]
    named = {one for file in files for one in re.findall(r"docs/[\w/-]+\.md", file.read_text())}
    assert named and not [one for one in named if not (ROOT / one).exists()]


def test_quoted_names_and_files_exist():
    missing = []
    for page in CURRENT:
        text = " ".join([*quoted(page), blocks(page, "sh")])
        files = re.findall(r"(?<![\w/])(?:forge|projekt|configs|experiments|tests)/[\w/.]*", text)
        missing += [one for one in files if not (ROOT / one).exists()]
        for name in set(re.findall(r"\b(?:forge|configs|projekt)(?:[.:]\w+)+", text)):
            try:
                pkgutil.resolve_name(name)
            except (AttributeError, ImportError):
                missing.append(name)
        scripts = re.findall(r"-m experiments\.([a-z_]+)", text)
        missing += [one for one in scripts if not any(ROOT.glob(f"experiments/{one}*"))]
    assert not missing


def test_flags_exist(flags):
    scripts = "".join(one.read_text() for one in ROOT.glob("experiments/*/__main__.py"))
    known, unknown = set(re.findall(r'"(--[\w-]+)"', scripts)).union(*flags.values()), []
    for page in CURRENT:
        for name, words in commands(page):
            unknown += [(name, one) for one in words if one[:2] == "--" and one not in flags[name]]
        for text in quoted(page):
            if text.startswith(("--", "forge", "python -m forge")):
                unknown += [one for one in re.findall(r"--[\w-]+", text) if one not in known]
    assert not unknown


def test_no_two_examples_train_into_one_folder():
    pattern = r"""(?:--run-dir |--out |run_dir=")(runs/[\w-]+)"""
    folders = Counter(one for page in CURRENT for one in re.findall(pattern, page.read_text()))
    assert max(folders.values()) == 1, folders


def test_the_page_of_the_api_is_current():
    page = api_reference.PAGE.read_text(encoding="utf-8")
    assert page == api_reference.page(), "Run: python -m experiments.api_reference"


def test_all_that_forge_exports_is_in_the_reference():
    listed = {id(pkgutil.resolve_name(path)) for path in PUBLIC}
    for package in "forge", "forge.algorithms", "forge.arena", "forge.models", "forge.search":
        module = importlib.import_module(package)
        assert not [name for name in module.__all__ if id(getattr(module, name)) not in listed]


def test_every_public_member_is_explained():
    """By a docstring of its own, or in that of its class."""
    bare = []
    for path, names in PUBLIC.items():
        cls = pkgutil.resolve_name(path)
        for name in names:
            if name not in api_reference.documented(cls):
                bare += [f"{path}.{name}"] * (not re.search(rf"`{name}[`(]", cls.__doc__))
    assert not bare


def test_every_hook_and_every_field_that_one_receives_is_public():
    records = "Spec Inputs TeamInputs Outputs Turn Choice Batch Joint Round Gradient Preset"
    for name in records.split():
        cls = getattr(forge, name)
        names = {*dir(cls), *getattr(cls, "__dataclass_fields__", ())}
        assert {one for one in names if one[0] != "_"} <= members(f"forge.{name}"), name
    for role in ROLES:
        assert set(role.for_subclasses) <= members(f"forge.{role.__name__}")
    hooks = {name for name, one in vars(forge.Algorithm).items() if inspect.isfunction(one)}
    assert {name for name in hooks if name[0] != "_"} <= members("forge.Algorithm")
    assert {rule.name for rule in dataclasses.fields(Rules)} == {
        *PUBLIC["forge.envs.survival.Rules"]
    }


def test_a_rollouts_columns_and_a_models_members_are_as_described(native):
    trainer = native(env=toys.Counter, horizon=2, epochs=1)
    trainer.run()
    assert all(f"`{column}`" in Rollout.__doc__ for column in kept(trainer)[0].columns)
    model = swords(trainer)[0].models[0]
    assert all(hasattr(model, name) for name in PUBLIC["forge.models.model.Model"])
