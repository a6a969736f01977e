import importlib.util
import sys

import pytest

needs_supersuit = pytest.mark.skipif(
    sys.version_info >= (3, 13) and not importlib.util.find_spec("supersuit"),
    reason="the `envs` extra leaves SuperSuit out from Python 3.13 on",
)
