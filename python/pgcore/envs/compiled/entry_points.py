# mypy: allow-untyped-decorators
"""Wraps the user's functions as the reset and step of pgcore_env.h."""

import math
from functools import partial
from typing import Any

import numba
import numpy as np
from gymnasium import spaces
from numba import carray, types

from pgcore._base.core import TERMINATED, TRUNCATED
from pgcore.envs.compiled.failures import guarded
from pgcore.envs.compiled.jit import compile_for
from pgcore.envs.compiled.rng import RNG
from pgcore.envs.compiled.snapshot import FunctionSnapshot
from pgcore.envs.compiled.source import Code
from pgcore.spaces import ActionCodec, Codec, Shape

_DOUBLES, _FLOATS = types.CPointer(types.float64), types.CPointer(types.float32)
_RESET = types.int32(_DOUBLES, _FLOATS, _DOUBLES, RNG)
_STEP = types.int32(_DOUBLES, _FLOATS, _FLOATS, _DOUBLES, _DOUBLES, RNG)
_STATE = types.float64[::1]
_FLAG = types.Boolean | types.Integer

# Inlining makes the array sizes constants, which removes most bounds checks.
_inlined = numba.njit(forceinline=True, no_cpython_wrapper=True)


def _array(dtype: Any, shape: Shape, readonly: bool = False) -> Any:
    return types.Array(dtype, len(shape), "C", readonly=readonly)


def _compile(role: str, function: FunctionSnapshot, arguments: tuple[Any, ...]) -> Any:
    randomness = "use its rng argument: rng.uniform(), rng.normal() or rng.integers(n)"
    dispatcher = compile_for(role, function, arguments, randomness)
    _check_result(role, dispatcher.nopython_signatures[-1].return_type)
    return dispatcher


def _check_result(role: str, result: Any) -> None:
    if role != "step":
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


def compile_env(
    user_reset: FunctionSnapshot,
    user_step: FunctionSnapshot,
    user_mask: FunctionSnapshot | None,
    both_spaces: tuple[spaces.Space[Any], spaces.Space[Any]],
    size: int,
    params_shape: Shape,
) -> Code:
    codec = Codec(*both_spaces)
    (leaf,) = codec.obs.leaves
    obs_shape = leaf.shape or (1,)
    width, logits = math.prod(obs_shape), codec.actions.logits
    # The core counts discrete observations from 0, and the user from the space's start.
    shifted = leaf.start is not None and bool(leaf.start.any())
    start = np.zeros(1, np.int64) if leaf.start is None else leaf.start
    read_action, action_type = _action_reader(codec.actions)
    params_type = _array(types.float64, params_shape, readonly=True)
    common = (_array(types.float32, obs_shape), params_type, RNG)
    reset = _compile("reset", user_reset, (_STATE, *common))
    step = _compile("step", user_step, (_STATE, action_type, *common))
    may_truncate = len(step.nopython_signatures[-1].return_type) == 3
    mask = None
    if user_mask is not None:
        mask = _compile("action_mask", user_mask, (_STATE, types.float32[::1], params_type))

    @_inlined
    def finish_row(state: Any, row: Any, params: Any) -> None:
        if shifted:
            for i in range(width):
                row[i] -= start[i]
        if mask is not None:
            for i in range(logits):
                row[width + i] = 1
            flags = carray(row, width + logits)[width:]
            mask(carray(state, size), flags, carray(params, params_shape))

    def reset_body(state: Any, row: Any, params: Any, rng: Any) -> int:
        for i in range(size):
            state[i] = 0
        for i in range(width):
            row[i] = 0
        reset(carray(state, size), carray(row, obs_shape), carray(params, params_shape), rng)
        finish_row(state, row, params)
        return 0

    def step_body(state: Any, action: Any, row: Any, reward: Any, params: Any, rng: Any) -> int:
        if shifted:
            for i in range(width):
                row[i] += start[i]
        obs, taken = carray(row, obs_shape), read_action(action)
        result = step(carray(state, size), taken, obs, carray(params, params_shape), rng)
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

    again = partial(compile_env, user_reset, user_step, user_mask, both_spaces, size, params_shape)
    return Code(c_reset.address, c_step.address, (c_reset, c_step), again)
