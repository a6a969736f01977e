"""The Trinity that builds the policy, and the config that names the Trinity."""

from forge import Config, Policy, Spec, Trinity
from projekt.policy import AttentionPolicy


class AttentiveTrinity(Trinity):
    def build_policy(self, config: Config, spec: Spec) -> Policy:
        assert isinstance(config, Attentive)
        return AttentionPolicy(spec, config.hidden, config.token_size)


class Attentive(Config):
    combat = True  # as in configs.Chaos
    lr = 6e-3
    trinity = AttentiveTrinity
    token_size: int = 16  # a field of our own, and so a flag too
