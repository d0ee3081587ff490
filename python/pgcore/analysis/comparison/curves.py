"""Learning curves, thinned as they are recorded."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pgcore.analysis.comparison.statistics import Values
from pgcore.envs.reports import PREFIX, SUCCESS_RATE, is_reported

COLUMNS = ("steps", "seconds", "episode_return")
POINTS = 100
TARGET_EPISODES = 20
TARGET_STEPS = 1000
RETURNS = (None, "return", "episode_return")
"""The names of a plot's usual `y`."""


def check_recorded(y: str | None) -> None:
    if y not in RETURNS and not is_reported(str(y)):
        raise ValueError(
            f"a comparison has curves of the return, {SUCCESS_RATE} and {PREFIX}<key>, not of {y!r}"
        )


class CurveRecorder:
    """A training callback that keeps a point for each hundredth of `total_steps`.

    A point is the mean return of the episodes that ended since the point before. With `per_step`,
    it is the mean `reward_rate` of the steps since then, times that. `metric` is another to average
    in their place.
    """

    def __init__(
        self,
        total_steps: float,
        target: float | None = None,
        per_step: float | None = None,
        metric: str | None = None,
    ) -> None:
        self.reached: tuple[float, float] | None = None
        """The steps and seconds at which the latest episodes, or steps, first averaged `target`."""
        self._total_steps = total_steps
        self._target = target
        self._scale = per_step or 1
        self._counted, self._averaged, self._enough = (
            ("steps", "reward_rate", TARGET_STEPS)
            if per_step
            else ("episodes", "episode_return", TARGET_EPISODES)
        )
        if metric is not None:
            of_episodes = is_reported(metric) or metric.startswith("episode_")
            self._counted, self._averaged = "episodes" if of_episodes else "steps", metric
        self._points: list[tuple[float, float, float]] = []
        self._part = 0.0
        self._count = self._sum = 0.0
        self._at_last_point = (0.0, 0.0)
        self._window = deque([(0.0, 0.0)])  # earlier (count, sum)

    def __call__(self, _trainer: Any, metrics: Mapping[str, float]) -> None:
        if added := metrics[self._counted] - self._count:
            self._count += added
            self._sum += added * metrics[self._averaged] * self._scale
            if self._target is not None and self.reached is None and self._recent() >= self._target:
                self.reached = metrics["steps"], metrics["seconds"]
        part = min(metrics["steps"] * POINTS // self._total_steps, POINTS)
        first = not self._points
        if (part > self._part or first) and self._count > self._at_last_point[0]:
            value = self._mean_since(*self._at_last_point)
            self._points.append((metrics["steps"], metrics["seconds"], value))
            self._part, self._at_last_point = part, (self._count, self._sum)

    def _mean_since(self, count: float, total: float) -> float:
        return (self._sum - total) / (self._count - count)

    def _recent(self) -> float:
        """The mean of the fewest latest iterations that hold enough episodes, or steps."""
        self._window.append((self._count, self._sum))
        if self._count < self._enough:
            return -math.inf
        while self._count - self._window[1][0] >= self._enough:
            self._window.popleft()
        return self._mean_since(*self._window[0])

    @property
    def curve(self) -> Values:
        """A row of COLUMNS for each point."""
        return np.array(self._points, np.float64).reshape(-1, len(COLUMNS))


class ReportedCurves:
    """A training callback with a recorder for each number that episodes report."""

    def __init__(self, total_steps: float) -> None:
        self._total_steps = total_steps
        self._recorders = {SUCCESS_RATE: CurveRecorder(total_steps, metric=SUCCESS_RATE)}
        self._seen: Mapping[str, float] = {}

    def __call__(self, trainer: Any, metrics: Mapping[str, float]) -> None:
        self._seen = trainer.reported
        for name in self._seen.keys() - self._recorders.keys():
            self._recorders[name] = CurveRecorder(self._total_steps, metric=name)
        metrics = {SUCCESS_RATE: 0, **metrics}  # until an episode first tells of a success
        for recorder in self._recorders.values():
            recorder(trainer, metrics)

    @property
    def curves(self) -> dict[str, Values]:
        return {name: self._recorders[name].curve for name in self._seen}


def level_at_zero(curve: Values) -> Values:
    """The success rate of a run that never told of a success."""
    return np.column_stack([curve[:, :-1], np.zeros(len(curve))])


def align(curves: Sequence[Values], x: str) -> tuple[Values, Values]:
    """A grid over the range of `x` that every curve covers, and the returns, (points, curves).

    Curves with no range in common are held level at their ends, across the gap between them.
    """
    column = COLUMNS.index(x)
    ends = max(c[0, column] for c in curves), min(c[-1, column] for c in curves)
    grid = np.unique(np.linspace(*ends, POINTS))
    return grid, np.stack([np.interp(grid, c[:, column], c[:, -1]) for c in curves], axis=-1)
