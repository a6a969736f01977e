"""Gymnasium and PettingZoo tasks. Those of PettingZoo need the `games` extra."""

from forge import Config


class CartPole(Config):
    env = "gym:CartPole-v1"
    steps = anneal_steps = 150_000


class CartPoleEvolution(Config):
    env = "gym:CartPole-v1"
    algorithm = "es"
    envs = 32
    horizon = 500
    hidden = 16
    lr = 0.05
    updates = 25


class Pendulum(Config):
    env = "gym:Pendulum-v1"
    horizon = 64
    gamma = 0.95
    gae_lambda = 0.9
    lr = 3e-3
    entropy = 0.0
    steps = anneal_steps = 250_000


class Hopper(Config):
    """Few large steps, since each is a round trip to the realms. It needs the `mujoco` extra."""

    env = "gym:Hopper-v5"
    envs = 16
    horizon = 128
    hidden = 64
    epochs = 10
    minibatches = 4
    gamma = 0.99
    gae_lambda = 0.95
    lr = 1e-3
    entropy = 0.01  # to keep exploring after the first hop or two
    steps = anneal_steps = 1_000_000


class Spread(Config):
    env = "pettingzoo:mpe2/simple_spread_v4"
    env_kwargs = {"N": 3, "max_cycles": 25}
    horizon = 50
    gamma = 0.9
    gae_lambda = 0.8
    lr = 3e-3
    steps = anneal_steps = 500_000
    seconds = 120


class Battle(Config):
    """Red learns to hunt a random blue on a small map, where they meet often. It plays any map.

    Attacks are free in training: under the standard penalty, agents quit before they can aim.
    """

    env = "pettingzoo:magent2/battle_v4"
    env_kwargs = {"map_size": 20, "max_cycles": 100, "attack_penalty": 0}
    mapping = "team"
    per_population = {"blue": {"script": "random"}}
    envs = 16
    horizon = 16
    epochs = 1
    gamma = 0.95
    entropy = 0.02
    lr = 3e-3
    steps = anneal_steps = 1_000_000


class TicTacToe(Config):
    """Self-play. The large entropy weight keeps it ready for moves that it would not make."""

    env = "pettingzoo:classic/tictactoe_v3"
    envs = 32
    horizon = 64
    hidden = 128
    entropy = 0.15
    lr = 2e-3
    steps = anneal_steps = 400_000
