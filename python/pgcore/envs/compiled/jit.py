"""Compiles snapshots of the user's functions, and of all that they call, with bounds checks."""

import builtins
import hashlib
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import wraps
from types import CellType, FunctionType, ModuleType
from typing import Any, TypeVar

import cloudpickle  # type: ignore[import-untyped]
import numba
import numpy as np
from numba import types
from numba.extending import overload

from pgcore._base.code import names_in
from pgcore.envs.compiled.snapshot import FunctionSnapshot, ModuleSnapshot

# What compiled code calls to reach the generators behind np.random and random.
_GLOBAL_GENERATORS = ("@numba_get_np_random_state", "@numba_get_py_random_state")
_REMEMBERED = 32

T = TypeVar("T")


def remembered(compile_it: Callable[..., T]) -> Callable[..., T]:
    """Keeps the latest results, by the code and the values in the arguments.

    Each run of a comparison would otherwise compile the same functions again.
    """
    results: dict[bytes, T] = {}

    @wraps(compile_it)
    def compile_once(*args: Any) -> T:
        key = None
        with suppress(Exception):  # whatever cannot be pickled is compiled each time
            key = hashlib.sha256(cloudpickle.dumps(args)).digest()
        if key is None:
            return compile_it(*args)
        results[key] = result = results.pop(key, None) or compile_it(*args)
        for old in list(results)[::-1][_REMEMBERED:]:
            results.pop(old, None)
        return result

    return compile_once


def _clip(a: Any, a_min: Any, a_max: Any, out: Any = None) -> Any:
    """Stands for np.clip, which Numba has only for arrays."""


@overload(_clip, strict=False)  # type: ignore[untyped-decorator]
def _compile_clip(a: Any, a_min: Any, a_max: Any, out: Any = None) -> Any:
    if isinstance(a, types.Array):
        return lambda a, a_min, a_max, out=None: np.clip(a, a_min, a_max, out)
    return lambda a, a_min, a_max, out=None: np.minimum(np.maximum(a, a_min), a_max)


_NUMPY = ModuleType("numpy")
vars(_NUMPY).update(vars(np), clip=_clip)


class Compiler:
    def __init__(self) -> None:
        self._copies: dict[FunctionSnapshot, Any] = {}

    def jit(self, snapshot: FunctionSnapshot, **options: Any) -> Any:
        """A lazy dispatcher, which only other compiled code may call."""
        if snapshot in self._copies:
            return self._copies[snapshot]
        scope: dict[str, Any] = {"__builtins__": builtins}
        if snapshot.module in sys.modules:  # Numba would import it
            scope["__name__"] = snapshot.module
        cells = tuple(CellType() for _ in snapshot.cells)
        copy = FunctionType(snapshot.code, scope, snapshot.name, snapshot.defaults, cells)
        copy.__kwdefaults__ = snapshot.keyword_defaults
        # Recorded before its helpers are, which may call it in turn.
        self._copies[snapshot] = numba.njit(
            copy, boundscheck=True, no_cpython_wrapper=True, **options | snapshot.options
        )
        scope |= {name: self._translate(value) for name, value in snapshot.scope.items()}
        if "clip" in names_in(snapshot.code):
            scope |= {name: _NUMPY for name, value in scope.items() if value is np}
        for cell, value in zip(cells, snapshot.cells, strict=True):
            cell.cell_contents = self._translate(value)
        return self._copies[snapshot]

    def types_used(self) -> Iterator[Any]:
        """The type of every variable in what has been compiled."""
        for copy in self._copies.values():
            for compiled in copy.overloads.values():
                yield from compiled.type_annotation.typemap.values()

    def _helper(self, snapshot: FunctionSnapshot) -> Any:
        is_new = snapshot not in self._copies
        copy = self.jit(snapshot)
        # Signatures that the user declared convert arguments and results.
        if is_new and snapshot.signatures:
            for signature in snapshot.signatures:
                copy.compile(signature)
            copy.disable_compile()
        return copy

    def _translate(self, value: Any) -> Any:
        if isinstance(value, FunctionSnapshot):
            return self._helper(value)
        if isinstance(value, ModuleSnapshot):
            module = ModuleType(value.name)
            for name, attribute in value.attributes.items():
                setattr(module, name, self._translate(attribute))
            return module
        return _clip if value is np.clip else value


def compile_for(
    role: str,
    function: FunctionSnapshot,
    arguments: tuple[Any, ...],
    randomness: str,
    *,
    only_float64: bool = False,
) -> Any:
    """The function compiled for exactly these types, to which a call then converts.

    `randomness` tells its author where random numbers may come from.
    """
    compiler = Compiler()
    try:
        dispatcher = compiler.jit(function, forceinline=True)
        dispatcher.compile(arguments)
    except Exception as error:  # Numba raises many kinds besides its own
        hint = ""
        if "setitem(readonly" in str(error):
            hint = "params, coefs, the action, global arrays and MuJoCo's results are read-only. "
        elif "NumPyRandomGenerator" in str(error):
            hint = f"It has a generator of its own; {randomness}. "
        raise TypeError(f"Numba cannot compile {role}. {hint}{error}") from None
    dispatcher.disable_compile()
    if any(name in dispatcher.inspect_llvm(arguments) for name in _GLOBAL_GENERATORS):
        raise TypeError(
            f"{role} uses np.random or random, which no seed of a run can reproduce; {randomness}"
        )
    if any(isinstance(kind, types.NumpyFlatType) for kind in compiler.types_used()):
        raise TypeError(f"{role} uses .flat, whose indices Numba cannot check; use .ravel()")
    if only_float64 and types.float32 in compiler.types_used():
        raise TypeError(f"{role} computes in float32, which is too coarse for its derivatives")
    return dispatcher
