"""Stable-Baselines3's PPO: its throughput, and the time of one `predict`."""

import time
import timeit
from typing import Any

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from benchmarks.peers.job import Job, Result, throughput, versions
from benchmarks.workloads import EVALUATION_EPISODES, WORKLOADS, Workload

VERSIONS = versions("stable-baselines3", "torch", "gymnasium")

_ACTIVATIONS = {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU}
_SECONDS = 3.0  # a workload's whole budget would take SB3 minutes


def make_model(
    job: Job, env: str | VecEnv, n_envs: int, *, normalize: bool = False, **settings: Any
) -> PPO:
    """PPO with the two switches that make it faster and leave its arithmetic as it is."""
    torch.set_num_threads(job.cores)
    torch.distributions.Distribution.set_default_validate_args(False)
    adam = {"eps": 1e-5, "fused": True}  # eps is SB3's default, which any other option displaces
    policy_kwargs = {"optimizer_kwargs": adam, **settings.pop("policy_kwargs", {})}
    envs = make_vec_env(env, n_envs, seed=job.seed) if isinstance(env, str) else env
    if normalize:
        envs = VecNormalize(envs, gamma=settings["gamma"])
    return PPO(
        "MlpPolicy", envs, policy_kwargs=policy_kwargs, seed=job.seed, device="cpu", **settings
    )


def mean_return(model: PPO, env_id: str, seed: int, *, deterministic: bool) -> float:
    """The mean return of a model that takes raw observations."""
    envs = make_vec_env(env_id, EVALUATION_EPISODES, seed=seed)
    returns, _ = evaluate_policy(
        model, envs, EVALUATION_EPISODES, deterministic=deterministic, return_episode_rewards=True
    )
    return float(torch.tensor(returns).mean())


def _workload_model(job: Job, workload: Workload) -> PPO:
    return make_model(
        job,
        workload.env_id,
        workload.num_envs,
        n_steps=workload.num_steps,
        batch_size=workload.minibatch_size,
        n_epochs=workload.epochs,
        learning_rate=workload.lr,
        gamma=workload.gamma,
        gae_lambda=workload.gae_lambda,
        policy_kwargs={
            "net_arch": list(workload.hidden),  # builds separate actor and critic networks
            "activation_fn": _ACTIVATIONS[workload.activation],
        },
    )


def train(job: Job) -> Result:
    """Train for `job.steps`, or else for a few seconds."""
    workload = WORKLOADS[job.name]
    _workload_model(job, workload).learn(workload.batch_size)  # pays for torch's lazy set-up
    model = _workload_model(job, workload)
    model.learn(0)  # resets the environments
    start = time.perf_counter()
    if job.steps:
        model.learn(job.steps, reset_num_timesteps=False)
    else:
        while time.perf_counter() - start < _SECONDS:
            model.learn(workload.batch_size, reset_num_timesteps=False)
    return {
        **throughput(model.num_timesteps, time.perf_counter() - start),
        "mean_return": mean_return(model, workload.env_id, job.seed, deterministic=False),
        "versions": VERSIONS,
    }


def time_predict(job: Job) -> Result:
    """Seconds for one deterministic `predict` on one observation, with ppo-small's policy."""
    model = _workload_model(job, WORKLOADS["ppo-small"])
    obs = model.observation_space.sample()
    calls = 2000
    times = timeit.repeat(lambda: model.predict(obs, deterministic=True), number=calls, repeat=10)
    return {"seconds": min(times) / calls, "versions": VERSIONS}
