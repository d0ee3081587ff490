"""Steps Python environments for the core, through the arrays of cpp/bindings/python_env.h."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

import gymnasium
import numpy as np

from pgcore._base import core
from pgcore._base.checks import did_you_mean, numbers
from pgcore.envs.gym.generators import Generators
from pgcore.envs.gym.masks import layers, refuse_unfit_key, takes_side_mask
from pgcore.envs.reports import Reports
from pgcore.spaces import Codec, ObservationCodec, Rows

Env: TypeAlias = gymnasium.Env[Any, Any]

PROBE_SEED = 0  # fixed, because a wrapper may remember what the probing reset returned

_STEP_RESULT = ("obs", "reward", "terminated", "truncated", "info")
_RESET_RESULT = ("obs", "info")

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
        if method == "step" and found == "4 values":
            found += ", as in the old gym package"
        raise TypeError(f"{method}() must return ({', '.join(parts)}), not {found}")
    if not isinstance(result[-1], (dict, Mapping)):
        raise TypeError(f"the info of {method}() must be a dict, not {type(result[-1]).__name__}")
    checked: Sequence[Any] = result
    return checked


def encode_obs(codec: ObservationCodec, obs: Any, terminated: bool = False) -> Rows:
    """One observation's row. Nothing learns from a terminal one, so that may be anything."""
    try:
        row: Rows = codec.encode(obs, ())[0][0]
    except (TypeError, ValueError):
        if not terminated:
            raise
        return np.zeros(codec.width, np.float32)
    return row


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


class Call(NamedTuple):
    """A call of a method of every environment."""

    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def on(self, env: Any, label: str) -> Any:
        """The outermost wrapper that has the name answers. A plain attribute is only read."""
        for layer in layers(env):
            if hasattr(type(layer), self.name) or hasattr(layer, self.name):
                found = getattr(layer, self.name)
                if not callable(found) and (self.args or self.kwargs):
                    raise TypeError(f"{self.name} of {label} is no method, so it can only be read")
                return found(*self.args, **self.kwargs) if callable(found) else found
        hint = did_you_mean(self.name, [name for layer in layers(env) for name in dir(layer)])
        raise AttributeError(f"{label} has no method {self.name!r}{hint}")


class Adapter(ABC):
    """The core writes `actions`, calls `step`, and reads the other arrays.

    It also writes `flags`: SKIPPED for a lane that has done its share, TRUNCATED for one at its
    time limit, or 0. `step` adds the environments' own endings.

    `lanes` are the environments' numbers in the run. If `has_side_mask` is None, a reset finds out.
    """

    can_pause: ClassVar[bool]
    remake: Callable[[Sequence[int]], Any] | None = None
    """Gives the environments for these seeds, which are new ones if their constructor draws."""
    release: Callable[[], Any] | None = None
    """Closes the environments, if they are the adapter's own."""

    def __init__(
        self, name: str, codec: Codec, lanes: range, envs: Any, has_side_mask: bool | None = None
    ) -> None:
        self.name = name
        self.codec = codec
        self.lanes = lanes
        self.num_envs = num_envs = len(lanes)
        self.closed = False
        self._generators = Generators(PROBE_SEED)
        self._claimed: set[int] = set()
        self._attach(envs)
        self._mask_in_obs = bool(codec.mask_leaves)
        self.has_side_mask = bool(has_side_mask)
        self._takes_side_mask = takes_side_mask(codec)
        if self._takes_side_mask and has_side_mask is None:
            with self._generators:
                self.has_side_mask = self._shows_mask()
            if not self.has_side_mask:
                refuse_unfit_key(name, codec)
        self.masked = self._mask_in_obs or self.has_side_mask
        # Whether to look at `action_masks` after the next step, for a mask that reset did not give.
        self._watches = self._takes_side_mask and not self.masked
        width = codec.obs.width
        self.actions = np.zeros((num_envs, codec.actions.width), np.float32)
        self.obs = np.zeros((num_envs, width + self.masked * codec.actions.logits), np.float32)
        self.final_obs = np.zeros_like(self.obs)
        self.final_obs[:, width:] = 1  # no action follows it, so it needs no mask
        self.rewards = np.zeros(num_envs, np.float32)
        self.flags = np.zeros(num_envs, np.int32)
        # Tells the core to start new episodes, because something else has used the environments.
        self.stale = np.zeros(1, bool)
        self._features, self._masks = self.obs[:, :width], self.obs[:, width:]
        self._final_features = self.final_obs[:, :width]
        self._mask_shape = (codec.actions.logits,)
        self._seeds: list[int] | None = None
        self._follows_seeds = False
        self._ended: list[tuple[int, Mapping[Any, float]]] = []
        # A flat observation of the right shape and type is copied straight into a view of its row.
        self._shape = codec.obs.leaves[0].shape if codec.obs.flat else None

    def connect(self) -> core.Env:
        return core.python_env(
            num_envs=self.num_envs,
            name=self.name,
            spaces=self.codec.native,
            masked=self.masked,
            can_pause=self.can_pause,
            first_number=self.lanes.start,
            number_step=self.lanes.step,
            adapter=self,
        )

    def seed(self, seed: int, first_index: int) -> None:
        """Takes effect at the next reset."""
        self._seeds = [stream_seed(seed, first_index + i) for i in self.lanes]
        self._follows_seeds = False
        self._generators = Generators(self._seeds[0])

    def enter(self) -> None:
        """The core calls it before each rollout."""
        self._ended.clear()
        self._generators.__enter__()

    def leave(self) -> None:
        """The core calls it after each rollout, also one that failed."""
        self._generators.__exit__()

    def reset(self) -> None:
        self._prepare()
        self._reset(self._seeds)
        self._seeds = None
        self.stale[0] = False

    def reports(self) -> Reports:
        """Of the episodes that ended in the last rollout."""
        return Reports.of_dicts(self._ended)

    def call(self, call: Call) -> list[Any]:
        with self._generators:
            self._prepare()
            return self._call(call)

    def require_open(self) -> None:
        if self.closed:
            raise RuntimeError(f"{self.name} has been closed")

    def close(self) -> None:
        """Refuses further rollouts."""
        self.closed = self.stale[0] = True
        if self.release:
            self.release()

    def _prepare(self) -> None:
        self.require_open()
        if self._seeds and not self._follows_seeds:
            self._follow(self._seeds)
            self._follows_seeds = True

    def _follow(self, seeds: list[int]) -> None:
        if self.remake:
            envs = self.remake(seeds)
            self._claimed.clear()  # the id of one that is gone may become a stranger's
            self._attach(envs)

    @abstractmethod
    def _call(self, call: Call) -> list[Any]: ...

    @abstractmethod
    def _attach(self, envs: Any) -> None:
        """Takes the environments to step."""

    @abstractmethod
    def _shows_mask(self) -> bool:
        """Resets, to see whether a mask comes beside the observation."""

    @abstractmethod
    def _reset(self, seeds: list[int] | None) -> None: ...

    @abstractmethod
    def step(self) -> None: ...

    def _claim(self, env: Any) -> None:
        """An evaluation may borrow the very object that a trainer is in the middle of."""
        last = _last_users.get(key := id(env.unwrapped))
        if last is not None and last is not self and key in last._claimed:
            last.stale[0] = True
        _last_users[key] = self
        self._claimed.add(key)

    def _own_actions(self) -> Any:
        """A new array, which the environments may keep or overwrite."""
        return self.codec.actions.decode(self.actions.copy(), (self.num_envs,))

    def _label(self, lane: int) -> str:
        return f"{self.name} (environment {self.lanes[lane]})"

    def _write_mask(self, lane: int, mask: Any) -> None:
        if mask is None:
            raise ValueError(f"{self._label(lane)}: the action mask is missing from a later step")
        if not (is_plain(mask, self._mask_shape) and mask.dtype.kind == "b"):
            mask = named(self._label(lane), self.codec.actions.encode_mask, mask, ())
        self._masks[lane] = mask

    def _copy_masks_from_obs(self, lanes: Any = slice(None)) -> None:
        self._masks[lanes] = named(self.name, self.codec.mask_in, self._features[lanes])

    def _late_mask(self) -> ValueError:
        return ValueError(
            f"{self.name} gives an action mask later on, so its first reset() must give it too; "
            "where every action is legal, give all ones"
        )
