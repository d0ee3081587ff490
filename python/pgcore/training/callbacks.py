"""Callbacks for `train(callbacks=[...])`. Each is called as f(trainer, metrics); True stops."""

import math
import os
import sys
import time
import warnings
import weakref
from pathlib import Path
from typing import Any, Self, TextIO

from pgcore._base.checks import check_seed, did_you_mean, switch, whole_number
from pgcore._base.extras import require
from pgcore._base.files import PathLike
from pgcore.envs import EnvLike
from pgcore.envs.reports import PREFIX, SUCCESS_KEY, SUCCESS_RATE, is_reported
from pgcore.envs.source import Source
from pgcore.model.policy import Policy
from pgcore.sampling.evaluation import Evaluation, evaluate, reported_objective
from pgcore.training.methods.base import Metrics
from pgcore.training.trainer import Trainer

RETURN = "return"


class Every:
    """Tells when training has passed another multiple of `steps`, counting on from `since`."""

    def __init__(self, steps: int, since: int = 0) -> None:
        self.steps = whole_number("every", steps, 1, 2**63 - 1)
        self._period = since // self.steps

    def due(self, steps: int) -> bool:
        previous, self._period = self._period, steps // self.steps
        return self._period != previous


class Evaluate:
    """Evaluates the policy every `every` steps and after the last, on environments of its own.

    They are made from the trainer's id or factory. If it was given an object, pass another as
    `env`. Every evaluation uses the same `seed`, so that policies meet the same starts.
    `history` lists (steps, Evaluation); `metrics` gains `eval_return` when one is added, and
    `eval_success_rate` and `eval_info/<key>` where episodes report those.
    `score` is this iteration's mean, or None if there was no evaluation.
    """

    def __init__(
        self,
        env: "EnvLike | None" = None,
        *,
        every: int = 10_000,
        episodes: int = 20,
        deterministic: bool = False,
        seed: int | None = 0,
        since: int = 0,
    ) -> None:
        self.env = env
        self.episodes = whole_number("episodes", episodes, 1, 10**8)
        self.deterministic = deterministic
        self.seed = check_seed(seed)
        self.history: list[tuple[int, Evaluation]] = []
        self.scores: Metrics = {}
        """This iteration's `return` and reported means. Empty if there was no evaluation."""
        self.scored_task: object = None
        self._every = Every(every, since)
        self._seen: Metrics | None = None

    @property
    def score(self) -> float | None:
        return self.scores.get(RETURN)

    def __call__(self, trainer: Trainer, metrics: Metrics) -> None:
        if metrics is self._seen:  # several callbacks may share one evaluation
            return
        if self._seen is None:
            self._own_env(trainer)
        self._seen, self.scores = metrics, {}
        if self._every.due(trainer.steps) or trainer.steps >= trainer.config.steps:
            self.scored_task = self.task(trainer)
            if trainer.ranks.rank == 0:
                self.history.append((trainer.steps, self.measure(trainer)))
                self.scores = _scores(trainer, self.history[-1][1])
            self.scores = trainer.ranks.first(self.scores)
            metrics |= {f"eval_{name}": value for name, value in self.scores.items()}

    def measure(self, trainer: Trainer, policy: Policy | None = None) -> Evaluation:
        """Evaluates the trainer's policy now, or another policy in the same way."""
        config = trainer.config
        env = self._own_env(trainer)
        made_here = self.env is None and not isinstance(env, Source)
        return evaluate(
            policy or trainer.policy,
            env,
            self.episodes,
            self.deterministic,
            self.seed,
            max_episode_steps=config.max_episode_steps,
            env_kwargs=config.env_kwargs if made_here else None,
            async_envs=False if config.async_envs is False else None,
            **reported_objective(config),
        )

    def task(self, trainer: Trainer) -> object:
        """What scores must have in common to be compared."""
        source = trainer.source if self.env is None else getattr(self.env, "source", self.env)
        params = source.params if isinstance(source, Source) else None
        config = trainer.config
        return (
            (
                id(trainer if self.env is None else self.env),
                self.episodes,
                self.deterministic,
                self.seed,
            ),
            (config.max_episode_steps, reported_objective(config)),
            None if params is None else params.tobytes(),
        )

    def _own_env(self, trainer: Trainer) -> EnvLike:
        if self.env is None and trainer.source.fixed_num_envs is None:
            return trainer.source  # it makes new ones, and keeps its workers and compiled code
        env = trainer.env if self.env is None else self.env
        if _live_envs(env) & _live_envs(trainer.env):
            raise ValueError(
                "evaluating on the training environment would disturb its episodes: pass "
                "Evaluate(env=...) another one, or train on an id or a factory"
            )
        return env


def _live_envs(env: Any) -> set[int]:
    """The identities of the environment objects under any wrappers. An id or a factory has none."""
    if isinstance(env, type) or not hasattr(env, "unwrapped"):
        return set()
    return {id(env.unwrapped)}.union(*map(_live_envs, getattr(env.unwrapped, "envs", ())))


def reported_means(trainer: Trainer, result: Evaluation) -> Metrics:
    """Where training has shown that the task has a success, an evaluation with none scores 0."""
    return ({SUCCESS_RATE: 0.0} if SUCCESS_RATE in trainer.reported else {}) | result.metrics


def _scores(trainer: Trainer, result: Evaluation) -> Metrics:
    return {RETURN: result.mean} | reported_means(trainer, result)


class Criterion:
    """The figure of an evaluation that a callback acts on, and which way is better."""

    def __init__(self, metric: str, minimize: bool) -> None:
        if not (isinstance(metric, str) and (metric == RETURN or is_reported(metric))):
            raise ValueError(
                f"metric must be {RETURN!r}, {SUCCESS_RATE!r} or '{PREFIX}<key>', not {metric!r}"
            )
        self.metric = SUCCESS_RATE if metric == PREFIX + SUCCESS_KEY else metric
        self.sign = -1 if switch("minimize", minimize) else 1
        self._must_warn = True

    def read(self, scores: Metrics) -> float | None:
        """A key may first appear late, so one that is missing is no error."""
        if scores and self.metric not in scores and self._must_warn:
            self._must_warn = False
            hint = did_you_mean(self.metric, scores) or f"; there is {', '.join(scores)}"
            warnings.warn(f"no evaluated episode has reported {self.metric}{hint}", stacklevel=3)
        return scores.get(self.metric)


class KeepBest:
    """Saves the policy to `path` whenever an evaluation beats `score`, the best so far.

    A policy that is already there, as after a resume, is scored first and has to be beaten too.
    It is scored again whenever the task changes, as a curriculum changes `env.params`.
    `metric` is "return", "success_rate" or "info/<key>", and with `minimize` less is better.
    """

    def __init__(
        self,
        path: PathLike,
        evaluation: Evaluate | None = None,
        *,
        metric: str = RETURN,
        minimize: bool = False,
    ) -> None:
        self.path = Path(path)
        self.evaluation = evaluation or Evaluate()
        self.score: float | None = None
        self._criterion = Criterion(metric, minimize)
        self._task: object = None

    def __call__(self, trainer: Trainer, metrics: Metrics) -> None:
        evaluation, sign = self.evaluation, self._criterion.sign
        evaluation(trainer, metrics)
        if not evaluation.scores or trainer.ranks.rank != 0:
            return
        score, task = self._criterion.read(evaluation.scores), evaluation.task(trainer)
        if task != evaluation.scored_task:  # a callback in between has changed it
            score = self._measure(trainer, trainer.policy)
        if task != self._task:
            self.score, self._task = None, task
        if score is None:
            return
        if self.score is None and self.path.exists():
            self.score = self._measure(trainer, Policy.load(self.path, threads=1))
        if self.score is None or sign * score > sign * self.score:
            trainer.policy.save(self.path)
            self.score = score

    def _measure(self, trainer: Trainer, policy: Policy) -> float | None:
        return self._criterion.read(_scores(trainer, self.evaluation.measure(trainer, policy)))


class StopAtReturn:
    """Stops training at the first evaluation whose mean is at least `target`.

    `metric` is "return", "success_rate" or "info/<key>". With `minimize`, it stops at or below.
    """

    def __init__(
        self,
        target: float,
        evaluation: Evaluate | None = None,
        *,
        metric: str = RETURN,
        minimize: bool = False,
    ) -> None:
        if not math.isfinite(target):
            raise ValueError(f"the target return must be finite, not {target}")
        self.target = target
        self.evaluation = evaluation or Evaluate()
        self.reached = False
        self._criterion = Criterion(metric, minimize)

    def __call__(self, trainer: Trainer, metrics: Metrics) -> bool:
        self.evaluation(trainer, metrics)
        score, sign = self._criterion.read(self.evaluation.scores), self._criterion.sign
        self.reached = score is not None and sign * score >= sign * self.target
        return self.reached


class _Output:
    """A callback with something to close: after the last step, by `with`, or when dropped."""

    _release: Any = None

    def close(self) -> None:
        if self._release is not None:
            self._release()
        self._release = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class TensorBoard(_Output):
    """Logs the metrics against steps, by default 500 times in a run, and every evaluation.

    List it after the callbacks that evaluate. It needs the `tensorboard` extra.
    """

    def __init__(self, folder: PathLike, *, every: int | None = None) -> None:
        self._library = require("tensorboardX", extra="tensorboard")
        self.folder = Path(folder)
        self._every = None if every is None else Every(every)

    def __call__(self, trainer: Trainer, metrics: Metrics) -> None:
        if trainer.ranks.rank != 0:
            return
        if self._release is None:
            # The purge hides what a killed run logged after its last checkpoint.
            self._writer = self._library.SummaryWriter(str(self.folder), purge_step=trainer.steps)
            self._release = weakref.finalize(self, self._writer.close)
        self._every = self._every or Every(math.ceil(trainer.config.steps / 500))
        last = trainer.steps >= trainer.config.steps
        if self._every.due(trainer.steps) or last or "eval_return" in metrics:
            for name, value in metrics.items():
                if name != "steps" and math.isfinite(value):
                    self._writer.add_scalar(name, value, trainer.steps)
        if last:
            self.close()


class Progress(_Output):
    """A live bar on a terminal. Elsewhere, a plain line at most every `seconds`."""

    def __init__(self, file: TextIO | None = None, *, seconds: float | None = None) -> None:
        self._file = file or sys.stdout
        self._live = self._file.isatty() and os.environ.get("TERM") != "dumb"
        self._interval = (0.1 if self._live else 2.0) if seconds is None else seconds
        self._next = 0.0
        self._since: tuple[float, float] | None = None
        self._unshown: Metrics | None = None

    def __call__(self, trainer: Trainer, metrics: Metrics) -> None:
        if trainer.ranks.rank != 0:
            return
        self._unshown, self._total = metrics, trainer.config.steps
        if trainer.steps >= self._total:
            self.close()
        elif time.monotonic() >= self._next:
            self._show()

    def close(self) -> None:
        try:
            self._show()
        finally:
            super().close()

    def _show(self) -> None:
        metrics, self._unshown = self._unshown, None
        if metrics is None:
            return
        steps, seconds, value = metrics["steps"], metrics["seconds"], metrics["episode_return"]
        rate = metrics["steps_per_second"]
        if self._since is not None and seconds > self._since[1]:
            rate = (steps - self._since[0]) / (seconds - self._since[1])
        self._since = steps, seconds
        shown = "-" if math.isnan(value) else f"{value:.5g}"
        if SUCCESS_RATE in metrics:
            shown += f"  success {metrics[SUCCESS_RATE]:.0%}"
        text = f"{steps:,}/{self._total:,} steps  return {shown}  {rate:,.0f} steps/s"
        if self._live:
            if self._release is None:
                self._start_bar(steps)
            self._bar.update(
                self._task, completed=steps, total=self._total, description=text, refresh=True
            )
        else:
            print(text, file=self._file, flush=True)
        self._next = time.monotonic() + self._interval

    def _start_bar(self, steps: float) -> None:
        from rich import console, progress

        self._bar = progress.Progress(
            progress.BarColumn(bar_width=None),
            progress.TextColumn("{task.description}"),
            progress.TimeRemainingColumn(compact=True),
            console=console.Console(file=self._file, force_terminal=True),
            auto_refresh=False,
            expand=True,
        )
        self._task = self._bar.add_task("", total=self._total, completed=int(steps))
        self._bar.start()
        self._release = weakref.finalize(self, self._bar.stop)
