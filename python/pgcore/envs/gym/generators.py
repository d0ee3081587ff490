"""Lends `np.random` and `random` to environments that draw from them, and gives them back."""

# ruff: noqa: NPY002

import ctypes
import random
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from pgcore._base import core

T = TypeVar("T")

_STEPPING, _MAKING = 1, 2  # one seed gives each an unrelated stream
_TWISTER_WORDS = 624
_PYTHON: Any = random.random.__self__  # type: ignore[attr-defined]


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


def _memory(address: int, owner: object) -> memoryview:
    words = (ctypes.c_uint32 * (_TWISTER_WORDS + 1)).from_address(address)
    vars(words)["owner"] = owner
    return memoryview(words).cast("B")


@cache
def _python_memory() -> memoryview:
    """CPython keeps the position and then the words. `getstate` is slower than many a step."""
    address = id(_PYTHON) + object.__basicsize__
    memory = _memory(address, _PYTHON)
    *words, position = random.getstate()[1]
    if memory.cast("I").tolist() != [position, *words]:
        raise RuntimeError("this Python's `random` module is not one that pgcore knows")
    return memory


def turns(seeds: Sequence[int], generators: Generators) -> core.Turns:
    """A stream for each environment, so that none depends on those that share its process.

    Turns are taken inside `generators`, which gives the caller's streams back.
    """
    bits = generators.bits
    # NumPy's words, its position, Python's position and its words.
    states = np.empty((len(seeds), _TWISTER_WORDS + 1), np.uint64)
    for state, seed in zip(states, seeds, strict=True):
        state[:] = np.random.SFC64([seed, _STEPPING]).random_raw(len(state))
    states.view(np.uint32)[:, _TWISTER_WORDS : _TWISTER_WORDS + 2] = _TWISTER_WORDS

    def drop_spare_normals() -> None:
        set_bit_generator(bits)
        _PYTHON.gauss_next = None

    live = _memory(bits.ctypes.state_address, bits), _python_memory()
    return core.Turns(live, states.view(np.uint8), drop_spare_normals)


def seed_process(seed: int) -> None:
    """For a worker of Gymnasium's, whose generators belong to its one environment."""
    Generators(seed).install()


def make_seeded(make: Callable[[], T], seed: int) -> tuple[T, bool]:
    """What `make` returns under seeded generators, and whether it used them."""
    with Generators(seed, _MAKING):
        untouched = np.random.random(), random.random()
    with Generators(seed, _MAKING):
        return make(), (np.random.random(), random.random()) != untouched
