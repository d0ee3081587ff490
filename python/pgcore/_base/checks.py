"""Checks of arguments, with messages that name the cause."""

import difflib
import operator
import secrets
from collections.abc import Iterable
from decimal import Decimal
from functools import cache
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgcore._base import machine

_default_threads = cache(machine.default_threads)
_REAL = (Real, Decimal, np.bool_)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A suggestion to append to a message, or nothing if no known name is close."""
    by_lower = {option.lower(): option for option in known}
    close = difflib.get_close_matches(name.lower(), by_lower, n=1)
    return f"; did you mean {by_lower[close[0]]!r}?" if close else ""


def whole_number(name: str, value: Any, low: int = 1, high: int = 2**31 - 1) -> int:
    if isinstance(value, float | np.floating) and float(value).is_integer():  # as in 1e6
        value = int(value)
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    number = operator.index(value)
    if not low <= number <= high:
        raise ValueError(f"{name} must be between {low} and {high}, not {number}")
    return number


def check_seed(seed: int | None) -> int:
    """The seed itself, or a fresh one for None."""
    return secrets.randbits(63) if seed is None else whole_number("seed", seed, 0, 2**64 - 1)


def check_threads(threads: int | None) -> int:
    return _default_threads() if threads is None else whole_number("threads", threads, 1, 1024)


def numbers(name: str, value: Any) -> NDArray[Any]:
    """`value` as an array of real numbers. Text is never parsed."""
    array = np.asarray(value)
    if array.dtype.kind not in "fiub":
        raise TypeError(f"{name} must be real numbers, not {array.dtype} ({type(value).__name__})")
    return array


def unboxed(value: Any) -> Any:
    """Simulators may give numbers as objects: a row of a mixed table, a Decimal, a huge int."""
    array = np.asarray(value)
    if array.dtype.kind == "O" and all(isinstance(x, _REAL) for x in array.flat):
        return array.astype(np.float64)
    return array if array.dtype.kind in "fiub" else value


def flags(name: str, value: Any) -> NDArray[np.bool_]:
    """`value` as booleans. Anything but 0 and 1, such as an additive mask's -inf, is refused."""
    array = numbers(name, value)
    truths = array.astype(bool, copy=False)
    if truths is not array and not (truths == array).all():
        raise ValueError(f"{name} must hold only 0 and 1, or booleans")
    return truths


def switch(name: str, value: Any) -> bool:
    if not isinstance(value, (int, np.bool_)):
        raise TypeError(f"{name} must be True or False, not {type(value).__name__}")
    return bool(value)


def finite_floats(
    name: str, value: Any, shape: tuple[int, ...] | None = None
) -> NDArray[np.float32]:
    array = numbers(name, value)
    if shape is not None and array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
    with np.errstate(over="ignore"):
        floats = array.astype(np.float32, copy=False)
    if not np.isfinite(floats).all():
        raise ValueError(f"{name} must be finite in float32")
    return floats
