"""Steps Python environments for the core, through the arrays of cpp/bindings/python_env.h."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

import gymnasium
import numpy as np

from pgcore import _core
from pgcore._checks import numbers
from pgcore._spaces import Codec, ObservationCodec, Rows

Env: TypeAlias = gymnasium.Env[Any, Any]

MASK_KEY = "action_mask"
MASK_METHOD = "action_masks"
PROBE_SEED = 0  # fixed, because a wrapper may remember what the probing reset returned

_STEP_RESULT = ("obs", "reward", "terminated", "truncated", "info")
_RESET_RESULT = ("obs", "info")
_PLAIN_REWARDS = frozenset({float, int, np.float64, np.float32, np.int64})
_PLAIN_FLAGS = frozenset({bool, np.bool_})

# The adapter that last reset each environment, by the id of the unwrapped object.
_last_users: "weakref.WeakValueDictionary[int, Adapter]" = weakref.WeakValueDictionary()


def stream_seed(seed: int, index: int) -> int:
    """The seed of one environment. It has 31 bits, because simulators pass it on as a C int."""
    return int(np.random.SeedSequence(seed, spawn_key=(index,)).generate_state(1)[0]) >> 1


def unpack(method: str, result: Any) -> Sequence[Any]:
    """What `step` or `reset` returned, if it has Gymnasium's form."""
    parts = _STEP_RESULT if method == "step" else _RESET_RESULT
    is_sequence = isinstance(result, (tuple, list))
    if not is_sequence or len(result) != len(parts):
        found = f"{len(result)} values" if is_sequence else type(result).__name__
        raise TypeError(f"{method}() must return ({', '.join(parts)}), not {found}")
    if not isinstance(result[-1], (dict, Mapping)):
        raise TypeError(f"the info of {method}() must be a dict, not {type(result[-1]).__name__}")
    checked: Sequence[Any] = result
    return checked


def encode_obs(codec: ObservationCodec, obs: Any, batch: tuple[int, ...] = ()) -> Rows:
    rows, found = codec.encode(obs)
    if found != batch:
        leaf = codec.leaves[0]
        raise ValueError(
            f"{leaf.name} must have shape {batch + leaf.shape}, not {found + leaf.shape}"
        )
    return rows


def is_plain(value: Any, shape: tuple[int, ...] | None) -> bool:
    """Whether it is an array of real numbers with that shape, which needs no further check."""
    return type(value) is np.ndarray and value.shape == shape and value.dtype.kind in "fiub"


def _one_number(name: str, value: Any) -> float:
    array = numbers(name, value)
    if array.size != 1:
        raise ValueError(f"{name} must be one number, not an array of shape {array.shape}")
    return float(array.item())


def checked_step(result: Any) -> tuple[Any, float, bool, bool, Any]:
    """One environment's step, with its reward and flags as plain values."""
    obs, reward, terminated, truncated, info = unpack("step", result)
    return (
        obs,
        _one_number("the reward", reward),
        bool(_one_number("terminated", terminated)),
        bool(_one_number("truncated", truncated)),
        info,
    )


def named(label: str, check: Callable[..., Any], *args: Any) -> Any:
    """Runs one of pgcore's checks, and names the environment if it fails."""
    try:
        return check(*args)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{label}: {error}") from None


class Adapter(ABC):
    """The core writes `actions` and `active`, calls `step`, and reads the other arrays."""

    can_pause: ClassVar[bool]

    def __init__(self, name: str, codec: Codec, num_envs: int, masked: bool) -> None:
        self.name = name
        self.codec = codec
        self.num_envs = num_envs
        self.masked = masked
        self.closed = False
        width = codec.obs.width
        self.actions = np.zeros((num_envs, codec.actions.width), np.float32)
        self.active = np.ones(num_envs, bool)
        self.obs = np.zeros((num_envs, width + masked * codec.actions.logits), np.float32)
        self.final_obs = np.zeros_like(self.obs)
        self.rewards = np.zeros(num_envs, np.float32)
        self.flags = np.zeros(num_envs, np.int32)
        # Tells the core to start new episodes, because something else has used the environments.
        self.stale = np.zeros(1, bool)
        self._features, self._masks = self.obs[:, :width], self.obs[:, width:]
        self._seeds: list[int] | None = None
        # A flat observation of the right shape and type is copied straight into a view of its row.
        self._shape = codec.obs.leaves[0].shape if codec.obs.flat else None

    def connect(self) -> _core.Env:
        return _core.python_env(
            self.num_envs, self.name, self.codec.native, self.masked, self.can_pause, self
        )

    def seed(self, seed: int, first_index: int) -> None:
        """Takes effect at the next reset."""
        self._seeds = [stream_seed(seed, first_index + i) for i in range(self.num_envs)]

    def enter(self) -> None:  # noqa: B027
        """The core calls it before each rollout."""

    def leave(self) -> None:  # noqa: B027
        """The core calls it after each rollout, also one that failed."""

    def reset(self) -> None:
        if self.closed:
            raise RuntimeError(f"{self.name} has been closed")
        self._reset(self._seeds)
        self._seeds = None
        self.stale[0] = False

    def retire(self) -> None:
        """Refuses further rollouts."""
        self.closed = self.stale[0] = True

    @abstractmethod
    def _reset(self, seeds: list[int] | None) -> None: ...

    @abstractmethod
    def step(self, time_limit: int) -> None: ...

    def _claim(self, env: Any) -> None:
        """An evaluation may borrow the very object that a trainer is in the middle of."""
        last = _last_users.get(id(env.unwrapped))
        if last is not None and last is not self:
            last.stale[0] = True
        _last_users[id(env.unwrapped)] = self

    def _own_actions(self) -> Any:
        """A new array, which the environments may keep or overwrite."""
        return self.codec.actions.decode(self.actions.copy(), (self.num_envs,))

    def _label(self, lane: int) -> str:
        return f"{self.name} (environment {lane})"

    def _write_mask(self, lane: int, mask: Any, ended: bool = False) -> None:
        """No action follows an episode's last observation, so that one needs no mask."""
        if mask is not None:
            encode = self.codec.actions.encode_mask
            self._masks[lane] = named(self._label(lane), encode, mask, ())
        elif not ended:
            raise ValueError(f"{self._label(lane)}: the action mask is missing from a later step")
        if ended and (mask is None or not self._masks[lane].any()):
            self._masks[lane] = 1

    def _refuse_late_mask(self) -> None:
        if self.codec.actions.categories:
            raise ValueError(
                f"{self.name}: step() gives info[{MASK_KEY!r}], so reset() must give it too"
            )


def mask_method(env: Env) -> Callable[[], Any] | None:
    found = env.get_wrapper_attr(MASK_METHOD) if env.has_wrapper_attr(MASK_METHOD) else None
    return found if callable(found) else None


class ListAdapter(Adapter):
    """Steps environments one by one, and leaves alone those that have done their share."""

    can_pause = True

    def __init__(self, name: str, codec: Codec, envs: Sequence[Env]) -> None:
        self._envs = envs
        discrete = bool(codec.actions.categories)
        self._mask_methods = [mask_method(env) if discrete else None for env in envs]
        masked = discrete and (
            self._mask_methods[0] is not None
            or MASK_KEY in named(name, unpack, "reset", envs[0].reset(seed=PROBE_SEED))[1]
        )
        super().__init__(name, codec, len(envs), masked)
        self._ages = [0] * len(envs)
        self._views = [row.reshape(self._shape or ()) for row in self._features if codec.obs.flat]
        for env in envs:
            self._claim(env)

    def _reset(self, seeds: list[int] | None) -> None:
        for lane, env in enumerate(self._envs):
            self._claim(env)
            self._start(lane, env.reset(seed=seeds[lane]) if seeds else env.reset())

    def _start(self, lane: int, result: Any) -> None:
        obs, info = named(self._label(lane), unpack, "reset", result)
        self._ages[lane] = 0
        self._write_obs(lane, obs)
        if self.masked:
            self._write_mask(lane, self._mask(lane, info))

    def _write_obs(self, lane: int, obs: Any) -> None:
        if is_plain(obs, self._shape):
            self._views[lane][...] = obs
        else:
            self._features[lane] = named(self._label(lane), encode_obs, self.codec.obs, obs)

    def _mask(self, lane: int, info: Mapping[str, Any]) -> Any:
        method = self._mask_methods[lane]
        return method() if method else info.get(MASK_KEY)

    def step(self, time_limit: int) -> None:
        actions, ages, rewards, flags = self._own_actions(), self._ages, self.rewards, self.flags
        flags.fill(0)
        for lane, active in enumerate(self.active.tolist()):
            if not active:
                flags[lane] = _core.SKIPPED
                continue
            result = self._envs[lane].step(actions[lane])
            if not (
                type(result) is tuple
                and len(result) == len(_STEP_RESULT)
                and type(result[1]) in _PLAIN_REWARDS
                and type(result[2]) in _PLAIN_FLAGS
                and type(result[3]) in _PLAIN_FLAGS
                and type(result[4]) is dict
            ):
                result = named(self._label(lane), checked_step, result)
            obs, rewards[lane], terminated, truncated, info = result
            self._write_obs(lane, obs)
            ages[lane] += 1
            truncated = truncated or 0 < time_limit <= ages[lane]
            if self.masked:
                mask = None if terminated else self._mask(lane, info)
                self._write_mask(lane, mask, ended=bool(terminated or truncated))
            elif MASK_KEY in info:
                self._refuse_late_mask()
            if terminated or truncated:
                flags[lane] = _core.TERMINATED * terminated + _core.TRUNCATED * truncated
                self.final_obs[lane] = self.obs[lane]
                self._start(lane, self._envs[lane].reset())
