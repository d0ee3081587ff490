"""The user's `mujoco` package, and the C library inside it."""

import ctypes
from functools import cache
from pathlib import Path
from typing import Any

from pgcore._base.extras import require

_OLDEST = 3_017_000  # the first with mjbatch.h


def why_unusable(mujoco: Any) -> str | None:
    if mujoco.mj_version() < _OLDEST:
        return f"mujoco is {mujoco.__version__}, and pgcore steps it natively from 3.17"
    return None


def require_mujoco() -> Any:
    mujoco = require("mujoco", extra="mujoco")
    if reason := why_unusable(mujoco):
        raise ImportError(f"{reason}: run pip install --upgrade mujoco")
    require("mujoco.batch", extra="mujoco")
    return mujoco


@cache
def _library() -> ctypes.CDLL:
    """The very one that the package has loaded, with its plugins."""
    folder = Path(require_mujoco().__file__).parent
    patterns = ("libmujoco.so*", "libmujoco.*dylib", "mujoco.dll")
    files = [file for pattern in patterns for file in folder.glob(pattern)]
    if not files:
        raise ImportError(f"there is no MuJoCo library in {folder}: install mujoco with pip")
    return ctypes.CDLL(str(files[0]))


def address_of(function: str) -> int:
    return ctypes.cast(getattr(_library(), function), ctypes.c_void_p).value or 0
