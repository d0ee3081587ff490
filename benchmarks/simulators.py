"""Pure-Python environments of a known cost, and the tasks of the workers' benchmark."""

from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

NUM_ENVS, NUM_STEPS, MINIBATCH_SIZE, EPOCHS = 8, 256, 64, 10


class Spring(gymnasium.Env[Any, Any]):
    """A mass on a spring. Each episode draws its integration steps from `substeps`."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, substeps: tuple[int, ...]) -> None:
        self._choices = substeps

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._substeps = self._choices[int(self.np_random.random() * len(self._choices))]
        self._x, self._v = self.np_random.random(), 0.0
        return np.array((self._x, self._v), np.float32), {}

    def step(self, action: Any) -> Any:
        x, v, dt, push = self._x, self._v, 0.1 / self._substeps, int(action) - 0.5
        for _ in range(self._substeps):
            v += dt * (push - x)
            x += dt * v
        self._x, self._v = x, v
        return np.array((x, v), np.float32), -x * x, False, False, {}


@dataclass(frozen=True)
class Task:
    label: str
    env_id: str
    iterations: int
    target: float
    """The default's speed over one process's."""

    @property
    def steps(self) -> int:
        return self.iterations * NUM_ENVS * NUM_STEPS


def _spring(name: str, *substeps: int) -> str:
    if (env_id := f"Spring{name}-v0") not in gymnasium.registry:
        entry_point = f"{__name__}:Spring"
        gymnasium.register(
            env_id, entry_point, max_episode_steps=200, kwargs={"substeps": substeps}
        )
    return f"{__name__}:{env_id}"


TASKS = {
    "lander": Task("LunarLander-v3", "LunarLander-v3", 80, 1.8),
    "hopper": Task("Hopper-v5, in Python", "gymnasium:Hopper-v5", 30, 1.8),
    "30us": Task("Python, quick", _spring("Quick", 420), 100, 1.8),
    "1ms": Task("Python, slow", _spring("Slow", 14_000), 5, 1.8),
    "uneven": Task("Python, some episodes 10x slower", _spring("Uneven", 1000, 10_000), 15, 1.6),
    "2us": Task("Python, trivial", _spring("Trivial", 16), 250, 0.95),
    "2us-short": Task("The same, a short run", _spring("Trivial", 16), 25, 0.95),
}
