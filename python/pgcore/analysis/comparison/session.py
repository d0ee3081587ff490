"""`compare`: plans the runs, skips those already made, and gathers the rest."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from pgcore._base import mpi
from pgcore._base.checks import check_threads, whole_number
from pgcore._base.extras import require
from pgcore.analysis.comparison.execution import Job, Runner
from pgcore.analysis.comparison.folder import Folder, describe
from pgcore.analysis.comparison.panels import panel_names
from pgcore.analysis.comparison.results import Comparison
from pgcore.analysis.comparison.run import Run
from pgcore.analysis.comparison.study import Case, Configs, Grid, check_seeds, make_cases


def compare(
    envs: Any,
    configs: Configs | None = None,
    seeds: int | Iterable[int] = 30,
    *,
    grid: Grid | None = None,
    target: float | Mapping[str, float] | None = None,
    out: str | os.PathLike[str] | Folder | None = None,
    eval_episodes: int = 32,
    eval_deterministic: bool = False,
    preset: bool = True,
    panels: str | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: bool = True,
    **settings: Any,
) -> Comparison:
    """Trains every environment with every config and seed, one run to a core.

    `envs` and `configs` are each one item, a list, or a dict that names them. A config is an
    algorithm's name, a dict of settings or a config object. `settings` apply wherever they can, and
    `grid` multiplies the configs by every combination of its lists. With `out`, each run is saved
    as it ends, the same call resumes, and the result has all the folder's seeds. `panels` is the
    default of the result's `plot`. Under `mpiexec`, every rank makes this call.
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
    targets = {case.env_name: case.target for case in cases}
    outcome = partial(Comparison, targets=targets, cases=[*map(describe, cases)], panels=panels)
    if panels is not None:
        panel_names(outcome([]).curves, panels)
    seeds = check_seeds(seeds, len(cases))
    folder = out if out is None or isinstance(out, Folder) else Folder(Path(out))

    def gather(executor: Executor | None) -> Comparison:
        with folder.claim(cases, seeds) if folder else nullcontext(seeds) as all_seeds:
            result = outcome(_gather(cases, seeds, all_seeds, folder, workers, progress, executor))
            if folder:
                result.write_csv(folder.path)
        return result

    return _over_ranks(gather) if executor is None and mpi.launched() else gather(executor)


def _over_ranks(gather: Callable[[Executor], Comparison]) -> Comparison:
    """Rank 0 hands the runs out. Every rank gets its result, or its error."""
    futures = require("mpi4py.futures", extra="mpi")
    if "mpi4py.futures" in sys.orig_argv:  # the other ranks are workers already, and never get here
        with futures.MPIPoolExecutor(main=False) as executor:
            return gather(executor)
    outcome: Any = None
    with mpi.world() as comm:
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
    all_seeds: Sequence[int],
    folder: Folder | None,
    workers: int,
    progress: bool,
    executor: Executor | None,
) -> list[Run]:
    """Makes the runs of `seeds` that are missing, and adds the saved ones of `all_seeds`."""
    indices = {id(case): index for index, case in enumerate(cases)}
    order = [(index, seed) for index in range(len(cases)) for seed in all_seeds]
    runs = {key: saved for key in order if folder and (saved := folder.load(*key))}
    jobs = [
        Job(case, seed)
        for seed in seeds  # seed by seed, so that an interrupted comparison has some of each config
        for index, case in enumerate(cases)
        if (index, seed) not in runs or runs[index, seed].error is not None
    ]
    total = len(seeds) * len(cases)
    with _progress_bar(progress) as bar:
        task = bar.add_task("Runs", total=total, completed=total - len(jobs))

        def report(job: Job, run: Run) -> None:
            runs[indices[id(job.case)], job.seed] = run
            if folder:
                folder.save(indices[id(job.case)], run)
            bar.advance(task)

        Runner(report, bar.refresh).run(jobs, executor, workers)
    return [runs[key] for key in order if key in runs]
