"""A worker's share of the environments, and the ordinary collector on them."""

import pickle
from collections.abc import Sequence
from contextlib import closing
from typing import Any, NamedTuple

import cloudpickle  # type: ignore[import-untyped]
from numpy.typing import NDArray

from pgcore._base import core
from pgcore._base.processes.mirror import Nodes, Owner, Writer
from pgcore.envs.gym.adapters import Call
from pgcore.envs.gym.factory import Factory
from pgcore.envs.gym.homes import code_in
from pgcore.envs.gym.registry import Registry
from pgcore.model.spec import POLICY, Floats, ModelSpec
from pgcore.sampling.collector import Played, counts_of
from pgcore.sampling.python.local import AdapterCollector
from pgcore.sampling.python.trial import Trial

State = dict[str, NDArray[Any]]


class Weights(NamedTuple):
    """All of a model that acting depends on."""

    parameters: Floats
    state: State

    @classmethod
    def of(cls, model: core.Model) -> "Weights":
        return cls(model.get_parameters(POLICY), model.get_state())


class News(NamedTuple):
    """What has changed in the parent since the last call."""

    variables: Nodes
    seed: tuple[int, int] | None


class Collected(NamedTuple):
    played: Played
    state: State
    stretch: dict[str, Any] | None
    ended: tuple[Any, ...] | None


class Share:
    """The parent keeps the collector's state, so only the environments are the worker's own."""

    _collector: AdapterCollector | None = None

    def open(
        self,
        registry: Registry,
        variables: Nodes,
        factory: bytes,
        spec: ModelSpec,
        lanes: range,
        has_side_mask: bool,
    ) -> None:
        self.close()
        registry.install()
        self._writer = Writer()
        self._writer.write(variables)
        self._factory: Factory = pickle.loads(factory)
        self._model = spec.build(core.Context(threads=1))
        self._collector = AdapterCollector(self._factory.late_adapter(lanes, has_side_mask, []))

    def _updated(self, news: News) -> AdapterCollector:
        assert self._collector
        self._writer.write(news.variables)
        if news.seed is not None:
            self._collector.seed(*news.seed)
        return self._collector

    def _model_with(self, weights: bytes) -> core.Model:
        parameters, state = pickle.loads(weights)
        self._model.set_parameters(POLICY, parameters)
        self._model.set_state(state)
        return self._model

    def repeat_trial(
        self, weights: bytes, time_limit: int, rounds: int, homes: list[Owner]
    ) -> bytes:
        model = self._model_with(weights)
        with closing(Trial(self._factory.adapter(1, []), model, time_limit)) as trial:
            for _ in range(rounds):
                trial.go_on()
        return trial.digest + code_in(homes)

    def collect(
        self, news: News, weights: bytes, plan: dict[str, Any], state: State, members: Floats | None
    ) -> Collected:
        collector, model = self._updated(news), self._model_with(weights)
        collector.set_state(state)
        if members is None:
            counts = [counts_of(collector.collect(model, core.Plan(**plan)))]
            played = Played(collector.return_sums()[None], counts, [collector.last_reports()])
        else:
            played = collector.play_all(model, core.Plan(**plan), members)
        return Collected(
            played,
            collector.get_state(),
            collector.stretch() if plan["keep_steps"] else None,
            collector.ended() if plan["keep_episodes"] else None,
        )

    def call(self, news: News, call: bytes) -> Sequence[bytes]:
        asked: Call = pickle.loads(call)
        results = self._updated(news).call(*asked)
        try:
            return [cloudpickle.dumps(result) for result in results]
        except Exception as error:
            raise TypeError(
                f"what {asked.name} returned cannot leave its worker: {error}"
            ) from None

    def close(self) -> None:
        collector, self._collector = self._collector, None
        if collector is not None:
            collector.close()
