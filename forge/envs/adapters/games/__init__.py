"""One face, `Game`, for every interface that an environment may have. A file for each."""

from forge.envs.adapters.games.game import Report as Report
from forge.envs.adapters.games.single import GymGame as GymGame
