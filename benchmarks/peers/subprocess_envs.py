"""Other libraries' worker processes, on the tasks of benchmarks/simulators.py."""

import math
import tempfile
import time
from contextlib import chdir, closing
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from benchmarks import simulators
from benchmarks.peers.job import Job, Result, throughput

_SECONDS = 4.0


def _maker(job: Job) -> Any:
    task = simulators.TASKS.get(job.name.removeprefix("workers-"))
    env_id = task.env_id if task else job.name
    return partial(gymnasium.make, env_id, disable_env_checker=True)


def train_sb3(job: Job) -> Result:
    """PPO with pgcore's settings, less its start: on a SubprocVecEnv, unless it has one core."""
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

    from benchmarks.peers.sb3_ppo import VERSIONS, make_model

    # One thread is torch's best on these minibatches, and leaves the cores to the workers.
    on_one_thread = Job(job.name, 1, job.seed, job.steps, None)
    makers = [_maker(job)] * simulators.NUM_ENVS
    with closing(SubprocVecEnv(makers, "fork") if job.cores > 1 else DummyVecEnv(makers)) as envs:
        model = make_model(
            on_one_thread,
            envs,
            simulators.NUM_ENVS,
            n_steps=simulators.NUM_STEPS,
            batch_size=simulators.MINIBATCH_SIZE,
            n_epochs=simulators.EPOCHS,
        )
        model.learn(1)
        before, start = model.num_timesteps, time.perf_counter()
        while time.perf_counter() - start < _SECONDS:
            model.learn(1, reset_num_timesteps=False)
        seconds = time.perf_counter() - start
    return {**throughput(model.num_timesteps - before, seconds), "versions": VERSIONS}


def step_pufferlib(job: Job) -> Result:
    """Its Multiprocessing backend under random actions: a bound on any trainer that uses it.

    The result is the best of stepping all workers together and taking whichever is ready.
    """
    with tempfile.TemporaryDirectory() as folder, chdir(folder):  # the import leaves a link here
        from pufferlib import emulation, vector

    def make(buf: Any = None, seed: int = 0) -> Any:
        return emulation.GymnasiumPufferEnv(env_creator=_maker(job), buf=buf)

    # Its processes spin as they wait, the caller's too, so one worker fewer may be faster.
    counts = {math.gcd(max(1, cores), simulators.NUM_ENVS) for cores in (job.cores, job.cores - 1)}
    results = []
    for workers, batch_size in {(n, simulators.NUM_ENVS // k) for n in counts for k in (1, n)}:
        sizes = {"num_envs": simulators.NUM_ENVS, "num_workers": workers, "batch_size": batch_size}
        with closing(vector.make(make, backend=vector.Multiprocessing, **sizes)) as envs:
            actions = [np.asarray(envs.action_space.sample()) for _ in range(1000)]
            envs.reset(job.seed)
            rounds, start = 0, time.perf_counter()
            while time.perf_counter() - start < _SECONDS / 2:
                envs.step(actions[rounds % len(actions)])
                rounds += 1
            results.append(throughput(rounds * batch_size, time.perf_counter() - start))
    return max(results, key=lambda result: result["steps_per_second"])
