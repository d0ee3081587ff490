"""Bad input gets one message. A fault in the user's own code, or in ours, keeps its traceback."""

import os
import sys
import traceback
from typing import Any

import gymnasium
from pydantic import ValidationError

from pgcore._base import core
from pgcore._base.checks import did_you_mean
from pgcore._base.processes.errors import packages_in


class UsageError(ValueError):
    """The command line itself is wrong."""


_BAD_INPUT = (
    ValueError,
    TypeError,
    OSError,
    MemoryError,
    OverflowError,
    ImportError,
    core.NumericalError,
    core.EnvFailure,
    gymnasium.error.Error,
)
_OUR_PACKAGES = sys.stdlib_module_names | {
    *("pgcore", "gymnasium", "numpy", "pydantic", "rich", "tomli_w"),
    *("matplotlib", "mpi4py", "numba", "onnx", "PIL", "tensorboardX"),
}


def report(error: Exception) -> int:
    """Prints the error and returns the exit status: 2 for a wrong flag or setting, else 1."""
    expected = isinstance(error, _BAD_INPUT) and packages_in(error) <= _OUR_PACKAGES
    if not expected or os.environ.get("PGCORE_TRACEBACK"):
        traceback.print_exception(error)
        return 1
    print(f"pgcore: error: {describe(error)}", file=sys.stderr)
    return 2 if isinstance(error, UsageError | ValidationError) else 1


def describe(error: BaseException) -> str:
    if isinstance(error, ValidationError):
        return "; ".join(map(_describe_setting, error.errors()))
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, MemoryError) and not isinstance(error, core.TooLarge):
        return f"out of memory ({error})"
    return str(error) or type(error).__name__


def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"pgcore: warning: {message}", file=sys.stderr)


def _describe_setting(problem: Any) -> str:
    text: str = problem["msg"].removeprefix("Value error, ")
    if not problem["loc"]:
        return text
    name, given = problem["loc"][0], problem["input"]
    hint = ""
    if problem["type"] == "literal_error":
        hint = did_you_mean(str(given), problem["ctx"]["expected"].split("'")[1::2])
    text = text.replace("a valid tuple", "a list, such as [64, 64]").removeprefix("Input ")
    return f"{name} {text[0].lower()}{text[1:]}, not {given!r:.80}{hint}"
