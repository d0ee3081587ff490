"""Native environments as a Gymnasium VectorEnv."""

from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from pgcore._base import core
from pgcore._base.attributes import fixed, snapshot
from pgcore._base.checks import check_seed, finite_floats
from pgcore.envs.source import Source, TimeLimit
from pgcore.spaces import Rows


@fixed("source", "num_envs", "time_limit", advice="make another")
class NativeVectorEnv(VectorEnv[Any, Any, Any]):
    """Environments in the core, with next-step autoreset. Every step returns new arrays."""

    def __init__(
        self, source: Source, num_envs: int, seed: int | None, max_episode_steps: int | None
    ) -> None:
        self.source = source
        self.num_envs = num_envs
        self.time_limit = TimeLimit(source, max_episode_steps, whole_episodes=False).steps
        self.native = source.open(num_envs)
        self.collector = core.Collector(self.native)
        self.collector.seed(check_seed(seed), 0)
        self.autoreset_mode = AutoresetMode.NEXT_STEP
        self.metadata = {"autoreset_mode": self.autoreset_mode}
        self.single_observation_space = source.observation_space
        self.single_action_space = source.action_space
        self.observation_space = batch_space(source.observation_space, num_envs)
        self.action_space = batch_space(source.action_space, num_envs)
        self._stepper = core.Stepper(self.native)
        self._codec = source.codec
        self._plain = len(source.observation_space.shape or ()) == 1 and source.codec.obs.flat
        self._masked = self.native.masked
        self._needs_reset = True
        self._state_assigned = self._obs_stale = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if options:
            raise ValueError(
                f"{self.source.name} takes no reset options; assign to `state` instead"
            )
        if seed is not None:
            seed = check_seed(seed)
            super().reset(seed=seed)
            self.collector.seed(seed, 0)
        self.collector.set_state({"must_restart": np.ones(1)})
        rows = self._stepper.reset()
        self._needs_reset = self._state_assigned = self._obs_stale = False
        obs, info = self._observe(rows)
        return obs, info | self._reports() if self.source.info_keys else info

    def step(
        self, actions: Any
    ) -> tuple[Any, NDArray[np.float64], NDArray[np.bool_], NDArray[np.bool_], dict[str, Any]]:
        if self._needs_reset:
            raise ResetNeeded("call reset() before step(), and again after a pgcore.rollout()")
        taken = self._codec.actions.encode(actions, (self.num_envs,))
        rows, rewards, terminated, truncated = self._stepper.step(taken, self.time_limit)
        self._obs_stale = False
        obs, info = self._observe(rows)
        if self.source.info_keys:
            info |= self._reports()
        return obs, rewards, terminated, truncated, info

    def _reports(self) -> dict[str, Any]:
        """In Gymnasium's form, where `_key` says which environments gave `key`."""
        envs, rows = self.native.reports()
        if not len(envs):
            return {}
        table = np.full((len(self.source.info_keys), self.num_envs), np.nan)
        table[:, envs] = rows.T
        given = ~np.isnan(table)
        table[~given] = 0
        info = {}
        for key, numbers, mask, some in zip(
            self.source.info_keys, table, given, given.any(1), strict=True
        ):
            if some:
                info[key], info[f"_{key}"] = numbers, mask
        return info

    def _observe(self, rows: Rows) -> tuple[Any, dict[str, Any]]:
        if not self._masked:
            return rows if self._plain else self._codec.obs.decode(rows), {}
        mask = rows[:, self._codec.obs.width :].astype(np.int8)
        info = {"action_mask": mask, "_action_mask": np.ones(self.num_envs, bool)}
        return self._codec.obs.decode(rows), info

    @property
    def state(self) -> NDArray[Any]:
        """A read-only copy of the internal state, one row each. It can be assigned whole."""
        return snapshot(self.native.get_state()["state"])

    @state.setter
    def state(self, state: Any) -> None:
        before = self.state
        finite_floats("state", state, before.shape)
        self.native.set_state({"state": state})
        try:
            self._stepper.observe()
        except ValueError:
            self.native.set_state({"state": before})
            raise
        # The reset that follows an ending would undo the change, so a new episode begins here.
        changed = (self.state != before).any(axis=1, keepdims=True)
        self._stepper.set_state({"active": self._stepper.get_state()["active"] | changed})
        self._state_assigned = True
        self._obs_stale |= self.source.params is not None and bool(changed.any())

    def begin_rollout(self) -> None:
        """After an assignment, episodes begin anew from the state that is there."""
        if self._obs_stale:
            raise ValueError(
                f"only reset and step write the observations of {self.source.name}, so a rollout "
                "cannot start from an assigned state: step once by hand first, or let reset read "
                "the state from params"
            )
        if self._state_assigned:
            zeros = np.zeros((self.num_envs, 1))
            self.collector.set_state({"age": zeros, "return": zeros, "must_restart": np.zeros(1)})
        self._needs_reset, self._state_assigned = True, False

    def __repr__(self) -> str:
        return f"NativeVectorEnv({self.source.name}, num_envs={self.num_envs})"


class VectorSource(Source):
    """New environments like those of a NativeVectorEnv, which is left as it is."""

    def __init__(self, envs: NativeVectorEnv) -> None:
        self._inner = inner = envs.source
        super().__init__(inner.name, inner.observation_space, inner.action_space, envs.time_limit)
        self.fixed_num_envs = envs.num_envs
        self.info_keys, self.route = inner.info_keys, inner.route

    @property
    def original(self) -> Source:
        return self._inner.original

    @property
    def params(self) -> NDArray[np.float64] | None:
        return self._inner.params

    def open(self, num_envs: int, block_size: int = 0) -> core.Env:
        return self._inner.open(num_envs, block_size)
