"""What the trainer needs from an algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Protocol

from numpy.typing import NDArray

from pgcore import _core
from pgcore.config import Config
from pgcore.envs.source import TimeLimit
from pgcore.policy import Critic, Policy

Metrics = dict[str, float]
WARM_UP_SAMPLES = 256


class Stateful(Protocol):
    def get_state(self) -> dict[str, NDArray[Any]]: ...
    def set_state(self, arrays: Mapping[str, Any], /) -> None: ...


class Method(ABC):
    critic: Critic | None = None
    q_critic: Critic | None = None
    config: Config
    policy: Policy
    env: _core.Env
    collector: _core.Collector
    estimator: _core.Estimator
    limit: TimeLimit
    first_env = 0
    """The global index of this process's first environment."""

    @abstractmethod
    def configure(self, config: Config) -> None:
        """Takes on the settings that may change between iterations."""

    @abstractmethod
    def collect(self, iteration: int) -> _core.Tally: ...

    @abstractmethod
    def update(self, decay: float) -> Metrics:
        """Learns from what was collected, with the learning rates times `decay`."""

    def parts(self) -> dict[str, Stateful]:
        """Everything that a checkpoint must hold, besides the networks' own arrays."""
        return {"env": self.env, "collector": self.collector, "estimator": self.estimator}

    def observe(self) -> None:
        """Adds the batch to the observation statistics."""
        woken = self.estimator.observe()
        # Nothing has trained the weights of a feature that only now varies, so it must not upset
        # what has been learnt. Not 0, which could leave every ReLU without a gradient.
        if woken and self.config.init_weights is None:
            for network in (self.policy, self.critic, self.q_critic):
                if network is not None:
                    network.scale_inputs(woken, 0.001)

    def warm_up(self, num_envs: int) -> None:
        """Gives the observation statistics their first values. These steps are not counted."""
        plan = _core.Plan(steps=max(16, WARM_UP_SAMPLES // num_envs), time_limit=self.limit.steps)
        self.collector.collect(self.policy.native, plan)
        self.estimator.observe()
