"""Steps a Gymnasium VectorEnv for the core, in any of the three autoreset modes."""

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


def _per_lane(name: str, value: Any, count: int) -> NDArray[Any]:
    array = numbers(name, value)
    if array.shape != (count,):
        raise ValueError(f"{name} must have shape {(count,)}, not {array.shape}")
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
        self._ages = np.zeros(count, np.int64)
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
        self._ages.fill(0)
        self._resetting &= self._may_reset_twice
        self._waiting[:] = self._resetting
        self._features[:] = self._encode(obs, self.num_envs)
        self._write_masks(info, np.ones(self.num_envs, bool))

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

    def _parse(self, result: Any) -> tuple[Lanes, Lanes, Info]:
        obs, rewards, terminated, truncated, info = unpack("step", result)
        count = self.num_envs
        self._features[:] = encode_obs(self.codec.obs, obs, (count,))
        self.rewards[:] = _per_lane("the rewards", rewards, count)
        return (
            _per_lane("terminated", terminated, count).astype(bool),
            _per_lane("truncated", truncated, count).astype(bool),
            info,
        )

    def step(self, time_limit: int) -> None:
        result = self._envs.step(self._own_actions())
        terminated, truncated, info = named(self.name, self._parse, result)
        skipped = self._resetting | self._waiting
        self._ages += ~self._resetting
        self._resetting.fill(False)
        ended = terminated | truncated
        cut = (self._ages >= (time_limit or np.inf)) & ~skipped
        if self.masked or MASK_KEY in info:
            shows_last = cut & ~ended if self._mode == AutoresetMode.SAME_STEP else cut | ended
            self._write_masks(info, np.ones_like(ended), shows_last)
        if not np.count_nonzero(ended | cut | skipped):
            self.flags.fill(0)
            return
        flags = _core.TERMINATED * terminated + _core.TRUNCATED * (truncated | cut)
        self.flags[:] = np.where(skipped, _core.SKIPPED, flags)
        self.final_obs[ended | cut] = self.obs[ended | cut]
        if self._mode == AutoresetMode.SAME_STEP:
            self._read_final_obs(info, ended)
        self._restart(ended, cut & ~ended, time_limit)

    def _read_final_obs(self, info: Info, ended: Lanes) -> None:
        width = self.codec.obs.width
        for lane in np.flatnonzero(ended).tolist():
            if "final_obs" not in info:
                raise ValueError(f"{self.name}: same-step autoreset must give info['final_obs']")
            final = named(self._label(lane), encode_obs, self.codec.obs, info["final_obs"][lane])
            self.final_obs[lane, :width] = final
            self.final_obs[lane, width:] = 1

    def _restart(self, ended: Lanes, cut: Lanes, time_limit: int) -> None:
        if self._mode == AutoresetMode.NEXT_STEP:
            self._resetting[:] = ended
        if self._resets_lanes:
            cut |= self._waiting & ~ended
            self._waiting.fill(False)
            self._ages[ended | cut] = 0
            lanes = ended | cut if self._mode == AutoresetMode.DISABLED else cut
            if lanes.any():
                self._reset_lanes(lanes)
            return
        self._ages[ended] = 0
        # A lane whose episode never ends must not starve, so in time the others wait for it.
        if (self._ages[self._waiting] >= 2 * time_limit).any():
            self._waiting |= cut | ended
        else:
            self._waiting = (self._waiting | cut) & ~ended
        if self._waiting[self.active].all():
            self._reset(None)
