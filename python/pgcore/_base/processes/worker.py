"""What a worker process does: it answers calls to one object, until it gets an empty one."""

import os
import pickle
import signal
import sys
import warnings
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, BinaryIO, NamedTuple

from pgcore._base import core
from pgcore._base.processes import errors, messages

_ALIGNMENT = 64
Warned = tuple[str, list[tuple[str, str]], str, int]
"""A warning's text, the module and name of its class and each base, its file and its line."""


class Answer(NamedTuple):
    result: bytes | None
    """Pickled, with its arrays at `spans` of the shared memory."""
    spans: list[slice]
    error: bytes | None
    warned: list[Warned]


def _share(result: Any, shared: BinaryIO) -> tuple[bytes, list[slice]]:
    """It writes, and does not map, so that a lack of memory is an error and not a SIGBUS."""
    spans = []

    def write(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < 16 * _ALIGNMENT:
            return True  # it stays in the message
        start = shared.seek(-(-shared.tell() // _ALIGNMENT) * _ALIGNMENT)
        spans.append(slice(start, start + shared.write(buffer.raw())))
        return False

    shared.seek(0)
    pickled = messages.dumps(result, write)
    shared.flush()
    return pickled, spans


class _Server:
    def __init__(self, shared: BinaryIO) -> None:
        self.host: Any = None
        self._shared = shared
        self._busy = False
        self._warned: list[Warned] = []
        signal.signal(signal.SIGINT, self._interrupt)
        warnings.showwarning = self._keep_warning  # type: ignore[assignment]

    def _interrupt(self, *_: object) -> None:
        """Only a call is interrupted, and only once, so that each gets exactly one answer."""
        if self._busy:
            self._busy = False
            raise KeyboardInterrupt

    def _keep_warning(self, text: object, kind: type, file: str, line: int, *_: object) -> None:
        kinds = [(cls.__module__, cls.__name__) for cls in kind.__mro__]
        self._warned.append((str(text), kinds, file, line))

    def answer(self, request: bytes) -> Answer:
        self._warned = []
        try:
            try:
                self._busy = True
                cls, method, args = pickle.loads(request)
                self.host = self.host or cls()
                result = getattr(self.host, method)(*args)
            finally:
                self._busy = False
            return Answer(*_share(result, self._shared), None, self._warned)
        except BaseException as error:
            return Answer(None, [], errors.pack(error), self._warned)


def serve(parent: int, channel: int, shared: int) -> None:
    """`channel` and `shared` are file descriptors."""
    core.end_with_parent(parent)
    # Otherwise a worker that wakes takes its parent's core, before that has called the others.
    with suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    for descriptor in (channel, shared):
        os.set_inheritable(descriptor, False)
    with Connection(channel) as connection, os.fdopen(shared, "wb") as memory:
        server = _Server(memory)
        try:
            while request := connection.recv_bytes():
                answer = server.answer(request)
                with suppress(OSError, ValueError, AttributeError):
                    sys.stdout.flush()
                connection.send(answer)
        except (EOFError, ConnectionError):  # the parent is gone, and cannot end this group
            os.killpg(0, signal.SIGKILL)
        if server.host is not None:
            server.host.close()
