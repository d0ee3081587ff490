"""Carries a script's changes to an environment's module and class variables into workers.

A worker imports the module anew, so `sim.GRAVITY = 3` would otherwise be lost without a word.
"""

import importlib
import inspect
import pickle
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np

from pgcore._base.code import in_library, is_installed
from pgcore.envs.gym.masks import layers

Key = tuple[str, str, str]
"""A module, a class in it or "", and a name."""

_SCALARS = (bool, int, float, complex, str, bytes, type(None), np.generic)
_MAX_ITEMS = 1024


def _is_plain(value: Any) -> bool:
    """Whether it is a few numbers or words, in any built-in containers."""
    pending = [value]
    for count, item in enumerate(pending):
        if type(item) in (list, tuple, set, dict):
            if count + len(item) > _MAX_ITEMS:
                return False
            pending += [*item, *item.values()] if type(item) is dict else item
        elif type(item) is np.ndarray:
            if item.size > _MAX_ITEMS or item.dtype.hasobject:
                return False
        elif not isinstance(item, _SCALARS):
            return False
    return True


def _package(module: str) -> str:
    return module.partition(".")[0]


def _is_simulator(module: str) -> bool:
    # What the main script defines is copied whole, and not imported.
    theirs = in_library(module) or _package(module) in ("pgcore", "gymnasium", "__main__")
    return module in sys.modules and (module.startswith("gymnasium.envs.") or not theirs)


def _owner(module: str, cls: str) -> Any:
    return reduce(getattr, filter(None, cls.split(".")), importlib.import_module(module))


def owners_of(env: Any) -> list[tuple[str, str]]:
    """Its classes, their modules, and the simulator's own modules that those import."""
    owners = {}
    for cls in (cls for layer in layers(env) for cls in type(layer).__mro__):
        if not _is_simulator(home := cls.__module__):
            continue
        owners[home, ""] = True
        with suppress(AttributeError):  # one that a function made
            owners[home, cls.__qualname__] = _owner(home, cls.__qualname__) is cls
        for used in filter(inspect.ismodule, vars(sys.modules[home]).values()):
            name = used.__name__
            if _is_simulator(name) and (_package(name) == _package(home) or not is_installed(name)):
                owners[name, ""] = True
    return [owner for owner, importable in owners.items() if importable]


def read_variables(owners: list[tuple[str, str]]) -> Iterator[tuple[Key, bytes]]:
    """The public, plain ones. A private one is more likely to say what this process has set up."""
    for module, cls in owners:
        for name, value in list(vars(_owner(module, cls)).items()):
            if not (name.startswith("_") or callable(value)) and _is_plain(value):
                yield (module, cls, name), pickle.dumps(value)


def write_variables(values: Mapping[Key, bytes]) -> None:
    for (module, cls, name), packed in values.items():
        owner, value = _owner(module, cls), pickle.loads(packed)
        old = vars(owner).get(name)
        # In place where it can be, because environments may hold the container.
        if type(old) is type(value) is dict or type(old) is type(value) is set:
            old.clear()
            old.update(value)
        elif type(old) is type(value) is list or _same_array(old, value):
            old[:] = value
        else:
            setattr(owner, name, value)


def _same_array(old: Any, new: Any) -> bool:
    if not (type(old) is type(new) is np.ndarray and old.ndim and old.flags.writeable):
        return False
    return bool((old.shape, old.dtype) == (new.shape, new.dtype))
