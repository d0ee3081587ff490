"""Your own environments at native speed: see docs/own-environments.md."""

from pgcore.envs.compiled import CompiledEnv, EnvFailure, include_dir, load_library, numba_env
from pgcore.envs.mujoco.robot import mujoco_env

__all__ = ["CompiledEnv", "EnvFailure", "include_dir", "load_library", "mujoco_env", "numba_env"]
