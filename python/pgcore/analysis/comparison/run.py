"""One seed of one case, from start to score."""

import math
import threading
import traceback
from contextlib import closing
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from pgcore.analysis.comparison.curves import COLUMNS, CurveRecorder, ReportedCurves
from pgcore.analysis.comparison.statistics import Values
from pgcore.analysis.comparison.study import Case
from pgcore.sampling.evaluation import evaluate
from pgcore.training.callbacks import reported_means
from pgcore.training.methods.base import Metrics
from pgcore.training.trainer import Trainer


@dataclass(frozen=True, slots=True, eq=False)
class Run:
    """All that is kept of one training run."""

    env: str
    config: str
    seed: int
    score: float = math.nan
    """The final policy's mean return, or average objective, over the evaluation episodes."""
    steps: int = 0
    seconds: float = 0.0
    steps_to_target: float | None = None
    seconds_to_target: float | None = None
    error: str | None = None
    curve: Values = field(default_factory=lambda: np.empty((0, len(COLUMNS))), repr=False)
    """Rows of steps, seconds and the same measure during training."""
    metrics: dict[str, float] = field(default_factory=dict)
    """`success_rate` and each `info/<key>` of the evaluation episodes."""
    metric_curves: dict[str, Values] = field(default_factory=dict, repr=False)


def _reason(error: BaseException) -> str:
    """One line, with the place if the user's own code raised it."""
    reason = " ".join(f"{type(error).__name__}: {error}".split())
    frames = list(traceback.walk_tb(error.__traceback__))
    if frames and not str(frames[-1][0].f_globals.get("__name__")).startswith("pgcore."):
        frame, line = frames[-1]
        reason += f" (in {frame.f_code.co_name}, {frame.f_code.co_filename}:{line})"
    return reason


def failed(case: Case, seed: int, error: BaseException | str) -> Run:
    reason = error if isinstance(error, str) else _reason(error)
    return Run(case.env_name, case.label, seed, error=reason)


def _reward_rate(trainer: Trainer, metrics: Metrics) -> float:
    """The run's own estimate if it learns one, or else the last batch's reward per step."""
    if "reward_rate" in metrics and dict(trainer.config)["reward_rate_lr"]:
        return metrics["reward_rate"]
    if getattr(trainer.config, "num_steps", None) is None:
        return metrics["episode_return"] / metrics["episode_length"]
    batch = trainer.method.collector.batch()
    return float(batch["rewards"][batch["valid"]].mean())


def train_and_score(case: Case, seed: int, stop: threading.Event | None = None) -> Run:
    config = case.config
    recorder = CurveRecorder(config.steps, case.target, case.scoring.per_step)

    def record_rate(trainer: Trainer, metrics: Metrics) -> None:
        recorder(trainer, metrics | {"reward_rate": _reward_rate(trainer, metrics)})

    reported = ReportedCurves(config.steps)
    callbacks: list[Any] = [record_rate if case.scoring.per_step else recorder]
    if stop is not None:
        callbacks.append(lambda *_: stop.is_set())
    try:
        with closing(Trainer(case.env, config, seed=seed, threads=1)) as trainer:
            callbacks += [reported] * trainer.method.collector.may_report
            trainer.train(callbacks=callbacks)
        result = evaluate(
            trainer.policy,
            case.env,
            case.eval_episodes,
            case.eval_deterministic,
            seed,
            env_kwargs=config.env_kwargs,
            async_envs=config.async_envs,
            **asdict(case.scoring),
        )
    except (Exception, SystemExit) as error:
        return failed(case, seed, error)
    steps_to_target, seconds_to_target = recorder.reached or (None, None)
    return Run(
        case.env_name,
        case.label,
        seed,
        result.mean,
        trainer.steps,
        trainer.seconds,
        steps_to_target,
        seconds_to_target,
        curve=recorder.curve,
        metrics=reported_means(trainer, result),
        metric_curves=reported.curves,
    )
