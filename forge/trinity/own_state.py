"""Finds the roles' own `state` dicts in the parts of a checkpoint."""

from collections.abc import Iterator
from typing import Any

from forge.runs import trees


def nearest_realm(realms: list[dict[str, Any]], world: int) -> dict[str, Any]:
    """The saved realm that had this world, or else the closest one."""
    earlier = [realm for realm in realms if realm["first_world"] <= world]
    return max(earlier, key=lambda realm: realm["first_world"]) if earlier else realms[0]


def drop_unsavable(parts: dict[str, Any]) -> list[str]:
    """Remove the entries that a checkpoint cannot hold, and name them."""
    dropped = []
    for role, state in _own_states(parts):
        for key in list(state):
            try:
                trees.to_json({key: state[key]}, {})
            except TypeError:
                del state[key]
                dropped.append(f"{role}.state[{key!r}]")
    return dropped


def _own_states(parts: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    yield "Native", parts["trainer"]["own"]
    yield "Pantheon", parts["trainer"]["pantheon"]["own"]
    for realm in parts.get("realms", []):
        yield "God", realm["god"]["own"]
        swords = [*realm["god"]["swords"], realm.get("learner")]
        yield from (("Sword", sword["own"]) for sword in swords if sword)
