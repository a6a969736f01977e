from forge.populations.optimisers import optimiser_for  # noqa: F401
