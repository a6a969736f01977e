"""Worlds whose rules are plain functions. To follow a rule to its kernel, read in this order:

- `world.py`: `declare` takes the rules and arrays. `reset` and `step` hand a task to a runner.
- `declaration.py`, `fields.py`: the arrays become the fields of `w`. A table holds their addresses
  and shapes, so other sizes need no compiling.
- `episodes.py`, `methods.py`: Forge's own rules, which are compiled with the user's.
- `functions.py`: the hash of each rule with its helpers and globals names the cached file.
- `native.py`: numba and numba-cuda learn the type of `w`.
- `checks.py`, `reporting.py`, `faults.py`: on the CPU, each index, divisor and store is checked.
- `cpu.py`, or `gpu.py` and `tensors.py`: the loop is compiled and run.
"""
