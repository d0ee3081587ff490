"""Steps single Python environments for the core."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from pgcore._base import core
from pgcore.envs.gym.adapters import (
    PROBE_SEED,
    Adapter,
    Call,
    Env,
    checked_step,
    encode_obs,
    is_plain,
    named,
    unpack,
)
from pgcore.envs.gym.generators import turns
from pgcore.envs.gym.masks import has_mask_attribute, side_mask
from pgcore.envs.reports import numbers_in
from pgcore.spaces import MASK_KEY, Codec

_PLAIN_REWARDS = frozenset({float, int, np.float64, np.float32, np.int64})
_PLAIN_FLAGS = frozenset({bool, np.bool_})


class ListAdapter(Adapter):
    """Steps environments one by one, and leaves alone those that have done their share."""

    can_pause = True

    def __init__(
        self,
        name: str,
        codec: Codec,
        lanes: range,
        envs: Sequence[Env],
        has_side_mask: bool | None = None,
    ) -> None:
        super().__init__(name, codec, lanes, envs, has_side_mask)
        self._turns: core.Turns
        is_usual = self._shape is not None and not self.masked
        self._usual = (
            core.UsualStep(self._shape or (), _PLAIN_REWARDS, MASK_KEY) if is_usual else None
        )
        self._views = [row.reshape(self._shape or ()) for row in self._features if codec.obs.flat]

    def _attach(self, envs: Sequence[Env]) -> None:
        self._envs = envs
        for env in envs:
            self._claim(env)

    def _follow(self, seeds: list[int]) -> None:
        super()._follow(seeds)
        self._turns = turns(seeds, self._generators)

    def _call(self, call: Call) -> list[Any]:
        calls = (partial(call.on, env, self.name) for env in self._envs)
        return [self._turns.take(lane, own) for lane, own in enumerate(calls)]

    def _shows_mask(self) -> bool:
        _, info = named(self.name, unpack, "reset", self._envs[0].reset(seed=PROBE_SEED))
        return side_mask(self._envs[0], info) is not None

    def _reset(self, seeds: list[int] | None) -> None:
        for lane, env in enumerate(self._envs):
            self._claim(env)
            seeded = {"seed": seeds[lane]} if seeds else {}
            self._turns.take(lane, partial(self._start, lane, **seeded))
        if self._mask_in_obs:
            self._copy_masks_from_obs()

    def _start(self, lane: int, **seeded: Any) -> None:
        result = self._envs[lane].reset(**seeded)
        if not (type(result) is tuple and len(result) == 2 and type(result[1]) is dict):
            named(self._label(lane), unpack, "reset", result)
        obs, info = result
        self._write_obs(lane, obs, False)
        self._take_side_mask(lane, info)

    def _write_obs(self, lane: int, obs: Any, terminated: bool) -> None:
        if is_plain(obs, self._shape):
            self._views[lane][...] = obs
        else:
            codec = self.codec.obs
            self._features[lane] = named(self._label(lane), encode_obs, codec, obs, terminated)

    def _take_side_mask(self, lane: int, info: Mapping[str, Any]) -> None:
        if self.has_side_mask:
            self._write_mask(lane, side_mask(self._envs[lane], info))
        elif self._takes_side_mask and side_mask(self._envs[lane], info) is not None:
            raise self._late_mask()

    def step(self) -> None:
        usual = None if self._watches else self._usual
        self._turns.step_all(
            self._envs, self._own_actions(), self.flags, self.obs, self.rewards, usual, self._finish
        )
        if self._mask_in_obs:
            self._copy_masks_from_obs()
        elif self._watches:
            self._watches = any(map(has_mask_attribute, self._envs))

    def _finish(self, lane: int, result: Any) -> None:
        """Takes any result of a step. The core reads the usual one itself."""
        if not (
            type(result) is tuple
            and len(result) == 5
            and type(result[1]) in _PLAIN_REWARDS
            and type(result[2]) in _PLAIN_FLAGS
            and type(result[3]) in _PLAIN_FLAGS
            and type(result[4]) is dict
        ):
            result = named(self._label(lane), checked_step, result)
        obs, self.rewards[lane], terminated, truncated, info = result
        self._write_obs(lane, obs, terminated)
        if terminated or truncated or self.flags.item(lane):
            self.flags[lane] |= core.TERMINATED * terminated + core.TRUNCATED * truncated
            self._final_features[lane] = self._features[lane]
            self._ended.append((self.lanes[lane], numbers_in(info)))
            self._start(lane)
        elif self.has_side_mask or self._watches or MASK_KEY in info:
            self._take_side_mask(lane, info)
