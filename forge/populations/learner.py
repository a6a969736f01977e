from forge.populations.optimisers import Learner  # noqa: F401
