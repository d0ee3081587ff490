"""What the tuned JAX peers share: the whole training loop compiled, and a device for each core."""

from abc import ABC, abstractmethod
from functools import partial
from itertools import pairwise
from typing import Any

import gymnax
import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from rejax.evaluate import evaluate

from benchmarks.peers.jax_timing import time_compiled
from benchmarks.peers.job import Job, Result, throughput, versions
from benchmarks.workloads import EVALUATION_EPISODES, WORKLOADS, Workload

Layers = list[tuple[jax.Array, jax.Array]]
Networks = list[Layers]  # the actor, then any critic

AXIS = "cores"


class Agent(ABC):
    """One device's share of a workload with discrete actions."""

    def __init__(self, workload: Workload, devices: int) -> None:
        self.workload = workload
        self.num_envs = workload.num_envs // devices
        self.env, self.env_params = gymnax.make(workload.env_id)
        self.optimizer = optax.adam(workload.lr)

    def initial_layers(self, key: jax.Array, outputs: int) -> Layers:
        (features,) = self.env.observation_space(self.env_params).shape
        shapes = list(pairwise([features, *self.workload.hidden, outputs]))
        draw = jax.nn.initializers.lecun_normal()
        keys = jax.random.split(key, len(shapes))
        return [(draw(k, s), jnp.zeros(s[1])) for k, s in zip(keys, shapes, strict=True)]

    def initial_networks(self, key: jax.Array) -> Networks:
        return [self.initial_layers(key, self.env.num_actions)]

    def forward(self, layers: Layers, x: jax.Array) -> jax.Array:
        for weights, bias in layers[:-1]:
            x = getattr(jax.nn, self.workload.activation)(x @ weights + bias)
        weights, bias = layers[-1]
        return x @ weights + bias

    def act(self, actor: Layers, obs: jax.Array, key: jax.Array) -> jax.Array:
        return jax.random.categorical(key, self.forward(actor, obs))

    def log_prob(self, logits: jax.Array, actions: jax.Array) -> jax.Array:
        # A one-hot product, because the gradient of a gather is a slow scatter.
        return (jax.nn.log_softmax(logits) * jax.nn.one_hot(actions, self.env.num_actions)).sum(-1)

    def reset(self, key: jax.Array) -> Any:
        keys = jax.random.split(key, self.num_envs)
        return jax.vmap(self.env.reset, (0, None))(keys, self.env_params)

    def step(self, envs: Any, actions: jax.Array, key: jax.Array) -> tuple[Any, Any, Any]:
        """The environments as (observations, states), the rewards, and where episodes ended."""
        obs, state, rewards, dones, _ = jax.vmap(self.env.step, (0, 0, 0, None))(
            jax.random.split(key, self.num_envs), envs[1], actions, self.env_params
        )
        return (obs, state), rewards, dones

    def descend(self, networks: Networks, moments: Any, gradient: Networks) -> tuple[Any, Any]:
        """One step of the optimiser, along the mean of the devices' gradients."""
        flat, unflatten = ravel_pytree(gradient)  # one exchange, not one for each array
        updates, moments = self.optimizer.update(unflatten(jax.lax.pmean(flat, AXIS)), moments)
        return optax.apply_updates(networks, updates), moments

    @abstractmethod
    def iterate(self, networks: Networks, moments: Any, envs: Any, key: jax.Array) -> Any:
        """Collects a window and learns from it. Returns the first three arguments, updated."""

    def train(self, networks: Networks, key: jax.Array, iterations: int) -> Networks:
        reset_key, loop_key = jax.random.split(jax.random.fold_in(key, jax.lax.axis_index(AXIS)))
        (networks, _, _), _ = jax.lax.scan(
            lambda carry, key: (self.iterate(*carry, key), None),
            (networks, self.optimizer.init(networks), self.reset(reset_key)),
            jax.random.split(loop_key, iterations),
        )
        return networks


def measure(kind: type[Agent], job: Job) -> Result:
    """Train on the job's workload, and score the actor in gymnax's environment."""
    workload = WORKLOADS[job.name]
    devices = max(n for n in range(1, job.cores + 1) if workload.num_envs % n == 0)
    jax.config.update("jax_num_cpu_devices", devices)
    agent, iterations = kind(workload, devices), workload.iterations(job.steps)
    mesh, whole = jax.sharding.Mesh(jax.devices(), AXIS), jax.sharding.PartitionSpec()
    train = jax.shard_map(
        partial(agent.train, iterations=iterations),
        mesh=mesh,
        in_specs=whole,
        out_specs=whole,
        check_vma=False,
    )
    init_key, train_key, evaluation_key = jax.random.split(jax.random.key(job.seed), 3)
    networks, seconds = time_compiled(train, agent.initial_networks(init_key), train_key)
    act = partial(agent.act, jax.device_get(networks[0]))
    _, returns = evaluate(act, evaluation_key, agent.env, agent.env_params, EVALUATION_EPISODES)
    return {
        **throughput(iterations * workload.batch_size, seconds),
        "mean_return": float(returns.mean()),
        "versions": versions("jax", "gymnax", "optax"),
    }
