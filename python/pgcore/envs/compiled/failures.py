# mypy: allow-untyped-decorators
"""Carries an exception out of compiled code, as the reason for `rng->fail`.

Numba's own `except` cannot see what was raised, and its `cfunc` prints an exception and carries
on as if nothing had happened.
"""

import ctypes
import traceback
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from pgcore.envs.compiled.rng import FAIL, POINTER, member

FAILED = -1

_Fail = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_char_p)


@ctypes.CFUNCTYPE(None, _Fail, ctypes.c_void_p, ctypes.py_object, ctypes.py_object)
def _report(fail: Any, rng: int, error: Any, trace: Any) -> None:
    reason = "".join(traceback.format_exception_only(error)).strip()
    if frames := traceback.extract_tb(trace):
        reason += f" (in {frames[-1].name}, {frames[-1].filename}:{frames[-1].lineno})"
    fail(rng, reason.encode(errors="backslashreplace"))


def _emit_report(context: Any, builder: Any, status: Any, rng: Any) -> None:
    python = context.get_python_api(builder)
    gil = python.gil_ensure()
    context.call_conv.raise_error(builder, python, status)
    slots = [cgutils.alloca_once(builder, python.pyobj, zfill=True) for _ in range(3)]
    python.err_fetch(*slots)
    # Before Python 3.12, a fetched value may be just the exception's arguments.
    kind = ir.FunctionType(ir.VoidType(), [slot.type for slot in slots])
    normalize = cgutils.get_or_insert_function(builder.module, kind, "PyErr_NormalizeException")
    builder.call(normalize, slots)
    raised = [builder.load(slot) for slot in slots]
    none = python.borrow_none()
    _, error, trace = (builder.select(cgutils.is_null(builder, x), none, x) for x in raised)
    address = context.add_dynamic_addr(builder, ctypes.cast(_report, ctypes.c_void_p).value, "")
    kind = ir.FunctionType(ir.VoidType(), [POINTER, POINTER, python.pyobj, python.pyobj])
    report = builder.bitcast(address, kind.as_pointer())
    builder.call(report, [member(builder, rng, cgutils.int32_t(FAIL), POINTER), rng, error, trace])
    for reference in raised:
        python.decref(reference)
    python.gil_release(gil)


def guarded(body: Any) -> Any:
    """An intrinsic that calls `body`, or reports its exception and gives FAILED.

    `body` is compiled for one signature, ends in the rng, and returns a status. The intrinsic
    takes its arguments as a tuple.
    """
    (compiled,) = body.overloads.values()

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = cgutils.unpack_tuple(builder, args[0])
        context.add_linking_libs([compiled.library])
        status, result = context.call_internal_no_propagate(
            builder, compiled.fndesc, compiled.signature, values
        )
        with builder.if_then(status.is_error, likely=False):
            _emit_report(context, builder, status, values[-1])
        return builder.select(status.is_error, result.type(FAILED), result)

    @intrinsic
    def call(typing_context: Any, arguments: Any) -> Any:
        return types.int32(arguments), emit

    return call
