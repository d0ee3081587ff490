"""rejax's PPO, with the whole training loop compiled."""

from typing import Any

import jax
import jax.numpy as jnp
from rejax import PPO
from rejax.evaluate import evaluate

from benchmarks.peers.jax_timing import time_compiled
from benchmarks.peers.job import Job, Result, throughput, versions
from benchmarks.workloads import EVALUATION_EPISODES, WORKLOADS, Workload

_VERSIONS = versions("rejax", "gymnax", "jax")
_SEEDS = 32
_STEPS_PER_SEED = 32_768


def _make_ppo(workload: Workload, steps: int | None) -> Any:
    total = workload.iterations(steps) * workload.batch_size
    ppo = PPO.create(
        env=workload.env_id,
        agent_kwargs={"hidden_layer_sizes": workload.hidden, "activation": workload.activation},
        num_envs=workload.num_envs,
        num_steps=workload.num_steps,
        num_minibatches=workload.batch_size // (workload.minibatch_size or workload.batch_size),
        num_epochs=workload.epochs,
        learning_rate=workload.lr,
        gamma=workload.gamma,
        gae_lambda=workload.gae_lambda,
        ent_coef=0.0,
        total_timesteps=total,
        eval_freq=total,
        skip_initial_evaluation=True,
    )
    return ppo.replace(eval_callback=lambda *_: ())  # keeps evaluation out of the timed loop


def _mean_return(ppo: Any, state: Any) -> jax.Array:
    _, returns = evaluate(
        ppo.make_act(state),
        state.rng,
        ppo.env,
        ppo.env_params,
        EVALUATION_EPISODES,
        ppo.env_params.max_steps_in_episode,
    )
    return jnp.mean(returns)


def train(job: Job) -> Result:
    """Train one seed on a workload."""
    ppo = _make_ppo(WORKLOADS[job.name], job.steps)
    (state, _), seconds = time_compiled(ppo.train, jax.random.key(job.seed))
    return {
        **throughput(ppo.total_timesteps, seconds),
        "mean_return": float(_mean_return(ppo, state)),
        "versions": _VERSIONS,
    }


def train_many_seeds(job: Job) -> Result:
    """Train many seeds of ppo-small under one `vmap`, for `job.steps` each."""
    ppo = _make_ppo(WORKLOADS["ppo-small"], job.steps or _STEPS_PER_SEED)
    keys = jax.random.split(jax.random.key(job.seed), _SEEDS)
    (states, _), seconds = time_compiled(jax.vmap(ppo.train), keys)
    return {
        "seeds": _SEEDS,
        "steps_per_seed": ppo.total_timesteps,
        **throughput(_SEEDS * ppo.total_timesteps, seconds),
        "mean_return": float(jax.vmap(lambda state: _mean_return(ppo, state))(states).mean()),
        "versions": _VERSIONS,
    }
