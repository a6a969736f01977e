"""Rollouts, and the mathematics that turns them into steps of the weights."""
