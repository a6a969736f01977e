"""Tuned configs, one per task: `python -m forge.train --config configs.Chaos`."""

from configs.games import Battle, CartPole, CartPoleEvolution, Hopper, Pendulum, Spread, TicTacToe
from configs.survival import Chaos, LargeGPU, Law, Original

__all__ = [
    "Battle",
    "CartPole",
    "CartPoleEvolution",
    "Chaos",
    "Hopper",
    "LargeGPU",
    "Law",
    "Original",
    "Pendulum",
    "Spread",
    "TicTacToe",
]
