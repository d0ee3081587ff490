# mypy: allow-untyped-decorators
"""A Dict or Tuple observation in compiled code: `obs[key]` is a view of the core's row.

Numba's own records would do, but assigning an array to one of their fields checks no size.
"""

import operator
from collections.abc import Sequence
from typing import Any

from numba import carray, types
from numba.core.errors import TypingError
from numba.extending import intrinsic, models, overload, register_model

from pgcore.spaces import Leaf, Shape

_FLOATS = types.CPointer(types.float32)
Part = tuple[tuple[str | int, ...], int, Shape]
"""The keys that lead to an array, its place in the row, and its shape."""


class Keyed(types.Type):  # type: ignore[misc]
    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts = tuple(parts)
        super().__init__(f"Observation{self.parts}")

    @classmethod
    def of(cls, leaves: Sequence[Leaf]) -> "Keyed":
        return cls([(leaf.path, leaf.columns.start, leaf.shape or (1,)) for leaf in leaves])

    def under(self, key: Any) -> list[Part]:
        keys = list(dict.fromkeys(path[0] for path, _, _ in self.parts))
        if not isinstance(key, types.Literal):
            raise TypingError(f"a key of obs must be a constant, one of {keys}")
        if key.literal_value not in keys:
            raise TypingError(f"obs has no key {key.literal_value!r}, only {keys}")
        return [
            (p[1:], start, shape) for p, start, shape in self.parts if p[0] == key.literal_value
        ]


class PointerModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, manager.lookup(_FLOATS).get_value_type())


register_model(Keyed)(PointerModel)


def retyping(result: Any, offset: int = 0) -> Any:
    """An intrinsic that gives the row's pointer another type, and may move it on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        moved = builder.gep(args[0], [context.get_constant(types.intp, offset)])
        return builder.bitcast(moved, context.get_value_type(result))

    @intrinsic
    def retype(typing_context: Any, row: Any) -> Any:
        return result(row), emit

    return retype


@overload(operator.getitem, prefer_literal=True, strict=False)
def _read(obs: Any, key: Any) -> Any:
    if not isinstance(obs, Keyed):
        return None
    parts = obs.under(key)
    path, start, shape = parts[0]
    if path:
        inner = retyping(Keyed(parts))
        return lambda obs, key: inner(obs)
    first = retyping(_FLOATS, start)
    return lambda obs, key: carray(first(obs), shape)


@overload(operator.setitem, prefer_literal=True, strict=False)
def _write(obs: Any, key: Any, value: Any) -> Any:
    if not isinstance(obs, Keyed):
        return None
    if obs.under(key)[0][0]:
        raise TypingError(f"obs[{key.literal_value!r}] has parts: assign to each by its own key")
    literal = key.literal_value

    def write(obs: Any, key: Any, value: Any) -> None:
        obs[literal][:] = value

    return write
