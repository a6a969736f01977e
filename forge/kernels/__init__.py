"""Compiled stand-ins for torch, behind one guard, and the launching of work on CUDA."""
