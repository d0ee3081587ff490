"""Optional dependencies, imported on use."""

from importlib import import_module
from typing import Any


def require(module: str, *, extra: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"this needs {error.name}, from pgcore's {extra!r} extra: "
            f'run pip install ".[{extra}]" in the pgcore checkout'
        ) from error
