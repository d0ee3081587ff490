"""Looking into the user's own functions."""

import dis
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

_LIBRARIES = sys.stdlib_module_names | {"numba", "numpy", "scipy"}


def in_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def is_installed(module: str | None) -> bool:
    """Whether it has been imported from where pip puts packages."""
    folders = Path(getattr(sys.modules.get(module or ""), "__file__", None) or "").parts
    return "site-packages" in folders or "dist-packages" in folders


def codes(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of its inner functions."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes(constant)


def names_in(code: CodeType) -> set[str]:
    """Of the globals and attributes that it uses."""
    return {name for each in codes(code) for name in each.co_names}


def globals_read(function: FunctionType) -> dict[str, Any]:
    steps = (step for code in codes(function.__code__) for step in dis.get_instructions(code))
    loaded = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    return {
        name: function.__globals__[name] for name in sorted(loaded & function.__globals__.keys())
    }
