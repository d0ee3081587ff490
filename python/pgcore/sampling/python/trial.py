"""A few steps of one spare environment, which show its speed and its behaviour."""

import hashlib
import time
import timeit

from pgcore._base import core
from pgcore.envs.gym.adapters import Adapter


class Trial:
    def __init__(self, adapter: Adapter, model: core.Model, time_limit: int) -> None:
        self.rounds = self.steps = self.episodes = 0
        self.seconds = 0.0
        self.digest = b""
        """Of all observations and rewards so far."""
        self._rates: list[float] = []
        self._adapter, self._model, self._time_limit = adapter, model, time_limit
        self._collector = core.Collector(adapter.connect())
        self._collector.seed(0, 0)

    @property
    def step_seconds(self) -> float:
        """The lesser of two rounds', because the machine may have been busy in one."""
        return max(min(self._rates[-2:]) - self._idle_seconds(), 1e-7)

    def _idle_seconds(self) -> float:
        """Of a step of no environment, which each worker would take as well."""
        self._adapter.flags[:] = core.SKIPPED
        return min(timeit.repeat(self._adapter.step, number=1, repeat=3))

    def go_on(self) -> None:
        """Each round is half as long as all before it, so that one episode is barely overrun."""
        plan = core.Plan(steps=max(2, min(self.steps // 2, 1024)), time_limit=self._time_limit)
        step, before = self._adapter.step, self.seconds

        def timed_step() -> None:
            started = time.perf_counter()
            step()
            self.seconds += time.perf_counter() - started

        vars(self._adapter)["step"] = timed_step
        try:
            tally = self._collector.collect(self._model, plan)
        finally:
            del vars(self._adapter)["step"]
        self.rounds += 1
        self.steps += tally.steps
        self.episodes += tally.episodes
        self._rates.append((self.seconds - before) / tally.steps)
        seen = self._collector.stretch()
        content = self.digest + seen["obs"].tobytes() + seen["rewards"].tobytes()
        self.digest = hashlib.sha256(content).digest()

    def close(self) -> None:
        self._adapter.close()
