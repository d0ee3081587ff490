# mypy: allow-untyped-decorators
"""Wraps the user's functions as the reset and step of pgcore_env.h."""

from functools import partial
from typing import Any, Protocol

import numba
import numpy as np
from gymnasium import spaces
from numba import carray, types

from pgcore._base.core import TERMINATED, TRUNCATED
from pgcore.envs.compiled.failures import guarded
from pgcore.envs.compiled.jit import compile_for, remembered
from pgcore.envs.compiled.keyed import Keyed, retyping
from pgcore.envs.compiled.rng import RNG
from pgcore.envs.compiled.snapshot import FunctionSnapshot
from pgcore.envs.compiled.source import Code
from pgcore.spaces import ActionCodec, Codec, ObservationCodec, Shape

_DOUBLES, _FLOATS = types.CPointer(types.float64), types.CPointer(types.float32)
_RESET = types.int32(_DOUBLES, _FLOATS, _DOUBLES, RNG)
_STEP = types.int32(_DOUBLES, _FLOATS, _FLOATS, _DOUBLES, _DOUBLES, RNG)
_INFO = types.int32(_DOUBLES, _DOUBLES, _DOUBLES, RNG)
_FLAG = types.Boolean | types.Integer

# Inlining makes the array sizes constants, which removes most bounds checks.
_inlined = numba.njit(forceinline=True, no_cpython_wrapper=True)


def _array(dtype: Any, shape: Shape, readonly: bool = False) -> Any:
    return types.Array(dtype, len(shape), "C", readonly=readonly)


class Frame(Protocol):
    """What the user's functions get for the `state` of pgcore_env.h."""

    name: str
    cleared: int
    """The numbers there that a reset begins by zeroing."""

    def reader(self, readonly: bool = False) -> tuple[Any, Any]:
        """A function from the pointer to their argument, and its type."""


class PlainState:
    name = "state"

    def __init__(self, size: int) -> None:
        self.cleared = size

    def reader(self, readonly: bool = False) -> tuple[Any, Any]:
        size = self.cleared
        return _inlined(lambda state: carray(state, size)), _array(types.float64, (size,), readonly)


def _compile(role: str, function: FunctionSnapshot, arguments: tuple[Any, ...]) -> Any:
    randomness = "use its rng argument: rng.uniform(), rng.normal() or rng.integers(n)"
    dispatcher = compile_for(role, function, arguments, randomness)
    _check_result(role, dispatcher.nopython_signatures[-1].return_type)
    return dispatcher


def _check_result(role: str, result: Any) -> None:
    if role.startswith("info"):
        if not isinstance(result, types.Float | _FLAG):
            raise TypeError(f"{role} must return a number or a boolean on every path, not {result}")
    elif role != "step":
        if result != types.none:
            raise TypeError(f"{role} must write into its arrays and return nothing, not {result}")
    elif not (
        isinstance(result, types.BaseTuple)
        and len(result) in (2, 3)
        and isinstance(result[0], types.Float | _FLAG)
        and all(isinstance(flag, _FLAG) for flag in result.types[1:])
    ):
        raise TypeError(
            "step must return (reward, terminated) or (reward, terminated, truncated), a number "
            f"and booleans, on every path, not {result}"
        )


def _action_reader(actions: ActionCodec) -> tuple[Any, Any]:
    """A function from the core's row to the action that the user's step gets, and its type."""
    shape = actions.shape or (1,)
    start = np.zeros(actions.width, np.int64) if actions.start is None else actions.start
    first = int(start[0])

    def choice(row: Any) -> Any:
        return int(row[0]) + first

    def whole_numbers(row: Any) -> Any:
        values = np.empty(shape, np.int64)
        for i in range(len(start)):
            values.flat[i] = round(row[i]) + start[i]
        return values

    def floats(row: Any) -> Any:
        return carray(row, shape)

    if isinstance(actions.space, spaces.Discrete):
        return _inlined(choice), types.int64
    if actions.categories or actions.rounds:
        return _inlined(whole_numbers), _array(types.int64, shape, readonly=True)
    return _inlined(floats), _array(types.float32, shape, readonly=True)


def _obs_reader(codec: ObservationCodec) -> tuple[Any, Any]:
    """The same for the observation that the user's functions write."""
    if isinstance(codec.space, spaces.Dict | spaces.Tuple):
        return retyping(kind := Keyed.of(codec.leaves)), kind
    shape = codec.leaves[0].shape or (1,)
    return _inlined(lambda row: carray(row, shape)), _array(types.float32, shape)


def _first_values(codec: ObservationCodec) -> Any:
    """The core counts discrete observations from 0, and the user from the space's start."""
    start = np.zeros(codec.width, np.int64)
    for leaf in codec.leaves:
        start[leaf.columns] = 0 if leaf.start is None else leaf.start
    return start


def _compile_info(functions: dict[str, FunctionSnapshot], frame: Frame, params_shape: Shape) -> Any:
    read_state, state_type = frame.reader(readonly=True)
    arguments = state_type, _array(types.float64, params_shape, readonly=True)

    def then(earlier: Any, index: int, function: Any) -> Any:
        @_inlined
        def write(state: Any, numbers: Any, params: Any) -> None:
            earlier(state, numbers, params)
            numbers[index] = function(read_state(state), params)

        return write

    write_all = _inlined(lambda state, numbers, params: None)
    for index, (key, function) in enumerate(functions.items()):
        write_all = then(write_all, index, _compile(f"info[{key!r}]", function, arguments))
        write_all.compile((_DOUBLES, _DOUBLES, _array(types.float64, params_shape)))

    def body(state: Any, numbers: Any, params: Any, rng: Any) -> int:
        write_all(state, numbers, carray(params, params_shape))
        return 0

    call = guarded(numba.njit(_INFO, no_cpython_wrapper=True, forceinline=True)(body))

    @numba.cfunc(_INFO)
    def c_info(state: Any, numbers: Any, params: Any, rng: Any) -> Any:
        return call((state, numbers, params, rng))

    return c_info


@remembered
def compile_env(
    user_reset: FunctionSnapshot,
    user_step: FunctionSnapshot,
    user_mask: FunctionSnapshot | None,
    user_info: dict[str, FunctionSnapshot],
    both_spaces: tuple[spaces.Space[Any], spaces.Space[Any]],
    frame: Frame,
    params_shape: Shape,
) -> Code:
    codec = Codec(*both_spaces)
    width, logits = codec.obs.width, codec.actions.logits
    start = _first_values(codec.obs)
    shifted = bool(start.any())
    mask_columns = np.r_[(*(leaf.columns for leaf in codec.mask_leaves), [])].astype(np.int64)
    keyed_mask = len(mask_columns) > 0
    (read_state, state_type), size = frame.reader(), frame.cleared
    read_obs, obs_type = _obs_reader(codec.obs)
    read_action, action_type = _action_reader(codec.actions)
    params_type = _array(types.float64, params_shape, readonly=True)
    common = (obs_type, params_type, RNG)
    reset = _compile("reset", user_reset, (state_type, *common))
    step = _compile("step", user_step, (state_type, action_type, *common))
    may_truncate = len(step.nopython_signatures[-1].return_type) == 3
    mask = None
    if user_mask is not None:
        mask = _compile("action_mask", user_mask, (state_type, types.float32[::1], params_type))

    @_inlined
    def finish_row(state: Any, row: Any, params: Any) -> None:
        if keyed_mask:
            for i in range(logits):
                row[width + i] = row[mask_columns[i]]
        if shifted:
            for i in range(width):
                row[i] -= start[i]
        if mask is not None:
            for i in range(logits):
                row[width + i] = 1
            flags = carray(row, width + logits)[width:]
            mask(read_state(state), flags, carray(params, params_shape))

    def reset_body(state: Any, row: Any, params: Any, rng: Any) -> int:
        for i in range(size):
            state[i] = 0
        for i in range(width):
            row[i] = 0
        reset(read_state(state), read_obs(row), carray(params, params_shape), rng)
        finish_row(state, row, params)
        return 0

    def step_body(state: Any, action: Any, row: Any, reward: Any, params: Any, rng: Any) -> int:
        if shifted:
            for i in range(width):
                row[i] += start[i]
        obs, taken = read_obs(row), read_action(action)
        result = step(read_state(state), taken, obs, carray(params, params_shape), rng)
        finish_row(state, row, params)
        reward[0] = result[0]
        truncated = may_truncate and result[-1]
        return (TERMINATED if result[1] else 0) | (TRUNCATED if truncated else 0)

    call_reset, call_step = (
        guarded(numba.njit(signature, no_cpython_wrapper=True, forceinline=True)(body))
        for signature, body in ((_RESET, reset_body), (_STEP, step_body))
    )

    @numba.cfunc(_RESET)
    def c_reset(state: Any, row: Any, params: Any, rng: Any) -> Any:
        return call_reset((state, row, params, rng))

    @numba.cfunc(_STEP)
    def c_step(state: Any, action: Any, row: Any, reward: Any, params: Any, rng: Any) -> Any:
        return call_step((state, action, row, reward, params, rng))

    c_info = _compile_info(user_info, frame, params_shape) if user_info else None
    functions = user_reset, user_step, user_mask, user_info
    again = partial(compile_env, *functions, both_spaces, frame, params_shape)
    addresses = c_reset.address, c_step.address, c_info.address if c_info else 0
    code = Code(*addresses, (c_reset, c_step, c_info), again)
    code.frame = frame
    return code
