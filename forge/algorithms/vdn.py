"""Value decomposition networks (Sunehag et al., 2017): a side's Q is the sum of its agents'."""

from forge.algorithms.iql import IQL


class VDN(IQL):
    """Value decomposition: the summed Q of a side's agents is fitted to the side's return.

    The target bootstraps from those of them that live on. So an agent that dies adds nothing more,
    while its last action is still credited with the others' future. A newborn does not count, and
    neither does a frozen or scripted agent, though its rewards do.

    Only agents that act at the same tick are mixed. Once a member has rested while its mate acted,
    as in a turn-based game, each has an equal part of its side's earnings.
    """

    learns_by = "side"
    has_mixer = True
    explore_steps = 100_000
    defaults = IQL.defaults | {"agent_index": True, "anneal_steps": None}
