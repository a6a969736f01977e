"""Training on one device: the roles' jobs for worlds that are tensors, in fixed shapes.

A rollout has a row for every slot at every tick. From the second update on, a whole rollout is one
CUDA graph, a minibatch's gradients are another, and the optimiser's step is a third. Several cards
get a realm each, and the Pantheon sums their gradients on the host.

Unlike on the host, a recurrent policy's `bptt` windows start at fixed ticks and not at births, and
outliers in observations and rewards are not capped.
"""
