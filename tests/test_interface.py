"""Pins the public interface. `python -m tests.test_interface` rewrites the list.

A line that disappears from it, or changes, breaks somebody's program. A new one is a new promise.
"""

import ast
import contextlib
import dataclasses
import functools
import importlib
import inspect
import io
import pkgutil
import re
from pathlib import Path

import pytest
from torch import nn

import forge
import forge.search

PINNED = Path(__file__).with_name("interface.txt")
COMMANDS = (
    "train",
    "evaluate",
    "check",
    "tournament",
    "watch",
    "report",
    "plan",
    "sweep",
    "export",
)
BUILT_BY_FORGE = (
    forge.Pantheon,
    forge.God,
    forge.Sword,
    forge.NativeRealm,
    forge.Blacksmith,
    forge.Agent,
    forge.search.State,
    forge.search.Walker,
)


def parameters(name, function):
    """A line for each parameter, so that adding one with a default only adds a line."""
    yield f"{name}()"
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        by_keyword = parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD)
        optional = "" if parameter.default is parameter.empty else "=..."
        if parameter.name != "self" and not parameter.name.startswith("_"):
            yield f"{name}({'*' if by_keyword else place}: {parameter.name}{optional})"


def attributes(cls):
    """What its methods set on `self`. A network's layers are pinned by the run format instead."""
    if issubclass(cls, nn.Module):
        return
    for node in ast.walk(ast.parse(inspect.getsource(cls))):
        is_set = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if is_set and getattr(node.value, "id", None) == "self":
            yield node.attr


def members(name, cls):
    if cls is forge.NativeRealm:  # its methods are the runner's protocol
        return
    if "__init__" in vars(cls) and cls not in BUILT_BY_FORGE:
        yield from parameters(name, cls.__init__)
    fields = (
        [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    )
    # What it inherits from a public class is pinned there.
    hidden = [base for base in cls.__mro__[1:] if base.__module__.startswith("forge.")]
    hidden = [base for base in hidden if base.__name__ not in forge.__all__]
    hidden += [forge.World] if forge.World in cls.__mro__ else []  # it came after `Survival`
    named = (name for one in (cls, *hidden) for name in (*vars(one), *attributes(one)))
    for member in {*fields, *named}:
        if not member.startswith("_"):
            value = getattr(cls, member, None)
            path = f"{name}.{member}"
            is_method = inspect.isfunction(value) or inspect.ismethod(value)
            yield from parameters(path, value) if is_method else [path]


def interface():
    walked = pkgutil.walk_packages(forge.__path__, "forge.")
    modules = ["forge", *(found.name for found in walked)]
    for package in map(importlib.import_module, modules):
        for short in getattr(package, "__all__", ()):
            name, value = f"{package.__name__}.{short}", getattr(package, short)
            yield name
            if inspect.isclass(value):
                yield from members(name, value)
            elif inspect.isfunction(value):
                yield from parameters(name, value)
    for command in COMMANDS:
        with contextlib.redirect_stdout(io.StringIO()) as shown, contextlib.suppress(SystemExit):
            importlib.import_module(f"forge.{command}").main(["--help"])
        for flag in re.findall(r"^  (--[\w-]+)", shown.getvalue(), re.M):
            yield f"forge {command} {flag}"


def test_the_public_interface_is_the_pinned_one():
    pinned, found = set(PINNED.read_text().splitlines()), set(interface())
    assert not pinned - found, "these were promised"
    assert not found - pinned, "pin these if they are meant to be public"


def test_an_underscore_name_stays_in_its_file_unless_the_roles_declare_it():
    source = Path(forge.__file__).parent
    declared = set(re.findall(r"\b_[a-z_]+", (source / "trinity/calls.py").read_text()))
    declared.add("_fields")  # a named tuple's
    strays = []
    for path in source.rglob("*.py"):
        if "ray_internals" not in path.parts:
            strays += [f"{path.name}: {name}" for name in borrowed_names(path) - declared]
    assert not strays


def borrowed_names(path):
    """The private names that a file reads or imports, and that other files of Forge define."""
    used = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            used.update(alias.name for alias in node.names)
        elif isinstance(node, ast.Attribute):
            used.add(node.attr)
    private = {name for name in used if name.startswith("_") and not name.endswith("__")}
    return (private - defined_in(path)) & defined_in(*Path(forge.__file__).parent.rglob("*.py"))


@functools.cache
def defined_in(*paths):
    names = set()
    for node in (node for path in paths for node in ast.walk(ast.parse(path.read_text()))):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            names.add(getattr(node, "attr", None) or getattr(node, "id", None))
    return names


@pytest.mark.parametrize(
    "path",
    [
        "learn.lesson:Batch",
        "trinity.agent:Agent",
        "trinity.agent:load",
        "trinity.native:Native",
        "trinity.smith:Blacksmith",
        "trinity.vector:VecEnv",
        "trinity.trinity:Trinity",
        "trinity.sword:Sword",
        "config:Config",
    ],
)
def test_a_public_name_is_still_found_where_the_first_release_defined_it(path):
    module, name = path.split(":")
    assert getattr(importlib.import_module(f"forge.{module}"), name) is getattr(forge, name)


if __name__ == "__main__":
    PINNED.write_text("\n".join(sorted(set(interface()))) + "\n")
