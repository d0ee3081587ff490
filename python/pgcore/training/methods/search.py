"""Gradient-free search. One native call scores a population, with a block for each member."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgcore._base import core
from pgcore._base.checks import finite_floats
from pgcore.config import Genetic, SearchConfig
from pgcore.envs.source import TimeLimit
from pgcore.model.spec import Floats
from pgcore.sampling.opening import open_collector
from pgcore.training.methods.base import Method, Metrics, Setup, Stateful

_MAX_LANES = 64
_MAX_BLOCKS = 1024
_PYTHON_ENVS = 8


class SearchMethod(Method):
    """Parents are scored again beside their children, so that one lucky score does not last.

    The best parent is the policy itself. Hill climbing is the case of a single parent.
    """

    config: SearchConfig

    def __init__(self, config: SearchConfig, setup: Setup) -> None:
        source = setup.source
        if setup.ranks.size > 1:
            raise ValueError(f"{config.algo} has no gradient to share, so it takes no MPI")
        core.require_room(4.0 * 4 * config.population * setup.policy.size)
        if source.native:
            lanes = min(config.episodes, _MAX_LANES)
            num_envs = lanes * min(config.population, _MAX_BLOCKS)
        else:
            lanes = num_envs = source.count(None, min(config.episodes, _PYTHON_ENVS))
        limit = TimeLimit(source, config.max_episode_steps, whole_episodes=True)
        super().__init__(setup, open_collector(source, num_envs, setup.policy, lanes), limit)
        self._parents = np.tile(np.asarray(self.policy.parameters), (config.parents, 1))
        self.configure(config)

    def configure(self, config: SearchConfig) -> None:
        self.config = config
        self._plan = core.Plan(
            episodes=config.episodes,
            per_block=True,
            time_limit=self.limit.steps,
            deterministic=config.deterministic,
            discount=config.gamma,
            keep_steps=config.normalize_obs,
            keep_log_probs=False,
            keep_final=0,
        )

    def _breed(self, rng: np.random.Generator) -> Floats:
        parents = self._parents
        count = self.config.population - len(parents)
        children = parents[rng.integers(len(parents), size=count)]
        if isinstance(self.config, Genetic):
            mates = parents[rng.integers(len(parents), size=count)]
            crossed = rng.random((count, 1)) < self.config.crossover
            children = np.where(
                crossed & rng.integers(2, size=mates.shape, dtype=bool), mates, children
            )
        noise = rng.standard_normal(children.shape, np.float32)
        return np.concatenate([parents, children + np.float32(self.config.mutation_std) * noise])

    def expect(self, steps: float) -> None:
        self.collector.expect(self._plan, steps, self.config.population)

    def collect(self, iteration: int) -> core.Tally:
        if iteration == 0:
            self._parents[:] = self.policy.parameters
        self._parents[0] = self.policy.parameters
        self._members = self._breed(np.random.default_rng([self.setup.seed, 3, iteration]))
        self._scores, tally = self.collector.score(self.policy.native, self._plan, self._members)
        return tally

    def update(self, decay: float) -> Metrics:
        # Ties go to the children, so that the search can drift across a plateau.
        best = np.argsort(self._scores, kind="stable")[::-1][: len(self._parents)]
        self._parents = self._members[best]
        self.policy.parameters = self._parents[0]
        if self.config.normalize_obs:  # the warm-up alone could miss a rare feature
            self.observe()
        return {"best_score": float(self._scores[best[0]])}

    def parts(self) -> dict[str, Stateful]:
        return super().parts() | {"search": self}

    def get_state(self) -> dict[str, NDArray[Any]]:
        return {"parents": self._parents.copy()}

    def set_state(self, arrays: Mapping[str, Any], /) -> None:
        self._parents = finite_floats("parents", arrays["parents"], self._parents.shape).copy()
