"""A project to copy: its own policy for the combat world, on Forge's public interface alone.

python -m forge.train --config projekt.Attentive

The files besides `config` and `policy` are examples that each stand alone.
"""

from projekt.config import Attentive, AttentiveTrinity

__all__ = ["Attentive", "AttentiveTrinity"]
