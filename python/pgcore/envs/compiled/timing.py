"""Native environments whose step may be slow. Its time decides how threads share the work."""

import math
import time
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np

from pgcore._base import core
from pgcore.envs.source import Source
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


def first_steps(env: core.Env, codec: Codec, count: int) -> Iterator[float]:
    """Plays one environment from a fixed start, and gives the seconds that each step took."""
    core.Collector(env).seed(0, 0)
    stepper = core.Stepper(env)
    row = stepper.reset()
    for _ in range(count):
        action, started = _legal_action(codec, row), time.perf_counter()
        row = stepper.step(action, 0)[0]
        yield time.perf_counter() - started


def _mean_seconds(env: core.Env, codec: Codec) -> float:
    times = []
    for seconds in first_steps(env, codec, _STEPS):
        times.append(seconds)
        if sum(times) > _PATIENCE:
            break
    return sum(times) / len(times)


class TimedSource(Source):
    _masked = _reports_always = False

    @abstractmethod
    def _open(self, env: core.UserEnv) -> core.Env: ...

    def _open_at(self, num_envs: int, block_size: int, cost: int) -> core.Env:
        return self._open(
            core.UserEnv(
                num_envs=num_envs,
                block_size=block_size,
                name=self.name,
                spaces=self.codec.native,
                masked=self._masked,
                reported=len(self.info_keys),
                reports_always=self._reports_always,
                cost=cost,
            )
        )

    def open(self, num_envs: int, block_size: int = 0) -> core.Env:
        return self._open_at(num_envs, block_size, self._cost)

    @cached_property
    def _cost(self) -> int:
        """Rough cycles, from a spare environment: the best of some rounds, in case of noise."""
        seconds = math.inf
        with suppress(
            core.EnvFailure, ValueError, ArithmeticError
        ):  # the run will meet it, if at all
            env = self._open_at(1, 0, 0)
            for _ in range(_ROUNDS):
                if (seconds := min(seconds, _mean_seconds(env, self.codec))) < _CALL_SECONDS:
                    break
            return min(max(_LEAST_CYCLES, int((seconds - _CALL_SECONDS) * _CYCLES_A_SECOND)), 2**31)
        return _LEAST_CYCLES
