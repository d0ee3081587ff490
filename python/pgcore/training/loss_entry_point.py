# mypy: allow-untyped-decorators
"""Wraps the user's loss as the LossFunction of cpp/learn/losses/compiled.h."""

from itertools import compress
from typing import Any

import numba
from numba import carray, types

from pgcore._base.core import TILE
from pgcore.envs.compiled.failures import guarded
from pgcore.envs.compiled.jit import compile_for, remembered
from pgcore.envs.compiled.rng import RNG
from pgcore.envs.compiled.snapshot import FunctionSnapshot, Reader

_FLOATS, _DOUBLES = types.CPointer(types.float32), types.CPointer(types.float64)
_SIGNATURE = types.int32(types.int64, _FLOATS, _FLOATS, _FLOATS, _DOUBLES, types.int64, RNG)
_ARGUMENTS = (*[types.float64] * 6, types.Array(types.float64, 1, "C", readonly=True))
_NUDGE = 1e-6  # float64 differences are then good to about 1e-10, and rarely straddle a kink


def compile_loss(function: Any, names: tuple[str, ...]) -> tuple[Any, frozenset[str]]:
    """The entry point, and those of the arguments' `names` on which the result depends."""
    return _compile(Reader().read(function), names)


def _live_arguments(loss: Any, names: tuple[str, ...]) -> frozenset[str]:
    """Those that the optimised code still uses. One that is only passed on or unpacked is gone."""
    (compiled,) = loss.overloads.values()
    code = compiled.library.get_function(compiled.fndesc.mangled_name)
    operands = {
        operand.name
        for block in code.blocks
        for instruction in block.instructions
        for operand in instruction.operands
    }
    # Numba's own two come first, and an array is passed as several.
    live = [argument.name in operands for argument in code.arguments][2:]
    return frozenset(compress(names, [*live[: len(names) - 1], any(live[len(names) - 1 :])]))


@remembered
def _compile(snapshot: FunctionSnapshot, names: tuple[str, ...]) -> tuple[Any, frozenset[str]]:
    loss = compile_for(
        "loss_fn", snapshot, _ARGUMENTS, "a loss cannot be random", only_float64=True
    )
    result = loss.nopython_signatures[-1].return_type
    if result != types.float64:
        raise TypeError(f"loss_fn must return one number, a float, on every path, not {result}")
    reads = _live_arguments(loss, names)
    by_entropy, by_value = "entropy" in reads, "value" in reads

    def body(count: int, rows: Any, slopes: Any, losses: Any, data: Any, size: int, _: Any) -> int:
        coefs = carray(data, size)
        for s in range(count):
            now, old = numba.float64(rows[s]), numba.float64(rows[TILE + s])
            advantage, entropy = (
                numba.float64(rows[2 * TILE + s]),
                numba.float64(rows[3 * TILE + s]),
            )
            value, target = numba.float64(rows[4 * TILE + s]), numba.float64(rows[5 * TILE + s])
            losses[s] = loss(now, old, advantage, entropy, value, target, coefs)
            # The core maximises, so these are the slopes of minus the loss.
            h = _NUDGE
            below = loss(now - h, old, advantage, entropy, value, target, coefs)
            above = loss(now + h, old, advantage, entropy, value, target, coefs)
            slopes[s] = (below - above) * (0.5 / _NUDGE)
            slopes[TILE + s] = slopes[2 * TILE + s] = 0
            if by_entropy:
                below = loss(now, old, advantage, entropy - h, value, target, coefs)
                above = loss(now, old, advantage, entropy + h, value, target, coefs)
                slopes[TILE + s] = (below - above) * (0.5 / _NUDGE)
            if by_value:
                h *= max(1.0, abs(value))  # raw rewards may be of any size
                below = loss(now, old, advantage, entropy, value - h, target, coefs)
                above = loss(now, old, advantage, entropy, value + h, target, coefs)
                slopes[2 * TILE + s] = (below - above) / (2 * h)
        return 0

    call = guarded(numba.njit(_SIGNATURE, no_cpython_wrapper=True, forceinline=True)(body))

    @numba.cfunc(_SIGNATURE)
    def entry(count: Any, rows: Any, slopes: Any, out: Any, data: Any, size: Any, rng: Any) -> Any:
        return call((count, rows, slopes, out, data, size, rng))

    return entry, reads
