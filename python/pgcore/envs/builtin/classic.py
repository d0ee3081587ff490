"""The classic control tasks that run vectorised in the core."""

import math
from functools import partial

import numpy as np
from gymnasium import spaces

from pgcore._base import core
from pgcore.envs.source import Source

_CARTPOLE = [4.8, math.inf, math.radians(24), math.inf]
_ACROBOT = [1, 1, 1, 1, 4 * math.pi, 9 * math.pi]
_CAR = ([-1.2, -0.07], [0.6, 0.07])

# id: (observation bounds, the number of actions or their bound, time limit)
_TASKS: dict[str, tuple[list[float] | tuple[list[float], list[float]], int | float, int]] = {
    "CartPole-v0": (_CARTPOLE, 2, 200),
    "CartPole-v1": (_CARTPOLE, 2, 500),
    "Acrobot-v1": (_ACROBOT, 3, 500),
    "MountainCar-v0": (_CAR, 3, 200),
    "MountainCarContinuous-v0": (_CAR, 1.0, 999),
    "Pendulum-v1": ([1, 1, 8], 2.0, 200),
}


def _box(bounds: list[float] | tuple[list[float], list[float]]) -> spaces.Box:
    low, high = bounds if isinstance(bounds, tuple) else (np.negative(bounds), bounds)
    return spaces.Box(np.array(low, np.float32), np.array(high, np.float32))


class ClassicControl(Source):
    def __init__(self, env_id: str) -> None:
        bounds, actions, time_limit = _TASKS[env_id]
        action_space = spaces.Discrete(actions) if isinstance(actions, int) else _box([actions])
        super().__init__(env_id, _box(bounds), action_space, time_limit)

    def open(self, num_envs: int, block_size: int = 0) -> core.Env:
        return core.classic_control_env(num_envs=num_envs, block_size=block_size, name=self.name)


CLASSIC_CONTROL = {env_id: partial(ClassicControl, env_id) for env_id in _TASKS}
