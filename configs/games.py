"""Gymnasium and PettingZoo tasks. All but the first three need the `games` extra."""

from forge import Config


class CartPole(Config):
    env = "gym:CartPole-v1"
    steps = anneal_steps = 200_000


class CartPoleEvolution(Config):
    env = "gym:CartPole-v1"
    algorithm = "es"
    envs = 32
    horizon = 500
    hidden = 16
    lr = 0.05
    updates = 30


class Pendulum(Config):
    env = "gym:Pendulum-v1"
    gamma = 0.9
    lr = 2e-3
    entropy = 0.0
    steps = anneal_steps = 250_000


class Spread(Config):
    env = "pettingzoo:mpe2/simple_spread_v4"
    env_kwargs = {"N": 3, "max_cycles": 25}
    horizon = 50
    gamma = 0.9
    gae_lambda = 0.8
    lr = 3e-3
    anneal_steps = 1_000_000
    seconds = 120


class Battle(Config):
    env = "pettingzoo:magent2/battle_v4"
    env_kwargs = {"max_cycles": 300}
    envs = 4
    horizon = 16
    epochs = 1
    gamma = 0.95
    entropy = 0.01
    filter_observations = False
    steps = 3_000_000


class TicTacToe(Config):
    env = "pettingzoo:classic/tictactoe_v3"
    envs = 32
    horizon = 64
    hidden = 128
    entropy = 0.05
    lr = 2e-3
    steps = anneal_steps = 500_000
