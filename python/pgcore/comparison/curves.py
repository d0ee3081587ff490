"""Learning curves, thinned as they are recorded."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pgcore.comparison.statistics import Values

COLUMNS = ("steps", "seconds", "episode_return")
POINTS = 100
TARGET_EPISODES = 20


class CurveRecorder:
    """A training callback that keeps a point for each hundredth of `total_steps`.

    A point is the mean return of the episodes that ended since the point before.
    """

    def __init__(self, total_steps: float, target: float | None = None) -> None:
        self.reached: tuple[float, float] | None = None
        """The steps and seconds at which the latest episodes first averaged `target`."""
        self._total_steps = total_steps
        self._target = target
        self._points: list[tuple[float, float, float]] = []
        self._part = 0.0
        self._episodes = self._return_sum = 0.0
        self._at_last_point = (0.0, 0.0)
        self._window = deque([(0.0, 0.0)])  # earlier (episodes, return sum)

    def __call__(self, _trainer: Any, metrics: Mapping[str, float]) -> None:
        if ended := metrics["episodes"] - self._episodes:
            self._episodes += ended
            self._return_sum += ended * metrics["episode_return"]
            if self._target is not None and self.reached is None and self._recent() >= self._target:
                self.reached = metrics["steps"], metrics["seconds"]
        part = min(metrics["steps"] * POINTS // self._total_steps, POINTS)
        first = not self._points
        if (part > self._part or first) and self._episodes > self._at_last_point[0]:
            value = self._mean_since(*self._at_last_point)
            self._points.append((metrics["steps"], metrics["seconds"], value))
            self._part, self._at_last_point = part, (self._episodes, self._return_sum)

    def _mean_since(self, episodes: float, return_sum: float) -> float:
        return (self._return_sum - return_sum) / (self._episodes - episodes)

    def _recent(self) -> float:
        """The mean return of the fewest latest iterations that hold TARGET_EPISODES episodes."""
        self._window.append((self._episodes, self._return_sum))
        if self._episodes < TARGET_EPISODES:
            return -math.inf
        while self._episodes - self._window[1][0] >= TARGET_EPISODES:
            self._window.popleft()
        return self._mean_since(*self._window[0])

    @property
    def curve(self) -> Values:
        """A row of COLUMNS for each point."""
        return np.array(self._points, np.float64).reshape(-1, len(COLUMNS))


def align(curves: Sequence[Values], x: str) -> tuple[Values, Values]:
    """A grid over the range of `x` that every curve covers, and the returns, (points, curves).

    Curves with no range in common are held level at their ends, across the gap between them.
    """
    column = COLUMNS.index(x)
    ends = max(c[0, column] for c in curves), min(c[-1, column] for c in curves)
    grid = np.unique(np.linspace(*ends, POINTS))
    return grid, np.stack([np.interp(grid, c[:, column], c[:, -1]) for c in curves], axis=-1)
