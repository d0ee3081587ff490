"""Gymnasium's environments as Sources: an id, a factory, an instance or a VectorEnv."""

import dataclasses
import importlib
import os
import sys
import weakref
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, find_highest_version
from gymnasium.vector import SyncVectorEnv, VectorEnv
from gymnasium.wrappers.vector import DictInfoToList

from pgcore._base import core
from pgcore._base.checks import check_seed, did_you_mean, whole_number
from pgcore.env_ids import BUILT_IN
from pgcore.envs.gym.adapters import (
    PROBE_SEED,
    Adapter,
    Env,
    ListAdapter,
    checked_step,
    encode_obs,
    named,
    unpack,
)
from pgcore.envs.gym.generators import make_seeded
from pgcore.envs.gym.masks import layers
from pgcore.envs.gym.vector_adapter import Vector, VectorAdapter, all_have, envpool_config
from pgcore.envs.gym.workers import WorkerAdapter, Workers
from pgcore.envs.source import PythonSource, Source, TimeLimit
from pgcore.envs.vector import NativeVectorEnv, VectorSource
from pgcore.spaces import ObservationCodec

MAX_ENVS = 16_384
MAX_PROCESSES = 256  # each holds three files open, and the usual limit on those is 1,024

_LIMIT_ATTRIBUTE = "_max_episode_steps"  # of Gymnasium's TimeLimit wrapper
_ENVPOOL_NO_LIMIT = 2**31 - 1
_OLD_GYM = (
    "the old gym package, which pgcore does not run; port it to gymnasium, or wrap it with shimmy"
)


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
    limits = (getattr(layer, _LIMIT_ATTRIBUTE, None) for layer in layers(env))
    return min(filter(None, map(_as_limit, limits)), default=None)


def _as_limit(value: Any) -> int | None:
    return value if isinstance(value, int) and 0 < value < _ENVPOOL_NO_LIMIT else None


def _own_vector_limit(envs: Vector) -> int | None:
    base: Any = envs.unwrapped
    if pool := envpool_config(envs):
        return _as_limit(pool["max_episode_steps"])
    if all_have(envs, _LIMIT_ATTRIBUTE):
        return max(filter(None, map(_as_limit, base.get_attr(_LIMIT_ATTRIBUTE))), default=None)
    return _as_limit(getattr(base, "max_episode_steps", None))


def _refuse_old_gym(env: Any) -> None:
    if any(cls.__module__.partition(".")[0] == "gym" for cls in type(env).__mro__):
        raise TypeError(f"{type(env).__name__} is an environment of {_OLD_GYM}")


def _make_like(make: Callable[[], Env], name: str, spaces: tuple[Any, Any]) -> Env:
    env = make()
    if (found := (env.observation_space, env.action_space)) != spaces:
        env.close()
        raise ValueError(
            f"every {name} must have the same spaces, but one has {found} and another {spaces}"
        )
    return env


class _Borrowed(gymnasium.Wrapper[Any, Any, Any, Any]):
    """The user's own instance, which is theirs to close."""

    def reset(self, **arguments: Any) -> Any:
        return self.env.reset(**arguments)

    def close(self) -> None:
        pass


class _Conforming(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Brings what training accepts into the exact forms that Gymnasium's vectors demand."""

    def __init__(self, env: Env, name: str, codec: ObservationCodec) -> None:
        super().__init__(env)
        self._name, self._codec = name, codec

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        result = self.env.reset(seed=seed, **({"options": options} if options else {}))
        obs, info = named(self._name, unpack, "reset", result)
        return self._conform(obs, False), info

    def step(self, action: Any) -> Any:
        obs, *rest = named(self._name, checked_step, self.env.step(action))
        return self._conform(obs, rest[1]), *rest

    def _conform(self, obs: Any, terminated: bool) -> Any:
        with suppress(TypeError, ValueError):
            if all(_fits(leaf.pick(obs), leaf.space) for leaf in self._codec.leaves):
                return obs
        row = named(self._name, encode_obs, self._codec, obs, terminated)
        return self._codec.decode(np.nan_to_num(row) if terminated else row)


def _fits(array: Any, space: Any) -> bool:
    return bool(array.shape == space.shape and np.can_cast(array.dtype, space.dtype, "same_kind"))


class SeededVectorEnv(SyncVectorEnv):
    """`first_seed` seeds the first reset, unless that has a seed of its own."""

    first_seed: int | None = None
    _was_reset = False

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        if seed is None and not self._was_reset:
            seed = self.first_seed
        self._was_reset = True
        return super().reset(seed=seed, options=options)


class FactorySource(PythonSource):
    """Environments from `make`. `first` is one that it has made, which shows the spaces.

    If making it drew from the global generators, the others are made once the seed is known.
    """

    def __init__(
        self,
        make: Callable[[], Env],
        first: Env,
        draws: bool = False,
        async_envs: bool = False,
        time_limit: int | None = None,
    ) -> None:
        self._draws = draws
        self._async = async_envs
        self._spare = spare = [first]
        self._closers = [_closer(self, lambda: spare.pop().close() if spare else None)]
        self._adapters: weakref.WeakSet[Adapter] = weakref.WeakSet()
        for space in ("observation_space", "action_space"):
            if not hasattr(first, space):
                raise TypeError(f"{_name(first)} has no {space}")
        spaces = first.observation_space, first.action_space
        self.own_limit, self.applies_limit = _own_limit(first), time_limit is not None
        super().__init__(_name(first), *spaces, time_limit or self.own_limit)
        self._make = partial(_make_like, make, self.name, spaces)

    def _require_few(self, count: int) -> None:
        most, what = (MAX_PROCESSES, "processes") if self._async else (MAX_ENVS, "environments")
        if count > most:
            raise ValueError(
                f"num_envs is {count}, but {self.name} runs in Python, where the limit is {most} "
                f"{what}; for a larger batch, raise num_steps"
            )

    def _make_envs(self, count: int, cleanup: ExitStack, seed: int) -> list[Env]:
        """Replaces the environments that `cleanup` closes."""
        cleanup.close()
        envs: list[Env] = []

        def make_all() -> None:
            while len(envs) < count:
                envs.append(self._spare.pop() if self._spare else self._make())
                cleanup.callback(envs[-1].close)

        make_seeded(make_all, seed)
        if len({id(env.unwrapped) for env in envs}) < count:
            cleanup.pop_all()  # an object that the factory did not make is the user's to close
            raise ValueError(f"the factory must make a new {self.name} on each call")
        return envs

    def open(self, num_envs: int, block_size: int = 0) -> core.Env:
        self._require_few(num_envs)
        adapter: Adapter
        made = ExitStack()
        with ExitStack() as on_failure:
            on_failure.push(made)
            if self._async:
                self._closers[0]()
                workers = Workers(self.name, self.codec, self._make, num_envs)
                made.callback(workers.close)
                adapter = WorkerAdapter(self.name, self.codec, workers)
            else:
                envs = self._make_envs(1 if self._draws else num_envs, made, PROBE_SEED)
                adapter = ListAdapter(self.name, self.codec, num_envs, envs)
                if self._draws:
                    adapter.remake = partial(self._make_envs, num_envs, made)
            on_failure.pop_all()
        self._closers.append(_closer(adapter, made.close))
        self._adapters.add(adapter)
        return adapter.connect()

    def vectorize(self, num_envs: int, seed: int | None, max_episode_steps: int | None) -> Vector:
        self._require_few(num_envs)
        limit = TimeLimit(self, max_episode_steps, whole_episodes=False).steps

        def wrap(env: Env) -> Env:
            env = _Conforming(env, self.name, self.codec.obs)
            env = gymnasium.wrappers.OrderEnforcing(env)
            return gymnasium.wrappers.TimeLimit(env, limit) if limit else env

        if self._draws:
            self._closers[0]()
        with ExitStack() as cleanup:
            envs = self._make_envs(num_envs, cleanup, check_seed(seed))
            vector = SeededVectorEnv([partial(wrap, env) for env in envs])
            vector.first_seed = None if seed is None else check_seed(seed)
            cleanup.pop_all()
        return vector

    def close(self) -> None:
        for adapter in self._adapters:
            adapter.retire()
        with ExitStack() as stack:
            for close in self._closers:
                stack.callback(close)


class GymVectorSource(PythonSource):
    """A VectorEnv, used as it is. It is closed only if pgcore called the factory that made it.

    `remake` is that factory, if it draws from the global generators and so must follow the seed.
    """

    applies_limit = False

    def __init__(
        self, envs: Vector, owned: bool = False, remake: Callable[[], Vector] | None = None
    ) -> None:
        self._remake = remake
        self._hold(envs, owned)
        self.fixed_num_envs = envs.num_envs
        name = _name(envs)
        if (pool := envpool_config(envs)) and pool["batch_size"] != pool["num_envs"]:
            raise ValueError(f"{name} is asynchronous: make it with batch_size = num_envs")
        self.own_limit = _own_vector_limit(envs)
        spaces = envs.single_observation_space, envs.single_action_space
        super().__init__(name, *spaces, self.own_limit)

    def _hold(self, envs: Vector, owned: bool) -> None:
        self._given = envs
        self._close = _closer(self, envs.close) if owned else None
        self._envs = envs.env if isinstance(envs, DictInfoToList) else envs

    def _make_anew(self, seed: int) -> Vector:
        assert self._remake
        self.close()
        self._hold(make_seeded(self._remake, seed)[0], owned=True)
        return self._envs

    def open(self, num_envs: int, block_size: int = 0) -> core.Env:
        self.count(num_envs, num_envs)
        adapter = VectorAdapter(self.name, self.codec, self._envs)
        adapter.remake = self._make_anew if self._remake else None
        return adapter.connect()

    def vectorize(self, num_envs: int, seed: int | None, max_episode_steps: int | None) -> Vector:
        if seed is not None or max_episode_steps is not None:
            raise ValueError(f"{self.name} is a VectorEnv already: it takes no seed or time limit")
        if self._remake:
            self._make_anew(check_seed(None))
        if isinstance(self._close, weakref.finalize):
            self._close.detach()
        return self._given

    def close(self) -> None:
        if self._close:
            self._close()


def _find_spec(env_id: str) -> EnvSpec:
    module, _, name = env_id.rpartition(":")
    if module:
        importlib.import_module(module)
    if name not in gymnasium.registry:
        namespace, _, bare = name.rpartition("/")
        version = find_highest_version(namespace or None, bare)
        if version is None:
            old = getattr(sys.modules.get("gym.envs.registration"), "registry", ())
            if name in getattr(old, "env_specs", old):
                raise ValueError(f"{env_id!r} is registered only with {_OLD_GYM}")
            hint = did_you_mean(name, [*gymnasium.registry, *BUILT_IN])
            hint = hint or "; if a module registers it, write 'module:Env-v0'"
            raise ValueError(f"unknown environment {env_id!r}{hint}")
        name = f"{name}-v{version}"
    return gymnasium.registry[name]


def id_source(env_id: str, kwargs: dict[str, Any], async_envs: bool) -> PythonSource:
    spec = _find_spec(env_id)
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
    return FactorySource(make, *make_seeded(make, PROBE_SEED), async_envs, outer)


def _factory_source(make: Callable[[], Any], async_envs: bool) -> Source:
    made, draws = make_seeded(make, PROBE_SEED)
    if isinstance(made, Source):
        return made
    if isinstance(made, NativeVectorEnv):
        return VectorSource(made)
    if isinstance(made, VectorEnv):
        source = GymVectorSource(made, owned=True, remake=make if draws else None)
        if async_envs:
            raise ValueError(
                "async_envs needs a factory of single environments, not of a VectorEnv"
            )
        return source
    if not isinstance(made, gymnasium.Env):
        _refuse_old_gym(made)
        raise TypeError(f"the factory must return a gymnasium.Env, not {type(made).__name__}")
    return FactorySource(make, made, draws, async_envs)


def gymnasium_source(env: Any, kwargs: Mapping[str, Any], async_envs: bool) -> Source:
    """The Source for anything that is not pgcore's own."""
    if isinstance(env, str):
        return id_source(env, dict(kwargs), async_envs)
    if isinstance(env, VectorEnv | gymnasium.Env):
        if kwargs or async_envs:
            setting = "env_kwargs" if kwargs else "async_envs"
            raise ValueError(f"{setting} needs an id or a factory, not an environment object")
        if isinstance(env, VectorEnv):  # first, because EnvPool's are both
            return GymVectorSource(env)
        source = FactorySource(partial(_Borrowed, env), _Borrowed(env))
        source.fixed_num_envs = 1
        return source
    if callable(env):
        return _factory_source(partial(env, **kwargs), async_envs)
    _refuse_old_gym(env)
    raise TypeError(
        "an environment is an id, a gymnasium.Env, a function that makes one, or a VectorEnv, "
        f"not {type(env).__name__}"
    )
