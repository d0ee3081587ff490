"""Python environments that go to workers, if asked to or if that pays, when they are first used."""

from contextlib import closing, suppress
from typing import Any

import numpy as np

from pgcore._base import core
from pgcore._base.processes.crew import SUPPORTED
from pgcore.envs.gym.adapters import Adapter, Call
from pgcore.envs.gym.homes import code_in, shares_state, undoing
from pgcore.envs.gym.source import FactorySource, GymSource
from pgcore.envs.source import EPISODE_CAP
from pgcore.model.policy import Policy
from pgcore.model.spec import Floats
from pgcore.sampling.collector import Collector, Played, tally_of
from pgcore.sampling.python.local import AdapterCollector, TimedCollector
from pgcore.sampling.python.trial import Trial
from pgcore.sampling.python.workers import Workers

_TRIAL_SECONDS = 0.02
_TRIAL_SHARE = 0.002  # of the work


def python_collector(source: GymSource, num_envs: int, policy: Policy) -> Collector:
    threads = policy.context.threads
    if isinstance(source, FactorySource):
        if source.async_envs and not SUPPORTED:
            raise ValueError("async_envs does not work on Windows")
        undecided = source.async_envs is None and min(threads, num_envs) > 1 and SUPPORTED
        if source.async_envs or (undecided and source.unobserved):
            return MovableCollector(source, num_envs, policy)
        if undecided:
            return TimedCollector(source.adapter(num_envs), source, threads)
    return AdapterCollector(source.adapter(num_envs))


class MovableCollector(TimedCollector):
    """An environment cannot move once it has been reset, so the choice is made just before."""

    def __init__(self, source: FactorySource, num_envs: int, policy: Policy) -> None:
        super().__init__(source.late_adapter(num_envs), source, policy.context.threads)
        self._spec, self._model = policy.spec, policy.native
        self._seed = 0, 0
        self._placed = False
        self.workers: Workers | None = None

    def seed(self, seed: int, first_index: int, /) -> None:
        super().seed(seed, first_index)
        self._seed = seed, first_index
        if self.workers:
            self.workers.seed(seed, first_index)

    def collect(self, model: core.Model, plan: core.Plan, /) -> core.Tally:
        if not (workers := self._place()):
            self._played = []
            return super().collect(model, plan)
        sums, counts, self._played = workers.collect(self, model, plan, None)
        tally = tally_of(counts, np.add.accumulate(sums[0])[-1])
        self.source.costs.note_episodes(tally)
        return tally

    def play_all(self, model: core.Model, plan: core.Plan, members: Floats) -> Played:
        if workers := self._place():
            return workers.collect(self, model, plan, members)
        return super().play_all(model, plan, members)

    def ended(self) -> Any:
        return self.workers.ended if self.workers else super().ended()

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        if workers := self._place():
            return workers.call(self, Call(name, args, kwargs))
        return super().call(name, args, kwargs)

    def close(self) -> None:
        super().close()
        workers, self.workers = self.workers, None
        if workers:
            workers.close()

    def _place(self) -> Workers | None:
        self.adapter.require_open()
        if not self._placed:
            if self.source.async_envs:
                self.workers = self._hire()
            else:
                with suppress(Exception):  # whatever is in the way, this process can do the work
                    self.workers = self._hire_if_it_pays()
            if self.workers:
                self.source.drop_spare()
            self._placed = True
        return self.workers

    def _hire(self) -> Workers:
        size = self.work().workers
        workers = Workers(self.source, self._spec, self.env.num_envs, size, self.threads)
        workers.seed(*self._seed)
        return workers

    def _hire_if_it_pays(self) -> Workers | None:
        costs = self.source.costs
        if costs.copies_agree is None and shares_state(self.source.homes):
            costs.copies_agree = False
        if self.work().workers == 1 or costs.copies_agree is False:
            return None
        trial = None if costs.step_seconds else self._try_out()
        work = self.work()
        if not costs.pays(work, self.source.crews.has_idle(work.workers)):
            costs.forgone += max(0, costs.saving(work))
            return None
        if costs.copies_agree:
            return self._hire()
        # A worker imports the environment anew, and misses what a script has done to it since.
        trial = trial or self._try_out()
        if costs.copies_agree is False:
            return None
        costs.copies_agree = False
        workers = self._hire()
        try:
            repeated = workers.repeat_trial(self._model, self._ahead[0].time_limit, trial.rounds)
            costs.copies_agree = repeated == trial.digest + code_in(self.source.homes)
        finally:
            if not costs.copies_agree:
                workers.close(keep=False)
        return workers if costs.copies_agree else None

    def _try_out(self) -> Trial:
        try:
            with undoing(self.source.homes) as written:
                return self._time(self.source.factory.adapter(1, []))
        finally:
            if written:
                self.source.costs.copies_agree = False

    def _time(self, adapter: Adapter) -> Trial:
        costs, (plan, steps, _) = self.source.costs, self._ahead
        with closing(Trial(adapter, self._model, plan.time_limit)) as trial:
            while True:
                trial.go_on()
                costs.step_seconds = trial.step_seconds
                costs.episode_steps = trial.steps / max(1, trial.episodes)
                least = min(_TRIAL_SECONDS, _TRIAL_SHARE * self.work().steps * costs.step_seconds)
                # Where the work is some episodes, it may all depend on their length.
                open_question = not (steps or trial.episodes or costs.pays(self.work()))
                longest = self.work(plan.time_limit or EPISODE_CAP)
                timed = trial.rounds > 1 and trial.seconds > least
                if timed and not (open_question and costs.pays(longest)):
                    return trial
