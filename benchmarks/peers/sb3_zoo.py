"""Stable-Baselines3's PPO with the tuned settings of the RL Baselines3 Zoo."""

import time
from typing import Any

from numpy.typing import NDArray
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback

from benchmarks.peers.job import Job, Result, throughput
from benchmarks.peers.sb3_ppo import VERSIONS, make_model, mean_return
from benchmarks.target_check import TargetCheck, next_check
from benchmarks.workloads import CONTROL_HIDDEN, CONTROL_TASKS

# Values from hyperparams/ppo.yml in DLR-RM/rl-baselines3-zoo; the rest are SB3's defaults.
_SETTINGS: dict[str, dict[str, Any]] = {
    "CartPole-v1": {
        "budget": 100_000,
        "n_envs": 8,
        "n_steps": 32,
        "batch_size": 256,
        "n_epochs": 20,
        "gamma": 0.98,
        "gae_lambda": 0.8,
        "learning_rate": lambda remaining: 1e-3 * remaining,
        "clip_range": lambda remaining: 0.2 * remaining,
    },
    "Acrobot-v1": {
        "budget": 1_000_000,
        "n_envs": 16,
        "n_steps": 256,
        "n_epochs": 4,
        "gamma": 0.99,
        "gae_lambda": 0.94,
        "normalize": True,
    },
    "Pendulum-v1": {
        "budget": 100_000,
        "n_envs": 4,
        "n_steps": 1024,
        "n_epochs": 10,
        "gamma": 0.9,
        "gae_lambda": 0.95,
        "learning_rate": 1e-3,
        "use_sde": True,
        "sde_sample_freq": 4,
    },
    "MountainCar-v0": {
        "budget": 1_000_000,
        "n_envs": 16,
        "n_steps": 16,
        "n_epochs": 4,
        "gamma": 0.99,
        "gae_lambda": 0.98,
        "normalize": True,
    },
    "MountainCarContinuous-v0": {
        "budget": 20_000,
        "n_envs": 1,
        "n_steps": 8,
        "batch_size": 256,
        "n_epochs": 10,
        "gamma": 0.9999,
        "gae_lambda": 0.9,
        "learning_rate": 7.77e-5,
        "clip_range": 0.1,
        "ent_coef": 0.00429,
        "vf_coef": 0.19,
        "max_grad_norm": 5.0,
        "normalize": True,
        "use_sde": True,
        "policy_kwargs": {"log_std_init": -3.29, "ortho_init": False},
    },
    "LunarLander-v3": {  # listed there for v2
        "budget": 1_000_000,
        "n_envs": 16,
        "n_steps": 1024,
        "batch_size": 64,
        "n_epochs": 4,
        "gamma": 0.999,
        "gae_lambda": 0.98,
        "ent_coef": 0.01,
    },
}


class _StopAtTarget(BaseCallback):
    """Checks the policy between iterations, and keeps count of the time that this takes."""

    def __init__(self, check: TargetCheck) -> None:
        super().__init__()
        self.mean_return: float | None = None
        self.steps = 0
        self.evaluation_seconds = 0.0
        self._check = check

    def _act(self, obs: NDArray[Any]) -> NDArray[Any]:
        normalizer = self.model.get_vec_normalize_env()
        seen = normalizer.normalize_obs(obs) if normalizer else obs
        return self.model.predict(seen, deterministic=True)[0]

    def _evaluate(self) -> None:
        start = time.perf_counter()
        self.steps = self.model.num_timesteps
        self.mean_return = self._check(self._act)
        self.evaluation_seconds += time.perf_counter() - start

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps >= next_check(self.steps):
            self._evaluate()

    def _on_step(self) -> bool:
        return self.mean_return is None

    def _on_training_end(self) -> None:
        if self.mean_return is None:
            self._evaluate()


def _zoo_model(job: Job, env_id: str) -> tuple[PPO, int]:
    settings = dict(_SETTINGS[env_id])
    budget = settings.pop("budget")
    networks = {"net_arch": list(CONTROL_HIDDEN)}  # the Zoo's too, which leaves it at SB3's default
    settings["policy_kwargs"] = settings.get("policy_kwargs", {}) | networks
    return make_model(job, env_id, **settings), job.steps or budget


def time_to_target(job: Job) -> Result:
    """Training time until the target return is first reached, or else of the whole budget."""
    assert job.env is not None
    model, budget = _zoo_model(job, job.env)
    stop = _StopAtTarget(TargetCheck(CONTROL_TASKS[job.env], job.seed))
    start = time.perf_counter()
    model.learn(budget, callback=stop)
    seconds = time.perf_counter() - start - stop.evaluation_seconds
    return {
        "env": job.env,
        "reached": stop.mean_return is not None,
        **throughput(stop.steps, seconds),
        "mean_return": stop.mean_return,
        "versions": VERSIONS,
    }


def train_lunar_lander(job: Job) -> Result:
    """Wall time on an environment that runs in Python, and the deterministic return after it."""
    env_id = "LunarLander-v3"
    model, budget = _zoo_model(job, env_id)
    start = time.perf_counter()
    model.learn(budget)
    return {
        **throughput(model.num_timesteps, time.perf_counter() - start),
        "mean_return": mean_return(model, env_id, job.seed, deterministic=True),
        "versions": VERSIONS,
    }
