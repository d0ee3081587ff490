"""Gymnasium's environments as Sources: an id, a factory, an instance or a VectorEnv."""

import sys
import time
import weakref
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList

from pgcore._base import core
from pgcore._base.checks import check_seed
from pgcore._base.processes.crew import Crews
from pgcore.envs.gym.adapters import PROBE_SEED, Adapter, Env, stream_seed
from pgcore.envs.gym.costs import Costs
from pgcore.envs.gym.factory import Factory, closer
from pgcore.envs.gym.generators import make_seeded
from pgcore.envs.gym.homes import homes_of
from pgcore.envs.gym.list_adapter import ListAdapter
from pgcore.envs.gym.masks import layers
from pgcore.envs.gym.vector_adapter import Vector, VectorAdapter, all_have, envpool_config
from pgcore.envs.gym.vectors import vector_of
from pgcore.envs.source import PythonSource, TimeLimit

MAX_ENVS = 16_384

_LIMIT_ATTRIBUTE = "_max_episode_steps"  # of Gymnasium's TimeLimit wrapper
_ENVPOOL_NO_LIMIT = 2**31 - 1
OLD_GYM = (
    "the old gym package, which pgcore does not run; port it to gymnasium, or wrap it with shimmy"
)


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


def refuse_old_gym(env: Any) -> None:
    if any(cls.__module__.partition(".")[0] == "gym" for cls in type(env).__mro__):
        raise TypeError(f"{type(env).__name__} is an environment of {OLD_GYM}")


class _Borrowed(gymnasium.Wrapper[Any, Any, Any, Any]):
    """The user's own instance, which is theirs to close."""

    def reset(self, **arguments: Any) -> Any:
        return self.env.reset(**arguments)

    def close(self) -> None:
        pass


class GymSource(PythonSource):
    @abstractmethod
    def adapter(self, num_envs: int) -> Adapter:
        """New environments, in this process."""

    def open(self, num_envs: int, block_size: int = 0) -> core.Env:
        return self.adapter(num_envs).connect()


class Sample(NamedTuple):
    """What a factory made when it was first called."""

    made: Any
    draws: bool
    seconds: float

    @classmethod
    def of(cls, make: Callable[[], Any]) -> "Sample":
        modules, started = len(sys.modules), time.perf_counter()
        made, draws = make_seeded(make, PROBE_SEED)
        # The time of imports says nothing of a second call.
        return cls(made, draws, (time.perf_counter() - started) * (len(sys.modules) == modules))


class FactorySource(GymSource):
    """Environments from `make`. `first` is one that it has made, which shows the spaces.

    `unobserved` says that nothing in this process watches them, so that they may move to workers
    without being asked to. `named` is the id or `module:name` that they were given by.
    """

    def __init__(
        self,
        make: Callable[[], Env],
        first: Sample,
        async_envs: bool | None = False,
        *,
        unobserved: bool = False,
        named: str | None = None,
        time_limit: int | None = None,
    ) -> None:
        env = first.made
        self._spare = spare = [env]
        self.drop_spare = closer(self, lambda: spare.pop().close() if spare else None)
        self._adapters: weakref.WeakSet[Adapter] = weakref.WeakSet()
        self.crews = Crews()
        for space in ("observation_space", "action_space"):
            if not hasattr(env, space):
                raise TypeError(f"{_name(env)} has no {space}")
        self.own_limit, self.applies_limit = _own_limit(env), time_limit is not None
        limit = time_limit or self.own_limit
        super().__init__(_name(env), env.observation_space, env.action_space, limit)
        self.factory = Factory(make, self.name, self.codec, first.draws)
        self.async_envs, self.unobserved, self.named = async_envs, unobserved, named
        self.costs = Costs(make_seconds=first.seconds)
        self.homes = homes_of(env) if async_envs or unobserved else []
        self.has_side_mask: bool | None = None

    def _require_few(self, count: int) -> None:
        if count > MAX_ENVS:
            raise ValueError(
                f"num_envs is {count}, but {self.name} runs in Python, where the limit is "
                f"{MAX_ENVS} environments; for a larger batch, raise num_steps"
            )

    def adapter(self, num_envs: int) -> Adapter:
        self._require_few(num_envs)
        self._adapters.add(adapter := self.factory.adapter(num_envs, self._spare))
        self.has_side_mask = adapter.has_side_mask
        return adapter

    def late_adapter(self, num_envs: int) -> Adapter:
        """One that makes its environments when it first needs them, and as `adapter` would."""
        self._require_few(num_envs)
        if self.has_side_mask is None:
            self.has_side_mask = ListAdapter(
                self.name, self.codec, range(1), self._spare
            ).has_side_mask
        if self.factory.draws:
            self.drop_spare()
        adapter = self.factory.late_adapter(range(num_envs), self.has_side_mask, self._spare)
        self._adapters.add(adapter)
        return adapter

    def vectorize(self, num_envs: int, seed: int | None, max_episode_steps: int | None) -> Vector:
        self._require_few(num_envs)
        limit = TimeLimit(self, max_episode_steps, whole_episodes=False).steps
        if self.factory.draws:
            self.drop_spare()
        seeds = map(partial(stream_seed, check_seed(seed)), range(num_envs))
        with ExitStack() as cleanup:
            envs = self.factory.make_envs(list(seeds), cleanup, self._spare)
            vector = vector_of(envs, self.name, self.codec.obs, limit)
            vector.first_seed = None if seed is None else check_seed(seed)
            cleanup.pop_all()
        return vector

    def close(self) -> None:
        with ExitStack() as stack:
            stack.callback(self.drop_spare)
            stack.callback(self.crews.close)
            for adapter in self._adapters:
                stack.callback(adapter.close)


def instance_source(env: Env) -> FactorySource:
    source = FactorySource(partial(_Borrowed, env), Sample(_Borrowed(env), False, 0))
    source.fixed_num_envs = 1
    return source


class GymVectorSource(GymSource):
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
        self._close = closer(self, envs.close) if owned else None
        self._envs = envs.env if isinstance(envs, DictInfoToList) else envs

    def _make_anew(self, seeds: Sequence[int]) -> Vector:
        assert self._remake
        self.close()
        self._hold(make_seeded(self._remake, seeds[0])[0], owned=True)
        return self._envs

    def adapter(self, num_envs: int) -> Adapter:
        self.count(num_envs, num_envs)
        adapter = VectorAdapter(self.name, self.codec, self._envs)
        adapter.remake = self._make_anew if self._remake else None
        return adapter

    def vectorize(self, num_envs: int, seed: int | None, max_episode_steps: int | None) -> Vector:
        if seed is not None or max_episode_steps is not None:
            raise ValueError(f"{self.name} is a VectorEnv already: it takes no seed or time limit")
        if self._remake:
            self._make_anew([check_seed(None)])
        if isinstance(self._close, weakref.finalize):
            self._close.detach()
        return self._given

    def close(self) -> None:
        if self._close:
            self._close()
