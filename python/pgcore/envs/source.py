"""What every kind of environment looks like to the rest of pgcore."""

import warnings
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from numpy.typing import NDArray

from pgcore._base import core
from pgcore._base.attributes import fixed
from pgcore._base.checks import whole_number
from pgcore.config import Situation
from pgcore.spaces import Codec

EPISODE_CAP = 10_000
_OWN_LIMIT_MARGIN = 10  # wrappers may take several steps for each one that a limit counts


@fixed("observation_space", "action_space", "time_limit", advice="make another")
class Source(ABC):
    """A recipe for a batch of environments."""

    native = True
    """Whether it runs in the core, on all threads, with state that a checkpoint can hold."""
    quick = True
    """Whether evaluations can afford many episodes by default."""
    fixed_num_envs: int | None = None
    """Set where the user's own objects are the environments."""
    own_limit: int | None = None
    """The limit that a Python environment applies itself, counting steps in its own way."""
    info_keys: tuple[str, ...] = ()
    """The names of the numbers that a native environment reports of each episode."""
    route: str | None = None
    """For an id that can run in two ways, which it takes."""
    applies_limit = True
    """Whether pgcore truncates at `time_limit`. If not, that only reports `own_limit`."""

    def __init__(
        self,
        name: str,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        time_limit: int | None,
    ) -> None:
        self.name = name
        self.observation_space = observation_space
        self.action_space = action_space
        self.time_limit = time_limit
        self.codec = Codec(observation_space, action_space)

    @property
    def situation(self) -> Situation:
        codec, keyed = self.codec, isinstance(self.observation_space, spaces.Dict)
        return Situation(bool(codec.actions.low), codec.obs.dense > 0, self.native, keyed)

    @property
    def original(self) -> "Source":
        """The source that defines the task."""
        return self

    @property
    def params(self) -> NDArray[np.float64] | None:
        """A live view of a compiled environment's parameters."""
        return None

    @abstractmethod
    def open(self, num_envs: int, block_size: int = 0) -> core.Env:
        """New environments. A native source cuts them into blocks of `block_size`, if not 0."""

    def close(self) -> None:  # noqa: B027
        """Releases what `open` made. The user's own objects stay open."""

    def count(self, num_envs: int | None, default: int) -> int:
        """How many environments to open, where `num_envs` is what the user asked for."""
        given = self.fixed_num_envs
        if num_envs is None:
            return given or default
        if given not in (None, num_envs):
            raise ValueError(
                f"num_envs is {num_envs}, but {self.name} is an object with {given}; pass a "
                "factory (a function that makes one environment) or an id to choose the number"
            )
        return whole_number("num_envs", num_envs, 1, 2**24)


class PythonSource(Source):
    native = quick = False

    @abstractmethod
    def vectorize(
        self, num_envs: int, seed: int | None, max_episode_steps: int | None
    ) -> VectorEnv[Any, Any, Any]:
        """What `make_vec` returns."""


class TimeLimit:
    """Where pgcore truncates episodes. Whole episodes with no such limit stop at a cap."""

    def __init__(self, source: Source, max_episode_steps: int | None, whole_episodes: bool) -> None:
        own = source.own_limit
        if max_episode_steps is not None:
            max_episode_steps = whole_number("max_episode_steps", max_episode_steps)
            if own and max_episode_steps > own:
                warnings.warn(
                    f"max_episode_steps is {max_episode_steps}, but {source.name} still ends "
                    f"episodes at its own limit of {own}; raise that where the environment is made",
                    stacklevel=3,
                )
        limit = max_episode_steps or (source.time_limit if source.applies_limit else None)
        cap = min(max(EPISODE_CAP, _OWN_LIMIT_MARGIN * (own or 0)), 2**31 - 1)
        why = f"did not end at its own limit of {own}" if own else "has no time limit"
        self._cause = f"{source.name} {why}"
        self._must_warn = whole_episodes and not limit
        self.steps = limit or (cap if whole_episodes else 0)

    def report(self, tally: core.Tally) -> None:
        if self._must_warn and tally.longest >= self.steps:
            self._must_warn = False
            warnings.warn(
                f"{self._cause}, and an episode was cut at the cap of {self.steps} steps; set "
                "max_episode_steps to choose another",
                stacklevel=3,
            )
