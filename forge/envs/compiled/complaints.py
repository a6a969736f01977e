"""Errors in a world's rules, told by the author's own line."""

import dis
import itertools
import linecache
import os
import re
import traceback
from pathlib import Path
from types import FunctionType, ModuleType

from forge.envs.compiled.faults import Stuck
from forge.envs.compiled.fields import Fields, every_name
from forge.envs.compiled.functions import Functions, Place, is_forges
from forge.envs.processes.watchdog import Hung
from forge.errors import EnvError, suggest

WITHOUT_COMPILING = "Set FORGE_COMPILE=0 to run the rules as plain Python"
_READ_ONLY = (
    "Constants never change, and survey and observe may not change the state or draw. "
    "Only they write w.obs, w.mask and w.global_state."
)
_HERE = str(Path(__file__).parent)


def refuse_other_generators(name: str, functions: Functions) -> None:
    """Numba would compile them, and the world would ignore its seed and its saved states."""
    for function, references in functions.references.items():
        for _, value, line in references:
            owner = getattr(value, "__self__", None) or value
            home = value.__name__ if isinstance(value, ModuleType) else type(owner).__module__
            if home == "random" or home.startswith("numpy.random"):
                raise EnvError(
                    f"{name} draws from a generator that is not its own, at "
                    f"{_place(function.__code__.co_filename, line)}\nUse w.random(), "
                    "w.randrange(n), w.uniform(a, b), w.gauss(mean, deviation) or w.shuffle(array)."
                )


def refuse_opaque_code(name: str, functions: Functions) -> None:
    """Its indices would go unchecked, and the cache would miss its edits."""
    for file, line in functions.opaque():
        raise EnvError(
            f"{name} uses compiled code that Forge cannot check, such as a jitclass or a cfunc, at "
            f"{_place(file, line)}\nWrite it as plain functions, and call them by their names."
        )


def refuse_results(name: str, rule: FunctionType) -> None:
    """An observation or a `done` that is returned, as in Gymnasium, would be lost."""
    code = rule.__code__
    for before, step in itertools.pairwise(dis.get_instructions(code)):
        source = step if step.opname == "RETURN_CONST" else before
        is_none = source.opname.endswith("_CONST") and source.argval is None
        if step.opname in ("RETURN_VALUE", "RETURN_CONST") and not is_none:
            if code.co_name == "<lambda>":
                return
            line = (step.positions and step.positions.lineno) or code.co_firstlineno
            raise EnvError(
                f"{name} returns a value, at {_place(code.co_filename, line)}\n"
                "Nothing reads it. Write into w.obs and w.reward, and end an episode with w.end()."
            )


def not_compiled(name: str, error: Exception, functions: Functions, fields: Fields) -> EnvError:
    """From numba's report, which nests a paragraph for each call on the way to the fault."""
    report = re.sub(r"\x1b\[[\d;]*m", "", str(error))
    files = {function.__code__.co_filename for function in functions.references}
    own = {os.path.abspath(file): file for file in files if not file.startswith(_HERE)}
    mentions = re.findall(r'File "(.+?)", line (\d+)|(?: at|bytecode at) (\S.*?) \((\d+)\)', report)
    places = [(os.path.abspath(a or c), int(b or d)) for a, b, c, d in mentions]
    # Some of numba-cuda's reports have no line, but the step that failed knows it.
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        if at := getattr(frame.f_locals.get("self"), "loc", None):
            places.append((os.path.abspath(at.filename), at.line))
    if undefined := re.search(r"name '(\w+)' is not defined", report):
        places[:0] = [(os.path.abspath(f), line) for f, line in functions.places_of(undefined[1])]
    place = next((f", at {_place(own[file], line)}" for file, line in places if file in own), ":")
    return EnvError(f"{name} cannot be compiled{place}\n{_reason(report, fields)}")


def places_in(error: BaseException) -> list[Place]:
    """The calls that an exception from plain Python went through, innermost first."""
    frames = reversed(traceback.extract_tb(error.__traceback__))
    return [Place(one.filename, one.lineno or 0, one.name) for one in frames]


def raised(name: str, error: BaseException, places: list[Place]) -> EnvError:
    """For an exception from running rules. `places` are the calls under way, innermost first."""
    hint = f" {_READ_ONLY}" if "read-only" in str(error) else ""
    what = "is stuck" if isinstance(error, Stuck | Hung) else f"raised {type(error).__name__}"
    said = re.sub(r"(?<=[^.?])$", ".", str(error))
    if isinstance(error, Hung):
        said = "It has not returned in time. If it is only slow, raise --seconds."
    return EnvError(f"{name} {what}{where(places)}\n{said}{hint}")


def where(places: list[Place]) -> str:
    """The rule and the innermost line, of the user's own code where any is under way."""
    own = [one for one in places if not one.file.startswith(_HERE)]
    own = [one for one in own if not is_forges(one.file)] or own
    own = [one for one in own if "site-packages" not in one.file] or own
    return f" in {own[-1].function}, at {_place(own[0].file, own[0].line)}" if own else ":"


def _place(file: str, line: int) -> str:
    return f"{file}, line {line}:\n    {linecache.getline(file, line).strip()}"


def _reason(report: str, fields: Fields) -> str:
    if unknown := re.search(
        r"(?:attribute '|setattr: \(w_\w+\)\.)(\w+)(?:' of type w_| =)", report
    ):
        known = [name for name in every_name(fields) if not name.startswith("forge_")]
        if unknown[1] in known:
            return f"w.{unknown[1]} cannot take this value. To fill an array, assign to [:]."
        return f"'{unknown[1]}' was not declared.{suggest(unknown[1], known)}"
    if "read-only here" in report or re.search(r"setitem\(readonly|modify readonly", report):
        return _READ_ONLY
    if "Only accept returning of array" in report:
        return "On CUDA a rule cannot make an array or return one. Declare it as scratch."
    if "'breakpoint'" in report:
        return f"{WITHOUT_COMPILING}, where a breakpoint works."
    lines = [line.strip() for line in report.splitlines() if not line.startswith("Failed in ")]
    first = re.split(r"\n(?:File \"|During: |There are \d+ candidate)", "\n".join(lines))[0]
    said = re.sub(r"\bw_[0-9a-f]{16}\b", "w", " ".join(first.split()))[:600]
    return f"{said}\n{WITHOUT_COMPILING}, which may say more."
