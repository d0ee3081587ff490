"""Steps a Gymnasium VectorEnv for the core, in any of the three autoreset modes."""

import math
import weakref
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from numpy.typing import NDArray

from pgcore import _core
from pgcore._checks import numbers
from pgcore._spaces import Codec
from pgcore.envs.adapters import (
    MASK_KEY,
    MASK_METHOD,
    PROBE_SEED,
    Adapter,
    encode_obs,
    is_plain,
    named,
    unpack,
)

Vector: TypeAlias = "VectorEnv[Any, Any, Any]"
Lanes = NDArray[np.bool_]
Info = Mapping[str, Any]


def envpool_config(envs: Vector) -> Mapping[str, Any] | None:
    """The settings of an EnvPool environment, and None for any other."""
    base: Any = envs.unwrapped
    is_pool = any(cls.__module__.startswith("envpool.") for cls in type(base).__mro__)
    return base.config if is_pool else None


def all_have(envs: Vector, attribute: str) -> bool:
    """Whether it is made of single environments that all have `attribute`."""
    base = envs.unwrapped
    # Asking for a missing attribute outright would end an async worker.
    return isinstance(base, SyncVectorEnv | AsyncVectorEnv) and all(
        base.call("has_wrapper_attr", attribute)
    )


def _autoreset_mode(envs: Vector) -> AutoresetMode:
    # Before Gymnasium 1.4, vector environments could overwrite each other's metadata.
    own = getattr(envs.unwrapped, "autoreset_mode", None)
    return AutoresetMode(own or envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))


def _layer_with_masks(envs: Any) -> Any:
    while not callable(getattr(envs, MASK_METHOD, None)):
        if not isinstance(envs, VectorWrapper):
            return None
        envs = envs.env
    return weakref.proxy(envs)


def _per_lane(name: str, value: Any, batch: tuple[int]) -> NDArray[Any]:
    array = numbers(name, value)
    if array.shape != batch:
        raise ValueError(f"{name} must have shape {batch}, not {array.shape}")
    return array


class VectorAdapter(Adapter):
    """Every lane is stepped every time. A step that is no transition is flagged as skipped.

    Where one lane cannot be reset alone, an episode that pgcore's time limit cut plays on as
    filler, until it ends or every lane is waiting.
    """

    can_pause = False

    def __init__(self, name: str, codec: Codec, envs: Vector) -> None:
        # The caller keeps it alive. `rollout` stores this adapter on it, inside a native object,
        # and the garbage collector could not break that cycle.
        self._envs: Any = weakref.proxy(envs)
        self._mode = _autoreset_mode(envs)
        self._is_pool = envpool_config(envs) is not None
        self._is_list = isinstance(envs.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        # Wrappers such as NormalizeObservation refuse a partial reset.
        self._resets_lanes = self._mode == AutoresetMode.DISABLED or (
            (self._is_list or self._is_pool) and envs is envs.unwrapped
        )
        self._mask_layer = _layer_with_masks(envs)
        self._lanes_have_masks = all_have(envs, MASK_METHOD)
        count = envs.num_envs
        masked = bool(codec.actions.categories) and (
            self._mask_layer is not None
            or self._lanes_have_masks
            or MASK_KEY in named(name, unpack, "reset", self._reset_all([PROBE_SEED] * count))[1]
        )
        super().__init__(name, codec, count, masked)
        self._every_lane = np.ones(count, bool)
        self._clock = 0
        self._starts = np.zeros(count, np.int64)  # the clock when each lane's episode began
        self._resetting = np.zeros(count, bool)  # the next step is a next-step reset
        self._waiting = np.zeros(count, bool)
        # Without shared memory, Gymnasium's workers still owe that reset after a reset().
        base = envs.unwrapped
        self._may_reset_twice = isinstance(base, AsyncVectorEnv) and not base.shared_memory
        if self._may_reset_twice:
            self._resetting = vars(base).setdefault("_pgcore_resetting", self._resetting)
        self._claim(envs)

    def _reset_all(self, seeds: list[int] | None) -> Any:
        if seeds is None or self._is_pool:  # EnvPool's seed is fixed when it is made
            return self._envs.reset()
        return self._envs.reset(seed=seeds if self._is_list else seeds[0])

    def _reset(self, seeds: list[int] | None) -> None:
        self._claim(self._envs)
        obs, info = named(self.name, unpack, "reset", self._reset_all(seeds))
        self._starts.fill(self._clock)
        self._resetting &= self._may_reset_twice
        self._waiting[:] = self._resetting
        self._features[:] = self._encode(obs, self.num_envs)
        self._write_masks(info, self._every_lane)
        self._summarize()

    def _reset_lanes(self, lanes: Lanes) -> None:
        result = self._envs.reset(options={"reset_mask": lanes.copy()})
        obs, info = named(self.name, unpack, "reset", result)
        if self._is_pool:  # it returns only the lanes that were reset
            self._features[info["env_id"]] = self._encode(obs, len(info["env_id"]))
            if MASK_KEY in info:
                info = {MASK_KEY: dict(zip(info["env_id"], info[MASK_KEY], strict=True))}
        else:
            self._features[lanes] = self._encode(obs, self.num_envs)[lanes]
        self._write_masks(info, lanes)

    def _encode(self, obs: Any, count: int) -> Any:
        return named(self.name, encode_obs, self.codec.obs, obs, (count,))

    def _write_masks(self, info: Info, lanes: Lanes, ended: Lanes | None = None) -> None:
        if not self.masked:
            if MASK_KEY in info:
                self._refuse_late_mask()
            return
        given = None
        if self._mask_layer is not None:
            masks = getattr(self._mask_layer, MASK_METHOD)()
        elif self._lanes_have_masks:
            masks = self._envs.unwrapped.call(MASK_METHOD)
        else:
            masks, given = info.get(MASK_KEY), info.get(f"_{MASK_KEY}")
        for lane in np.flatnonzero(lanes).tolist():
            present = masks is not None and (given is None or given[lane])
            last = ended is not None and bool(ended[lane])
            self._write_mask(lane, masks[lane] if present else None, last)

    def _parse(self, result: Any) -> tuple[NDArray[Any], NDArray[Any], Info]:
        obs, rewards, terminated, truncated, info = unpack("step", result)
        batch = (self.num_envs,)
        if self._shape is not None and is_plain(obs, batch + self._shape):
            self._features[...] = obs.reshape(self._features.shape)
        else:
            self._features[...] = encode_obs(self.codec.obs, obs, batch)
        self.rewards[...] = _per_lane("the rewards", rewards, batch)
        return (
            _per_lane("terminated", terminated, batch),
            _per_lane("truncated", truncated, batch),
            info,
        )

    def step(self, time_limit: int) -> None:
        result = self._envs.step(self._own_actions())
        terminated, truncated, info = named(self.name, self._parse, result)
        self._clock += 1
        limit = time_limit or math.inf
        if (
            self._has_filler
            or self._clock - self._earliest_start >= limit
            or np.count_nonzero(terminated)
            or np.count_nonzero(truncated)
        ):
            self._sort_lanes(terminated.astype(bool), truncated.astype(bool), info, limit)
            self._summarize()
        else:
            self.flags.fill(0)
            self._write_masks(info, self._every_lane)

    def _summarize(self) -> None:
        """Lets most steps pass with no look at single lanes."""
        self._has_filler = bool(np.count_nonzero(self._resetting | self._waiting))
        self._earliest_start = min(self._starts.tolist())

    def _sort_lanes(self, terminated: Lanes, truncated: Lanes, info: Info, limit: float) -> None:
        skipped = self._resetting | self._waiting
        self._resetting.fill(False)
        ended = terminated | truncated
        cut = (self._starts <= self._clock - limit) & ~skipped
        done = ended | cut
        same_step = self._mode == AutoresetMode.SAME_STEP
        self._write_masks(info, self._every_lane, cut & ~ended if same_step else done)
        self.flags[:] = _core.TERMINATED * terminated + _core.TRUNCATED * (truncated | cut)
        self.flags[skipped] = _core.SKIPPED
        self.final_obs[done] = self.obs[done]
        if same_step:
            self._read_final_obs(info, ended)
        self._restart(ended, cut & ~ended, limit)

    def _read_final_obs(self, info: Info, ended: Lanes) -> None:
        width = self.codec.obs.width
        for lane in np.flatnonzero(ended).tolist():
            if "final_obs" not in info:
                raise ValueError(f"{self.name}: same-step autoreset must give info['final_obs']")
            final = named(self._label(lane), encode_obs, self.codec.obs, info["final_obs"][lane])
            self.final_obs[lane, :width] = final
            self.final_obs[lane, width:] = 1

    def _restart(self, ended: Lanes, cut: Lanes, limit: float) -> None:
        next_step = self._mode == AutoresetMode.NEXT_STEP
        if next_step:
            self._resetting[:] = ended
        self._starts[ended] = self._clock + next_step
        if self._resets_lanes:
            cut |= self._waiting & ~ended
            self._waiting.fill(False)
            lanes = ended | cut if self._mode == AutoresetMode.DISABLED else cut
            if np.count_nonzero(lanes):
                self._starts[lanes] = self._clock
                self._reset_lanes(lanes)
        elif np.count_nonzero(self._waiting | cut):
            # A lane whose episode never ends must not starve, so in time the others wait for it.
            if (self._starts[self._waiting] <= self._clock - 2 * limit).any():
                self._waiting |= cut | ended
            else:
                self._waiting = (self._waiting | cut) & ~ended
            if self._waiting[self.active].all():
                self._reset(None)
