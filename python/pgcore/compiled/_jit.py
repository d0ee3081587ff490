"""Compiles copies of the user's functions, and of all that they call, with bounds checks."""

import inspect
import sys
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numba
from numba.core.registry import cpu_target
from numba.extending import is_jitted

_LIBRARIES = sys.stdlib_module_names | {"numba", "numpy", "scipy"}
_KEPT_OPTIONS = ("fastmath", "error_model")


def _names(code: CodeType) -> Iterator[str]:
    """The globals and attributes that the code and its inner functions mention."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _in_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def _has_own_overload(function: FunctionType) -> bool:
    """Whether `@overload` gives it another body. `@register_jitable` gives it its own."""
    try:
        templates = cpu_target.typing_context.resolve_value_type(function).templates
    except ValueError:
        return False
    makers = [getattr(template, "_overload_func", None) for template in templates]
    return not all("register_jitable" in getattr(maker, "__qualname__", "") for maker in makers)


class Compiler:
    """The originals stay as they are, and each Compiler reads their globals afresh."""

    def __init__(self) -> None:
        self._copies: dict[Any, Any] = {}
        cpu_target.typing_context.refresh()

    def jit(self, function: Any, **options: Any) -> Any:
        """A lazy dispatcher, which only other compiled code may call."""
        if function in self._copies:
            return self._copies[function]
        plain = function
        if is_jitted(function):
            plain, given = function.py_func, function.targetoptions
            options |= {name: given[name] for name in _KEPT_OPTIONS if name in given}
            options["locals"] = function.locals
        scope = dict(plain.__globals__)
        cells = tuple(CellType(cell.cell_contents) for cell in plain.__closure__ or ())
        copy = FunctionType(plain.__code__, scope, plain.__name__, plain.__defaults__, cells)
        copy.__kwdefaults__ = plain.__kwdefaults__
        # Recorded before its helpers are, which may call it in turn.
        self._copies[function] = numba.njit(
            copy, boundscheck=True, no_cpython_wrapper=True, **options
        )
        names = set(_names(plain.__code__))
        for name in names & scope.keys():
            scope[name] = self._translate(scope[name], names)
        for cell in cells:
            cell.cell_contents = self._translate(cell.cell_contents, names)
        return self._copies[function]

    def types_used(self) -> Iterator[Any]:
        """The type of every variable in what has been compiled."""
        for copy in self._copies.values():
            for compiled in copy.overloads.values():
                yield from compiled.type_annotation.typemap.values()

    def _helper(self, function: Any) -> Any:
        is_new = function not in self._copies
        copy = self.jit(function)
        # Signatures that the user declared convert arguments and results.
        if is_new and is_jitted(function) and not function._can_compile:
            for signature in function.nopython_signatures:
                copy.compile(signature)
            copy.disable_compile()
        return copy

    def _translate(self, value: Any, names: set[str], within: tuple[ModuleType, ...] = ()) -> Any:
        if is_jitted(value):
            return self._helper(value)
        if inspect.isfunction(value):
            known = _in_library(value.__module__) or _has_own_overload(value)
            return value if known else self._helper(value)
        if inspect.ismodule(value) and not _in_library(value.__name__) and value not in within:
            module = ModuleType(value.__name__)
            for name in names & vars(value).keys():
                setattr(module, name, self._translate(vars(value)[name], names, (*within, value)))
            return module
        return value
