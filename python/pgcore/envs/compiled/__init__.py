"""The user's own environments at native speed: Python compiled by Numba, or a shared library."""

from pathlib import Path

from pgcore._base.core import EnvFailure
from pgcore.envs.compiled.functions import numba_env
from pgcore.envs.compiled.library import load_library
from pgcore.envs.compiled.source import CompiledEnv

__all__ = ["CompiledEnv", "EnvFailure", "include_dir", "load_library", "numba_env"]


def include_dir() -> str:
    """The folder that holds pgcore_env.h, for a compiler's -I."""
    return str(Path(__file__).parents[2] / "include")
