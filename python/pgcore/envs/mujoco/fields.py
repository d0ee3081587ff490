# mypy: allow-untyped-decorators
"""`sim` in compiled code, where MuJoCo's fields have the names that they have in its Python API.

Its value is a Handle of cpp/envs/mujoco/compiled_task.h. Its type holds the way taken so far, such
as `.body("torso")`, which is followed on real objects to find the field.
"""

import uuid
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.ir import SetAttr
from numba.core.rewrites import Rewrite, register_rewrite
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import (
    intrinsic,
    lower_getattr_generic,
    lower_setattr_generic,
    overload_method,
    register_model,
)

from pgcore._base.checks import did_you_mean
from pgcore.envs.compiled.keyed import PointerModel, retyping
from pgcore.envs.compiled.rng import member
from pgcore.envs.mujoco.layout import MODEL, Layout

_NAMED = (
    *("actuator", "body", "camera", "equality", "geom", "joint", "key", "keyframe"),
    *("light", "material", "numeric", "pair", "sensor", "site", "tendon"),
)
_METHODS = (*_NAMED, "step", "forward")
_ROW, _OFFSETS, _ADVANCE = map(cgutils.int32_t, range(3))  # the handle's members
_FORWARD, _SETTLE = 0, -1
_DOUBLES = ir.DoubleType().as_pointer()

Way = tuple[str | tuple[str, str | int], ...]
"""Attributes, and calls with a name."""


class Place(NamedTuple):
    """Some of a field's numbers. With no field, they are at `start` of the row."""

    field: int | None
    start: int
    shape: tuple[int, ...]
    writable: bool = True
    whole: bool = False

    @property
    def kind(self) -> Any:
        if self.shape:
            return types.Array(types.float64, len(self.shape), "C", readonly=not self.writable)
        return types.int64 if self.whole else types.float64


class Fields(Layout):
    """What the user's functions have as their first argument, and all that they ask of it."""

    name = "sim"
    cleared = 0  # the core does that

    def __init__(self, model: Any, own_size: int) -> None:
        super().__init__(model, own_size)
        self.key = uuid.uuid4().hex[:8]
        self.is_stepped = False
        self._found: dict[Way, Any] = {}

    def reader(self, readonly: bool = False) -> tuple[Any, Any]:
        return retyping(kind := Sim(self, (), readonly)), kind

    @cached_property
    def _data(self) -> Any:
        return self.mujoco.MjData(self.model)

    def find(self, way: Way) -> Any:
        """A Place, a constant, or the Sim that leads on from there."""
        if way not in self._found:
            try:
                self._found[way] = self._follow(way)
            except (ValueError, KeyError, IndexError, TypeError) as error:
                raise TypingError(f"{_spelt(way)}: {error.args[0]}") from None
        return self._found[way]

    def _follow(self, way: Way) -> Any:
        if way == ("state",):
            return Place(None, self.own_offset, (self.own_size,))
        if way == ("data",):
            return Sim(self, ())
        of_model = way[0] == "model"
        found = self.model if of_model else self._data
        for step in way[of_model:]:
            if not (isinstance(step, tuple) or hasattr(found, step)):
                names = [name for name in (*dir(found), "model", "state") if name[0] != "_"]
                raise ValueError(f"there is no such field{did_you_mean(step, names)}")
            found = (
                getattr(found, step[0])(step[1])
                if isinstance(step, tuple)
                else getattr(found, step)
            )
        if name := self._field_named(way):
            return self._place(name, 0, np.shape(found))
        if isinstance(found, np.ndarray):
            return self._view(found, of_model)
        if isinstance(way[-1], tuple) or way in (("model",), ("model", "opt"), ("model", "stat")):
            return Sim(self, way)
        if type(found) in (int, float) and (of_model or way[-1] == "id"):
            return found
        raise ValueError("compiled code cannot reach this")

    def _field_named(self, way: Way) -> str | None:
        name, batch = ".".join(map(str, way)), self.mujoco.batch
        if name in batch.DATA_FIELDS:
            return name
        if name.startswith(MODEL) and name.removeprefix(MODEL) in batch.MODEL_FIELDS:
            owner = self.model.opt if way[1] == "opt" else self.model
            # Whole numbers give a model its structure, so a change to one could crash MuJoCo.
            return name if np.asarray(getattr(owner, str(way[-1]))).dtype == np.float64 else None
        return None

    def _place(self, name: str, start: int, shape: tuple[int, ...]) -> Place:
        field = self.field(name)
        whole = field.first_values.dtype.kind == "i"
        return Place(field.number, start, shape, field.writable, whole)

    def _arrays(self, of_model: bool) -> Iterator[tuple[str, Any]]:
        batch = self.mujoco.batch
        owner = self.model if of_model else self._data
        for name in batch.MODEL_FIELDS if of_model else batch.DATA_FIELDS:
            if isinstance(array := getattr(owner, name, None), np.ndarray):
                yield MODEL * of_model + name, array

    def _view(self, view: Any, of_model: bool) -> Any:
        """One body's part of a field, or the like."""
        for name, array in self._arrays(of_model):
            start = (view.ctypes.data - array.ctypes.data) // array.itemsize
            fits = view.size and 0 <= start <= array.size - view.size and view.flags.c_contiguous
            if fits and array.dtype == np.float64:
                return self._place(name, start, view.shape)
        if of_model:
            return np.array(view)
        raise ValueError("compiled code cannot reach this")


def _spelt(way: Way) -> str:
    steps = (step if isinstance(step, str) else f"{step[0]}({step[1]!r})" for step in way)
    return ".".join(["sim", *steps])


class Sim(types.Type):  # type: ignore[misc]
    def __init__(self, fields: Fields, way: Way, readonly: bool = False) -> None:
        self.fields, self.way, self.readonly = fields, way, readonly
        super().__init__(f"{'readonly ' * readonly}{_spelt(way)}<{fields.key}>")

    def find(self, step: str | tuple[str, str | int]) -> Any:
        found = self.fields.find((*self.way, step))
        if isinstance(found, Sim):
            return Sim(self.fields, found.way, self.readonly)
        if isinstance(found, Place) and self.readonly:
            return found._replace(writable=False)
        return found


register_model(Sim)(PointerModel)


def _kind_of(context: Any, found: Any) -> Any:
    if isinstance(found, Place | Sim):
        return getattr(found, "kind", found)
    kind = context.resolve_value_type(found)
    return kind.copy(readonly=True) if isinstance(found, np.ndarray) else kind


@infer_getattr
class _Attributes(AttributeTemplate):  # type: ignore[misc]
    key = Sim

    def generic_resolve(self, sim: Sim, name: str) -> Any:
        return None if name in _METHODS else _kind_of(self.context, sim.find(name))


def _advance(context: Any, builder: Any, handle: Any, steps: Any) -> None:
    kind = ir.FunctionType(cgutils.int32_t, [handle.type, cgutils.int32_t]).as_pointer()
    stop = builder.call(member(builder, handle, _ADVANCE, kind), [handle, steps])
    with builder.if_then(cgutils.is_true(builder, stop), likely=False):
        # The core knows the cause, and reports that in its place.
        context.call_conv.return_user_exc(builder, RuntimeError, ("the simulation stopped",))


def _address(builder: Any, handle: Any, place: Place) -> Any:
    first = builder.gep(member(builder, handle, _ROW, _DOUBLES), [cgutils.intp_t(place.start)])
    if place.field is None:
        return first
    offsets = member(builder, handle, _OFFSETS, ir.IntType(64).as_pointer())
    return builder.gep(first, [builder.load(builder.gep(offsets, [cgutils.intp_t(place.field)]))])


@lower_getattr_generic(Sim)
def _read(context: Any, builder: Any, sim: Sim, handle: Any, name: str) -> Any:
    found = sim.find(name)
    if isinstance(found, Sim):
        return handle
    if not isinstance(found, Place):
        return context.get_constant_generic(builder, _kind_of(context.typing_context, found), found)
    if not found.writable:
        _advance(context, builder, handle, cgutils.int32_t(_SETTLE))
    address = _address(builder, handle, found)
    if not found.shape:
        return context.cast(builder, builder.load(address), types.float64, found.kind)
    array = context.make_array(found.kind)(context, builder)
    shape, strides = found.shape, np.empty(found.shape).strides
    context.populate_array(
        array,
        data=address,
        shape=list(map(cgutils.intp_t, shape)),
        strides=list(map(cgutils.intp_t, strides)),
        itemsize=8,
        meminfo=None,
    )
    return array._getvalue()


def _fill(target: Any, values: Any) -> None:
    target[:] = values


@register_rewrite("after-inference")
class _KeepAssignedType(Rewrite):  # type: ignore[misc]
    """Numba would cast the value of `sim.ctrl = value` to the field's type before `_write`."""

    def match(self, function: Any, block: Any, typemap: Any, calltypes: Any) -> bool:
        for assignment in block.find_insts(SetAttr):
            if isinstance(sim := typemap[assignment.target.name], Sim):
                del calltypes[assignment]  # its keys cannot be overwritten
                calltypes[assignment] = types.none(sim, typemap[assignment.value.name])
        return False


@lower_setattr_generic(Sim)
def _write(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    (sim, given), (handle, value) = signature.args, args
    found = sim.find(name)
    if not (isinstance(found, Place) and found.writable):
        raise TypingError(f"{_spelt((*sim.way, name))} is read-only")
    if found.shape:
        target = _read(context, builder, sim, handle, name)
        context.compile_internal(builder, _fill, types.none(found.kind, given), [target, value])
    else:
        number = context.cast(builder, value, given, types.float64)
        builder.store(number, _address(builder, handle, found))


def _add_named(accessor: str) -> None:
    @overload_method(Sim, accessor, prefer_literal=True, strict=False)
    def named(sim: Any, name: Any) -> Any:
        if not isinstance(name, types.Literal):
            raise TypingError(f"{accessor}() takes a constant name; index a whole field otherwise")
        retype = retyping(sim.find((accessor, name.literal_value)))
        return lambda sim, name: retype(sim)


for _accessor in _NAMED:
    _add_named(_accessor)


@intrinsic
def _call_advance(typing_context: Any, sim: Any, steps: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _advance(context, builder, *args)
        return context.get_dummy_value()

    return types.none(sim, types.int32), emit


@overload_method(Sim, "step", strict=False)
def _step(sim: Any, steps: Any = 1) -> Any:
    if sim.way or sim.readonly:
        raise TypingError("only sim itself can step, and not in a function of info")
    if isinstance(steps, types.Float):
        raise TypingError("sim.step takes a whole number of steps")
    sim.fields.is_stepped = True

    def step(sim: Any, steps: Any = 1) -> None:
        if not 1 <= steps <= 1_000_000:
            raise ValueError("sim.step takes 1 to 1,000,000 steps")
        _call_advance(sim, steps)

    return step


@overload_method(Sim, "forward", strict=False)
def _forward(sim: Any) -> Any:
    return lambda sim: _call_advance(sim, _FORWARD)
