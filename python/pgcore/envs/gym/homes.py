"""The modules and classes that an environment's code lives in, which a worker imports anew."""

import dis
import inspect
import random
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from types import FunctionType
from typing import Any

import numpy as np

from pgcore._base.code import codes, in_library, is_installed
from pgcore._base.processes.mirror import Owner, Reader, Writer, changes, find_owner
from pgcore.envs.gym.masks import layers

_STREAMS = (np.random.Generator, np.random.RandomState, random.Random, Iterator)


def _package(module: str) -> str:
    return module.partition(".")[0]


def _is_simulator(module: str) -> bool:
    # What the main script defines is copied whole, and not imported.
    theirs = in_library(module) or _package(module) in ("pgcore", "gymnasium", "__main__")
    return module in sys.modules and (module.startswith("gymnasium.envs.") or not theirs)


def _used_by(module: str) -> Iterator[str]:
    for value in list(vars(sys.modules[module]).values()):
        if inspect.ismodule(value):
            yield value.__name__
        elif inspect.isfunction(value) or inspect.isclass(value):
            yield str(value.__module__)


def homes_of(env: Any) -> list[Owner]:
    """Its classes and their modules, and the modules of that package or the user that they use."""
    classes = {cls: None for layer in layers(env) for cls in type(layer).__mro__}
    owners: list[Owner] = []
    modules = list(dict.fromkeys(filter(_is_simulator, (cls.__module__ for cls in classes))))
    first = set(modules)
    for module in modules:
        for used in filter(_is_simulator, _used_by(module)):
            near = module in first and _package(used) == _package(module) != "gymnasium"
            if used not in modules and (near or not is_installed(used)):
                modules.append(used)
    for cls in classes:
        with suppress(AttributeError):  # one that a function made
            if cls.__module__ in first and find_owner(cls.__module__, cls.__qualname__) is cls:
                owners.append((cls.__module__, cls.__qualname__))
    return [*((module, "") for module in modules), *owners]


def _functions(owner: Owner) -> Iterator[tuple[str, FunctionType]]:
    for name, value in list(vars(find_owner(*owner)).items()):
        if inspect.isfunction(function := getattr(value, "fget", None) or value):
            yield name, function


def shares_state(homes: Sequence[Owner]) -> bool:
    """Whether the code shows that environments act on each other, as through one generator."""
    values = [value for home in homes for value in vars(find_owner(*home)).values()]
    methods = [function for home in homes if home[1] for _, function in _functions(home)]
    steps = (s for f in methods for code in codes(f.__code__) for s in dis.get_instructions(code))
    has_stream = any(issubclass(type(value), _STREAMS) for value in values)
    return has_stream or any(step.opname == "STORE_GLOBAL" for step in steps)


def code_in(homes: Sequence[Owner]) -> bytes:
    """It differs from a worker's if a script has patched a function, or its file was edited."""
    found = [
        (name, code.co_code, code.co_names, [c for c in code.co_consts if np.isscalar(c)])
        for home in homes
        for name, function in sorted(_functions(home))
        for code in codes(function.__code__)
    ]
    return repr(found).encode()


@contextmanager
def undoing(homes: Sequence[Owner]) -> Iterator[list[Any]]:
    """Takes back what the block writes to plain variables there. The list then has those."""
    reader = Reader(homes, private=True)
    written: list[Any] = []
    before = reader.read()
    try:
        yield written
    finally:
        written += changes(before, reader.read())
        Writer(reader.objects).write({key: before[key] for key in written if key in before})
