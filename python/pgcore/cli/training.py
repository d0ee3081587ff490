"""Takes a run to its end, and saves it however it ends."""

import math
import shlex
import sys
import time
from contextlib import ExitStack

from pgcore.cli.errors import describe
from pgcore.cli.flags import flag_of
from pgcore.cli.options import Options, remember
from pgcore.cli.scores import default_episodes, score_lines
from pgcore.cli.signals import StopSignals
from pgcore.config import FUNCTIONS
from pgcore.env_ids import names_code
from pgcore.sampling.evaluation import reported_objective
from pgcore.training import callbacks, runs
from pgcore.training.methods.base import Metrics
from pgcore.training.metrics_log import CsvLog
from pgcore.training.trainer import Callback, Trainer

_DEFAULT_EVALUATIONS = 20


class _Checkpoints:
    """Saves at intervals, and stops on a signal. Under MPI, one rank's reason counts for all."""

    def __init__(self, run: runs.Run, options: Options, signals: StopSignals) -> None:
        self._run = run
        self._signals = signals
        self._seconds = options.checkpoint_seconds
        self._every = callbacks.Every(options.checkpoint_every or 2**63 - 1, run.trainer.steps)
        self.stopped_by = 0
        self.save()

    def save(self) -> None:
        with self._signals.interruptible(False):
            self._run.save()
        self._next = time.monotonic() + self._seconds

    def __call__(self, trainer: Trainer, metrics: Metrics) -> bool:
        signal, late = self._signals.received, time.monotonic() >= self._next
        if trainer.ranks.size > 1:
            signals, count, late_ranks = trainer.ranks.total(signal, signal > 0, late)
            signal, late = int(signals / max(count, 1)), late_ranks > 0
        self.stopped_by = signal
        if (self._every.due(trainer.steps) or late) and not signal:
            self.save()
        return signal > 0


def train_run(
    run: runs.Run, options: Options, signals: StopSignals, quiet: bool, origin: str
) -> int:
    """Returns the exit status: 0, or 128 plus the number of the signal that stopped the run.

    `origin` tells the user where the settings came from.
    """
    trainer = run.trainer
    evaluation = callbacks.Evaluate(
        every=options.eval_every or math.ceil(trainer.config.steps / _DEFAULT_EVALUATIONS),
        episodes=options.eval_episodes or default_episodes(trainer.source),
        deterministic=options.eval_deterministic or getattr(trainer.config, "deterministic", False),
        since=trainer.steps,
    )
    with ExitStack() as outputs:
        active = _callbacks(run, options, evaluation, outputs)
        if run.writes:
            remember(options, run.folder)
        checkpoints = _Checkpoints(run, options, signals)
        if run.writes and not quiet:
            start = f"resuming at {trainer.steps:,} steps" if trainer.steps else "training"
            print(
                f"{start}: {trainer.config.algo} on {run.env}, in {run.folder}{origin}", flush=True
            )
            active.append(outputs.enter_context(callbacks.Progress()))
        try:
            with signals.interruptible():
                if trainer.steps < trainer.config.steps:
                    trainer.train(callbacks=[*active, checkpoints])
        except BaseException as error:
            if trainer.ranks.size > 1:  # a save needs every rank, and the others are mid-iteration
                raise
            if not isinstance(error, KeyboardInterrupt):
                _save_after_failure(run)
                raise
            checkpoints.stopped_by = signals.received or 2
        checkpoints.save()
    if run.writes:
        if checkpoints.stopped_by:
            print(_how_to_resume(run), file=sys.stderr)
        else:
            signals.release()
            _summarize(run, options, evaluation, active)
    return 128 + checkpoints.stopped_by if checkpoints.stopped_by else 0


def _callbacks(
    run: runs.Run, options: Options, evaluation: callbacks.Evaluate, outputs: ExitStack
) -> list[Callback]:
    active: list[Callback] = [run.metrics_log()] if run.writes else []
    if options.evaluates:
        active.append(evaluation)
    if run.writes and (options.evaluates or (run.folder / runs.EVALUATIONS).exists()):
        active.append(_evaluation_log(run.evaluations_log(), evaluation))
    criterion = options.model_dump(include={"metric", "minimize"})
    if options.keep_best:
        active.append(callbacks.KeepBest(run.folder / runs.BEST, evaluation, **criterion))
    if options.stop_at_return is not None:
        active.append(callbacks.StopAtReturn(options.stop_at_return, evaluation, **criterion))
    if options.tensorboard:
        active.append(outputs.enter_context(callbacks.TensorBoard(run.folder / "tensorboard")))
    return active


def _evaluation_log(log: CsvLog, evaluation: callbacks.Evaluate) -> Callback:
    def write(trainer: Trainer, metrics: Metrics) -> None:
        if "eval_return" in metrics:
            low, high = evaluation.history[-1][1].ci
            row = {name: metrics[name] for name in ("iteration", "steps", "eval_return")}
            reported = {name: metrics[name] for name in metrics if name.startswith("eval_")}
            log(trainer, row | {"low": low, "high": high} | reported)

    return write


def _save_after_failure(run: runs.Run) -> None:
    try:
        run.save()
    except Exception as error:  # the first failure is the one to report
        print(f"pgcore: the last checkpoint stands; no new one: {describe(error)}", file=sys.stderr)
    else:
        print(_how_to_resume(run), file=sys.stderr)


def _how_to_resume(run: runs.Run) -> str:
    words = ["pgcore", "train", "--resume", str(run.folder)]
    words += ["--env", run.env] * names_code(run.env)
    for name, label in run.trainer.config.as_saved().items():
        words += [flag_of(name), label] if name in FUNCTIONS and label else []
    words += ["--mpi"] * (run.trainer.ranks.size > 1)
    return f"pgcore: saved at {run.trainer.steps:,} steps; go on with: {shlex.join(words)}"


def _summarize(
    run: runs.Run, options: Options, evaluation: callbacks.Evaluate, active: list[Callback]
) -> None:
    trainer = run.trainer
    print(f"trained {trainer.steps:,} steps in {trainer.seconds:.3g} s", flush=True)
    for callback in active:
        if isinstance(callback, callbacks.StopAtReturn):
            print(f"{'reached' if callback.reached else 'did not reach'} {callback.target:g}")
        if isinstance(callback, callbacks.KeepBest) and callback.score is not None:
            print(f"best policy: {callback.path}, which scored {callback.score:.5g}")
    try:
        if options.eval_episodes != 0:
            # With no time limit, the most likely actions may go round in a circle for ever.
            limited = trainer.config.max_episode_steps or trainer.source.time_limit
            for deterministic in (False, True) if limited else (evaluation.deterministic,):
                # Not the periodic evaluations' episodes, on which the policy may have been chosen.
                final = callbacks.Evaluate(
                    episodes=evaluation.episodes, deterministic=deterministic, seed=1
                )
                objective = reported_objective(trainer.config)
                result = final.measure(trainer)
                means = callbacks.reported_means(trainer, result)
                print(score_lines(result, means, deterministic, **objective))
    finally:
        print(f"run folder: {run.folder}")
