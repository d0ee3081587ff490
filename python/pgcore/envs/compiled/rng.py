# mypy: allow-untyped-decorators
"""`struct pgcore_rng*` as a Numba type, with some of the methods of NumPy's Generator."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.errors import TypingError
from numba.extending import intrinsic, models, overload_method, register_model

POINTER = ir.IntType(8).as_pointer()
UNIFORM, NORMAL, FAIL = range(3)  # the struct's members


class RngType(types.Type):  # type: ignore[misc]
    pass


RNG = RngType("rng")
register_model(RngType)(models.OpaqueModel)


def member(builder: Any, rng: Any, index: Any, kind: Any) -> Any:
    """Emits a load of one of the struct's function pointers."""
    members = builder.bitcast(rng, kind.as_pointer())
    return builder.load(builder.gep(members, [index]))


@intrinsic
def _draw(typing_context: Any, rng: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.DoubleType(), [POINTER]).as_pointer()
        return builder.call(member(builder, args[0], args[1], kind), args[:1])

    return types.float64(rng, types.int32), emit


def _is_none(argument: Any) -> bool:
    """Whether it is None, given or left out, which Numba shows in three ways."""
    return argument is None or isinstance(argument, types.NoneType | types.Omitted)


def _require_scalars(method: str, *arguments: Any) -> None:
    if any(isinstance(argument, types.IterableType) for argument in arguments):
        raise TypingError(f"rng.{method} takes single numbers; scale an array of draws instead")


# Numba wants an overload and its implementation to have equal signatures, annotations included.


@overload_method(RngType, "_draws")
def _draws(rng: Any, index: Any, size: Any) -> Any:
    def one(rng: Any, index: Any, size: Any) -> Any:
        return _draw(rng, index)

    def many(rng: Any, index: Any, size: Any) -> Any:
        draws = np.empty(size)
        for i in range(draws.size):
            draws.flat[i] = _draw(rng, index)
        return draws

    return one if _is_none(size) else many


@overload_method(RngType, "random")
def _random(rng: Any, size: Any = None) -> Any:
    def draw(rng: Any, size: Any = None) -> Any:
        return rng._draws(UNIFORM, size)

    return draw


@overload_method(RngType, "uniform")
def _uniform(rng: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    _require_scalars("uniform", low, high)

    def draw(rng: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return low + (high - low) * rng._draws(UNIFORM, size)

    return draw


@overload_method(RngType, "normal")
def _normal(rng: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    _require_scalars("normal", loc, scale)

    def draw(rng: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return loc + scale * rng._draws(NORMAL, size)

    return draw


@overload_method(RngType, "integers")
def _integers(rng: Any, low: Any, high: Any = None) -> Any:
    _require_scalars("integers", low, high)

    def below(rng: Any, low: Any, high: Any = None) -> Any:
        return rng.integers(0, low)

    def between(rng: Any, low: Any, high: Any = None) -> Any:
        count = int(high) - int(low)
        # A uniform draw has 32 bits.
        if not 0 < count <= 2**32:
            raise ValueError("rng.integers needs 1 to 2^32 values to choose from")
        return int(low) + int(count * _draw(rng, UNIFORM))

    return below if _is_none(high) else between
