"""Save and restore one Gymnasium or PettingZoo environment, its wrappers included.

A snapshot is a nested value that may share the environment's arrays. `packing.pack` copies it
into a flat table, and `packing.unpack` gives a fresh one to restore.
"""

from typing import Any

import gymnasium

from forge.envs.adapters.packing import pack
from forge.envs.adapters.reach import layers
from forge.errors import EnvError

_LIBRARIES = ("gymnasium.", "pettingzoo.")
# The attributes that change as each of these libraries' classes runs.
_TASKS = {
    "AcrobotEnv": ("state",),
    "CartPoleEnv": ("state", "steps_beyond_terminated"),
    "Continuous_MountainCarEnv": ("state",),
    "MountainCarEnv": ("state",),
    "PendulumEnv": ("state", "last_u"),
}
_WRAPPERS = {
    "TimeLimit": ("_elapsed_steps",),
    "OrderEnforcing": ("_has_reset",),
    "OrderEnforcingWrapper": ("_has_reset", "_has_updated"),
    "TerminateIllegalWrapper": ("_prev_obs", "_prev_info", "_terminated"),
    "aec_to_parallel_wrapper": ("agents",),
    "AssertOutOfBoundsWrapper": (),
    "ClipAction": (),
    "ClipOutOfBoundsWrapper": (),
    "ClipReward": (),
    "FilterObservation": (),
    "FlattenObservation": (),
    "PassiveEnvChecker": (),
    "RescaleAction": (),
    "RescaleObservation": (),
}
_KNOWN = _TASKS | _WRAPPERS


def is_known(env: Any) -> bool:
    """Whether it is one of Gymnasium's classic control tasks, in the libraries' own wrappers."""
    return all(_attributes(layer) is not None for layer in layers(env))


def why_not_saved(env: Any, extra: Any = None) -> str | None:
    """Why an environment that has been reset cannot be saved along with `extra`, or None."""
    try:
        pack([capture(env), extra])
    except EnvError as error:
        return str(error)
    except Exception as error:  # Training does not need a working get_state.
        return f"get_state raised {error!r}."
    return None


def capture(env: Any) -> dict[str, Any]:
    """Everything that decides the environment's future."""
    stack = layers(env)
    saver = _saving_layer(stack)
    # A get_state often forgets the generator that Gymnasium provides.
    generator = stack[-1]._np_random if isinstance(env, gymnasium.Env) else None
    return {
        "identity": _identity(stack),
        "own": None if saver is None else saver.get_state(),
        "layers": [
            {name: vars(layer)[name] for name in _attributes(layer) or () if name in vars(layer)}
            for layer in stack
        ],
        "generator": None if generator is None else generator.bit_generator.state,
    }


def restore(env: Any, snapshot: Any) -> None:
    """Put a snapshot into an environment of the same kind that has been reset at least once."""
    stack = layers(env)
    found = snapshot.get("identity") if isinstance(snapshot, dict) else None
    if found != _identity(stack):
        raise EnvError(
            f"The state comes from another environment: {found}, not {_identity(stack)}."
        )
    if (saver := _saving_layer(stack)) is not None:
        saver.set_state(snapshot["own"])
    for layer, attributes in zip(stack, snapshot["layers"], strict=True):
        vars(layer).update(attributes)
    if snapshot["generator"] is not None:
        stack[-1].np_random.bit_generator.state = snapshot["generator"]


def _saving_layer(stack: list[Any]) -> Any:
    """The outermost layer with the two methods, which answers for all that it wraps."""
    for layer in stack:
        # Looked up on the class, because PettingZoo's wrappers forward attributes.
        if all(callable(getattr(type(layer), name, None)) for name in ("get_state", "set_state")):
            return layer
        if _attributes(layer) is None:
            if layer is stack[-1]:
                name = getattr(layer, "metadata", {}).get("name", type(layer).__name__)
                raise EnvError(f"{name} has no get_state() and set_state().")
            raise EnvError(
                f"The wrapper {type(layer).__name__} may hold state of its own, "
                "and has no get_state() and set_state()."
            )
    return None


def _attributes(layer: Any) -> tuple[str, ...] | None:
    kind = type(layer)
    return _KNOWN.get(kind.__name__) if kind.__module__.startswith(_LIBRARIES) else None


def _identity(stack: list[Any]) -> str:
    """The classes and, where Gymnasium recorded them, the plain keywords."""
    keywords = getattr(getattr(stack[-1], "spec", None), "kwargs", {})
    plain = [
        f"{name}={value!r}"
        for name, value in sorted(keywords.items())
        if name != "render_mode" and isinstance(value, int | float | str)
    ]
    return " ".join([*(type(layer).__name__ for layer in reversed(stack)), *plain])
