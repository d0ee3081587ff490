"""What the trainer needs from an algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from numpy.typing import NDArray

from pgcore._base import core
from pgcore._base.ranks import Ranks
from pgcore.config import Config
from pgcore.envs.source import Source, TimeLimit
from pgcore.model.network import Critic
from pgcore.model.policy import Policy
from pgcore.sampling.collector import Collector

Metrics = dict[str, float]
WARM_UP_SAMPLES = 256


class Stateful(Protocol):
    def get_state(self) -> dict[str, NDArray[Any]]: ...
    def set_state(self, arrays: Mapping[str, Any], /) -> None: ...


@dataclass(frozen=True)
class Setup:
    """What a run has, whatever its algorithm."""

    source: Source
    policy: Policy
    critics: Mapping[str, Critic]
    seed: int
    ranks: Ranks


class Method(ABC):
    config: Config

    def __init__(
        self, setup: Setup, collector: Collector, limit: TimeLimit, first_env: int = 0
    ) -> None:
        self.setup = setup
        self.policy = setup.policy
        self.env = collector.env
        self.limit = limit
        self.first_env = first_env
        """The global index of this process's first environment."""
        self.collector = collector
        self.collector.seed(setup.seed, first_env)
        self.estimator = estimator = core.Estimator(self.policy.native, self.collector)
        for critic in setup.critics.values():
            critic.reward_scale = lambda: estimator.reward_scale

    @abstractmethod
    def configure(self, config: Any) -> None:
        """Takes on the settings that may change between iterations."""

    @abstractmethod
    def expect(self, steps: float) -> None:
        """Tells the collector how many steps lie ahead in this process."""

    @abstractmethod
    def collect(self, iteration: int) -> core.Tally: ...

    @abstractmethod
    def update(self, decay: float) -> Metrics:
        """Learns from what was collected, with the learning rates times `decay`."""

    def parts(self) -> dict[str, Stateful]:
        """Everything that a checkpoint must hold, besides the model."""
        return {"env": self.env, "collector": self.collector, "estimator": self.estimator}

    def observe(self) -> None:
        """Adds the batch to the observation statistics."""
        woken = self.estimator.observe()
        # Nothing has trained the weights of a feature that only now varies, so it must not upset
        # what has been learnt. Not 0, which could leave every ReLU without a gradient.
        if woken and self.config.init_weights is None:
            for network in (self.policy, *self.setup.critics.values()):
                network.scale_inputs(woken, 0.001)

    def warm_up(self) -> None:
        """Gives the observation statistics their first values. These steps are not counted."""
        if not self.config.normalize_obs or self.policy.native.get_state()["obs_count"].any():
            return
        num_envs = getattr(self.config, "num_envs", self.env.num_envs)
        plan = core.Plan(steps=max(16, WARM_UP_SAMPLES // num_envs), time_limit=self.limit.steps)
        self.collector.collect(self.policy.native, plan)
        self.estimator.observe()
