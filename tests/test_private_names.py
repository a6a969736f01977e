"""A name with an underscore is used in its own file only."""

import ast
import functools
from pathlib import Path

import forge


def test_an_underscore_name_stays_in_its_file():
    source = Path(forge.__file__).parent
    strays = []
    for path in source.rglob("*.py"):
        if "ray_internals" not in path.parts:
            strays += [f"{path.name}: {name}" for name in borrowed_names(path)]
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
    private.discard("_fields")  # public in a named tuple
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
