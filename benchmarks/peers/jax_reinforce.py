"""REINFORCE in JAX on gymnax's environments."""

from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.peers.jax_agent import Agent, Networks, measure
from benchmarks.peers.job import Job, Result


class Reinforce(Agent):
    """Fixed windows, reward-to-go, and one Adam step for each window."""

    def collect(self, networks: Networks, envs: Any, key: jax.Array) -> tuple[Any, Any]:
        def step(envs: Any, key: jax.Array) -> tuple[Any, Any]:
            act_key, env_key = jax.random.split(key)
            actions = self.act(networks[0], envs[0], act_key)
            after, rewards, dones = self.step(envs, actions, env_key)
            return after, (envs[0], actions, rewards, dones)

        return jax.lax.scan(step, envs, jax.random.split(key, self.workload.num_steps))

    def loss(self, networks: Networks, obs: Any, actions: Any, returns: Any) -> jax.Array:
        return -jnp.mean(self.log_prob(self.forward(networks[0], obs), actions) * returns)

    def iterate(self, networks: Networks, moments: Any, envs: Any, key: jax.Array) -> Any:
        # One time step's activations stay in cache, and the whole window's do not.
        def add(later: Any, now: Any) -> tuple[Any, None]:
            (returns, total), (obs, actions, rewards, dones) = later, now
            returns = rewards + self.workload.gamma * jnp.where(dones, 0.0, returns)
            gradient = jax.grad(self.loss)(networks, obs, actions, returns)
            return (returns, jax.tree.map(jnp.add, total, gradient)), None

        envs, window = self.collect(networks, envs, key)
        zeros = jnp.zeros(self.num_envs), jax.tree.map(jnp.zeros_like, networks)
        (_, total), _ = jax.lax.scan(add, zeros, window, reverse=True)
        gradient = jax.tree.map(lambda g: g / self.workload.num_steps, total)
        return *self.descend(networks, moments, gradient), envs


def train(job: Job) -> Result:
    """Train one seed on a workload."""
    return measure(Reinforce, job)
