"""Training on one device: the roles' jobs for worlds that are tensors, in fixed shapes."""
