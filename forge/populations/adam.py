from forge.populations.optimisers import BETA1, BETA2, EPSILON, Adam  # noqa: F401
