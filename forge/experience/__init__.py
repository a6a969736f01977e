"""What lives did: rollouts, returns, minibatches, the replay and life statistics."""
