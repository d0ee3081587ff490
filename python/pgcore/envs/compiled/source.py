"""An environment whose reset and step are functions of the C interface."""

import pickle
import uuid
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Self

import cloudpickle  # type: ignore[import-untyped]
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray

from pgcore._base import core
from pgcore._base.checks import numbers
from pgcore.envs.compiled.timing import TimedSource
from pgcore.envs.reports import MAX_KEYS, metric_name
from pgcore.spaces import MASK_KEY

MAX_SIZE = 2**24


class Code:
    """The addresses of the functions, and the object that keeps them valid. `info` may be 0.

    Addresses mean nothing in another process, which calls `remake`, once, for the same code.
    """

    frame: Any = None
    """What Numba's functions have as their first argument."""

    def __init__(
        self, reset: int, step: int, info: int, owner: object, remake: Callable[[], "Code"]
    ) -> None:
        self.reset = reset
        self.step = step
        self.info = info
        self._owner = owner
        self._remake = remake
        self._key = uuid.uuid4()
        _made[self._key] = self

    def __deepcopy__(self, _memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive, (self._key, cloudpickle.dumps(self._remake))


_made: weakref.WeakValueDictionary[uuid.UUID, Code] = weakref.WeakValueDictionary()
# A worker drops its environment after each run, and would compile it again for the next.
_received: dict[uuid.UUID, Code] = {}


def _receive(key: uuid.UUID, remake: bytes) -> Code:
    code = _made.get(key) or _received.get(key)
    if code is None:
        code = _received[key] = pickle.loads(remake)()
    return code


class _Anchor(np.ndarray[Any, np.dtype[np.float64]]):
    """A view of the parameters. The core keeps it alive, and so the code too."""

    code: Code


def checked_params(params: ArrayLike) -> NDArray[np.float64]:
    array = numbers("params", params)
    if array.size > MAX_SIZE:
        raise ValueError(f"params may have at most 2^24 numbers, not {array.size}")
    if np.isnan(array).any():
        raise ValueError("params must not have NaN")
    return np.array(array, np.float64, order="C", ndmin=1)


def checked_keys(keys: Iterable[str]) -> tuple[str, ...]:
    listed = tuple(keys)
    if len(listed) > MAX_KEYS:
        raise ValueError(f"info may have at most {MAX_KEYS} names")
    if not all(isinstance(key, str) for key in listed):
        raise TypeError(f"the names in info must be strings, not {listed}")
    if MASK_KEY in listed:
        raise ValueError(f"{MASK_KEY} is the mask's name in info; choose another")
    if len(set(map(metric_name, listed))) < len(listed):
        raise ValueError(f"the names in info must differ, and they are {listed}")
    return listed


class CompiledEnv(TimedSource):
    """What `numba_env` and `load_library` return. It goes wherever an environment is asked for."""

    def __init__(
        self,
        name: str,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        time_limit: int | None,
        *,
        state_size: int,
        masked: bool,
        params: ArrayLike,
        code: Code,
        info_keys: tuple[str, ...] = (),
    ) -> None:
        super().__init__(name, observation_space, action_space, time_limit)
        self.info_keys = info_keys
        self.render: Callable[[Any], Any] | None = None
        self._state_size = state_size
        self._masked = masked
        self._params = checked_params(params)
        self._anchor = self._params.reshape(-1).view(_Anchor)
        self._anchor.code = code

    @property
    def params(self) -> NDArray[np.float64]:
        """The parameters. A change, in place or by assignment, reaches running environments."""
        # A view, so that resizing it cannot move the memory that the core reads.
        return self._params.view()

    @params.setter
    def params(self, params: ArrayLike) -> None:
        values = checked_params(params)
        if values.shape != self._params.shape:
            raise ValueError(f"params must have shape {self._params.shape}, not {values.shape}")
        self._params[...] = values

    @property
    def code(self) -> Code:
        return self._anchor.code

    @property
    def steps_a_second(self) -> float:
        """How fast a GIF shows them."""
        return 30

    def _functions(self) -> core.Compiled:
        return core.Compiled(
            name=self.name,
            state_size=self._state_size,
            reset=self.code.reset,
            step=self.code.step,
            info=self.code.info,
            params=self._anchor,
        )

    def _open(self, env: core.UserEnv) -> core.Env:
        return core.compiled_env(env, self._functions())

    def __reduce__(self) -> tuple[Any, ...]:
        own = partial(
            type(self),
            state_size=self._state_size,
            masked=self._masked,
            params=self._params,
            code=self.code,
            info_keys=self.info_keys,
        )
        common = self.name, self.observation_space, self.action_space, self.time_limit
        return own, common, cloudpickle.dumps(self.render)

    def __setstate__(self, render: bytes) -> None:
        self.render = pickle.loads(render)

    def __repr__(self) -> str:
        return f"CompiledEnv({self.name})"
