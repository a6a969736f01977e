"""Worlds whose rules are plain functions. See docs/guides/compiled-worlds.md."""
