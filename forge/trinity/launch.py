"""Everything that a training run decides before its first update."""

import logging
import math

import numpy as np
import torch

from forge.cluster import Cluster
from forge.config import Config
from forge.envs.base import Env
from forge.envs.source import EnvSource
from forge.errors import UsageError
from forge.learn import pbt
from forge.trinity import placement
from forge.trinity.cast import Cast
from forge.trinity.charter import Charter, Plot
from forge.trinity.fleet import Fleet
from forge.trinity.guests import with_guests
from forge.trinity.pantheon import Pantheon
from forge.trinity.players import groups_of
from forge.trinity.rapid import LearningGod
from forge.trinity.realm import NativeRealm
from forge.trinity.resume import Resume
from forge.trinity.trinity import trinity_of

LONGEST_WHOLE_LIFE = 1000

log = logging.getLogger(__name__)


class Launch:
    """Checks a config against one world and the machine, without starting anything.

    `cast` has the populations and the config as it was asked for. `playing` adds the guests.
    `config` is what the roles follow: it has no `auto` and no open realm count left.
    """

    def __init__(
        self,
        asked: Config,
        probe: Env,
        resume: Resume | None,
        cores: int,
        memory: int,
        remote_gpus: int | None,
    ) -> None:
        placement.fit_batch(asked, probe)
        if asked.critic == "joint":
            placement.refuse_oversized_critic(asked, probe, memory)
        trinity = trinity_of(asked)
        self._roles = trinity._role("god"), trinity._role("sword")
        trinity._warn_of_misspellings()
        self.cast = Cast.new(asked, probe)
        if not any(player.learns for player in self.cast.players):
            raise UsageError("Every population is frozen or scripted. Leave one to learn.")
        if len(self.cast.players) > asked.envs * len(probe.agents):
            raise UsageError("There are more populations than agents in all worlds. Raise envs.")
        if resume is None:
            self.cast.take_initial_weights()
        else:
            resume.restore_models(self.cast)
        self.playing = with_guests(self.cast, probe)
        self._groups = groups_of(self.playing.players, probe)

        self.config = config = asked.replace()
        if config.algorithm == "lives":
            config.epochs = config.minibatches = config.gae_lambda = 1
            config.max_life = config.max_life or LONGEST_WHOLE_LIFE
        self.pantheon: Pantheon = trinity._role("pantheon")(config, self.playing.players)
        models = list(self.pantheon._models.values())
        sizes = placement.data_bytes(config, probe, models), sum(one.flat.nbytes for one in models)
        self.realms = config.realms = placement.count_realms(config, *sizes, cores, memory)
        gpus = torch.cuda.device_count() if remote_gpus is None else remote_gpus
        config.device = placement.choose_device(config, models, gpus)
        config.precision = placement.choose_precision(config, models)

        self._warn_of_surprises(probe)
        self.never_exact = None
        """Why no checkpoint of this run resumes bit for bit, if so."""
        if not probe.can_save:
            self.never_exact = probe.why_not_saved
        elif placement.learns_apart(config):
            self.never_exact = "the rollouts that were under way are not saved"

    def _warn_of_surprises(self, probe: Env) -> None:
        config, learners = self.config, self.pantheon._learners
        if config.recurrent and not any(one.model.state_size for one in learners.values()):
            log.warning("recurrent has no effect, because your policy has no state_size.")
        if config.pbt and not config.built_in:
            seats = self.cast.seats
            agent = np.arange(len(seats)) % len(probe.agents)
            for family in pbt.families(learners):
                if len({frozenset(agent[seats == index].tolist()) for index in family}) > 1:
                    log.warning(
                        f"pbt copies weights among {', '.join(learners[i].name for i in family)}, "
                        "which play different agents. That suits only a game that is the same "
                        "for all of them."
                    )

    def found(self, source: EnvSource, cluster: Cluster) -> Fleet:
        """Start the disciples that the driver talks to: realms, or learning Gods."""
        config, cast = self.config, self.playing
        cluster._require(placement.workers(config, self.realms))
        charter = Charter(
            config, source, cluster, cast.players, cast.seats, self._groups, *self._roles
        )
        plots = Plot(0, config.envs, self.pantheon.updates).split(self.realms)
        sliver = placement.gpu_share(config)
        if not placement.learns_apart(config):
            gpus = 0 if config.topology == "sharded" else sliver
            return Fleet(NativeRealm, charter, [[plot] for plot in plots], gpus=gpus)
        shares = [plots[index :: config.gods] for index in range(config.gods)]
        card = 1 / math.ceil(config.gods / cluster.gpus) if sliver else 0
        return Fleet(LearningGod, charter, shares, patience=3, gpus=card)
