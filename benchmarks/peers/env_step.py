"""Batched environments stepped from Python, with no learning.

Each function imports its own library, so that one peer runs without the others installed.
"""

import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.peers.job import Job, Result, throughput, versions
from benchmarks.workloads import WORKLOADS

_WORKLOAD = WORKLOADS["env-step"]
_ACTION_BATCHES = 256
_MAX_SECONDS = 3.0  # the peers differ tenfold, and the slowest need not finish the budget


def random_actions(seed: int, dtype: type[np.integer[Any]]) -> list[NDArray[Any]]:
    """Drawn up front, to keep sampling out of the timing. Episodes end every 22 steps or so."""
    shape = _ACTION_BATCHES, _WORKLOAD.num_envs
    return list(np.random.default_rng(seed).integers(2, size=shape).astype(dtype))


def time_steps(job: Job, step: Callable[[Any], object], actions: Sequence[Any]) -> Result:
    """Time `step` over the batches of `actions`, taken in turn."""
    for batch in actions:  # compiles, and puts the episodes out of phase
        step(batch)
    calls = 0
    start = time.perf_counter()
    for batch in itertools.islice(itertools.cycle(actions), _WORKLOAD.iterations(job.steps)):
        step(batch)
        calls += 1
        if job.steps is None and time.perf_counter() - start > _MAX_SECONDS:
            break
    return throughput(calls * _WORKLOAD.num_envs, time.perf_counter() - start)


def step_gymnasium(job: Job) -> Result:
    """Gymnasium's CartPole written in NumPy across environments."""
    import gymnasium

    envs = gymnasium.make_vec(_WORKLOAD.env_id, _WORKLOAD.num_envs, "vector_entry_point")
    envs.reset(seed=job.seed)
    result = time_steps(job, envs.step, random_actions(job.seed, np.int64))
    return {**result, "versions": versions("gymnasium", "numpy")}


def step_envpool(job: Job) -> Result:
    """EnvPool in its synchronous mode, the one that a `VectorEnv` offers."""
    import envpool

    envs = envpool.make_gymnasium(
        _WORKLOAD.env_id, num_envs=_WORKLOAD.num_envs, num_threads=job.cores, seed=job.seed
    )
    envs.reset()
    result = time_steps(job, envs.step, random_actions(job.seed, np.int32))
    return {**result, "versions": versions("envpool")}


def step_gymnax(job: Job) -> Result:
    """One compiled call for each step, with actions and results left as JAX arrays."""
    import gymnax
    import jax

    jax.config.update("jax_cpu_enable_async_dispatch", False)  # each result is waited for anyway
    env, params = gymnax.make(_WORKLOAD.env_id)

    @jax.jit
    def advance(carry: Any, actions: jax.Array) -> tuple[Any, Any]:
        key, state = carry
        keys = jax.random.split(key, _WORKLOAD.num_envs + 1)
        obs, state, rewards, dones, _ = jax.vmap(env.step, (0, 0, 0, None))(
            keys[1:], state, actions, params
        )
        return (keys[0], state), (obs, rewards, dones)

    keys = jax.random.split(jax.random.PRNGKey(job.seed), _WORKLOAD.num_envs + 1)
    carry = keys[0], jax.vmap(env.reset, (0, None))(keys[1:], params)[1]

    def step(actions: jax.Array) -> None:
        nonlocal carry
        carry, (obs, _, _) = advance(carry, actions)
        obs.block_until_ready()

    result = time_steps(job, step, jax.device_put(random_actions(job.seed, np.int32)))
    return {**result, "versions": versions("gymnax", "jax")}
