"""Gymnasium's environments as Sources: an id, a factory, an instance or a VectorEnv."""

import dataclasses
import importlib
import os
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, find_highest_version
from gymnasium.vector import SyncVectorEnv, VectorEnv
from gymnasium.wrappers import TimeLimit
from gymnasium.wrappers.vector import DictInfoToList

from pgcore import _core
from pgcore._checks import check_seed, did_you_mean, whole_number
from pgcore.envs.adapters import Adapter, Env, ListAdapter
from pgcore.envs.source import Source
from pgcore.envs.vector import NativeVectorEnv, VectorSource
from pgcore.envs.vector_adapter import Vector, VectorAdapter, all_have, envpool_config
from pgcore.envs.workers import WorkerAdapter, Workers

_LIMIT_ATTRIBUTE = "_max_episode_steps"  # of Gymnasium's TimeLimit wrapper
_ENVPOOL_NO_LIMIT = 2**31 - 1


def _closer(owner: object, close: Callable[[], Any]) -> Callable[[], Any]:
    """Calls `close` once: when asked to, or when `owner` is collected, but never after a fork."""
    pid = os.getpid()
    return weakref.finalize(owner, lambda: os.getpid() == pid and close())


def _name(env: Any) -> str:
    base = env.unwrapped
    if isinstance(base, SyncVectorEnv):
        return _name(base.envs[0])
    return base.spec.id if isinstance(base.spec, EnvSpec) else type(base).__name__


def _own_limit(env: Env) -> int | None:
    has_limit = env.has_wrapper_attr(_LIMIT_ATTRIBUTE)
    limit = env.get_wrapper_attr(_LIMIT_ATTRIBUTE) if has_limit else None
    return limit if isinstance(limit, int) and 0 < limit < 2**31 else None


class _Borrowed(gymnasium.Wrapper[Any, Any, Any, Any]):
    """The user's own instance, which is theirs to close."""

    def close(self) -> None:
        pass


class SeededVectorEnv(SyncVectorEnv):
    """`first_seed` seeds the first reset, unless that has a seed of its own."""

    first_seed: int | None = None
    _was_reset = False

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        if seed is None and not self._was_reset:
            seed = self.first_seed
        self._was_reset = True
        return super().reset(seed=seed, options=options)


class FactorySource(Source):
    """Environments from `make`. `first` is one that it has made, which shows the spaces."""

    native = False

    def __init__(
        self, make: Callable[[], Env], first: Env, time_limit: int | None, async_envs: bool
    ) -> None:
        self._make = make
        self._async = async_envs
        self._spare = spare = [first]
        self._closers = [_closer(self, lambda: spare.pop().close() if spare else None)]
        self._adapters: weakref.WeakSet[Adapter] = weakref.WeakSet()
        for space in ("observation_space", "action_space"):
            if not hasattr(first, space):
                raise TypeError(f"{_name(first)} has no {space}")
        super().__init__(_name(first), first.observation_space, first.action_space, time_limit)

    def _make_envs(self, count: int, cleanup: ExitStack) -> list[Env]:
        envs = []
        for _ in range(count):
            env = self._spare.pop() if self._spare else self._make()
            cleanup.callback(env.close)
            envs.append(env)
            spaces = env.observation_space, env.action_space
            if spaces != (self.observation_space, self.action_space):
                raise ValueError(
                    f"every {self.name} must have the same spaces, but one has {spaces} and "
                    f"another {(self.observation_space, self.action_space)}"
                )
        if len({id(env.unwrapped) for env in envs}) < count:
            cleanup.pop_all()  # an object that the factory did not make is the user's to close
            raise ValueError(f"the factory must make a new {self.name} on each call")
        return envs

    def open(self, num_envs: int, block_size: int = 0) -> _core.Env:
        adapter: Adapter
        with ExitStack() as cleanup:
            if self._async:
                self._closers[0]()
                workers = Workers(self.name, self._make, num_envs)
                cleanup.callback(workers.close)
                adapter = WorkerAdapter(self.name, self.codec, workers)
            else:
                adapter = ListAdapter(self.name, self.codec, self._make_envs(num_envs, cleanup))
            self._closers.append(_closer(adapter, cleanup.pop_all().close))
        self._adapters.add(adapter)
        return adapter.connect()

    def vectorize(self, num_envs: int, seed: int | None, max_episode_steps: int | None) -> Vector:
        limit = self.time_limit
        if max_episode_steps is not None:
            limit = whole_number("max_episode_steps", max_episode_steps)
        with ExitStack() as cleanup:
            envs = self._make_envs(num_envs, cleanup)
            if limit and limit != _own_limit(envs[0]):
                envs = [TimeLimit(env, limit) for env in envs]
            remaining = iter(envs)
            vector = SeededVectorEnv([partial(next, remaining)] * num_envs)
            vector.first_seed = None if seed is None else check_seed(seed)
            cleanup.pop_all()
        return vector

    def close(self) -> None:
        for adapter in self._adapters:
            adapter.retire()
        with ExitStack() as stack:
            for close in self._closers:
                stack.callback(close)


class GymVectorSource(Source):
    """A VectorEnv, used as it is. It is closed only if pgcore called the factory that made it."""

    native = False

    def __init__(self, envs: Vector, owned: bool = False) -> None:
        self._given = envs
        self._close = _closer(self, envs.close) if owned else None
        self._envs = envs.env if isinstance(envs, DictInfoToList) else envs
        self.fixed_num_envs = envs.num_envs
        name, limit = _name(envs), None
        if pool := envpool_config(envs):
            if pool["batch_size"] != pool["num_envs"]:
                raise ValueError(f"{name} is asynchronous: make it with batch_size = num_envs")
            limit = pool["max_episode_steps"] % _ENVPOOL_NO_LIMIT
        elif all_have(envs, _LIMIT_ATTRIBUTE):
            base: Any = envs.unwrapped
            limit = max(base.get_attr(_LIMIT_ATTRIBUTE))
        spaces = envs.single_observation_space, envs.single_action_space
        super().__init__(name, *spaces, limit or None)

    def open(self, num_envs: int, block_size: int = 0) -> _core.Env:
        self.count(num_envs, num_envs)
        return VectorAdapter(self.name, self.codec, self._envs).connect()

    def vectorize(self, num_envs: int, seed: int | None, max_episode_steps: int | None) -> Vector:
        if seed is not None or max_episode_steps is not None:
            raise ValueError(f"{self.name} is a VectorEnv already: it takes no seed or time limit")
        if isinstance(self._close, weakref.finalize):
            self._close.detach()
        return self._given

    def close(self) -> None:
        if self._close:
            self._close()


def _find_spec(env_id: str, native_ids: Iterable[str]) -> EnvSpec:
    module, _, name = env_id.rpartition(":")
    if module:
        importlib.import_module(module)
    if name not in gymnasium.registry:
        namespace, _, bare = name.rpartition("/")
        version = find_highest_version(namespace or None, bare)
        if version is None:
            hint = did_you_mean(name, [*gymnasium.registry, *native_ids])
            hint = hint or "; if a module registers it, write 'module:Env-v0'"
            raise ValueError(f"unknown environment {env_id!r}{hint}")
        name = f"{name}-v{version}"
    return gymnasium.registry[name]


def _id_source(spec: EnvSpec, kwargs: dict[str, Any], async_envs: bool) -> Source:
    limit = kwargs.pop("max_episode_steps", None)
    limit = spec.max_episode_steps if limit is None else whole_number("max_episode_steps", limit)
    # pgcore applies the limit, so that a setting can lengthen it. Registered wrappers may read it.
    own_limit = limit if spec.additional_wrappers else None
    spec = dataclasses.replace(spec, max_episode_steps=own_limit, disable_env_checker=True)
    make = partial(gymnasium.make, spec, **kwargs)
    return FactorySource(make, make(), limit, async_envs)


def _factory_source(make: Callable[[], Any], async_envs: bool) -> Source:
    made = make()
    if isinstance(made, Source):
        return made
    if isinstance(made, NativeVectorEnv):
        return VectorSource(made)
    if isinstance(made, VectorEnv):
        source = GymVectorSource(made, owned=True)
        if async_envs:
            raise ValueError(
                "async_envs needs a factory of single environments, not of a VectorEnv"
            )
        return source
    if not isinstance(made, gymnasium.Env):
        raise TypeError(f"the factory must return a gymnasium.Env, not {type(made).__name__}")
    return FactorySource(make, made, _own_limit(made), async_envs)


def gymnasium_source(
    env: Any, kwargs: Mapping[str, Any], async_envs: bool, native_ids: Iterable[str] = ()
) -> Source:
    """The Source for anything that is not pgcore's own. `native_ids` only serve as suggestions."""
    if isinstance(env, str):
        source = _id_source(_find_spec(env, native_ids), dict(kwargs), async_envs)
        source.env_id = env
        return source
    if isinstance(env, VectorEnv | gymnasium.Env):
        if kwargs or async_envs:
            setting = "env_kwargs" if kwargs else "async_envs"
            raise ValueError(f"{setting} needs an id or a factory, not an environment object")
        if isinstance(env, VectorEnv):  # first, because EnvPool's are both
            return GymVectorSource(env)
        source = FactorySource(partial(_Borrowed, env), _Borrowed(env), _own_limit(env), False)
        source.fixed_num_envs = 1
        return source
    if callable(env):
        return _factory_source(partial(env, **kwargs), async_envs)
    raise TypeError(
        "an environment is an id, a gymnasium.Env, a function that makes one, or a VectorEnv, "
        f"not {type(env).__name__}"
    )
