"""Tournaments: which of several policies does best when they share a world."""

from forge.arena.standings import tournament

__all__ = ["tournament"]
