"""One seed of one case, from start to score."""

import copy
import math
import pickle
import pkgutil
import threading
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import gymnasium
import numpy as np

from pgcore.comparison.curves import COLUMNS, CurveRecorder
from pgcore.comparison.statistics import Values
from pgcore.comparison.study import Case
from pgcore.envs import NATIVE_ENVS
from pgcore.evaluation import evaluate
from pgcore.trainer import Trainer


@dataclass(frozen=True, slots=True, eq=False)
class Run:
    """All that is kept of one training run."""

    env: str
    config: str
    seed: int
    score: float = math.nan
    """The final policy's mean return over the evaluation episodes."""
    steps: int = 0
    seconds: float = 0.0
    steps_to_target: float | None = None
    seconds_to_target: float | None = None
    error: str | None = None
    curve: Values = field(default_factory=lambda: np.empty((0, len(COLUMNS))), repr=False)
    """Rows of steps, seconds and mean training return."""


def failed(case: Case, seed: int, error: BaseException | str) -> Run:
    reason = error if isinstance(error, str) else f"{type(error).__name__}: {error}"
    return Run(case.env_name, case.label, seed, error=reason)


def train_and_score(case: Case, seed: int, stop: threading.Event | None = None) -> Run:
    config = case.config
    recorder = CurveRecorder(config.steps, case.target)
    callbacks: list[Any] = [recorder] if stop is None else [recorder, lambda *_: stop.is_set()]
    try:
        with closing(Trainer(case.env, config, seed=seed, threads=1)) as trainer:
            trainer.train(callbacks=callbacks)
        score = evaluate(
            trainer.policy,
            case.env,
            case.eval_episodes,
            case.eval_deterministic,
            seed,
            max_episode_steps=config.max_episode_steps,
            env_kwargs=config.env_kwargs,
        ).mean
    except (Exception, SystemExit) as error:
        return failed(case, seed, error)
    steps_to_target, seconds_to_target = recorder.reached or (None, None)
    return Run(
        case.env_name,
        case.label,
        seed,
        score,
        trainer.steps,
        trainer.seconds,
        steps_to_target,
        seconds_to_target,
        curve=recorder.curve,
    )


def is_built_in(case: Case) -> bool:
    return isinstance(case.env, str) and case.env in NATIVE_ENVS and not case.config.env_kwargs


def pack(case: Case) -> bytes:
    """The case for another process. Lambdas and a notebook's classes go by value."""
    specs = {}
    for spec in [] if is_built_in(case) else list(gymnasium.registry.values()):
        # A fresh process has not seen this one's calls of gymnasium.register. A spec that cannot
        # travel is most likely unrelated, and if not, the run reports the missing id.
        with suppress(Exception):
            entry: Any = spec.entry_point
            if isinstance(entry, str) and entry.startswith("__main__:"):
                spec = copy.copy(spec)
                spec.entry_point = pkgutil.resolve_name(entry)
            specs[spec.id] = cloudpickle.dumps(spec)
    return bytes(cloudpickle.dumps((case, specs)))


def run_packed(packed: bytes, seed: int) -> Run:
    """Unpacking also gives each run its own copy of an environment object."""
    case, specs = pickle.loads(packed)
    for name in specs.keys() - gymnasium.registry.keys():
        with suppress(Exception):
            gymnasium.registry[name] = pickle.loads(specs[name])
    return train_and_score(case, seed)
