"""An assignment takes effect or raises: it never changes a copy, or a name that nothing reads."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Class = TypeVar("Class", bound=type)


class _SetOnce:
    """It has no __get__, so reading the attribute costs nothing."""

    def __init__(self, name: str, advice: str) -> None:
        self._name = name
        self._advice = advice

    def __set__(self, owner: object, value: object) -> None:
        if self._name in vars(owner):
            kind = type(owner).__name__
            raise AttributeError(f"a {kind}'s {self._name} cannot be replaced: {self._advice}")
        vars(owner)[self._name] = value


def fixed(*names: str, advice: str) -> Callable[[Class], Class]:
    """Makes attributes that only the constructor may set."""

    def decorate(cls: Class) -> Class:
        for name in names:
            setattr(cls, name, _SetOnce(name, advice))
        return cls

    return decorate


def _in_place(operation: np.ufunc) -> Callable[[NDArray[Any], Any], Any]:
    return lambda self, other: operation(self, other, out=self if self.flags.writeable else None)


class _Snapshot(np.ndarray[Any, Any]):
    """`owner.name += x` works, since Python assigns the result; `owner.name[0] = x` would not."""

    __iadd__ = _in_place(np.add)
    __isub__ = _in_place(np.subtract)
    __imul__ = _in_place(np.multiply)
    __itruediv__ = _in_place(np.divide)

    def __setitem__(self, index: Any, value: Any) -> None:
        if not self.flags.writeable:
            raise ValueError(
                "this array is a read-only copy: change a .copy() of it, and assign that whole"
            )
        super().__setitem__(index, value)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if array.ndim == 0 else array

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.array(self).__reduce_ex__(protocol)


def snapshot(copy: NDArray[Any]) -> NDArray[Any]:
    """A copy of state that lives in the core, as a property returns it."""
    view = copy.view(_Snapshot)
    view.flags.writeable = False
    return view
