"""Averages over seeds, and their 95% intervals."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgcore.sampling.evaluation import t_quantile

Values = NDArray[np.float64]

# With fewer, the interval covers as little as 65% where a run either succeeds or fails.
IQM_INTERVAL_SEEDS = 16


def mean(values: Values) -> Any:
    """The mean along the last axis."""
    return values.mean(axis=-1)


def iqm(values: Values) -> Any:
    """The interquartile mean along the last axis: a quarter, rounded down, goes from each end."""
    count = values.shape[-1]
    return np.sort(values)[..., count // 4 : count - count // 4].mean(axis=-1)


STATISTICS: dict[str, Callable[[Values], Any]] = {"mean": mean, "iqm": iqm}


def interval(values: Values, statistic: str) -> tuple[Any, Any]:
    """Student's interval along the last axis, or NaN where there is none.

    The IQM's is Tukey and McLaughlin's, from the winsorised values, with Yuen's standard error.
    """
    count = values.shape[-1]
    cut, fewest = (count // 4, IQM_INTERVAL_SEEDS) if statistic == "iqm" else (0, 2)
    half: Any = np.nan
    if count >= fewest:
        kept = count - 2 * cut
        ends = np.sort(values)[..., [cut, count - cut - 1]]
        winsorized = values.clip(ends[..., :1], ends[..., 1:])
        error = np.sqrt(winsorized.var(axis=-1) * count / (kept * (kept - 1)))
        # Equal values do not show that the next would be equal too.
        half = np.where(ends[..., 0] < ends[..., 1], t_quantile(kept - 1) * error, np.nan)
    centre = STATISTICS[statistic](values)
    return centre - half, centre + half
