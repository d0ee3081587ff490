"""What shows that an environment has changed under its name."""

import hashlib
import inspect
import re
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from pgcore._base import core
from pgcore._base.code import globals_read, in_library, names_in
from pgcore.analysis.comparison.preview import sample
from pgcore.analysis.comparison.study import Case
from pgcore.config import FUNCTIONS
from pgcore.env_ids import MUJOCO
from pgcore.envs import is_built_in
from pgcore.envs.builtin.tabular import TabularMDP
from pgcore.envs.source import Source
from pgcore.model.policy import Policy

_PROBE_STEPS = 32
_DEPTH = 8


def plain(value: Any) -> Any:
    """What stands for a value that JSON cannot hold. It is the same in every process."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return getattr(value, "__qualname__", None) or re.sub(r" at 0x\w+", "", repr(value))


def _parts(value: Any) -> list[Any]:
    """What an object holds."""
    if isinstance(value, Mapping):
        return [part for item in sorted(value.items(), key=_by_key) for part in item]
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if type(value).__module__.startswith("numba.") and hasattr(value, "py_func"):
        return [value.py_func]
    if inspect.isfunction(value):
        return [] if _is_theirs(value.__module__) else _function_parts(value)
    if inspect.iscode(value):
        return [value.co_code, value.co_names, value.co_consts]
    # A logger or a file holds what differs from one process to the next.
    standard = type(value).__module__.partition(".")[0] in sys.stdlib_module_names - {"__main__"}
    if (
        inspect.isclass(value)
        or inspect.ismodule(value)
        or (standard and not isinstance(value, SimpleNamespace))
    ):
        return []
    slots = [name for cls in type(value).__mro__ for name in getattr(cls, "__slots__", ())]
    state = getattr(value, "__dict__", {}) | {name: getattr(value, name, None) for name in slots}
    call = inspect.getattr_static(type(value), "__call__", None)
    return ([state] if state else []) + ([call] if inspect.isfunction(call) else [])


def _is_theirs(module: str | None) -> bool:
    """Whether it is a library's, whose code the user does not edit between two runs."""
    return in_library(module) or (module or "").partition(".")[0] in ("gymnasium", "pgcore")


def _function_parts(function: FunctionType) -> list[Any]:
    names = names_in(function.__code__)

    def used(value: Any, within: tuple[Any, ...] = ()) -> Any:
        if not inspect.ismodule(value) or _is_theirs(value.__name__) or value in within:
            return value
        return {
            name: used(vars(value)[name], (*within, value)) for name in names & set(vars(value))
        }

    read = globals_read(function) | dict(inspect.getclosurevars(function).nonlocals)
    scope = {name: used(value) for name, value in read.items()}
    return [function.__code__, scope, function.__defaults__, function.__kwdefaults__]


def _by_key(item: tuple[Any, Any]) -> str:
    return str(plain(item[0]))


def _contents(value: Any, seen: dict[int, Any], depth: int = 0) -> Iterator[bytes]:
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield f"{value.shape}{value.dtype}".encode() + value.tobytes()
    elif isinstance(value, set | frozenset):
        yield str(sorted(str(plain(item)) for item in value)).encode()
    elif not (parts := _parts(value)):
        yield str(value.__name__ if inspect.ismodule(value) else plain(value)).encode()
    elif id(value) not in seen and depth < _DEPTH:
        seen[id(value)] = value
        yield f"{getattr(value, '__qualname__', type(value).__name__)}({len(parts)})".encode()
        for part in parts:
            yield from _contents(part, seen, 0 if inspect.isfunction(value) else depth + 1)


def digest(case: Case) -> str:
    """Of the objects in `env_kwargs`, the run's functions, and a native environment's numbers."""
    env = case.env.original if isinstance(case.env, Source) else case.env
    numbers: Any = env.params if isinstance(env, Source) else None
    if isinstance(env, TabularMDP):
        numbers = env.outcomes, env.start, env.action_masks, env.observations, env.reward_std
    functions = filter(None, map(case.config.function, FUNCTIONS))
    return hashlib.sha256(
        b"\0".join(_contents([case.config.env_kwargs, numbers, *functions], {}))
    ).hexdigest()


def _probe(case: Case) -> list[float]:
    # Gymnasium's class, whose steps are the same whichever route the runs take.
    in_python = isinstance(case.env, str) and case.env in MUJOCO
    with sample(case.env, case.config.env_kwargs, in_python) as source:
        policy = Policy(source.observation_space, source.action_space, hidden=(), seed=0, threads=1)
        collector = core.Collector(source.open(source.count(None, 1)))
        collector.seed(0, 0)
        collector.collect(policy.native, core.Plan(steps=_PROBE_STEPS))
        arrays = collector.batch()
        seen = [arrays[name][arrays["valid"]] for name in ("obs", "rewards")]
        sums = [np.abs(x).sum() for x in seen] + [np.maximum(x, 0).sum() for x in seen]
        return [source.time_limit or 0, *map(float, sums)]


def behaviour(case: Case) -> list[float] | None:
    """Sums over a few seeded steps. None if they are not repeatable, or not needed."""
    if is_built_in(case.env, case.config.env_kwargs):
        return None
    try:
        first = _probe(case)
        return first if first == _probe(case) else None
    except Exception:  # the runs will report it
        return None
