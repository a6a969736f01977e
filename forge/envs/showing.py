"""What the viewer is shown of any environment: its scene, and the names of its actions.

A copy of Survival that has neither gets the original's, through the arrays that they share.
"""

from collections.abc import Mapping
from typing import Any

from forge.envs.base import Env, own_action_names, own_scene
from forge.envs.scenes.scene import Scene
from forge.envs.survival import picture


def scene_of(env: Env) -> Scene | None:
    """The scene of world 0."""
    scene = own_scene(env, 0)
    if scene is None and picture.is_survival(env):
        return picture.scene_of(env, 0)
    return scene


def action_names_of(env: Env, slot: int) -> Any:
    """A slot's own part of `Env.action_names`."""
    names = own_action_names(env, slot)
    if names is None and picture.is_survival(env):
        return picture.action_names(env)
    if isinstance(names, Mapping):
        owners = env.agent_name(slot), env.teams[env.team[slot]].name
        return next((names[owner] for owner in owners if owner in names), names)
    return names
