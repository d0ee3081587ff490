"""Starts worker processes, calls them all at once, and leaves nothing behind.

They are fresh interpreters, which neither inherit this one's threads nor run its main script.
"""

import json
import mmap
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
import warnings
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import wait
from typing import IO, Any

from pgcore._base import core
from pgcore._base.machine import library_threads
from pgcore._base.processes import errors, messages
from pgcore._base.processes.worker import Answer

SUPPORTED = sys.platform != "win32"

_PROGRAM = """\
import json, sys
sys.path[:], sys.argv[:], numbers = json.loads(sys.argv[1])
from pgcore._base.processes.worker import serve
serve(*numbers)
"""
# A worker that imported mpi4py with these set would take itself for its parent's rank.
_LAUNCHER_VARIABLES = ("PMI_", "PMIX_", "OMPI_", "HYDRA_")
_GLANCE_SECONDS = 0.05
_INTERRUPT_SECONDS = 0.5
_EXIT_SECONDS = 30


def _nameless_memory() -> IO[bytes]:
    """The system frees it with the last process that has it open, however that ends."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("pgcore"), "r+b")
    return tempfile.TemporaryFile()


def _known_class(names: Sequence[tuple[str, str]]) -> Any:
    """The first that this process has imported, so that its filters apply."""
    found = (getattr(sys.modules.get(module), name, None) for module, name in names)
    return next(filter(None, found))


class _Worker:
    def __init__(self, threads: int) -> None:
        self.owes_answer = self.has_answered = False
        self.intact = True
        """False if a message was cut short, so that the connection cannot be read on."""
        self._mapped = memoryview(b"")
        self._memory = _nameless_memory()
        self.connection, theirs = Pipe()
        descriptors = theirs.fileno(), self._memory.fileno()
        variables = {k: v for k, v in os.environ.items() if not k.startswith(_LAUNCHER_VARIABLES)}
        setup = json.dumps([sys.path, sys.argv, [os.getpid(), *descriptors]], default=str)
        with theirs:
            # In a session of its own, it hears no Ctrl-C, and its own children end with it.
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, setup],
                stdin=subprocess.DEVNULL,
                env=variables | library_threads(threads) | {"PGCORE_BUILD": core.BUILD},
                pass_fds=descriptors,
                start_new_session=True,
            )

    def send(self, request: bytes) -> None:
        self.intact = False
        self.connection.send_bytes(request)
        self.owes_answer = self.intact = True

    def receive(self) -> Answer:
        self.intact = False
        answer: Answer = self.connection.recv()
        self.owes_answer, self.has_answered, self.intact = False, True, True
        return answer

    def read(self, answer: Answer) -> Any:
        if answer.result is None:
            raise errors.unpack(answer.error or b"")
        if answer.spans and answer.spans[-1].stop > len(self._mapped):
            self._mapped = memoryview(mmap.mmap(self._memory.fileno(), 0, access=mmap.ACCESS_READ))
        return pickle.loads(answer.result, buffers=[self._mapped[span] for span in answer.spans])

    def recall(self, deadline: float) -> None:
        """Waits for the answer to an interrupted call, and drops it."""
        with suppress(EOFError, OSError):
            while self.owes_answer and time.monotonic() < deadline:
                if self.connection.poll(_GLANCE_SECONDS):
                    self.receive()
                else:  # it may not have begun the call when the first signal came
                    self.process.send_signal(signal.SIGINT)

    def end(self, patience: float = 0) -> None:
        if self._memory.closed:
            return
        try:
            self.connection.close()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(patience)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self._mapped = memoryview(b"")
            self._memory.close()


def _end_all(workers: dict[int, _Worker], parent: int) -> None:
    ending = list(workers.values()) if os.getpid() == parent else []
    workers.clear()
    deadline = time.monotonic() + _EXIT_SECONDS
    try:
        for worker in ending:
            with suppress(OSError):  # a forked copy of this process may hold the connection open
                worker.send(b"")
        for worker in ending:
            worker.end(deadline - time.monotonic())
    finally:
        for worker in ending:
            worker.end()


class Crew:
    """`size` processes, each with one instance of `host`, which has a `close` method.

    `label` names their work in errors, and `threads` is what each one's libraries may use.
    """

    def __init__(self, host: type, label: str, size: int, threads: int) -> None:
        self.size = size
        self._host, self._label, self._threads = host, label, threads
        self._warned: dict[Any, Any] = {}
        self._own()

    def _own(self) -> None:
        self._workers: dict[int, _Worker] = {}
        self._parent = os.getpid()
        self._end = weakref.finalize(self, _end_all, self._workers, self._parent)

    def start(self) -> list[int]:
        """Starts those that are not running, at first or after a failure, and names them."""
        if self._parent != os.getpid() or not self._end.alive:
            self._own()
        missing = [index for index in range(self.size) if index not in self._workers]
        for index in missing:
            self._workers[index] = _Worker(self._threads)
        return missing

    @property
    def complete(self) -> bool:
        """Whether all are there to be asked."""
        running = [worker.process.poll() is None for worker in self._workers.values()]
        return self._parent == os.getpid() and sum(running) == self.size

    def ask(self, method: str, arguments: Mapping[int, Sequence[Any]]) -> list[Any]:
        """Calls a method in each of those workers. Arrays in a result last until the next call.

        After an error or Ctrl-C the others are interrupted, and any that does not stop is killed.
        """
        asked = [self._workers[index] for index in arguments]
        try:
            for worker, args in zip(asked, arguments.values(), strict=True):
                self._explained(worker, worker.send, messages.dumps((self._host, method, args)))
            results = self._wait_for(asked)
        except BaseException:
            self._recall()
            raise
        return [results[worker] for worker in asked]

    def _wait_for(self, asked: Sequence[_Worker]) -> dict[_Worker, Any]:
        results = {}
        while waiting := {worker.connection: worker for worker in asked if worker.owes_answer}:
            ready = wait(waiting, 4 * _GLANCE_SECONDS)
            for connection, worker in waiting.items():
                if connection in ready:
                    answer = self._explained(worker, worker.receive)
                    for text, kinds, file, line in answer.warned:
                        warnings.warn_explicit(
                            text, _known_class(kinds), file, line, registry=self._warned
                        )
                    results[worker] = worker.read(answer)
                elif worker.process.poll() is not None:  # its children keep the connection open
                    raise self._death(worker)
        return results

    def _explained(self, worker: _Worker, call: Any, *args: Any) -> Any:
        try:
            return call(*args)
        except (EOFError, OSError):
            raise self._death(worker) from None

    def _death(self, worker: _Worker) -> Exception:
        worker.intact = False
        worker.end(patience=1)
        how = errors.how_it_ended(worker.process.returncode)
        return core.EnvFailure(f"{self._label}: a worker process {how}")

    def _recall(self) -> None:
        deadline = time.monotonic() + _INTERRUPT_SECONDS
        busy = [w for w in self._workers.values() if w.owes_answer and w.intact and w.has_answered]
        try:
            for worker in busy:
                worker.process.send_signal(signal.SIGINT)
            for worker in busy:
                worker.recall(deadline)
        finally:
            for index, worker in list(self._workers.items()):
                if worker.owes_answer or not worker.intact:
                    self._workers.pop(index).end()

    def close(self) -> None:
        self._end()


class Crews:
    """Hands out crews, and keeps the last that came back, because a start is slow."""

    def __init__(self) -> None:
        self._all: weakref.WeakSet[Crew] = weakref.WeakSet()
        self._idle: list[Crew] = []

    def has_idle(self, size: int) -> bool:
        return any(crew.size == size and crew.complete for crew in self._idle)

    def take(self, host: type, label: str, size: int, threads: int) -> Crew:
        with suppress(IndexError):
            if (crew := self._idle.pop()).size == size and crew.complete:
                return crew
        self._all.add(crew := Crew(host, label, size, threads))
        return crew

    def give_back(self, crew: Crew) -> None:
        self._idle = [crew]

    def close(self) -> None:
        self._idle = []
        for crew in list(self._all):
            crew.close()
