"""What a policy or an algorithm declares about its methods, and when a subclass loses that."""

from collections.abc import Iterable
from typing import Any


def definer(cls: type, name: str) -> type:
    """The class, among `cls` and its bases, whose body gives it that attribute."""
    return next(base for base in cls.__mro__ if name in vars(base))


def withdraw(cls: type, claim: str, hooks: Iterable[str], instead: Any) -> None:
    """Set `cls.claim` to `instead` if a subclass or a mixin overrides one of `hooks`.

    A class that overrides a hook may make the claim anew.
    """
    claimant = definer(cls, claim)
    if not all(issubclass(claimant, definer(cls, hook)) for hook in hooks):
        setattr(cls, claim, instead)
