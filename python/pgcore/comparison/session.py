"""`compare`: plans the runs, skips those already made, and gathers the rest."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from pgcore import _mpi
from pgcore._checks import check_threads, whole_number
from pgcore._extras import require
from pgcore.comparison.execution import Job, Runner
from pgcore.comparison.folder import Folder
from pgcore.comparison.results import Comparison
from pgcore.comparison.run import Run
from pgcore.comparison.study import Case, Configs, Grid, check_seeds, make_cases


def compare(
    envs: Any,
    configs: Configs | None = None,
    seeds: int | Iterable[int] = 30,
    *,
    grid: Grid | None = None,
    target: float | Mapping[str, float] | None = None,
    out: str | os.PathLike[str] | None = None,
    eval_episodes: int = 32,
    eval_deterministic: bool = False,
    preset: bool = True,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: bool = True,
    **settings: Any,
) -> Comparison:
    """Trains every environment with every config and seed, one run to a core.

    `envs` and `configs` are each one item, a list, or a dict that names them. A config is an
    algorithm's name, a dict of settings or a config object. `settings` apply to all configs, and
    `grid` multiplies them by every combination of its lists. With `out`, each run is saved as it
    ends, and the same call resumes. Under `mpiexec`, every rank makes this call.
    """
    cases = make_cases(
        envs,
        configs,
        grid=grid or {},
        shared=settings,
        preset=preset,
        target=target,
        eval_episodes=eval_episodes,
        eval_deterministic=eval_deterministic,
    )
    if executor is not None and not hasattr(executor, "submit"):
        raise TypeError(f"executor must be a concurrent.futures executor, not {executor!r}")
    if executor is not None and workers is not None:
        raise ValueError("an executor has its own workers: pass executor or workers, not both")
    workers = check_threads(None) if workers is None else whole_number("workers", workers, 1, 1024)
    folder = None if out is None else Folder(Path(out))
    gather = partial(_gather, cases, check_seeds(seeds, len(cases)), folder, workers, progress)
    return _over_ranks(gather) if executor is None and _mpi.launched() else gather(executor)


def _over_ranks(gather: Callable[[Executor], Comparison]) -> Comparison:
    """Rank 0 hands the runs out. Every rank gets its result, or its error."""
    futures = require("mpi4py.futures", extra="mpi")
    if "mpi4py.futures" in sys.orig_argv:  # the other ranks are workers already, and never get here
        with futures.MPIPoolExecutor(main=False) as executor:
            return gather(executor)
    outcome: Any = None
    with _mpi.world() as comm:
        with futures.MPICommExecutor(comm) as executor:
            if executor is not None:
                try:
                    outcome = gather(executor)
                except (ValueError, TypeError, OSError) as error:
                    outcome = error
        outcome = comm.bcast(outcome)
    if isinstance(outcome, Comparison):
        return outcome
    raise outcome


def _progress_bar(shown: bool) -> Progress:
    """It has no thread of its own, which would rule out forking."""
    console = Console(stderr=True)
    return Progress(
        *Progress.get_default_columns()[:2],
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        console=console,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not (shown and (console.is_terminal or console.is_jupyter)),
    )


def _gather(
    cases: Sequence[Case],
    seeds: Sequence[int],
    folder: Folder | None,
    workers: int,
    progress: bool,
    executor: Executor | None,
) -> Comparison:
    if folder:
        folder.claim(cases, seeds)
    indices = {id(case): index for index, case in enumerate(cases)}
    runs: dict[tuple[int, int], Run] = {}
    jobs = []
    for seed in seeds:  # seed by seed, so that an interrupted comparison has some of every config
        for index, case in enumerate(cases):
            saved = folder.load(index, seed) if folder else None
            if saved and saved.error is None:
                runs[index, seed] = saved
            else:
                jobs.append(Job(case, seed))
    with _progress_bar(progress) as bar:
        task = bar.add_task("Runs", total=len(runs) + len(jobs), completed=len(runs))

        def report(job: Job, run: Run) -> None:
            runs[indices[id(job.case)], job.seed] = run
            if folder:
                folder.save(indices[id(job.case)], run)
            bar.advance(task)

        Runner(report, bar.refresh).run(jobs, executor, workers)
    ordered = (runs[index, seed] for index in range(len(cases)) for seed in seeds)
    result = Comparison(ordered, {case.env_name: case.target for case in cases})
    if folder:
        result.write_csv(folder.path)
    return result
