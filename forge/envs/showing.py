"""What the viewer is shown of any environment: its scene, and the names of its actions.

A copy of Survival that has neither gets the original's, through the arrays that they share.
"""

from typing import Any

from forge.envs.base import Env, names_of_actions
from forge.envs.scenes.scene import Scene
from forge.envs.survival import picture
from forge.errors import EnvError


def scene_of(env: Env) -> Scene | None:
    """The scene of world 0."""
    scene = env.scene(0)
    if not isinstance(scene, Scene | None):
        raise EnvError(f"scene() must give a forge.Scene, not a {type(scene).__name__}.")
    if scene is None:
        return picture.scene_of(env, 0) if picture.is_survival(env) else None
    scene.check(len(env.agents))
    return scene


def action_names_of(env: Env, slot: int) -> Any:
    """A slot's names, in one of the forms of `Env.action_names`."""
    names = names_of_actions(env, slot)
    return picture.action_names(env) if names is None and picture.is_survival(env) else names
