"""Lends `np.random` and `random` to environments that draw from them, and gives them back."""

# ruff: noqa: NPY002

import ctypes
import random
import threading
from collections.abc import Callable, Sequence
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


def _memory_of(generator: random.Random) -> memoryview:
    """The 625 words that CPython keeps in it, which `getstate` takes a hundred times longer for."""
    words = (ctypes.c_uint32 * 625).from_address(id(generator) + object.__basicsize__)
    return memoryview(words).cast("B")


class LaneGenerators:
    """A stream for each environment, so that none depends on those that share its process.

    It is used inside a `Generators`, which gives the caller's streams back.
    """

    def __init__(self, seeds: Sequence[int]) -> None:
        self._bits = [np.random.MT19937([seed, _STEPPING]) for seed in seeds]
        owners = [random.Random(int(bits.random_raw())) for bits in self._bits]
        *words, position = owners[0].getstate()[1]
        if _memory_of(owners[0]).cast("I").tolist() != [position, *words]:
            raise RuntimeError("this Python's `random` module is not one that pgcore knows")
        self._states = [memoryview(bytearray(_memory_of(owner))) for owner in owners]
        self._global = random.random.__self__  # type: ignore[attr-defined]
        self._live = self._held = _memory_of(self._global)

    def lend(self, lane: int) -> None:
        """The global generators follow this lane's stream, until the next call or `take_back`."""
        live = self._live
        self._held[:] = live
        live[:] = self._held = self._states[lane]
        self._global.gauss_next = None
        set_bit_generator(self._bits[lane])

    def take_back(self) -> None:
        self._held[:] = self._live
        self._held = self._live


def seed_process(seed: int) -> None:
    """For a worker of Gymnasium's, whose generators belong to its one environment."""
    Generators(seed).install()


def make_seeded(make: Callable[[], T], seed: int) -> tuple[T, bool]:
    """What `make` returns under seeded generators, and whether it used them."""
    with Generators(seed, _MAKING):
        untouched = np.random.random(), random.random()
    with Generators(seed, _MAKING):
        return make(), (np.random.random(), random.random()) != untouched
