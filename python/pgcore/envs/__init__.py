"""Turns whatever the user gives as an environment into a Source."""

import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

import gymnasium

from pgcore.env_ids import BUILT_IN, LIBRARY_SUFFIXES, MUJOCO, is_stock
from pgcore.envs.builtin.classic import CLASSIC_CONTROL
from pgcore.envs.builtin.toy import TOY_ENVS
from pgcore.envs.source import PythonSource, Source
from pgcore.envs.vector import NativeVectorEnv, VectorSource

EnvLike: TypeAlias = (
    "str | os.PathLike[str] | Source | gymnasium.Env[Any, Any]"
    " | gymnasium.vector.VectorEnv[Any, Any, Any] | Callable[..., Any]"
)

_MAKERS: dict[str, Callable[..., Source]] = {**CLASSIC_CONTROL, **TOY_ENVS}
NATIVE_ENVS = {env_id: _MAKERS[env_id] for env_id in BUILT_IN}


def is_built_in(env: object, env_kwargs: Mapping[str, Any] | None = None) -> bool:
    """An id that pgcore implements runs natively, unless the user has registered it anew or
    gives it arguments that only Gymnasium's version knows."""
    if not (isinstance(env, str) and env in NATIVE_ENVS and is_stock(env)):
        return False
    if not env_kwargs or env not in gymnasium.registry:
        return True
    return env_kwargs.keys() <= inspect.signature(NATIVE_ENVS[env]).parameters.keys()


def resolve(
    env: EnvLike, env_kwargs: Mapping[str, Any] | None = None, async_envs: bool | None = False
) -> Source:
    kwargs = dict(env_kwargs or {})
    if isinstance(env, str) and is_built_in(env, kwargs):
        return NATIVE_ENVS[env](**kwargs)
    if isinstance(env, os.PathLike) or (isinstance(env, str) and env.endswith(LIBRARY_SUFFIXES)):
        from pgcore.envs.compiled import load_library

        return load_library(env, **kwargs)
    if isinstance(env, Source | NativeVectorEnv):
        if kwargs:
            raise ValueError("env_kwargs are for an id or a factory, not for an environment object")
        return env if isinstance(env, Source) else VectorSource(env)
    route = None
    if isinstance(env, str) and env in MUJOCO:
        from pgcore.envs.mujoco.stock import stock_source

        if isinstance(found := stock_source(env, kwargs, async_envs), Source):
            return found
        route = f"in Python, as Gymnasium's own class, because {found}"
    from pgcore.envs.gym.finding import gymnasium_source

    source = resolve(gymnasium_source(env, kwargs, async_envs), None, async_envs)
    source.route = route or source.route
    return source


@contextmanager
def borrowed(
    env: EnvLike, env_kwargs: Mapping[str, Any] | None = None, async_envs: bool | None = False
) -> Iterator[Source]:
    """The Source for one call. It is closed afterwards, unless it is the caller's own."""
    source = resolve(env, env_kwargs, async_envs)
    try:
        yield source
    finally:
        if source is not env:
            source.close()


def make_vec(
    env: EnvLike,
    num_envs: int = 1,
    *,
    seed: int | None = None,
    max_episode_steps: int | None = None,
    **env_kwargs: Any,
) -> gymnasium.vector.VectorEnv[Any, Any, Any]:
    """A Gymnasium vector environment: native where pgcore implements it, else Gymnasium's own.

    `seed` seeds the first reset that has no seed of its own.
    """
    source = resolve(env, env_kwargs)
    count = source.count(num_envs, 1)
    if isinstance(source, PythonSource):
        return source.vectorize(count, seed, max_episode_steps)
    return NativeVectorEnv(source, count, seed, max_episode_steps)
