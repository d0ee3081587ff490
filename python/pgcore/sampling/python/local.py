"""Collecting from Python environments in this process."""

import time
import warnings
from typing import Any

from pgcore._base import core
from pgcore._base.machine import default_threads
from pgcore._base.processes.crew import SUPPORTED
from pgcore.envs.gym.adapters import Adapter, Call
from pgcore.envs.gym.costs import Work
from pgcore.envs.gym.source import FactorySource
from pgcore.envs.reports import Reports
from pgcore.model.spec import Floats
from pgcore.sampling.collector import Collector

_WATCHED_SECONDS = 0.25


class AdapterCollector(Collector):
    def __init__(self, adapter: Adapter) -> None:
        super().__init__(adapter.connect(), adapter.name)
        self.adapter = adapter
        self.may_report = True

    def last_reports(self) -> Reports:
        return self.adapter.reports()

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        return self.adapter.call(Call(name, args, kwargs))

    def close(self) -> None:
        self.adapter.close()


class TimedCollector(AdapterCollector):
    """For environments that workers could step. It says so once, if they would clearly pay."""

    def __init__(self, adapter: Adapter, source: FactorySource, threads: int) -> None:
        super().__init__(adapter)
        self.source = source
        self.threads = threads
        self._ahead: tuple[core.Plan, float | None, int] = core.Plan(steps=1), None, 1
        self._steps = self._seconds = 0.0
        self._first_started: float | None = None

    def expect(self, plan: core.Plan, steps: float | None = None, members: int = 1) -> None:
        self._ahead = plan, steps, members

    def work(self, episode_steps: float | None = None) -> Work:
        plan, steps, members = self._ahead
        num_envs = min(self.env.num_envs, plan.episodes or self.env.num_envs)
        in_episodes = plan.episodes * (episode_steps or self.source.costs.episode_steps)
        rollout = members * max(in_episodes, num_envs * (plan.steps + plan.min_steps))
        cores = self.threads if self.source.async_envs else min(self.threads, default_threads())
        return Work(num_envs, min(cores, num_envs), steps or rollout, rollout)

    def collect(self, model: core.Model, plan: core.Plan, /) -> core.Tally:
        started = time.perf_counter()
        return self._timed(started, super().collect(model, plan))

    def play(self, model: core.Model, plan: core.Plan, members: Floats, /) -> core.Tally:
        started = time.perf_counter()
        return self._timed(started, super().play(model, plan, members))

    def _timed(self, started: float, tally: core.Tally) -> core.Tally:
        now = time.perf_counter()
        self._first_started = self._first_started or started
        self._steps += tally.steps
        self._seconds += now - started
        self.source.costs.note_episodes(tally)
        if self._seconds > _WATCHED_SECONDS:
            self._advise(self._seconds / (now - self._first_started))
            self._seconds, self._steps, self._first_started = 0.0, 0.0, None
        return tally

    def _advise(self, share_of_time: float) -> None:
        costs, work = self.source.costs, self.work()
        costs.step_seconds = self._seconds / self._steps
        if SUPPORTED and not costs.advised and share_of_time > 0.5 and costs.clearly_pays(work):
            costs.advised = True
            doubt = ""
            if costs.copies_agree is False:
                doubt = ". But copies may play differently: it is unseeded, patched or shares state"
            warnings.warn(
                f"most of the time goes to stepping {self.name} on one core; async_envs=True "
                f"(--async-envs) would step copies of it in {work.workers} processes, and "
                f"async_envs=False ends this advice{doubt}",
                stacklevel=1,
            )
