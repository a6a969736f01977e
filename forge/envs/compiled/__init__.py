"""Worlds whose rules are plain functions, and what compiles them for the CPU and for CUDA."""
