"""REINFORCE in JAX on gymnax's environments, with the whole training loop compiled."""

from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import gymnax
import jax
import jax.numpy as jnp
import optax
from rejax.evaluate import evaluate

from benchmarks.peers.jax_timing import time_compiled
from benchmarks.peers.job import Job, Result, throughput, versions
from benchmarks.workloads import EVALUATION_EPISODES, WORKLOADS, Workload

Layers = list[tuple[jax.Array, jax.Array]]

_AXIS = "cores"


class _Reinforce:
    """Fixed windows, reward-to-go, and one Adam step for each window."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.env, self.env_params = gymnax.make(workload.env_id)
        self.optimizer = optax.adam(workload.lr)

    def initial_layers(self, key: jax.Array) -> Layers:
        (features,) = self.env.observation_space(self.env_params).shape
        shapes = list(pairwise([features, *self.workload.hidden, self.env.num_actions]))
        draw = jax.nn.initializers.lecun_normal()
        keys = jax.random.split(key, len(shapes))
        return [(draw(k, s), jnp.zeros(s[1])) for k, s in zip(keys, shapes, strict=True)]

    def logits(self, layers: Layers, x: jax.Array) -> jax.Array:
        for weights, bias in layers[:-1]:
            x = getattr(jax.nn, self.workload.activation)(x @ weights + bias)
        weights, bias = layers[-1]
        return x @ weights + bias

    def act(self, layers: Layers, obs: jax.Array, key: jax.Array) -> jax.Array:
        return jax.random.categorical(key, self.logits(layers, obs))

    def collect(self, layers: Layers, envs: Any, key: jax.Array) -> tuple[Any, Any]:
        def step(envs: Any, key: jax.Array) -> tuple[Any, Any]:
            obs, state = envs
            act_key, env_key = jax.random.split(key)
            actions = self.act(layers, obs, act_key)
            env_keys = jax.random.split(env_key, self.workload.num_envs)
            next_obs, state, rewards, dones, _ = jax.vmap(self.env.step, (0, 0, 0, None))(
                env_keys, state, actions, self.env_params
            )
            return (next_obs, state), (obs, actions, rewards, dones)

        return jax.lax.scan(step, envs, jax.random.split(key, self.workload.num_steps))

    def rewards_to_go(self, rewards: jax.Array, dones: jax.Array) -> jax.Array:
        def step(later: jax.Array, now: Any) -> tuple[jax.Array, jax.Array]:
            reward, done = now
            total = reward + self.workload.gamma * jnp.where(done, 0.0, later)
            return total, total

        return jax.lax.scan(step, jnp.zeros_like(rewards[0]), (rewards, dones), reverse=True)[1]

    def loss(self, layers: Layers, obs: Any, actions: Any, returns: Any) -> jax.Array:
        log_probs = jax.nn.log_softmax(self.logits(layers, obs))
        # A one-hot product, because the gradient of a gather is a slow scatter.
        chosen = (log_probs * jax.nn.one_hot(actions, self.env.num_actions)).sum(-1)
        return -jnp.mean(chosen * returns)

    def gradient(self, layers: Layers, *window: jax.Array) -> Any:
        return jax.grad(self.loss)(layers, *window)

    def iterate(self, carry: Any, key: jax.Array) -> tuple[Any, None]:
        layers, optimizer_state, envs = carry
        envs, (obs, actions, rewards, dones) = self.collect(layers, envs, key)
        gradient = self.gradient(layers, obs, actions, self.rewards_to_go(rewards, dones))
        updates, optimizer_state = self.optimizer.update(gradient, optimizer_state)
        return (optax.apply_updates(layers, updates), optimizer_state, envs), None

    def train(self, layers: Layers, key: jax.Array, iterations: int) -> Layers:
        reset_key, loop_key = jax.random.split(key)
        reset_keys = jax.random.split(reset_key, self.workload.num_envs)
        envs = jax.vmap(self.env.reset, (0, None))(reset_keys, self.env_params)
        carry = layers, self.optimizer.init(layers), envs
        (layers, _, _), _ = jax.lax.scan(
            self.iterate, carry, jax.random.split(loop_key, iterations)
        )
        return layers


class _TunedReinforce(_Reinforce):
    """The same update, with the environments shared out among devices."""

    def gradient(self, layers: Layers, *window: jax.Array) -> Any:
        # One time step's activations stay in cache, and the whole window's do not.
        def add(total: Any, step: Any) -> tuple[Any, None]:
            return jax.tree.map(jnp.add, total, jax.grad(self.loss)(layers, *step)), None

        total, _ = jax.lax.scan(add, jax.tree.map(jnp.zeros_like, layers), window)
        return jax.tree.map(lambda g: jax.lax.pmean(g, _AXIS) / self.workload.num_steps, total)

    def train(self, layers: Layers, key: jax.Array, iterations: int) -> Layers:
        train_alone = super().train

        def train_share(layers: Layers, key: jax.Array) -> Layers:
            own_key = jax.random.fold_in(key, jax.lax.axis_index(_AXIS))
            return train_alone(layers, own_key, iterations)

        mesh, whole = jax.sharding.Mesh(jax.devices(), _AXIS), jax.sharding.PartitionSpec()
        train_all = jax.shard_map(
            train_share, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False
        )
        return train_all(layers, key)


def _measure(agent: _Reinforce, job: Job) -> Result:
    workload = WORKLOADS[job.name]
    iterations = workload.iterations(job.steps)
    init_key, train_key, evaluation_key = jax.random.split(jax.random.key(job.seed), 3)
    layers, seconds = time_compiled(
        partial(agent.train, iterations=iterations), agent.initial_layers(init_key), train_key
    )
    _, returns = evaluate(
        partial(agent.act, jax.device_get(layers)),
        evaluation_key,
        agent.env,
        agent.env_params,
        EVALUATION_EPISODES,
    )
    return {
        **throughput(iterations * workload.batch_size, seconds),
        "mean_return": float(returns.mean()),
        "versions": versions("jax", "gymnax", "optax"),
    }


def train_plain(job: Job) -> Result:
    """The loop as it is usually written: one device, and `grad` of the whole window's loss."""
    return _measure(_Reinforce(WORKLOADS[job.name]), job)


def train_tuned(job: Job) -> Result:
    """The loop tuned for CPUs, with a device for each core."""
    workload = WORKLOADS[job.name]
    devices = max(n for n in range(1, job.cores + 1) if workload.num_envs % n == 0)
    jax.config.update("jax_num_cpu_devices", devices)
    return _measure(_TunedReinforce(replace(workload, num_envs=workload.num_envs // devices)), job)
