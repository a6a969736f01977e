"""The Trinity names the three roles and builds the policy."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from torch import nn

from forge.config import Config, algorithm_class, found, need, preset_of
from forge.errors import UsageError
from forge.models.general import GeneralPolicy
from forge.models.policy import Spec
from forge.trinity.god import God
from forge.trinity.pantheon import Pantheon
from forge.trinity.sword import Sword

_BASES = {"pantheon": Pantheon, "god": God, "sword": Sword}
_NETWORK = "hidden", "recurrent", "encode_entities", "activation"


class Trinity:
    """Names a run's `pantheon`, `god` and `sword` classes, and builds its policies.

    Subclass it, or pass the roles as keywords. `--policy` goes before its `build_policy`.
    """

    for_subclasses = "pantheon", "god", "sword", "build_policy"
    pantheon: type[Pantheon] = Pantheon
    god: type[God] = God
    sword: type[Sword] = Sword

    def __init__(
        self,
        pantheon: type[Pantheon] | None = None,
        god: type[God] | None = None,
        sword: type[Sword] | None = None,
    ) -> None:
        given = {"pantheon": pantheon, "god": god, "sword": sword}
        vars(self).update({role: cls for role, cls in given.items() if cls is not None})

    def build_policy(self, config: Config, spec: Spec) -> nn.Module:
        """A new policy for one population: by default the algorithm's, or else the world's."""
        build = algorithm_class(config.algorithm).policy_class or found(preset_of(config).policy)
        # Another's policy may have a keyword `activation` that means something else.
        more = {"activation": config.activation} if is_built_as_general(build) else {}
        more |= _taken(config, build, ["encode_entities"])
        return build(spec, config.hidden, config.recurrent, **more)

    def saved_form(self) -> tuple[type, dict[str, Any]]:
        """The class and keywords that rebuild this instance when a run is loaded.

        By default, the attributes that are named like a parameter of `__init__`."""
        named = inspect.signature(type(self)).parameters
        takes_all = any(one.kind is one.VAR_KEYWORD for one in named.values())
        kept = {*named, *(_BASES if takes_all else ())}
        return type(self), {name: value for name, value in vars(self).items() if name in kept}


def is_built_as_general(build: object) -> bool:
    """Whether it is `GeneralPolicy`, or a subclass that keeps its constructor."""
    return getattr(build, "__init__", None) is GeneralPolicy.__init__


def given_policy(config: Config, spec: Spec) -> nn.Module:
    """A new `config.policy`, with those settings of the network that it has keywords for."""
    build = found(config.policy)
    try:
        call = inspect.signature(build).bind(spec, **_taken(config, build, _NETWORK))
    except (TypeError, ValueError):
        raise UsageError(
            f"policy must be a subclass of forge.Policy that is built from a Spec, not {build!r}."
        ) from None
    return build(*call.args, **call.kwargs)


def _taken(config: Config, build: Callable[..., nn.Module], names: Sequence[str]) -> dict[str, Any]:
    takes = inspect.signature(build).parameters
    return {name: getattr(config, name) for name in names if name in takes}


def trinity_of(config: Config) -> Trinity:
    """The instance that `config.trinity` stands for."""
    given = found(config.trinity or Trinity)
    if isinstance(given, type) and issubclass(given, Trinity):
        given = given()
    if not isinstance(given, Trinity):
        raise UsageError(f"trinity must be a subclass or instance of forge.Trinity, not {given!r}.")
    return given


def role_of(trinity: Trinity, role: str) -> Any:
    """The class for "pantheon", "god" or "sword", checked."""
    cls, base = need(getattr(trinity, role)), _BASES[role]
    if not (isinstance(cls, type) and issubclass(cls, base)):
        raise UsageError(f"Trinity.{role} must be a subclass of forge.{base.__name__}: {cls!r}.")
    return cls
