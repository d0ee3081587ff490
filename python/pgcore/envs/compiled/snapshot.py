"""The user's functions, and all that they read and call, as they were at one moment."""

import copy
import inspect
from dataclasses import dataclass, field
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.core.registry import cpu_target
from numba.extending import is_jitted

from pgcore._base.code import globals_read, in_library, names_in

_KEPT_OPTIONS = ("fastmath", "error_model")


@dataclass(eq=False)
class FunctionSnapshot:
    code: CodeType
    name: str
    module: str | None
    options: dict[str, Any] = field(default_factory=dict)
    signatures: list[Any] = field(default_factory=list)
    """Those that the user declared to Numba."""
    defaults: tuple[Any, ...] | None = None
    keyword_defaults: dict[str, Any] | None = None
    scope: dict[str, Any] = field(default_factory=dict)
    cells: list[Any] = field(default_factory=list)


@dataclass(eq=False)
class ModuleSnapshot:
    name: str
    attributes: dict[str, Any]


def _has_own_overload(function: FunctionType) -> bool:
    """Whether `@overload` gives it another body. `@register_jitable` gives it its own."""
    try:
        templates = cpu_target.typing_context.resolve_value_type(function).templates
    except ValueError:
        return False
    makers = [getattr(template, "_overload_func", None) for template in templates]
    return not all("register_jitable" in getattr(maker, "__qualname__", "") for maker in makers)


class Reader:
    """Takes snapshots, one of each function and one copy of each array."""

    def __init__(self) -> None:
        self._functions: dict[Any, FunctionSnapshot] = {}
        self._copies: dict[int, Any] = {}
        cpu_target.typing_context.refresh()

    def read(self, function: Any) -> FunctionSnapshot:
        if function in self._functions:
            return self._functions[function]
        plain = function.py_func if is_jitted(function) else function
        # Recorded before its helpers are, which may call it in turn.
        self._functions[function] = snapshot = FunctionSnapshot(
            plain.__code__, plain.__name__, plain.__globals__.get("__name__")
        )
        if is_jitted(function):
            given = function.targetoptions
            snapshot.options = {name: given[name] for name in _KEPT_OPTIONS if name in given}
            snapshot.options["locals"] = dict(function.locals)
            if not function._can_compile:
                snapshot.signatures = list(function.nopython_signatures)
        names = names_in(plain.__code__)
        snapshot.scope = {name: self._value(v, names) for name, v in globals_read(plain).items()}
        snapshot.cells = [self._value(c.cell_contents, names) for c in plain.__closure__ or ()]
        snapshot.defaults = self._value(plain.__defaults__, names)
        snapshot.keyword_defaults = copy.copy(plain.__kwdefaults__)
        return snapshot

    def _value(self, value: Any, names: set[str], within: tuple[ModuleType, ...] = ()) -> Any:
        if is_jitted(value):
            return self.read(value)
        if inspect.isfunction(value):
            known = in_library(value.__module__) or _has_own_overload(value)
            return value if known else self.read(value)
        if inspect.ismodule(value) and not in_library(value.__name__) and value not in within:
            used = names & vars(value).keys()
            attributes = {n: self._value(vars(value)[n], names, (*within, value)) for n in used}
            return ModuleSnapshot(value.__name__, attributes)
        return self._copy(value)

    def _copy(self, value: Any) -> Any:
        """Arrays are the only constants of Numba's that can change in place."""
        if isinstance(value, np.ndarray):
            return copy.deepcopy(value, self._copies)
        if isinstance(value, tuple):
            return getattr(value, "_make", tuple)(map(self._copy, value))
        return value
