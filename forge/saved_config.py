"""A config as JSON and back, with the user's classes and functions by import path.

Fields are at the top level. Keys that start with an underscore, as no field does, describe the
class. A value that JSON lacks is an object with a key that starts with `$`.
"""

import enum
import inspect
import math
from pathlib import Path, PurePath
from typing import Any, NoReturn, TypeVar

import numpy as np

from forge.config import BUDGETS, Config
from forge.errors import UsageError
from forge.importing import import_object, import_path, path_by_file, relocate, source_file
from forge.settings import KINDS, Computed, Setting

Value = TypeVar("Value")

_ONE_LAUNCH = ("resume", "init_from")


class Missing:
    """Stands for a value that was not saved or no longer imports. Calling it says what to do."""

    def __init__(self, field: str, reason: str, saved: Any, files: dict[str, str]) -> None:
        self.field, self.reason = field, reason
        self.saved, self.files = saved, files  # as they were, for saving it again

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UsageError(
            f"The run's '{self.field}' is not available: {self.reason}. "
            "Pass it again, in a config given as config= or --config. --config FILE.py:Class "
            "imports that file, so keep its training code under if __name__ == '__main__'."
        )

    def __repr__(self) -> str:
        return f"Missing({self.field!r})"


def need(value: Value) -> Value:
    """The value, or a UsageError if it is Missing or is a dict or list that holds one."""
    for missing in _lacks(value):
        missing()
    return value


def save_config(config: Config) -> dict[str, Any]:
    """Every field's resolved value, as strict JSON."""
    cls = type(config)
    lost = getattr(cls, "_stands_for", {})
    files = dict(lost.get("_files", {}))
    from_class = [name for name in lost.get("_from_class", []) if _lacks(getattr(config, name))]
    saved, own = {}, {}
    for name in dict.fromkeys([*cls.fields, *vars(config)]):
        value = getattr(config, name)
        kind = cls.fields[name].kind if name in cls.fields else object
        saved[name] = _encode(value, files)
        if kind is object and isinstance(value, str):  # it may be an import path
            files.update(source_file(value))
        if name not in Config.fields:
            own[name] = kind.__name__
        if _comes_with_class(cls, name, value):
            from_class.append(name)
    path = lost.get("_class", import_path(cls))
    files.update(source_file(path or ""))
    in_class = {name: _encode(_class_value(cls, name), {}) for name in saved}
    overridden = {
        name: value
        for name, value in in_class.items()
        if value not in (None, saved[name]) and name not in config._inherited
    }
    return {
        **saved,
        "_overridden": overridden,
        "_class": path,
        "_own_fields": own,
        "_from_class": from_class,
        "_files": files,
    }


def restore_config(saved: dict[str, Any], given: Config | None = None) -> Config:
    """The saved config, overlaid with the fields that `given` set."""
    cls = _saved_class(saved) if given is None or type(given) is Config else type(given)
    overrides = {**dict.fromkeys(_ONE_LAUNCH), **({} if given is None else vars(given))}
    # A class that is passed again must not undo the flags that overrode it, unless it was edited.
    for name, was in saved.get("_overridden", {}).items():
        inherited = given is not None and name in given._inherited
        if inherited and was == _encode(_class_value(cls, name), {}):
            del overrides[name]
    if any(name in overrides for name in BUDGETS):
        overrides = {**dict.fromkeys(BUDGETS), **overrides}
    config, files = cls.__new__(cls), saved.get("_files", {})
    Config.__init__(config)
    in_body = {
        name
        for base in cls.__mro__
        for name, value in vars(base).items()
        if not isinstance(value, Setting)
    }
    for name in [*Config.fields, *saved.get("_own_fields", {})]:
        if name not in saved or name in overrides:
            continue
        value = _decode(saved[name], name, files)
        if _lacks(value) and name in saved.get("_from_class", []) and name in in_body:
            continue  # a lambda or a method in the class's body came back with the class
        if isinstance(value, str) and name in cls.fields and cls.fields[name].kind is object:
            value = relocate(value, files)
        vars(config)[name] = value
    # If the class differs from these, it has been edited, since no flag overrode them.
    config._inherited = frozenset(vars(config).keys() - saved.get("_overridden", {}).keys())
    vars(config).update(overrides)
    return config


def unapplied_edits(config: Config) -> list[str]:
    """The numbers and switches that a restored config has as saved, not as its class has them."""
    in_class = {name: _class_value(type(config), name) for name in sorted(config._inherited)}
    return [
        name
        for name, value in in_class.items()
        if isinstance(value, int | float) and value != getattr(config, name)
    ]


def differences(saved: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """The fields in which two saved configs differ. Two paths to the same code do not."""
    return [
        name
        for name in now
        if name in saved
        and not name.startswith("_")
        and saved[name] != now[name]
        and _by_file(saved[name], saved.get("_files", {})) != _by_file(now[name], now["_files"])
    ]


def _by_file(record: Any, files: dict[str, str]) -> Any:
    if isinstance(record, dict):
        return {key: _by_file(item, files) for key, item in record.items()}
    if isinstance(record, list):
        return [_by_file(item, files) for item in record]
    return path_by_file(record, files) if isinstance(record, str) else record


def _comes_with_class(cls: type, name: str, value: Any) -> bool:
    """Whether the value is the one in the class's body, rather than a default or a keyword."""
    in_body = inspect.getattr_static(cls, name, None)
    if in_body is None or isinstance(in_body, Setting):
        return False
    if isinstance(in_body, Computed) or getattr(value, "__func__", None) is in_body:
        return True
    return _encode(getattr(cls, name), {}) == _encode(value, {})


def _class_value(cls: type[Config], name: str) -> Any:
    """What a subclass's body sets a field to, or None."""
    in_body = not isinstance(inspect.getattr_static(cls, name, None), Setting)
    return getattr(cls, name, None) if in_body else None


def _lacks(value: Any) -> list[Missing]:
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [missing for item in items for missing in _lacks(item)]
    return [value] if isinstance(value, Missing) else []


def _saved_class(saved: dict[str, Any]) -> type[Config]:
    path = saved.get("_class")
    found = path and _decode({"$import": path}, "class", saved.get("_files", {}))
    if isinstance(found, type) and issubclass(found, Config):
        return found
    return type(_stand_in(saved))


def _stand_in(saved: dict[str, Any]) -> Config:
    """An instance of a class that has a lost class's own fields, and is saved as that class."""
    body = {"_stands_for": saved, "__reduce__": lambda self: (_stand_in, (saved,), vars(self))}
    cls: Any = type("SavedConfig", (Config,), body)
    for name, kind in saved.get("_own_fields", {}).items():
        cls.fields[name] = Setting(KINDS[kind], None, "a field of the saved config")
        setattr(cls, name, cls.fields[name])
    return cls()


def _encode(value: Any, files: dict[str, str]) -> Any:
    """The value as JSON. The files that its imports come from are added to `files`."""
    if isinstance(value, Missing):
        files.update(value.files)
        return value.saved
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = value.item()
    if isinstance(value, enum.Enum) and (path := import_path(type(value))):
        files.update(source_file(path))
        return {"$import": f"{path}.{value.name}"}
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [_encode(item, files) for item in value]
    if type(value) is tuple:
        return {"$tuple": _encode(list(value), files)}
    if isinstance(value, dict):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: _encode(item, files) for key, item in value.items()}
        return {"$items": _encode([list(pair) for pair in value.items()], files)}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufU":
        items = _encode(value.ravel().tolist(), files)
        return {"$array": items, "dtype": value.dtype.str, "shape": list(value.shape)}
    if isinstance(value, PurePath):
        return {"$path": str(value)}
    if path := import_path(value):
        files.update(source_file(path))
        return {"$import": path}
    if hasattr(type(value), "_saved_as"):
        cls, kwargs = value._saved_as()
        return {"$instance": _encode(cls, files), "kwargs": _encode(kwargs, files)}
    return {"$unsaved": getattr(value, "__qualname__", f"a {type(value).__name__} object")}


def _decode(record: Any, field: str, files: dict[str, str]) -> Any:
    def decode(inner: Any) -> Any:
        return _decode(inner, field, files)

    def missing(reason: str) -> Missing:
        return Missing(field, reason.rstrip("."), record, files)

    match record:
        case list():
            return [decode(item) for item in record]
        case {"$float": text}:
            return float(text)
        case {"$tuple": items}:
            return tuple(decode(items))
        case {"$items": pairs}:
            return dict(decode(pairs))
        case {"$array": items, "dtype": dtype, "shape": shape}:
            return np.array(decode(items), dtype).reshape(shape)
        case {"$path": path}:
            return Path(path)
        case {"$unsaved": name}:
            return missing(f"{name} has no import path (a lambda, say, or part of a script)")
        case {"$import": path}:
            try:
                return import_object(relocate(path, files))
            except Exception as error:  # whoever needs the value gets the error
                return missing(f"{path} does not import ({type(error).__name__}: {error})")
        case {"$instance": maker, "kwargs": kwargs}:
            cls = decode(maker)
            if isinstance(cls, Missing):
                return missing(cls.reason)
            kwargs = decode(kwargs)
            try:
                return cls(**kwargs)
            except Exception as error:
                lost = [value.reason for value in kwargs.values() if isinstance(value, Missing)]
                return missing(lost[0] if lost else f"{cls.__name__} cannot be built ({error})")
        case dict():
            return {key: decode(item) for key, item in record.items()}
    return record
