"""How a failure in another process reaches the user."""

import pickle
import signal
import traceback
from contextlib import suppress

import cloudpickle  # type: ignore[import-untyped]


class Trace(str):
    """The note that holds a worker's traceback."""

    packages: set[str]


def packages_in(error: BaseException) -> set[str]:
    """Those whose code it, or its cause, has passed through, in this process or a worker."""
    frames = traceback.walk_tb(error.__traceback__)
    found = {str(frame.f_globals.get("__name__")).partition(".")[0] for frame, _ in frames}
    for note in getattr(error, "__notes__", ()):
        found |= note.packages if isinstance(note, Trace) else set()
    return found | (packages_in(error.__cause__) if error.__cause__ else set())


def pack(error: BaseException) -> bytes:
    note = Trace(f"In a worker process:\n{''.join(traceback.format_exception(error))}")
    note.packages = packages_in(error)
    # Unpickling an exception calls its constructor, which may want other arguments.
    for form in (error, (type(error), error.args, vars(error)), (type(error), error.args, {})):
        with suppress(Exception):
            packed: bytes = cloudpickle.dumps((form, note))
            if str(unpack(packed)) == str(error):
                return packed
    return pickle.dumps((RuntimeError(repr(error)), note))


def unpack(packed: bytes) -> BaseException:
    form, note = pickle.loads(packed)
    error: BaseException = form
    if isinstance(form, tuple):
        cls, args, attributes = form
        error = cls.__new__(cls)
        error.args = args
        vars(error).update(attributes)
    error.add_note(note)
    return error


def how_it_ended(status: int) -> str:
    """What follows "the process", for an exit status that is negative after a signal."""
    if status >= 0:
        return f"exited with status {status}; look for an exit in its code"
    name = {known.value: f" ({known.name})" for known in signal.Signals}.get(-status, "")
    advice = "PYTHONFAULTHANDLER=1 shows where a crash happens"
    if name == " (SIGKILL)":
        advice = "if memory ran out, use fewer environments or a smaller batch"
    return f"was killed by signal {-status}{name}; {advice}"
