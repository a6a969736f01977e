"""What the roles do with worlds that are tensors: the same jobs, in fixed shapes on one device."""
