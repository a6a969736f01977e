"""Tuned configs, one per task: `python -m forge.train --config configs.Chaos`."""

from configs.games import Battle, CartPole, CartPoleEvolution, Pendulum, Spread, TicTacToe
from configs.survival import Chaos, Law, Original

__all__ = [
    "Battle",
    "CartPole",
    "CartPoleEvolution",
    "Chaos",
    "Law",
    "Original",
    "Pendulum",
    "Spread",
    "TicTacToe",
]
