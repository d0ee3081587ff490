"""PPO in JAX on gymnax's environments, for batches with many environments."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import optax

from benchmarks.peers.jax_agent import Agent, Networks, measure
from benchmarks.peers.job import Job, Result
from benchmarks.workloads import Workload

_PIECE = 1024  # samples


class _PPO(Agent):
    """Each device normalises its own advantages, and a minibatch is whole environments' windows."""

    def __init__(self, workload: Workload, devices: int) -> None:
        super().__init__(workload, devices)
        self.optimizer = optax.chain(optax.clip_by_global_norm(0.5), self.optimizer)

    def initial_networks(self, key: jax.Array) -> Networks:
        actor_key, critic_key = jax.random.split(key)
        return [*super().initial_networks(actor_key), self.initial_layers(critic_key, 1)]

    def values(self, networks: Networks, obs: jax.Array) -> jax.Array:
        return self.forward(networks[1], obs)[:, 0]

    def collect(self, networks: Networks, envs: Any, key: jax.Array) -> tuple[Any, Any]:
        def step(envs: Any, key: jax.Array) -> tuple[Any, Any]:
            act_key, env_key = jax.random.split(key)
            obs = envs[0]
            logits = self.forward(networks[0], obs)
            actions = jax.random.categorical(act_key, logits)
            envs, rewards, dones = self.step(envs, actions, env_key)
            taken = obs, actions, self.log_prob(logits, actions)
            return envs, (taken, (self.values(networks, obs), rewards, dones))

        def back(later: Any, now: Any) -> tuple[Any, jax.Array]:
            (advantages, next_values), (values, rewards, dones) = later, now
            ahead = jnp.where(dones, 0.0, next_values + self.workload.gae_lambda * advantages)
            advantages = rewards + self.workload.gamma * ahead - values
            return (advantages, values), advantages

        keys = jax.random.split(key, self.workload.num_steps)
        envs, (taken, paid) = jax.lax.scan(step, envs, keys)
        last = jnp.zeros(self.num_envs), self.values(networks, envs[0])
        _, advantages = jax.lax.scan(back, last, paid, reverse=True)
        normalised = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        return envs, (*taken, normalised, advantages + paid[0])

    def loss(self, networks: Networks, samples: Any) -> jax.Array:
        obs, actions, old_log_probs, advantages, targets = samples
        ratios = jnp.exp(self.log_prob(self.forward(networks[0], obs), actions) - old_log_probs)
        gains = jnp.minimum(ratios * advantages, ratios.clip(0.8, 1.2) * advantages)
        return jnp.mean(0.5 * (self.values(networks, obs) - targets) ** 2 - gains)

    def gradient(self, networks: Networks, batch: Any, chosen: jax.Array) -> Networks:
        """Of the loss on the chosen environments, in pieces whose activations stay in cache."""
        pieces = chosen.reshape(-1, math.gcd(len(chosen), _PIECE // self.workload.num_steps))

        def add(total: Networks, piece: jax.Array) -> tuple[Networks, None]:
            samples = [jax.lax.collapse(column[:, piece], 0, 2) for column in batch]
            return jax.tree.map(jnp.add, total, jax.grad(self.loss)(networks, samples)), None

        total, _ = jax.lax.scan(add, jax.tree.map(jnp.zeros_like, networks), pieces)
        return jax.tree.map(lambda g: g / len(pieces), total)

    def iterate(self, networks: Networks, moments: Any, envs: Any, key: jax.Array) -> Any:
        workload = self.workload
        collect_key, order_key = jax.random.split(key)
        envs, batch = self.collect(networks, envs, collect_key)

        def update(learner: Any, chosen: jax.Array) -> tuple[Any, None]:
            return self.descend(*learner, self.gradient(learner[0], batch, chosen)), None

        keys = jax.random.split(order_key, workload.epochs)
        orders = jax.vmap(lambda key: jax.random.permutation(key, self.num_envs))(keys)
        minibatches = workload.batch_size // (workload.minibatch_size or workload.batch_size)
        orders = orders.reshape(workload.epochs * minibatches, -1)
        return *jax.lax.scan(update, (networks, moments), orders)[0], envs


def train(job: Job) -> Result:
    """Train one seed on a workload."""
    return measure(_PPO, job)
