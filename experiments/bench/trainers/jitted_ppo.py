"""PPO in JAX, with the network of Forge's general policy. An update is one compiled call.

Each device plays its own worlds, and gradients are averaged over the axis `CORES`. A row is one
agent of one world, and a rollout's arrays are [ticks, rows, ...].
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from forge.config import Config

CORES = "cores"
Layer = tuple[Array, Array]
Weights = dict[str, list[Layer]]


class Seen(NamedTuple):
    obs: Array
    central: Array
    """What only the critic sees."""
    legal: Array


class Tick(NamedTuple):
    seen: Seen
    action: Array
    log_prob: Array
    value: Array
    reward: Array
    ended: Array


class Play(NamedTuple):
    """What lasts from one tick to the next."""

    worlds: Any
    seen: Seen
    memory: Array
    earned: Array
    """The rewards of the episode so far."""


class Learner(NamedTuple):
    weights: Weights
    adam: Any
    play: Play
    key: Array


def begin(config: Config, game: Any, worlds: int, seed: Array) -> Learner:
    """Weights that are the same on every device, and `worlds` that are not."""
    for_weights, key = jax.random.split(jax.random.key(seed))
    for_worlds, key = jax.random.split(jax.random.fold_in(key, jax.lax.axis_index(CORES)))
    states, seen = jax.vmap(game.reset)(jax.random.split(for_worlds, worlds))
    seen = _merged(seen)
    keys, hidden = iter(jax.random.split(for_weights, 8)), config.hidden

    def layer(inputs: int, outputs: int, gain: float = 2**0.5) -> Layer:
        matrix = jax.nn.initializers.orthogonal(gain)(next(keys), (inputs, outputs))
        return matrix, jnp.zeros(outputs)

    def mlp(inputs: int, outputs: int, gain: float) -> list[Layer]:
        return [layer(inputs, hidden), layer(hidden, hidden), layer(hidden, outputs, gain)]

    (rows, width), remembered = seen.obs.shape, hidden * config.recurrent
    weights = {
        "actor": mlp(width + remembered, seen.legal.shape[1], 0.01),
        "critic": mlp(width + remembered + seen.central.shape[1], 1, 1.0),
    }
    if config.recurrent:
        weights["gru"] = [layer(width, 3 * hidden, 1.0), layer(hidden, 3 * hidden, 1.0)]
    play = Play(states, seen, jnp.zeros((rows, remembered)), jnp.zeros(rows))
    return Learner(weights, _adam(config).init(weights), play, key)


def update(config: Config, game: Any, learner: Learner) -> tuple[Learner, tuple[Array, Array]]:
    """Play and learn once. Also gives the sum and the number of the returns that were finished."""
    weights, adam, before, key = learner
    key, for_play, for_order = jax.random.split(key, 3)
    play, (ticks, returns) = jax.lax.scan(
        lambda play, key: _tick(config, game, weights, play, key),
        before,
        jax.random.split(for_play, config.horizon),
    )
    advantage = advantages(config, ticks, _act(config, weights, play)[1])
    batch, memory = (ticks, advantage), before.memory
    if not config.recurrent:  # rows need no order in time, so all of them are shuffled
        batch = jax.tree.map(lambda array: array[None], _merged(batch))
        memory = jnp.zeros((advantage.size, 0))

    def step(state: tuple[Weights, Any], rows: Array) -> tuple[tuple[Weights, Any], None]:
        weights, adam = state
        chosen = jax.tree.map(lambda array: array[:, rows], batch)
        gradient = jax.grad(_loss)(weights, config, memory[rows], *chosen)
        change, adam = _adam(config).update(jax.lax.pmean(gradient, CORES), adam)
        return (optax.apply_updates(weights, change), adam), None

    size = len(memory) // config.minibatches
    orders = [
        jax.random.permutation(one, len(memory))[: size * config.minibatches]
        for one in jax.random.split(for_order, config.epochs)
    ]
    (weights, adam), _ = jax.lax.scan(step, (weights, adam), jnp.stack(orders).reshape(-1, size))
    return Learner(weights, adam, play, key), (returns.sum(), ticks.ended.sum())


def advantages(config: Config, ticks: Tick, last_value: Array) -> Array:
    """GAE [ticks, rows]. A value after an episode's end must be in its last reward."""
    onward = config.gamma * ~ticks.ended
    errors = ticks.reward + onward * jnp.vstack([ticks.value[1:], last_value]) - ticks.value

    def back(later: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        return (now[0] + config.gae_lambda * now[1] * later,) * 2

    return jax.lax.scan(back, jnp.zeros_like(last_value), (errors, onward), reverse=True)[1]


def network(
    config: Config, weights: Weights, memory: Array, seen: Seen, ended: Array
) -> tuple[Array, Array, Array]:
    """Log-probabilities [ticks, rows, actions], values [ticks, rows], and the last memory."""
    features = seen.obs
    if config.recurrent:
        from_obs, from_memory = weights["gru"]

        def remember(memory: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
            new, own = jnp.split(now[0], 3, 1), jnp.split(_linear(from_memory, memory), 3, 1)
            reset, keep = jax.nn.sigmoid(new[0] + own[0]), jax.nn.sigmoid(new[1] + own[1])
            memory = keep * memory + (1 - keep) * jnp.tanh(new[2] + reset * own[2])
            return memory * ~now[1][:, None], memory

        memory, memories = jax.lax.scan(remember, memory, (_linear(from_obs, features), ended))
        features = jnp.concatenate([features, memories], 2)

    def mlp(layers: list[Layer], units: Array) -> Array:
        for layer in layers[:-1]:
            units = getattr(jax.nn, config.activation)(_linear(layer, units))
        return _linear(layers[-1], units)

    logits = jnp.where(seen.legal, mlp(weights["actor"], features), -1e9)
    value = mlp(weights["critic"], jnp.concatenate([features, seen.central], 2))
    return jax.nn.log_softmax(logits), value[..., 0], memory


def _act(config: Config, weights: Weights, play: Play) -> tuple[Array, Array, Array]:
    """`network` for a single tick."""
    seen, ended = jax.tree.map(lambda array: array[None], play.seen), jnp.zeros((1, 1), bool)
    log_probs, value, memory = network(config, weights, play.memory, seen, ended)
    return log_probs[0], value[0], memory


def _tick(
    config: Config, game: Any, weights: Weights, play: Play, key: Array
) -> tuple[Play, tuple[Tick, Array]]:
    log_probs, value, memory = _act(config, weights, play)
    worlds = len(value) // game.env.num_agents
    keys = jax.random.split(key, worlds + 1)
    action = jax.random.categorical(keys[0], log_probs)
    states, *results = jax.vmap(game.step)(keys[1:], play.worlds, action.reshape(worlds, -1))
    seen, reward, ended = _merged(results)
    earned = play.earned + reward
    if game.truncates:  # the last value stands in for the next, which saves a pass
        reward += config.gamma * value * ended
    tick = Tick(play.seen, action, _taken(log_probs, action), value, reward, ended)
    return Play(states, seen, memory * ~ended[:, None], earned * ~ended), (tick, earned * ended)


def _loss(weights: Weights, config: Config, memory: Array, ticks: Tick, advantage: Array) -> Array:
    log_probs, value, _ = network(config, weights, memory, ticks.seen, ticks.ended)
    value_loss = 0.5 * jnp.square(value - ticks.value - advantage).mean()
    advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
    ratio = jnp.exp(_taken(log_probs, ticks.action) - ticks.log_prob)
    gain = jnp.minimum(ratio * advantage, ratio.clip(1 - config.clip, 1 + config.clip) * advantage)
    entropy = -(jnp.exp(log_probs) * log_probs).sum(2).mean()
    return config.value_weight * value_loss - gain.mean() - config.entropy * entropy


def _adam(config: Config) -> optax.GradientTransformation:
    clip = optax.clip_by_global_norm(config.max_grad_norm)
    return optax.chain(clip, optax.adam(config.lr, eps=1e-5))


def _linear(layer: Layer, inputs: Array) -> Array:
    """As one product of two matrices, which XLA's CPU code does best."""
    outputs = inputs.reshape(-1, inputs.shape[-1]) @ layer[0] + layer[1]
    return outputs.reshape(*inputs.shape[:-1], -1)


def _taken(log_probs: Array, action: Array) -> Array:
    return (log_probs * jax.nn.one_hot(action, log_probs.shape[-1])).sum(-1)


def _merged(arrays: Any) -> Any:
    """Each array with its first two axes as one."""
    return jax.tree.map(lambda array: jax.lax.collapse(array, 0, 2), arrays)
