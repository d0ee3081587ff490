"""Steps a Gymnasium VectorEnv for the core, in any of the three autoreset modes."""

import weakref
from collections.abc import Callable, Iterator, Mapping, Sized
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from functools import partial
from multiprocessing.connection import wait
from typing import Any, TypeAlias

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from numpy.typing import NDArray

from pgcore._base import core
from pgcore._base.checks import numbers
from pgcore._base.processes.errors import how_it_ended
from pgcore.envs.gym.adapters import (
    PROBE_SEED,
    Adapter,
    Call,
    Env,
    encode_obs,
    is_plain,
    named,
    unpack,
)
from pgcore.envs.gym.generators import seed_process
from pgcore.envs.gym.masks import MASK_ATTRIBUTE, has_mask_attribute, side_mask
from pgcore.envs.reports import numbers_in
from pgcore.spaces import MASK_KEY, Codec, require_shape

Vector: TypeAlias = "VectorEnv[Any, Any, Any]"
Lanes = NDArray[np.bool_]
Info = Mapping[str, Any]

_SEED_HOOK = "_pgcore_seed_process"
_POOL_KEYS = ("env_id", "elapsed_step")  # EnvPool's bookkeeping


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


def _explain_death(name: str, envs: Any) -> None:
    """After a broken pipe, raises the reason if it is that a worker process has ended."""
    # Gymnasium drops the pipe of a worker whose own exception it passes on.
    if not isinstance(envs, AsyncVectorEnv) or None in envs.parent_pipes:
        return
    ended = wait([process.sentinel for process in envs.processes], timeout=1)
    for lane, process in enumerate(envs.processes):
        if process.sentinel in ended:
            process.join()
            how = how_it_ended(process.exitcode or 0)
            raise core.EnvFailure(f"{name} (environment {lane}): its process {how}") from None


def _autoreset_mode(envs: Vector) -> AutoresetMode:
    # Before Gymnasium 1.4, vector environments could overwrite each other's metadata.
    own = getattr(envs.unwrapped, "autoreset_mode", None)
    return AutoresetMode(own or envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))


def _per_lane(name: str, value: Any, count: int) -> NDArray[Any]:
    array = numbers(name, value)
    if array.shape == (count,):
        return array
    require_shape(name, array, (count,))
    return array.reshape(count)


def _split_masks(masks: Any, count: int, logits: int) -> Any:
    """The masks of a whole batch, as one for each environment."""
    if isinstance(masks, tuple) and all(getattr(head, "ndim", 0) == 2 for head in masks):
        masks = np.concatenate(masks, axis=1)  # Gymnasium's form, with an array for each choice
    if isinstance(masks, Sized) and np.iterable(masks) and len(masks) == count:
        return masks
    if count == 1:
        return [masks]
    raise ValueError(f"the action masks must have shape {(count, logits)}, not {np.shape(masks)}")


def _info_of(info: Any, lane: int, count: int) -> Info:
    """One lane's part of a dict of arrays, where `_key` says which lanes gave `key`."""

    def by_lane(values: Any) -> bool:
        listed = isinstance(values, list | tuple | np.ndarray) and np.iterable(values)
        return listed and len(values) == count

    if not isinstance(info, Mapping):  # before Gymnasium 1.0, final_info was a dict for each lane
        return info[lane] if by_lane(info) and isinstance(info[lane], Mapping) else {}
    return {
        key: values[lane]
        for key, values in info.items()
        if by_lane(values)
        and not (str(key).startswith("_") and str(key)[1:] in map(str, info))
        and (not by_lane(given := info.get(f"_{key}")) or given[lane])  # type: ignore[index]
    }


@contextmanager
def _copying_final_obs(env: Env) -> Iterator[None]:
    """Gymnasium's same-step autoreset keeps no copy, so a reset may overwrite the observation."""
    own, step = vars(env).get("step"), env.step

    def copying_step(action: Any) -> Any:
        result = step(action)
        if result[2] or result[3]:
            obs = result[0]
            return obs.copy() if type(obs) is np.ndarray else deepcopy(obs), *result[1:]
        return result

    vars(env)["step"] = copying_step
    try:
        yield
    finally:
        if own is None:
            del vars(env)["step"]
        else:
            vars(env)["step"] = own


class VectorAdapter(Adapter):
    """Every lane is stepped every time. A step that is no transition is flagged as skipped.

    Where one lane cannot be reset alone, an episode that pgcore's time limit cut plays on as
    filler, until it ends or every lane is waiting.
    """

    can_pause = False

    def __init__(self, name: str, codec: Codec, envs: Vector) -> None:
        count = envs.num_envs
        self._resetting = np.zeros(count, bool)  # the next step is a next-step reset
        self._lanes_have_masks = False
        super().__init__(name, codec, range(count), envs)
        self._every_lane = np.ones(count, bool)
        self._clock = 0
        self._starts = np.zeros(count, np.int64)  # the clock when each lane's episode began
        self._waiting = np.zeros(count, bool)
        self._patience = np.zeros(count, np.int64)  # the clock when a cut one has run twice as long
        self._patches = ExitStack()

    def _attach(self, envs: Vector) -> None:
        # The caller keeps it alive. `rollout` stores this adapter on it, inside a native object,
        # and the garbage collector could not break that cycle.
        self._envs: Any = weakref.proxy(envs)
        base = envs.unwrapped
        self._mode = _autoreset_mode(envs)
        self._is_pool = envpool_config(envs) is not None
        self._is_list = isinstance(base, SyncVectorEnv | AsyncVectorEnv)
        # Wrappers such as NormalizeObservation refuse a partial reset.
        self._resets_lanes = self._mode == AutoresetMode.DISABLED or (
            (self._is_list or self._is_pool) and envs is base
        )
        # Without shared memory, Gymnasium's workers still owe that reset after a reset().
        self._may_reset_twice = isinstance(base, AsyncVectorEnv) and not base.shared_memory
        if self._may_reset_twice:
            self._resetting = vars(base).setdefault("_pgcore_resetting", self._resetting)
        self._claim(envs)

    def enter(self) -> None:
        self._protect_final_obs()
        super().enter()

    def leave(self) -> None:
        super().leave()
        self._patches.close()

    def _protect_final_obs(self) -> None:
        base = self._envs.unwrapped
        if self._mode == AutoresetMode.SAME_STEP and isinstance(base, SyncVectorEnv):
            for env in base.envs:
                self._patches.enter_context(_copying_final_obs(env))

    def reset(self) -> None:
        remakes = self.remake and self._seeds and not self._follows_seeds
        self._explained(super().reset)
        if remakes:
            self._protect_final_obs()

    def _call(self, call: Call) -> list[Any]:
        base = self._envs.unwrapped
        if isinstance(base, SyncVectorEnv) and all_have(base, call.name):
            return [call.on(env, self.name) for env in base.envs]
        if all_have(base, call.name):
            return list(self._explained(partial(base.call, call.name, *call.args, **call.kwargs)))
        return [call.on(self._envs, self.name)]

    def _explained(self, call: Callable[..., Any], *args: Any) -> Any:
        try:
            return call(*args)
        except (EOFError, ConnectionError):
            _explain_death(self.name, self._envs.unwrapped)
            raise

    def _shows_mask(self) -> bool:
        result = self._explained(self._reset_all, [PROBE_SEED] * self.num_envs)
        _, info = named(self.name, unpack, "reset", result)
        self._find_lane_masks()
        return any(mask is not None for mask in self._side_masks(info))

    def _find_lane_masks(self) -> None:
        base = self._envs.unwrapped
        if isinstance(base, SyncVectorEnv):
            self._lanes_have_masks = any(map(has_mask_attribute, base.envs))
        else:
            self._lanes_have_masks = all_have(base, MASK_ATTRIBUTE)

    def _reset_all(self, seeds: list[int] | None) -> Any:
        if seeds is None or self._is_pool:  # EnvPool's seed is fixed when it is made
            return self._envs.reset()
        base = self._envs.unwrapped
        if isinstance(base, AsyncVectorEnv):  # forked workers all inherit one state of np.random
            base.set_attr(_SEED_HOOK, [partial(seed_process, seed) for seed in seeds])
            base.call(_SEED_HOOK)
        return self._envs.reset(seed=seeds if self._is_list else seeds[0])

    def _reset(self, seeds: list[int] | None) -> None:
        self._claim(self._envs)
        obs, info = named(self.name, unpack, "reset", self._reset_all(seeds))
        self._starts.fill(self._clock)
        self._patience.fill(np.iinfo(np.int64).max)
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
                by_lane = dict(zip(info["env_id"], info[MASK_KEY], strict=True))
                info = {MASK_KEY: [by_lane.get(lane) for lane in range(self.num_envs)]}
        else:
            self._features[lanes] = self._encode(obs, self.num_envs)[lanes]
        self._write_masks(info, lanes)

    def _encode(self, obs: Any, count: int) -> Any:
        return named(self.name, self.codec.obs.encode, obs, (count,))[0]

    def _side_masks(self, info: Info) -> list[Any]:
        """A mask or None for each lane. The vector environment's own attribute comes first."""
        count, logits = self.num_envs, self.codec.actions.logits
        if (masks := side_mask(self._envs, {})) is not None:
            return list(named(self.name, _split_masks, masks, count, logits))
        found: list[Any] = [None] * count
        if (masks := info.get(MASK_KEY)) is not None:
            masks = named(self.name, _split_masks, masks, count, logits)
            given = info.get(f"_{MASK_KEY}", [True] * count)
            found = [mask if there else None for mask, there in zip(masks, given, strict=True)]
        if self._lanes_have_masks:
            base = self._envs.unwrapped
            if isinstance(base, SyncVectorEnv):
                own = [side_mask(env, {}) for env in base.envs]
            else:
                own = base.call(MASK_ATTRIBUTE)
            found = [b if a is None else a for a, b in zip(own, found, strict=True)]
        return found

    def _write_masks(self, info: Info, lanes: Lanes) -> None:
        if self._mask_in_obs:
            self._copy_masks_from_obs(lanes)
        elif self.has_side_mask:
            masks = self._side_masks(info)
            for lane in np.flatnonzero(lanes).tolist():
                self._write_mask(lane, masks[lane])
        elif self._watches or (MASK_KEY in info and self._takes_side_mask):
            if self._clock:
                self._find_lane_masks()
                self._watches = self._lanes_have_masks or has_mask_attribute(self._envs)
            if any(mask is not None for mask in self._side_masks(info)):
                raise self._late_mask()

    def _parse(self, result: Any) -> tuple[NDArray[Any], NDArray[Any], Info]:
        obs, rewards, terminated, truncated, info = unpack("step", result)
        count = self.num_envs
        terminated = _per_lane("terminated", terminated, count)
        if self._shape is not None and is_plain(obs, (count, *self._shape)):
            self._features[...] = obs.reshape(self._features.shape)
        else:
            self._features[...] = self._encode_step(obs, terminated)
        self.rewards[...] = _per_lane("the rewards", rewards, count)
        return terminated, _per_lane("truncated", truncated, count), info

    def _encode_step(self, obs: Any, terminated: NDArray[Any]) -> Any:
        try:
            return self.codec.obs.encode(obs, (self.num_envs,))[0]
        except (TypeError, ValueError):
            # The fault may lie only in terminal observations, such as a None in a list.
            listed = isinstance(obs, list | np.ndarray) and np.iterable(obs)
            shows_final = self._mode != AutoresetMode.SAME_STEP and terminated.any()
            if not (listed and shows_final and len(obs) == self.num_envs):
                raise
        return list(map(partial(encode_obs, self.codec.obs), obs, terminated))

    def step(self) -> None:
        result = self._explained(self._envs.step, self._own_actions())
        terminated, truncated, info = named(self.name, self._parse, result)
        self._clock += 1
        if (
            self._has_filler
            or np.count_nonzero(self.flags)
            or np.count_nonzero(terminated)
            or np.count_nonzero(truncated)
        ):
            if self._mode == AutoresetMode.SAME_STEP:
                self._read_final_obs(result[0], terminated, truncated, info)
            self._sort_lanes(terminated.astype(bool), truncated.astype(bool), info)
            self._summarize()
        else:
            self._write_masks(info, self._every_lane)

    def _summarize(self) -> None:
        """Lets most steps pass with no look at single lanes."""
        self._has_filler = bool(np.count_nonzero(self._resetting | self._waiting))

    def _sort_lanes(self, terminated: Lanes, truncated: Lanes, info: Info) -> None:
        skipped = self._resetting | self._waiting
        self._resetting.fill(False)
        ended = terminated | truncated
        cut, active = (self.flags == core.TRUNCATED) & ~skipped, self.flags != core.SKIPPED
        # The lanes that show an episode's last observation. The action that follows is filler.
        last = cut & ~ended if self._mode == AutoresetMode.SAME_STEP else ended | cut
        self._final_features[last] = self._features[last]
        self._features[last & terminated] = 0  # it may hold anything
        if self.masked or self._watches or MASK_KEY in info:
            over = last if self._resets_lanes else last & ended  # a cut episode may play on
            self._write_masks(info, ~over)
            self._masks[over | (last & ~self._masks.any(axis=1))] = 1
        self.flags[:] = core.TERMINATED * terminated + core.TRUNCATED * (truncated | cut)
        self.flags[skipped] = core.SKIPPED
        for lane in np.flatnonzero((ended | cut) & active & ~skipped).tolist():
            restarted = self._mode == AutoresetMode.SAME_STEP and ended[lane]
            own = _info_of(info.get("final_info", {}) if restarted else info, lane, self.num_envs)
            if self._is_pool:
                own = {key: value for key, value in own.items() if key not in _POOL_KEYS}
            self._ended.append((lane, numbers_in(own)))
        self._restart(ended, cut & ~ended, active)

    def _read_final_obs(self, obs: Any, terminated: Any, truncated: Any, info: Info) -> None:
        for lane in np.flatnonzero(np.logical_or(terminated, truncated)).tolist():
            if "final_obs" not in info:
                raise ValueError(f"{self.name}: same-step autoreset must give info['final_obs']")
            label, final = self._label(lane), info["final_obs"][lane]
            row = named(label, encode_obs, self.codec.obs, final, terminated[lane])
            self._final_features[lane] = row
            if not (self._is_list or terminated[lane]) and any(
                np.shares_memory(leaf.pick(final), leaf.pick(obs)) for leaf in self.codec.obs.leaves
            ):
                raise ValueError(
                    f"{label}: info['final_obs'] shares its memory with the next episode's first "
                    "observation; copy it before the reset"
                )

    def _restart(self, ended: Lanes, cut: Lanes, active: Lanes) -> None:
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
            self._patience[cut] = 2 * self._clock - self._starts[cut]
            if (self._patience[self._waiting] <= self._clock).any():
                self._waiting |= cut | ended
            else:
                self._waiting = (self._waiting | cut) & ~ended
            if self._waiting[active].all():
                self._reset(None)
