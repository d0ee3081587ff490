"""How slow a compiled step is. That decides how threads share the work, and never a result."""

import math
import time
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from pgcore._base import core
from pgcore.spaces import Codec, Rows

_CYCLES_A_SECOND = 3e9
_LEAST_CYCLES = 100
_CALL_SECONDS = 3e-6  # from Python to the step and back; anything less counts as quick
_STEPS = 8
_ROUNDS = 3
_PATIENCE = 1e-3


def _legal_action(codec: Codec, row: Rows) -> Rows:
    actions, mask = codec.actions, row[0, codec.obs.width :]
    if not mask.size:
        return np.zeros((1, actions.width), np.float32)  # the core clips it to the bounds
    heads = np.split(mask, np.cumsum(actions.categories)[:-1])
    return np.array([[head.argmax() for head in heads]], np.float32)


def _mean_seconds(env: core.Env, codec: Codec) -> float:
    core.Collector(env).seed(0, 0)
    stepper = core.Stepper(env)
    row, seconds, steps = stepper.reset(), 0.0, 0
    while steps < _STEPS and seconds < _PATIENCE:
        action, started = _legal_action(codec, row), time.perf_counter()
        row = stepper.step(action, 0)[0]
        seconds, steps = seconds + time.perf_counter() - started, steps + 1
    return seconds / steps


def step_cycles(open_one: Callable[[], core.Env], codec: Codec) -> int:
    """From a few steps of a spare environment: the best of some rounds, in case of noise."""
    seconds = math.inf
    with suppress(core.EnvFailure, ValueError, ArithmeticError):  # the run will meet it, if at all
        env = open_one()
        for _ in range(_ROUNDS):
            if (seconds := min(seconds, _mean_seconds(env, codec))) < _CALL_SECONDS:
                break
        return min(max(_LEAST_CYCLES, int((seconds - _CALL_SECONDS) * _CYCLES_A_SECOND)), 2**31)
    return _LEAST_CYCLES
