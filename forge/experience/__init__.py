"""Experience: rollouts, returns, minibatches, the replay buffer and life statistics."""
