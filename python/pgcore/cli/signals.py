"""Ctrl-C and SIGTERM during training."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

# `timeout` and job schedulers send one signal to both the process and its group.
_SAME_SIGNAL_SECONDS = 0.1


class StopSignals:
    """The first signal asks to stop after this iteration. Another interrupts it, but no save."""

    def __init__(self) -> None:
        self.received = 0
        self._first_at = 0.0
        self._interruptible = False
        self._pid = os.getpid()
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        """Gives the signals their usual meaning again."""
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    @contextmanager
    def interruptible(self, allowed: bool = True) -> Iterator[None]:
        before, self._interruptible = self._interruptible, allowed
        try:
            yield
        finally:
            self._interruptible = before

    def _handle(self, number: int, _: object) -> None:
        if os.getpid() != self._pid:
            # A forked worker of the user's AsyncVectorEnv outlives Ctrl-C, to end the iteration.
            if number == signal.SIGTERM:
                os._exit(128 + number)
        elif not self.received:
            self.received, self._first_at = number, time.monotonic()
            with suppress(OSError):  # print() is not safe inside a handler
                os.write(2, b"\npgcore: stopping after this iteration; signal again to stop now\n")
        elif self._interruptible and time.monotonic() - self._first_at > _SAME_SIGNAL_SECONDS:
            raise KeyboardInterrupt
