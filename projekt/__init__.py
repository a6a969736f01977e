"""A project to copy: its own policy for the combat world, on Forge's public interface alone.

python -m forge.train --config projekt.Attentive
"""

from projekt.config import Attentive, AttentiveTrinity

__all__ = ["Attentive", "AttentiveTrinity"]
