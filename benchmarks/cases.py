"""pgcore's side of the benchmarks: each case is something to call over and over."""

import itertools
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import pgcore
from benchmarks.peers.env_step import random_actions
from benchmarks.workloads import WORKLOADS, Workload
from pgcore.config import ALGORITHMS
from pgcore.presets import resolve_config

Call = Callable[[], object]
CARTPOLE = "CartPole-v1"
TABULAR_ENVS = ("ShortCorridor-v0", "FrozenLake8x8-v1", "Taxi-v4")


def workload_config(workload: Workload) -> pgcore.Config:
    names = "steps", "num_envs", "num_steps", "hidden", "activation", "lr", "gamma"
    settings = {name: getattr(workload, name) for name in names}
    if workload.algo == "reinforce":
        return pgcore.Reinforce(baseline="none", **settings)
    return pgcore.PPO(
        minibatch_size=workload.minibatch_size or workload.batch_size,
        epochs=workload.epochs,
        gae_lambda=workload.gae_lambda,
        normalize_obs=False,
        scale_rewards=False,
        **settings,
    )


def stepping(num_envs: int) -> Call:
    envs = pgcore.make_vec(CARTPOLE, num_envs)
    envs.reset(seed=0)
    actions = itertools.cycle([np.resize(a, num_envs) for a in random_actions(0, np.int64)])
    return lambda: envs.step(next(actions))


def workload_call(workload: Workload, threads: int | None = None) -> Call:
    """One iteration of a workload."""
    if workload.algo is None:
        return stepping(workload.num_envs)
    return pgcore.Trainer(workload.env_id, workload_config(workload), threads=threads).step


def algorithm_trainers() -> dict[str, Callable[[], pgcore.Trainer]]:
    """Each algorithm with its CartPole preset, and reinforce-linear on tabular problems."""

    def case(env: str, config: pgcore.Config) -> Callable[[], pgcore.Trainer]:
        return lambda: pgcore.Trainer(env, config.replace(steps=10**12))

    linear = workload_config(WORKLOADS["reinforce-linear"])
    cases = {
        f"{algo}, CartPole preset": case(CARTPOLE, resolve_config(CARTPOLE, algo))
        for algo in ALGORITHMS
    }
    return cases | {
        f"reinforce-linear on {env}": case(env, linear) for env in (CARTPOLE, *TABULAR_ENVS)
    }


def public_calls(folder: Path) -> dict[str, Call]:
    """Every public call, on a small and on a large input, with a 64x64 policy on CartPole."""
    trainer = pgcore.Trainer(CARTPOLE, pgcore.PPO()).train(20_000)
    policy, path = trainer.policy, folder / "run.npz"
    trainer.save(path)
    few, many = pgcore.make_vec(CARTPOLE, 8, seed=0), pgcore.make_vec(CARTPOLE, 1024, seed=0)
    small, large = pgcore.rollout(policy, few, 16), pgcore.rollout(policy, many, 128)
    one = small.obs[0, 0]
    calls: dict[str, Call] = {
        "act, 1 observation": lambda: policy.act(one),
        "act, 1 observation, deterministic": lambda: policy.act(one, True),
        "VectorEnv.step, 8 environments": stepping(8),
        "VectorEnv.step, 8,192 environments": stepping(8192),
        "rollout, 8 x 16": lambda: pgcore.rollout(policy, few, 16),
        "rollout, 1,024 x 128": lambda: pgcore.rollout(policy, many, 128),
        "evaluate, 1 episode": lambda: pgcore.evaluate(policy, CARTPOLE, 1),
        "evaluate, 100 episodes": lambda: pgcore.evaluate(policy, CARTPOLE, 100),
        "Trainer()": lambda: pgcore.Trainer(CARTPOLE, pgcore.PPO()),
        "Trainer.save": lambda: trainer.save(path),
        "Trainer.load": lambda: pgcore.Trainer.load(path),
    }
    return calls | _batch_calls(policy, small) | _batch_calls(policy, large)


def _batch_calls(policy: pgcore.Policy, b: pgcore.Batch) -> dict[str, Call]:
    ends, v, returns = (b.terminated, b.truncated), b.log_probs, pgcore.returns
    calls: dict[str, Call] = {
        "act": lambda: policy.act(b.obs),
        "log_prob": lambda: policy.log_prob(b.obs, b.actions),
        "grad_log_prob": lambda: policy.grad_log_prob(b.obs, b.actions, b.rewards),
        "reward_to_go": lambda: returns.reward_to_go(b.rewards, *ends, gamma=0.99),
        "n_step_returns": lambda: returns.n_step_returns(b.rewards, v, *ends, gamma=0.99, n=5),
        "gae": lambda: returns.gae(b.rewards, v, v, *ends, gamma=0.99, lam=0.95),
    }
    return {f"{name}, {b.rewards.size:,} samples": call for name, call in calls.items()}


def median_seconds(call: Callable[[], Any], budget: float = 0.25) -> float:
    """The median time of a call, after one that warms the caches and sizes the buffers."""
    call()
    times: list[float] = []
    until = time.perf_counter() + budget
    while len(times) < 3 or time.perf_counter() < until:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _calls_per_second(work: Call, seconds: float) -> float:
    calls, started = 0, time.perf_counter()
    while True:
        work()
        calls += 1
        if (elapsed := time.perf_counter() - started) >= seconds:
            return calls / elapsed


def median_rates(works: Mapping[str, Call], seconds: float, rounds: int) -> dict[str, float]:
    """Calls a second. They take turns, so that a slow spell of the machine hits them all."""
    for work in works.values():
        work()
    rates = [[_calls_per_second(work, seconds) for work in works.values()] for _ in range(rounds)]
    return dict(zip(works, np.median(rates, axis=0), strict=True))
