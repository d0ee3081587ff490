"""Environments in shared libraries that implement pgcore_env.h."""

import ctypes
import os
import tempfile
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray

from pgcore._base import core
from pgcore._base.checks import whole_number
from pgcore.envs.compiled.source import MAX_SIZE, Code, CompiledEnv, checked_keys
from pgcore.envs.reports import MAX_KEYS


class _Spec(ctypes.Structure):
    _fields_ = (
        ("state_size", ctypes.c_int32),
        ("obs_size", ctypes.c_int32),
        ("num_actions", ctypes.c_int32),
        ("action_size", ctypes.c_int32),
        ("params_size", ctypes.c_int32),
        ("max_episode_steps", ctypes.c_int32),
        ("action_low", ctypes.POINTER(ctypes.c_float)),
        ("action_high", ctypes.POINTER(ctypes.c_float)),
        ("params", ctypes.POINTER(ctypes.c_double)),
        ("num_observations", ctypes.c_int32),
        ("masked", ctypes.c_int32),
    )


# For each path, the builds loaded from it, by inode, size and time of change.
_builds: dict[Path, dict[tuple[int, int, int], ctypes.CDLL]] = {}


def _open_copy(name: str, content: bytes) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        (copy := Path(folder, name)).write_bytes(content)
        return ctypes.CDLL(str(copy))


def _open(path: Path) -> ctypes.CDLL:
    stat = path.stat()
    build = (stat.st_ino, stat.st_size, stat.st_mtime_ns)
    loaded = _builds.setdefault(path, {})
    if not loaded:
        loaded[build] = ctypes.CDLL(str(path))
    elif build not in loaded:
        # The system's loader answers a path that it knows with the old code.
        loaded[build] = _open_copy(path.name, path.read_bytes())
    return loaded[build]


def _function(library: ctypes.CDLL, name: str, result: Any = ctypes.c_int32) -> Any:
    try:
        return ctypes.CFUNCTYPE(result)((name, library))
    except AttributeError:
        raise ValueError(
            f"it does not export {name}; include pgcore_env.h in C or C++, and use "
            '#[no_mangle] pub extern "C" in Rust'
        ) from None


def _read_array(spec: _Spec, field: str, size: int) -> NDArray[Any]:
    pointer = getattr(spec, field)
    if size and not pointer:
        raise ValueError(f"{field} is null, but should point to {size} numbers")
    return np.ctypeslib.as_array(pointer, (size,)).copy() if size else np.empty(0)


def _check_sizes(spec: _Spec) -> None:
    for field in ("state_size", "num_actions", "action_size", "params_size", "num_observations"):
        whole_number(field, getattr(spec, field), 0, MAX_SIZE)
    whole_number("obs_size", spec.obs_size, 1, MAX_SIZE)
    whole_number("max_episode_steps", spec.max_episode_steps, 0)
    if bool(spec.num_actions) == bool(spec.action_size):
        raise ValueError("exactly one of num_actions and action_size must be above 0")
    if spec.num_observations and spec.obs_size != 1:
        raise ValueError("num_observations needs an obs_size of 1")
    if spec.masked and not spec.num_actions:
        raise ValueError("only discrete actions can be masked")


def _observation_space(spec: _Spec) -> spaces.Space[Any]:
    if spec.num_observations:
        return spaces.Discrete(spec.num_observations)
    return spaces.Box(-np.inf, np.inf, (spec.obs_size,))


def _action_space(spec: _Spec) -> spaces.Space[Any]:
    if spec.num_actions:
        return spaces.Discrete(spec.num_actions)
    low = _read_array(spec, "action_low", spec.action_size)
    high = _read_array(spec, "action_high", spec.action_size)
    if not (low <= high).all():
        raise ValueError(f"action_low must be at most action_high, not {low} and {high}")
    return spaces.Box(low, high)


def _address(library: ctypes.CDLL, name: str) -> int:
    return ctypes.cast(_function(library, name), ctypes.c_void_p).value or 0


def _has_info(library: ctypes.CDLL) -> bool:
    return hasattr(library, "pgcore_env_info") or hasattr(library, "pgcore_env_info_names")


def _info_keys(library: ctypes.CDLL) -> tuple[str, ...]:
    if not _has_info(library):
        return ()
    names = _function(library, "pgcore_env_info_names", ctypes.POINTER(ctypes.c_char_p))()
    if not names:
        raise ValueError("pgcore_env_info_names returned null")
    listed = takewhile(lambda name: name is not None, (names[i] for i in range(MAX_KEYS + 1)))
    return checked_keys(name.decode() for name in listed)


def _code(path: Path, content: bytes, library: ctypes.CDLL | None = None) -> Code:
    """The code that `path` held when it held `content`, even if it has been rebuilt since."""
    if library is None:
        unchanged = path.is_file() and path.read_bytes() == content
        library = _open(path) if unchanged else _open_copy(path.name, content)
    reset, step = _address(library, "pgcore_env_reset"), _address(library, "pgcore_env_step")
    info = _address(library, "pgcore_env_info") if _has_info(library) else 0
    return Code(reset, step, info, library, partial(_code, path, content))


def _describe(path: Path, library: ctypes.CDLL) -> CompiledEnv:
    version = _function(library, "pgcore_env_version")()
    if version != core.ENV_VERSION:
        raise ValueError(
            f"it is for version {version} of pgcore_env.h, and this pgcore has version "
            f"{core.ENV_VERSION}; rebuild it against pgcore.compiled.include_dir()"
        )
    code = _code(path, path.read_bytes(), library)
    described = _function(library, "pgcore_env_describe", ctypes.POINTER(_Spec))()
    if not described:
        raise ValueError("pgcore_env_describe returned null")
    spec = described.contents
    _check_sizes(spec)
    return CompiledEnv(
        path.name,
        _observation_space(spec),
        _action_space(spec),
        spec.max_episode_steps or None,
        state_size=spec.state_size,
        masked=bool(spec.masked),
        params=_read_array(spec, "params", spec.params_size),
        code=code,
        info_keys=_info_keys(library),
    )


def load_library(path: str | os.PathLike[str], params: ArrayLike | None = None) -> CompiledEnv:
    """The environment in a shared library. `params` replaces the library's starting values.

    Loading a library runs its code, so load only one that you trust.
    """
    file = Path(path).resolve()
    library = _open(file)
    try:
        env = _describe(file, library)
    except ValueError as error:
        raise ValueError(f"{path} is not a usable pgcore environment: {error}") from None
    if params is not None:
        env.params = params
    return env
