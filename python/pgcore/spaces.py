"""Gymnasium's spaces, as the rows of float32 that the core works on."""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from pgcore._base import core
from pgcore._base.checks import flags, numbers, unboxed

Rows = NDArray[np.float32]
Shape = tuple[int, ...]
MAX_WIDTH = 2**24
MASK_KEY = "action_mask"


@dataclass(frozen=True)
class Leaf:
    """One array of an observation: dense features, or indices that begin at `start`."""

    path: tuple[str | int, ...]
    space: spaces.Space[Any]
    shape: Shape
    columns: slice
    start: NDArray[np.int64] | None

    @property
    def name(self) -> str:
        return "obs" + "".join(f"[{key!r}]" for key in self.path)

    def pick(self, obs: Any) -> NDArray[Any]:
        try:
            for key in self.path:
                obs = obs[key]
        except (KeyError, IndexError, TypeError):
            raise ValueError(f"the observation has no {self.name}") from None
        return numbers(self.name if self.path else "obs", unboxed(obs))


def _choices(space: spaces.Space[Any]) -> tuple[list[int], NDArray[np.int64]] | None:
    """The sizes and the first values of a Discrete or MultiDiscrete space."""
    if isinstance(space, spaces.Discrete):
        return [int(space.n)], np.array([space.start], np.int64)
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec.ravel().tolist(), space.start.ravel().astype(np.int64)
    return None


def _unsupported(what: str, space: object, known: str) -> TypeError:
    kind = type(space)
    if any(base.__module__.partition(".")[0] == "gym" for base in kind.__mro__):
        return TypeError(
            f"the {kind.__name__} space of {what} is from the old `gym` package; use "
            "gymnasium.spaces"
        )
    return TypeError(f"{what} in a {kind.__name__} space are not supported; use {known}")


def walk(space: Any, path: tuple[str | int, ...] = ()) -> Iterator[tuple[Any, Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for key, child in children:
            yield from walk(child, (*path, key))
    elif isinstance(space, spaces.Box | spaces.MultiBinary) or _choices(space):
        yield path, space
    else:
        known = "Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple of those"
        raise _unsupported("observations", space, known)


def _alike(first: Shape, second: Shape) -> bool:
    """Whether they differ only in axes of length 1, which leave no doubt about the order."""
    return first == second or [n for n in first if n != 1] == [n for n in second if n != 1]


def require_shape(name: str, array: NDArray[Any], shape: Shape) -> None:
    if not _alike(array.shape, shape):
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")


def _batch_shape(name: str, array: NDArray[Any], shape: Shape) -> Shape:
    split = array.ndim - len(shape)
    if split >= 0 and array.shape[split:] == shape:
        return array.shape[:split]
    if not _alike(array.shape, shape):
        raise ValueError(
            f"{name} must have shape {shape}, after any batch dimensions, not {array.shape}"
        )
    return ()


class ObservationCodec:
    """A row is the dense leaves, then the discrete ones, each group in the space's order."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        self.space = space
        self.leaves: list[Leaf] = []
        self.tables: list[int] = []
        self.dense = self.width = 0
        for path, leaf in sorted(walk(space), key=lambda item: _choices(item[1]) is not None):
            size = math.prod(leaf.shape)
            sizes, start = _choices(leaf) or ([], None)
            columns = slice(self.width, self.width + size)
            self.leaves.append(Leaf(path, leaf, leaf.shape, columns, start))
            self.tables += sizes
            self.dense += size if start is None else 0
            self.width += size
        if not 0 < self.width <= MAX_WIDTH:
            raise ValueError(f"an observation must have 1 to 2^24 numbers, not {self.width}")
        self.flat = isinstance(space, spaces.Box | spaces.MultiBinary)

    def encode(self, obs: Any, batch: Shape | None = None) -> tuple[Rows, Shape]:
        """Rows for one observation or a batch, and the batch's shape, which may be demanded."""
        if self.flat:
            array = numbers("obs", unboxed(obs))
            shape = self.leaves[0].shape
            if batch is None:
                batch = () if array.shape == shape else _batch_shape("obs", array, shape)
            else:
                require_shape("obs", array, batch + shape)
            return array.astype(np.float32, copy=False).reshape(-1, self.width), batch
        arrays = [leaf.pick(obs) for leaf in self.leaves]
        if batch is None:
            batch = _batch_shape(self.leaves[0].name, arrays[0], self.leaves[0].shape)
        rows = np.empty((math.prod(batch), self.width), np.float32)
        for leaf, array in zip(self.leaves, arrays, strict=True):
            require_shape(leaf.name, array, batch + leaf.shape)
            part = rows[:, leaf.columns]
            values = array.reshape(part.shape)
            part[...] = values if leaf.start is None else values - leaf.start
        return rows, batch

    def decode(self, rows: Rows) -> Any:
        """Observations in the space's structure. Box values stay float32."""
        arrays = {}
        for leaf in self.leaves:
            values: NDArray[Any] = rows[..., leaf.columns]
            if leaf.start is not None:
                values = values.astype(np.int64) + leaf.start
            if not isinstance(leaf.space, spaces.Box):
                values = values.astype(leaf.space.dtype, copy=False)
            arrays[leaf.path] = values.reshape(rows.shape[:-1] + leaf.shape)
        return _assemble(self.space, (), arrays.__getitem__)


def _assemble(space: Any, path: tuple[Any, ...], leaf: Callable[[Any], Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _assemble(child, (*path, key), leaf) for key, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_assemble(child, (*path, i), leaf) for i, child in enumerate(space))
    return leaf(path)


class ActionCodec:
    """A row is one choice from 0 for each softmax head, or the continuous values."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        self.space = space
        self.categories: list[int] = []
        self.low: list[float] = []
        self.high: list[float] = []
        self.start: NDArray[np.int64] | None = None  # None where every head starts at 0
        if choices := _choices(space):
            self.categories = choices[0]
            self.start = choices[1] if choices[1].any() else None
        elif isinstance(space, spaces.MultiBinary):
            self.categories = [2] * math.prod(space.shape)
        elif isinstance(space, spaces.Box):
            with np.errstate(over="ignore"):
                low, high = space.low.astype(np.float32), space.high.astype(np.float32)
            # Rounding a float64 bound must not move it outwards.
            self.low = np.where(low < space.low, np.nextafter(low, high), low).ravel().tolist()
            self.high = np.where(high > space.high, np.nextafter(high, low), high).ravel().tolist()
            self.high = list(map(max, self.low, self.high))
        else:
            raise _unsupported("actions", space, "Discrete, MultiDiscrete, MultiBinary or Box")
        self.shape: Shape = space.shape or ()
        self.dtype = np.dtype(space.dtype)
        self.width = math.prod(self.shape)
        self.logits = sum(self.categories)
        self.rounds = not self.categories and self.dtype.kind != "f"  # a Box of integers

    def encode(self, actions: Any, batch: Shape) -> Rows:
        array = numbers("actions", actions)
        if array.shape != batch + self.shape:
            raise ValueError(f"actions must have shape {batch + self.shape}, not {array.shape}")
        rows = array.reshape(-1, self.width)
        return (rows if self.start is None else rows - self.start).astype(np.float32, copy=False)

    def decode(self, rows: Rows, batch: Shape) -> Any:
        """Actions as the environment takes them: an array, or a scalar for one Discrete action."""
        values: NDArray[Any] = np.rint(rows) if self.rounds else rows
        if self.start is not None:
            values = values.astype(np.int64) + self.start
        if not (batch or self.shape):
            return self.dtype.type(values.item())
        return values.astype(self.dtype, copy=False).reshape(batch + self.shape)

    def encode_mask(self, mask: Any, batch: Shape) -> Rows:
        """A flag for each logit. An array for each head, as in Gymnasium's tuple, is joined."""
        if not self.categories:
            raise ValueError("only discrete actions can be masked")
        if isinstance(mask, tuple | list) and len(mask) == len(self.categories) > 0:
            shapes = [(*batch, size) for size in self.categories]
            # A list of a batch's masks may look the same, unless it has no batch.
            if (isinstance(mask, tuple) or not batch) and list(map(np.shape, mask)) == shapes:
                mask = np.concatenate(mask, axis=-1)
        array = flags("the action mask", unboxed(mask))
        heads = (*batch, *self.shape, self.categories[0])
        if array.shape != heads or len(set(self.categories)) > 1:
            require_shape("the action mask", array, (*batch, self.logits))
        return array.reshape(-1, self.logits).astype(np.float32)


class Codec:
    """Both spaces of an environment or a policy."""

    def __init__(
        self, observation_space: spaces.Space[Any], action_space: spaces.Space[Any]
    ) -> None:
        self.obs = ObservationCodec(observation_space)
        self.actions = ActionCodec(action_space)
        self.native = core.Spaces(
            dense=self.obs.dense,
            tables=self.obs.tables,
            categories=self.actions.categories,
            low=self.actions.low,
            high=self.actions.high,
            parts=[(leaf.name, leaf.shape) for leaf in self.obs.leaves],
        )
        leaves = {leaf.path: leaf for leaf in self.obs.leaves}
        keyed = [leaves[path] for path, _ in walk(observation_space) if MASK_KEY in path]
        fits = 0 < self.actions.logits == sum(math.prod(leaf.shape) for leaf in keyed)
        self.mask_leaves = keyed if fits else []
        """The parts of an observation that are its action mask. They are features as well."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Codec, (self.obs.space, self.actions.space)

    def without(self, keys: Sequence[str]) -> "Codec":
        """The same, less some keys of a Dict observation."""
        space = self.obs.space
        if not isinstance(space, spaces.Dict):
            raise ValueError(f"critic_only needs Dict observations, not {space}")
        for key in keys:
            if key not in space.spaces:
                raise ValueError(f"critic_only has {key!r}, but the keys are {list(space.spaces)}")
        if any(leaf.path[0] in keys for leaf in self.mask_leaves):
            raise ValueError("critic_only cannot have the action mask, which the policy needs")
        if not any(leaf.path[0] not in keys and 0 not in leaf.shape for leaf in self.obs.leaves):
            raise ValueError("critic_only leaves the policy nothing to see")
        kept = OrderedDict((key, part) for key, part in space.items() if key not in keys)
        return Codec(spaces.Dict(kept), self.actions.space)

    def rows(self, obs: Any, mask: Any = None, encode: Any = None) -> tuple[Rows, Shape]:
        rows, batch = (encode or self.obs.encode)(obs)
        if mask is not None:
            rows = np.concatenate([rows, self.actions.encode_mask(mask, batch)], axis=1)
        return rows, batch

    def mask_in(self, rows: Rows) -> Rows:
        """The mask that encoded observations hold under their `action_mask` key."""
        parts = [
            rows[:, leaf.columns] + (0 if leaf.start is None else leaf.start)
            for leaf in self.mask_leaves
        ]
        return flags("the action mask", np.concatenate(parts, axis=1)).astype(np.float32)

    def _layout(self) -> tuple[Any, ...]:
        starts = [self.actions.start, *(leaf.start for leaf in self.obs.leaves)]
        return (
            [(leaf.path, leaf.shape) for leaf in self.obs.leaves],
            [None if start is None else start.tolist() for start in starts],
            self.actions.shape,
        )

    def require_same(self, env: "Codec") -> None:
        """Raises unless a policy for these spaces can act in `env`."""
        if self is env:
            return
        bounds = [codec.actions.low + codec.actions.high for codec in (self, env)]
        if not (
            self.native.fits(env.native)
            and self._layout() == env._layout()
            # One may be float64 and the other float32.
            and all(map(partial(math.isclose, rel_tol=1e-6), *bounds))
        ):
            raise ValueError(
                f"the policy is for other spaces: it observes {self.obs.space} and acts in "
                f"{self.actions.space}, but the environment has {env.obs.space} and "
                f"{env.actions.space}"
            )
