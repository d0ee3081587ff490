"""Lends `np.random` and `random` to environments that draw from them, and gives them back."""

# ruff: noqa: NPY002

import random
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

T = TypeVar("T")

_STEPPING, _MAKING = 1, 2  # one seed gives each an unrelated stream


class _State:
    """What the global generators hold."""

    bits: np.random.BitGenerator
    python: tuple[Any, ...]
    # NumPy makes normal numbers in pairs, and a swap of bit generators drops the unused one.
    with_spare_normal: Any = None

    def store(self, whole: bool) -> None:
        self.bits = get_bit_generator()
        self.python = random.getstate()
        state = np.random.get_state(legacy=False) if whole else None  # the slowest part by far
        self.with_spare_normal = state if state and state["has_gauss"] else None

    def install(self) -> None:
        set_bit_generator(self.bits)
        if self.with_spare_normal:
            np.random.set_state(self.with_spare_normal)
        random.setstate(self.python)


# The caller's state is first, and the last is installed. Threads may leave in any order.
_holders = [_State()]
_lock = threading.RLock()


class Generators(_State):
    """A seeded stream that the global generators follow inside `with`, and resume the next time."""

    def __init__(self, seed: int, purpose: int = _STEPPING) -> None:
        self.bits = np.random.MT19937([seed, purpose])
        self.python = random.Random(int(self.bits.random_raw())).getstate()

    def __enter__(self) -> None:
        with _lock:
            _holders[-1].store(whole=True)
            _holders.append(self)
            self.install()

    def __exit__(self, *_: object) -> None:
        with _lock:
            _holders[-1].store(whole=_holders[-1] is not self)
            del _holders[-1 - _holders[::-1].index(self)]
            _holders[-1].install()


def seed_process(seed: int) -> None:
    """For a worker, whose generators belong to its one environment."""
    Generators(seed).install()


def make_seeded(make: Callable[[], T], seed: int) -> tuple[T, bool]:
    """What `make` returns under seeded generators, and whether it used them."""
    with Generators(seed, _MAKING):
        untouched = np.random.random(), random.random()
    with Generators(seed, _MAKING):
        return make(), (np.random.random(), random.random()) != untouched
