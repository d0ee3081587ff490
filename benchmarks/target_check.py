"""Whether a policy has reached a control task's target, in Gymnasium's own environment."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from benchmarks.workloads import EVALUATION_EPISODES, ControlTask

Act = Callable[[NDArray[Any]], NDArray[Any]]

# Enough episodes side by side to spread the policy's call overhead, and few enough that a bad
# policy is found out in the first group.
_GROUP = 20
_SEED_OFFSET = 1_000_000  # clear of the seeds that training environments get


def next_check(steps: int) -> int:
    """The step count at which to check again, having just checked at `steps`."""
    return steps + max(32, steps // 50)


class TargetCheck:
    """The same evaluation episodes at every call, so that a seed means one test for any library."""

    def __init__(self, task: ControlTask, seed: int) -> None:
        self._task = task
        self._first_seed = _SEED_OFFSET + seed * EVALUATION_EPISODES
        self._envs = [gymnasium.make(task.env_id) for _ in range(_GROUP)]

    def __call__(self, act: Act) -> float | None:
        """The mean return of `act` (a batch of observations to actions), or None if below target.

        Stops as soon as the target is out of reach, which never changes the verdict.
        """
        task = self._task
        returns = np.zeros(EVALUATION_EPISODES)
        ceilings = np.full(EVALUATION_EPISODES, task.max_gain)
        for start in range(0, EVALUATION_EPISODES, _GROUP):
            envs = dict(zip(range(start, EVALUATION_EPISODES), self._envs, strict=False))
            running = {i: env.reset(seed=self._first_seed + i)[0] for i, env in envs.items()}
            while running:
                actions = act(np.stack(list(running.values())))
                for i, action in zip(list(running), actions, strict=True):
                    running[i], reward, terminated, truncated, _ = envs[i].step(action)
                    returns[i] += float(reward)
                    ceilings[i] += min(float(reward), 0.0)
                    if terminated or truncated:
                        ceilings[i] = returns[i]
                        del running[i]
                if ceilings.mean() < task.target_return:
                    return None
        return float(returns.mean())
