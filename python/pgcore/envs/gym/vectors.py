"""What `make_vec` makes of Python environments."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import SyncVectorEnv

from pgcore.envs.gym.adapters import Env, checked_step, encode_obs, named, unpack
from pgcore.spaces import ObservationCodec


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


def vector_of(
    envs: Sequence[Env], name: str, codec: ObservationCodec, limit: int
) -> SeededVectorEnv:
    def wrap(env: Env) -> Env:
        env = gymnasium.wrappers.OrderEnforcing(_Conforming(env, name, codec))
        return gymnasium.wrappers.TimeLimit(env, limit) if limit else env

    return SeededVectorEnv([partial(wrap, env) for env in envs])
