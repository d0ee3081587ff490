"""Averages over seeds, and their bootstrap intervals (Agarwal et al., 2021)."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]
Statistic = Callable[[Values], Any]

_BATCH_VALUES = 2**18


def mean(values: Values) -> Any:
    """The mean along the last axis."""
    return values.mean(axis=-1)


def iqm(values: Values) -> Any:
    """The interquartile mean along the last axis: a quarter, rounded down, goes from each end."""
    count = values.shape[-1]
    return np.sort(values)[..., count // 4 : count - count // 4].mean(axis=-1)


STATISTICS: dict[str, Statistic] = {"mean": mean, "iqm": iqm}


def bootstrap(values: Values, statistic: Statistic, resamples: int = 10_000) -> tuple[Any, Any]:
    """The 95% percentile interval, resampling the last axis. One sample gives none: NaN."""
    count = values.shape[-1]
    if count < 2:
        return (np.full(values.shape[:-1], np.nan),) * 2
    random = np.random.default_rng(0)
    batch = max(1, _BATCH_VALUES // values.size)
    estimates = [
        statistic(values[..., random.integers(count, size=(min(batch, left), count))])
        for left in range(resamples, 0, -batch)
    ]
    low, high = np.quantile(np.concatenate(estimates, axis=-1), [0.025, 0.975], axis=-1)
    return low, high
