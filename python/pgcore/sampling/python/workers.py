"""Collecting in worker processes, with one hand-off for each rollout.

Worker k of n has the environments k, k + n, and so on, so that uneven shares of episodes even out.
"""

import pickle
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from pgcore._base import core
from pgcore._base.processes import messages
from pgcore._base.processes.crew import Crew
from pgcore._base.processes.mirror import Nodes, Reader, changes
from pgcore.envs.gym.adapters import Call, stream_seed
from pgcore.envs.gym.copying import dumps
from pgcore.envs.gym.registry import Registry
from pgcore.envs.gym.source import FactorySource
from pgcore.model.spec import Floats, ModelSpec
from pgcore.sampling.collector import Played
from pgcore.sampling.python.share import Collected, News, Share, Weights

_PLAN_FIELDS = [name for name, field in vars(core.Plan).items() if isinstance(field, property)]
_RESTART_STREAMS = 2**40


def _interleaved(parts: Sequence[Any], axis: int = 0) -> Any:
    """The workers' arrays as one, with the environments along `axis` in order."""
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    whole = np.empty(shape, parts[0].dtype)
    for index, part in enumerate(parts):
        whole.swapaxes(0, axis)[index :: len(parts)] = part.swapaxes(0, axis)
    return whole


class Workers:
    """Does the rollouts of a collector in this process, which then holds what it would have."""

    def __init__(
        self, source: FactorySource, spec: ModelSpec, num_envs: int, size: int, threads: int
    ) -> None:
        try:
            self._factory = dumps(source.factory)
        except Exception as error:
            raise TypeError(
                f"async_envs cannot copy the factory of {source.name} to a worker ({error}); make "
                "such objects inside the factory"
            ) from None
        self._source, self._spec, self._num_envs = source, spec, num_envs
        self._lanes = [range(index, num_envs, size) for index in range(size)]
        self._crew: Crew = source.crews.take(Share, source.name, size, max(1, threads // size))
        self._unopened = set(range(size))
        self._reader = Reader(source.homes)
        self._variables: list[Nodes] = [{} for _ in self._lanes]
        self._seed = 0, 0
        self._seeds: list[tuple[int, int] | None] = [None] * size
        self._restarts = 0
        self._called = False
        self.ended: tuple[Any, ...] = ()

    def seed(self, seed: int, first_index: int) -> None:
        self._seed = seed, first_index
        self._seeds = [self._seed] * len(self._lanes)

    def open(self) -> bool:
        """Starts any workers that are missing, and says whether there were such."""
        self._unopened.update(self._crew.start())
        if not self._unopened:
            return False
        source = self._source
        variables = self._reader.read()
        common = Registry(source.named), variables, self._factory, self._spec
        shares = {i: (*common, self._lanes[i], source.has_side_mask) for i in self._unopened}
        self._crew.ask("open", shares)
        self._unopened.clear()
        self._restarts += 1
        for index in shares:
            self._variables[index] = variables
            # The run's own seed would replay its first episodes.
            fresh = stream_seed(self._seed[0], _RESTART_STREAMS + self._restarts), self._seed[1]
            self._seeds[index] = self._seeds[index] or fresh
        if self._called:
            self._called = False
            warnings.warn(
                f"some environments of {source.name} were lost with their worker, and the new "
                "ones know nothing of earlier call_envs; repeat those that still matter",
                stacklevel=1,
            )
        return True

    def _ask(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        variables = self._reader.read()
        asked = {}
        for index, own in enumerate(arguments):
            asked[index] = (
                News(changes(self._variables[index], variables), self._seeds[index]),
                *own,
            )
        results = self._crew.ask(method, asked)
        self._variables = [variables] * len(asked)
        self._seeds = [None] * len(asked)
        return results

    def repeat_trial(self, model: core.Model, time_limit: int, rounds: int) -> bytes:
        self.open()
        arguments = messages.dumps(Weights.of(model)), time_limit, rounds, self._source.homes
        digest: bytes = self._crew.ask("repeat_trial", {0: arguments})[0]
        return digest

    def collect(
        self, collector: core.Collector, model: core.Model, plan: core.Plan, members: Floats | None
    ) -> Played:
        restarts = np.array([collector.restarts(plan)])
        collector.set_state({"must_restart": np.ones(1)})  # it stays so if the rollout fails
        restarts |= self.open()
        state = collector.get_state()
        weights = messages.dumps(Weights.of(model))
        fields = {name: getattr(plan, name) for name in _PLAN_FIELDS}
        each, extra = divmod(plan.episodes, self._num_envs)
        arguments = []
        for lanes in self._lanes:
            episodes = each * len(lanes) + len(range(lanes.start, extra, lanes.step))
            rows = {name: array[lanes.start :: lanes.step] for name, array in state.items()}
            own_plan = fields | {"episodes": episodes}
            arguments.append((weights, own_plan, rows | {"must_restart": restarts}, members))
        return self._join(collector, plan, self._ask("collect", arguments))

    def _join(self, collector: core.Collector, plan: core.Plan, parts: list[Collected]) -> Played:
        if plan.keep_steps:
            collector.assemble([part.stretch or {} for part in parts], plan.steps == 0)
        if plan.keep_episodes:
            envs, *columns = zip(*(part.ended or () for part in parts), strict=True)
            numbers = np.concatenate([k + len(parts) * own for k, own in enumerate(envs)])
            order = np.argsort(numbers, kind="stable")
            self.ended = numbers[order], *(np.concatenate(column)[order] for column in columns)
        state = {name: _interleaved([p.state[name] for p in parts]) for name in parts[0].state}
        collector.set_state(state | {"must_restart": np.zeros(1)})
        return Played(
            _interleaved([part.played.return_sums for part in parts], axis=1),
            [counts for part in parts for counts in part.played.counts],
            [reports for part in parts for reports in part.played.reports],
        )

    def call(self, collector: core.Collector, call: Call) -> list[Any]:
        try:
            packed = dumps(call)
        except Exception as error:
            raise TypeError(
                f"the arguments of {call.name} cannot go to a worker: {error}"
            ) from None
        if self.open():
            collector.set_state({"must_restart": np.ones(1)})
        results: list[Any] = [None] * self._num_envs
        for index, own in enumerate(self._ask("call", [(packed,)] * len(self._lanes))):
            results[index :: len(self._lanes)] = map(pickle.loads, own)
        self._called = True
        return results

    def close(self, keep: bool = True) -> None:
        """Closes the environments. With `keep`, the processes wait for the source's next use."""
        if keep and self._crew.complete:
            self._crew.ask("close", dict.fromkeys(range(self._crew.size), ()))
            self._source.crews.give_back(self._crew)
        else:
            self._crew.close()
