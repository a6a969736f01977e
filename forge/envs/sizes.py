"""The check that worlds fit in memory, which every command makes before it opens them."""

from forge.config.fields import Config, preset_of
from forge.config.values import found
from forge.errors import UsageError
from forge.machine import available_memory

_LEAST_WORLD_BYTES = 1000
_WRAPPED_WORLD_BYTES = 20_000
"""A small game in Python, with its generator, wrappers and spaces."""


def world_bytes(config: Config, is_wrapped: bool = False) -> float:
    """One world's memory, as far as it is known before the world is made."""
    own = preset_of(config).world_bytes
    least = _WRAPPED_WORLD_BYTES if is_wrapped else _LEAST_WORLD_BYTES
    return max(least, found(own)(config) if own else 0)


def refuse_oversized_worlds(name: str, worlds: int, each: float) -> None:
    needed = worlds * each
    if needed > 1e8 and needed > (memory := available_memory()):  # looking takes a millisecond
        subject = f"One world of '{name}' needs"
        settings = "agents, or the size in env_kwargs"
        if worlds > 1:
            subject, settings = f"{worlds:,} worlds of '{name}' need", f"envs, worlds, {settings}"
        raise UsageError(
            f"{subject} an estimated {needed / 1e9:.1f} GB of memory, and {memory / 1e9:.1f} GB "
            f"are available. Lower {settings}."
        )
