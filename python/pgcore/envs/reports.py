"""The numbers that episodes report in their last `info`."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

SUCCESS_KEY = "is_success"
SUCCESS_RATE = "success_rate"
PREFIX = "info/"
BLEW_UP = "blew_up"
"""The key under which a native simulation says that it became unstable."""
MAX_KEYS = 256
_MAX_KEY_LENGTH = 200

Columns = dict[str, NDArray[np.float64]]
"""By metric, a number for each episode, or NaN where one gave none."""
Totals = dict[str, tuple[float, float]]
"""By metric, a sum and the number of episodes in it."""


def is_reported(name: str) -> bool:
    """Whether a metric of that name comes from `info`."""
    return name == SUCCESS_RATE or name.startswith(PREFIX)


def metric_name(key: object) -> str:
    text = str(key)[:_MAX_KEY_LENGTH]
    if text == SUCCESS_KEY:
        return SUCCESS_RATE
    return PREFIX + (text if text.isprintable() else ascii(text)[1:-1])


def numbers_in(info: Mapping[Any, Any]) -> dict[Any, float]:
    numbers = {}
    for key, value in info.items():
        is_array = isinstance(value, np.ndarray | np.generic)
        if value.size == 1 and value.dtype.kind in "biuf" if is_array else isinstance(value, Real):
            with suppress(OverflowError):
                numbers[key] = float(value.item() if is_array else value)
    return numbers


def kept(names: Iterable[str], already: int = 0) -> list[str]:
    """The names in order, up to the limit. A key that holds a count could make any number."""
    ordered = sorted(set(names), key=lambda name: (name != SUCCESS_RATE, name))
    if already + len(ordered) > MAX_KEYS:
        warnings.warn(f"info has over {MAX_KEYS} keys, and the rest are left out", stacklevel=1)
    return ordered[: max(0, MAX_KEYS - already)]


class Reports(NamedTuple):
    """Of the episodes that ended in some environments, each one's in time order."""

    envs: NDArray[np.int64]
    columns: Columns

    @classmethod
    def of_dicts(cls, episodes: Sequence[tuple[int, Mapping[Any, float]]]) -> "Reports":
        names = {key: metric_name(key) for key in {key for _, info in episodes for key in info}}
        columns = {name: np.full(len(episodes), math.nan) for name in kept(names.values())}
        for index, (_, info) in enumerate(episodes):
            for key, value in info.items():
                if names[key] in columns:
                    columns[names[key]][index] = value
        return cls(np.array([env for env, _ in episodes], np.int64), columns)

    @classmethod
    def of_rows(cls, keys: Sequence[str], envs: Any, rows: Any) -> "Reports":
        return cls(envs, dict(zip(map(metric_name, keys), rows.T, strict=True)))


def joined(parts: Sequence[Reports]) -> Columns:
    """By environment and then by time, however the environments were shared out."""
    names = kept(name for part in parts for name in part.columns)
    if not names:
        return {}
    order = np.argsort(np.concatenate([part.envs for part in parts]), kind="stable")
    columns = {}
    for name in names:
        pieces = [part.columns.get(name, np.full(len(part.envs), math.nan)) for part in parts]
        column = np.concatenate(pieces)[order]
        if (finite := np.isfinite(column)).any():
            columns[name] = np.where(
                finite, column != 0 if name == SUCCESS_RATE else column, math.nan
            )
    return columns


def totals(columns: Columns) -> Totals:
    given = {name: column[~np.isnan(column)] for name, column in columns.items()}
    return {name: (float(values.sum()), len(values)) for name, values in given.items()}


def added(parts: Iterable[Totals]) -> Totals:
    whole: Totals = {}
    for part in parts:
        for name, (total, count) in part.items():
            before = whole.get(name, (0.0, 0))
            whole[name] = before[0] + total, before[1] + count
    return whole


def means(sums: Totals) -> dict[str, float]:
    return {name: total / count for name, (total, count) in sums.items()}


def with_failures(sums: Totals, episodes: float) -> Totals:
    """An episode that does not say that it succeeded, as when a time limit cuts it, has not."""
    return sums | {SUCCESS_RATE: (sums.get(SUCCESS_RATE, (0.0, 0))[0], episodes)}
