"""REINFORCE in JAX, written for a linear policy on CartPole and for nothing else.

With so small a model, the time would go to gymnax's keys and layout. So each feature is an array of
its own, each environment has a xorshift stream, and the softmax of two actions is a sigmoid.
"""

from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.peers.jax_agent import Networks, measure
from benchmarks.peers.jax_reinforce import Reinforce
from benchmarks.peers.job import Job, Result


def _uniform(streams: jax.Array) -> tuple[jax.Array, jax.Array]:
    streams ^= streams << 13
    streams ^= streams >> 17
    streams ^= streams << 5
    return streams, (streams >> 8).astype(jnp.float32) * 2.0**-24


def _margin(networks: Networks, obs: Any) -> jax.Array:
    """The logit of pushing right, less that of pushing left."""
    [[(weights, bias)]] = networks
    return sum((weights[i, 1] - weights[i, 0]) * x for i, x in enumerate(obs)) + bias[1] - bias[0]


def _move(obs: Any, actions: jax.Array) -> list[jax.Array]:
    """CartPole-v1's equations, with its constants."""
    _, speed, angle, spin = obs
    sin, cos = jnp.sin(angle), jnp.cos(angle)
    push = (20 * (actions - 0.5) + 0.05 * spin * spin * sin) / 1.1
    turn = (9.8 * sin - cos * push) / (0.5 * (4 / 3 - 0.1 * cos * cos / 1.1))
    slopes = speed, push - 0.05 * turn * cos / 1.1, spin, turn
    return [value + 0.02 * slope for value, slope in zip(obs, slopes, strict=True)]


class _LinearReinforce(Reinforce):
    def reset(self, key: jax.Array) -> Any:
        obs_key, stream_key = jax.random.split(key)
        obs = list(jax.random.uniform(obs_key, (4, self.num_envs), minval=-0.05, maxval=0.05))
        streams = jax.random.bits(stream_key, (self.num_envs,)) | 1  # a zero would stay zero
        return obs, jnp.zeros(self.num_envs, jnp.int32), streams

    def collect(self, networks: Networks, envs: Any, key: jax.Array) -> tuple[Any, Any]:
        def step(envs: Any, _: None) -> tuple[Any, Any]:
            obs, ages, streams = envs
            streams, draws = _uniform(streams)
            actions = (draws < jax.nn.sigmoid(_margin(networks, obs))).astype(jnp.float32)
            after = _move(obs, actions)
            dones = (jnp.abs(after[0]) > 2.4) | (jnp.abs(after[2]) > 0.20944) | (ages >= 499)
            for i in range(len(after)):
                streams, draws = _uniform(streams)
                after[i] = jnp.where(dones, 0.1 * draws - 0.05, after[i])
            return (after, jnp.where(dones, 0, ages + 1), streams), (obs, actions, dones)

        envs, (obs, actions, dones) = jax.lax.scan(step, envs, length=self.workload.num_steps)
        return envs, (obs, actions, jnp.ones(self.workload.num_steps), dones)

    def loss(self, networks: Networks, obs: Any, actions: Any, returns: Any) -> jax.Array:
        """Not the loss itself, but it has the same gradient, and takes no logarithm."""
        margins = _margin(networks, obs)
        weights = jax.lax.stop_gradient(returns * (actions - jax.nn.sigmoid(margins)))
        return -jnp.mean(weights * margins)


def train(job: Job) -> Result:
    """Train one seed on a workload."""
    return measure(_LinearReinforce, job)
