"""Worlds whose rules are plain functions. docs/compiled-worlds.md follows a rule to its kernel."""
