"""From an id, a `module:name`, a factory or an object to its Source."""

import dataclasses
import importlib
import os
import sys
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Number
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, find_highest_version
from gymnasium.vector import VectorEnv

from pgcore._base.checks import did_you_mean, whole_number
from pgcore._base.code import is_installed
from pgcore.env_ids import BUILT_IN
from pgcore.envs.gym.source import (
    OLD_GYM,
    FactorySource,
    GymVectorSource,
    Sample,
    instance_source,
    refuse_old_gym,
)
from pgcore.envs.source import Source
from pgcore.envs.vector import NativeVectorEnv


def find(env_id: str) -> Any:
    """The EnvSpec of an id. Where none is registered, `module:name` is that module's object."""
    module_name, _, name = env_id.rpartition(":")
    module = importlib.import_module(module_name) if module_name else None
    if name in gymnasium.registry:
        return gymnasium.registry[name]
    namespace, _, bare = name.rpartition("/")
    if (version := find_highest_version(namespace or None, bare)) is not None:
        return gymnasium.registry[f"{name}-v{version}"]
    own = {key: value for key, value in vars(module).items() if value is not None} if module else {}
    if name in own:
        return own[name]
    old = getattr(sys.modules.get("gym.envs.registration"), "registry", ())
    if name in getattr(old, "env_specs", old):
        raise ValueError(f"{env_id!r} is registered only with {OLD_GYM}")
    hint = did_you_mean(name, [*own, *gymnasium.registry, *BUILT_IN])
    hint = hint or "; for one of your own, write 'module:Env-v0' or 'module:function'"
    raise ValueError(f"unknown environment {env_id!r}{hint}")


def _is_constant(value: Any) -> bool:
    """Whether a copy of it serves as well: nobody can change it, or read changes from it."""
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return value is None or isinstance(value, Number | str | bytes | os.PathLike)


def _module_of(entry_point: Any) -> str:
    if isinstance(entry_point, str):
        return entry_point.partition(":")[0]
    return str(getattr(entry_point, "__module__", None))


def _spec_source(
    env_id: str, spec: EnvSpec, kwargs: dict[str, Any], async_envs: bool | None
) -> Source:
    limit = kwargs.pop("max_episode_steps", None)
    limit = spec.max_episode_steps if limit is None else whole_number("max_episode_steps", limit)
    # pgcore applies the limit, so that a setting can lengthen it. Registered wrappers go around
    # it, and may read it or change what a step is, so there it stays Gymnasium's.
    inner, outer = (limit, None) if spec.additional_wrappers else (None, limit)
    # The wrapper that enforces order would demand `options` of `reset`.
    spec = dataclasses.replace(
        spec, max_episode_steps=inner, disable_env_checker=True, order_enforce=False
    )
    make = partial(gymnasium.make, spec, **kwargs)
    first = Sample.of(make)
    entries = spec.entry_point, *(wrapper.entry_point for wrapper in spec.additional_wrappers)
    modules = list(map(_module_of, entries))
    imported = "__main__" not in modules if ":" in env_id else all(map(is_installed, modules))
    unobserved = imported and _is_constant((*kwargs.values(),))
    return FactorySource(
        make, first, async_envs, unobserved=unobserved, named=env_id, time_limit=outer
    )


def _factory_source(
    factory: Callable[..., Any], kwargs: dict[str, Any], async_envs: bool | None, named: str | None
) -> Any:
    make = partial(factory, **kwargs)
    first = Sample.of(make)
    made = first.made
    if isinstance(made, Source | NativeVectorEnv | str | os.PathLike):
        return made
    if isinstance(made, VectorEnv):
        source = GymVectorSource(made, owned=True, remake=make if first.draws else None)
        if async_envs:
            raise ValueError(
                "async_envs needs a factory of single environments, not of a VectorEnv"
            )
        return source
    if not isinstance(made, gymnasium.Env):
        refuse_old_gym(made)
        raise TypeError(f"the factory must return an environment, not {type(made).__name__}")
    imported = named is not None and _module_of(factory) != "__main__"
    unobserved = imported and _is_constant((*kwargs.values(),))
    return FactorySource(make, first, async_envs, unobserved=unobserved, named=named)


def gymnasium_source(env: Any, kwargs: Mapping[str, Any], async_envs: bool | None) -> Any:
    """The Source for anything that is not pgcore's own, or else what it stands for."""
    named = env if isinstance(env, str) else None
    if named is not None and isinstance(env := find(named), EnvSpec):
        return _spec_source(named, env, dict(kwargs), async_envs)
    if isinstance(env, VectorEnv | gymnasium.Env | Source):
        if kwargs or async_envs:
            setting = "env_kwargs" if kwargs else "async_envs"
            raise ValueError(f"{setting} needs an id or a factory, not an environment object")
        if isinstance(env, Source | NativeVectorEnv):
            return env
        # First, because EnvPool's are both.
        return GymVectorSource(env) if isinstance(env, VectorEnv) else instance_source(env)
    if callable(env):
        return _factory_source(env, dict(kwargs), async_envs, named)
    refuse_old_gym(env)
    raise TypeError(
        "an environment is an id, a gymnasium.Env, a function that makes one, or a VectorEnv, "
        f"not {type(env).__name__}"
    )
