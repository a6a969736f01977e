"""The messages for mistakes in a world's rules, each with the author's own line."""

import contextlib
import dis
import itertools
import linecache
import os
import re
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType, ModuleType

from forge.config.importing import is_installed
from forge.envs.compiled.faults import Stuck
from forge.envs.compiled.fields import Fields
from forge.envs.compiled.functions import Functions, Place, is_forges
from forge.envs.processes.watchdog import Hung
from forge.errors import EnvError, suggest

_READ_ONLY = (
    "Constants never change, and survey and observe may not change the state or draw. "
    "Only they write w.obs, w.mask and w.global_state."
)
_HERE = str(Path(__file__).parent)


def refuse_other_generators(name: str, functions: Functions) -> None:
    """Refuse `random` and `np.random`, which ignore the world's seed and its saved states."""
    for _, value, place in itertools.chain(*functions.references.values()):
        owner = getattr(value, "__self__", None) or value
        home = value.__name__ if isinstance(value, ModuleType) else type(owner).__module__
        if home == "random" or home.startswith("numpy.random"):
            raise EnvError(
                f"{name} draws from a generator that is not its own{_at(place)}\nUse w.random(), "
                "w.randrange(n), w.uniform(a, b), w.gauss(mean, deviation) or w.shuffle(array)."
            )


def refuse_opaque_code(name: str, functions: Functions) -> None:
    """Refuse code whose indices would go unchecked, and whose edits the cache would miss."""
    for place in functions.opaque():
        raise EnvError(
            f"{name} uses compiled code that Forge cannot check, such as a jitclass or a cfunc"
            f"{_at(place)}\nWrite it as plain functions, and call them by their names."
        )


def refuse_results(name: str, rule: FunctionType) -> None:
    """Refuse a rule that returns a value, as Gymnasium's methods do. It would be lost."""
    code = rule.__code__
    if code.co_name == "<lambda>":
        return
    for before, step in itertools.pairwise(dis.get_instructions(code)):
        source = step if step.opname == "RETURN_CONST" else before
        is_none = source.opname.endswith("_CONST") and source.argval is None
        if step.opname in ("RETURN_VALUE", "RETURN_CONST") and not is_none:
            line = (step.positions and step.positions.lineno) or code.co_firstlineno
            raise EnvError(
                f"{name} returns a value{_at(Place(code.co_filename, line))}\n"
                "Nothing reads it. Write into w.obs and w.reward, and end an episode with w.end()."
            )


@contextlib.contextmanager
def compiling(name: str, functions: Functions, fields: Fields, advice: str = "") -> Iterator[None]:
    """Turn numba's report of a failure, a paragraph for each call, into a line and a reason."""
    try:
        yield
    except Exception as error:
        report = re.sub(r"\x1b\[[\d;]*m", "", str(error))
        files = {function.__code__.co_filename for function in functions.references}
        own = {os.path.abspath(file): file for file in files if not file.startswith(_HERE)}
        where = ":"
        for file, line, _ in _suspects(error, report, functions):
            if os.path.abspath(file) in own:
                where = _at(Place(own[os.path.abspath(file)], line))
                break
        reason = _reason(report, fields)
        raise EnvError(f"{name} cannot be compiled{where}\n{reason}{advice}") from error


def places_in(error: BaseException) -> list[Place]:
    """The calls that an exception from plain Python went through, innermost first."""
    frames = reversed(traceback.extract_tb(error.__traceback__))
    return [Place(one.filename, one.lineno or 0, one.name) for one in frames]


def raised(name: str, error: BaseException, places: list[Place]) -> EnvError:
    """The error for an exception in a rule. `places` are the calls under way, innermost first."""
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
    own = [one for one in own if not is_installed(Path(one.file))] or own
    return f" in {own[-1].function}{_at(own[0])}" if own else ":"


def _at(place: Place) -> str:
    source = linecache.getline(place.file, place.line).strip()
    return f", at {place.file}, line {place.line}:\n    {source}"


def _suspects(error: Exception, report: str, functions: Functions) -> Iterator[Place]:
    """The lines that may have failed to compile, the likeliest first."""
    if undefined := re.search(r"name '(\w+)' is not defined", report):
        yield from functions.places_of(undefined[1])
    mentions = re.findall(r'File "(.+?)", line (\d+)| at (\S.*?) \((\d+)\)', report)
    yield from (Place(a or c, int(b or d)) for a, b, c, d in mentions)
    # Some of numba-cuda's reports have no line, but the step that failed knows it.
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        if at := getattr(frame.f_locals.get("self"), "loc", None):
            yield Place(at.filename, at.line)


def _names(fields: Fields) -> Iterator[str]:
    """All that a user may write after a dot."""
    public = {name: found for name, found in fields.items() if not name.startswith("forge_")}
    groups = (found for found in public.values() if isinstance(found, dict))
    return itertools.chain(public, *map(_names, groups))


def _reason(report: str, fields: Fields) -> str:
    if unknown := re.search(
        r"(?:attribute '|setattr: \(w_\w+\)\.)(\w+)(?:' of type w_| =)", report
    ):
        known = list(_names(fields))
        if unknown[1] in known:
            return f"w.{unknown[1]} cannot take this value. To fill an array, assign to [:]."
        return f"'{unknown[1]}' was not declared.{suggest(unknown[1], known)}"
    if "read-only here" in report or re.search(r"setitem\(readonly|modify readonly", report):
        return _READ_ONLY
    if "Only accept returning of array" in report:
        return "On CUDA a rule cannot make an array or return one. Declare it as scratch."
    lines = [line.strip() for line in report.splitlines() if not line.startswith("Failed in ")]
    first = re.split(r"\n(?:File \"|During: |There are \d+ candidate)", "\n".join(lines))[0]
    said = re.sub(r"\bw_[0-9a-f]{16}\b", "w", " ".join(first.split()))[:600]
    return f"{said}\nSet FORGE_COMPILE=0 to run the rules as plain Python, and to debug them."
