"""Hands runs to an executor, and chooses one where the user has not."""

import multiprocessing
import os
import queue
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import (
    BrokenExecutor,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
)
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import NamedTuple

from pgcore._base import core
from pgcore._base.machine import library_threads
from pgcore._base.processes.errors import how_it_ended
from pgcore.analysis.comparison.packing import pack, run_packed
from pgcore.analysis.comparison.preview import is_stateful
from pgcore.analysis.comparison.run import Run, failed, train_and_score
from pgcore.analysis.comparison.study import Case
from pgcore.envs import is_built_in

_HEARTBEAT_SECONDS = 0.25
_EXECUTOR_BROKE = (
    "a worker died, which broke the executor; without `executor`, only that worker's run fails"
)


class Job(NamedTuple):
    case: Case
    seed: int


Report = Callable[[Job, Run], None]
Heartbeat = Callable[[], None]
Call = Callable[[int], Run]


def _start_worker(parent: int) -> None:
    """Leaves Ctrl-C to the parent, and does not outlive it if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    core.end_with_parent(parent)


@contextmanager
def _processes(workers: int, built_in: bool) -> Iterator[Executor]:
    """Forking takes milliseconds, but is safe only with no other thread and no foreign code.

    loky starts fresh interpreters, and unlike `spawn` it does not run the main script again.
    """
    start = {"initializer": _start_worker, "initargs": (os.getpid(),)}
    if not (built_in and sys.platform == "linux" and threading.active_count() == 1):
        import loky  # type: ignore[import-untyped]

        pool = loky.ProcessPoolExecutor(workers, env=library_threads(1), **start)
        try:
            yield pool
        except BaseException:
            pool.shutdown(kill_workers=True)
            raise
        pool.shutdown()
        return
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), **start) as pool:  # type: ignore[call-overload]
        try:
            yield pool
        except BaseException:
            for worker in set(multiprocessing.active_children()) - others:
                worker.kill()
            raise


def _death(exit_code: int | None) -> str:
    if exit_code is None:
        return "the run's process could not start; check the limits on memory and processes"
    return f"the run's process {how_it_ended(exit_code)}"


class Runner:
    """Runs jobs, and passes each result to `report` on the calling thread."""

    def __init__(self, report: Report, heartbeat: Heartbeat) -> None:
        self._report = report
        self._heartbeat = heartbeat
        self._stop = threading.Event()
        self._calls: dict[int, Call] = {}

    def run(self, jobs: Sequence[Job], executor: Executor | None, workers: int) -> None:
        on_threads = executor is None or isinstance(executor, ThreadPoolExecutor)
        portable = self._prepare([job.case for job in jobs], on_threads)
        with ExitStack() as stack:
            # A daemon, such as another pool's worker, may not start processes.
            if executor is None and (not portable or multiprocessing.current_process().daemon):
                executor = stack.enter_context(ThreadPoolExecutor(workers))
            stack.callback(self._stop.set)
            if executor is None:
                self._on_processes(list(jobs), workers)
            else:
                for job in self._submit(jobs, executor):
                    self._report(job, failed(*job, _EXECUTOR_BROKE))

    def _prepare(self, cases: Sequence[Case], on_threads: bool) -> bool:
        """Makes each case's call, and says whether all can go to another process."""
        portable = True
        for key, case in {id(case): case for case in cases}.items():
            try:
                self._calls[key] = partial(run_packed, pack(case))
            except Exception as error:
                if is_stateful(case.env) or not on_threads:
                    raise TypeError(
                        f"{case.env_name} cannot be copied for each run ({error}); pass a "
                        "function that makes the environment"
                    ) from error
                self._calls[key] = partial(train_and_score, case, stop=self._stop)
                portable = False
        return portable

    def _on_processes(self, jobs: list[Job], workers: int) -> None:
        """A worker that dies breaks its pool, so the runs under way are retried one by one."""
        built_in = all(is_built_in(case.env, case.config.env_kwargs) for case, _ in jobs)
        while jobs:
            with _processes(min(workers, len(jobs)), built_in) as pool:
                jobs = self._submit(jobs, pool, 4 * workers)
            for job in jobs[:workers]:
                self._alone(job, built_in)
            del jobs[:workers]

    def _alone(self, job: Job, built_in: bool) -> None:
        worker = None
        with _processes(1, built_in) as pool:
            with suppress(BrokenExecutor):
                pid = pool.submit(os.getpid).result()
                worker = next((p for p in multiprocessing.active_children() if p.pid == pid), None)
            died = self._submit([job], pool, 1)
        if died:
            self._report(job, failed(*job, _death(worker.exitcode if worker else None)))

    def _submit(
        self, jobs: Sequence[Job], executor: Executor, ahead: int | None = None
    ) -> list[Job]:
        """Keeps `ahead` jobs, or all, with the executor. Returns those undone if it breaks."""
        finished: queue.SimpleQueue[Future[Run]] = queue.SimpleQueue()
        pending: dict[Future[Run], int] = {}
        lost: list[int] = []
        submitted = 0
        try:
            while True:
                with suppress(BrokenExecutor):
                    while submitted < len(jobs) and len(pending) != ahead:
                        case, seed = jobs[submitted]
                        future = executor.submit(self._calls[id(case)], seed)
                        pending[future] = submitted
                        submitted += 1
                        future.add_done_callback(finished.put)
                if not pending:
                    return [*(jobs[index] for index in sorted(lost)), *jobs[submitted:]]
                future = self._wait(finished)
                index = pending.pop(future)
                error = future.exception()
                if isinstance(error, BrokenExecutor):
                    lost.append(index)
                elif isinstance(error, KeyboardInterrupt):
                    raise error
                else:
                    job = jobs[index]
                    self._report(job, future.result() if error is None else failed(*job, error))
        finally:
            # Our own pools are killed instead, and would then trip over a cancelled future.
            for future in pending if ahead is None else ():
                future.cancel()

    def _wait(self, finished: queue.SimpleQueue[Future[Run]]) -> Future[Run]:
        while True:
            self._heartbeat()
            with suppress(queue.Empty):
                return finished.get(timeout=_HEARTBEAT_SECONDS)
