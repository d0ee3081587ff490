"""One way to score all the configs of an environment, so that their scores can be compared."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from pgcore.config import Config, Objective, Situation
from pgcore.envs.builtin.tabular import TabularMDP
from pgcore.envs.source import Source
from pgcore.sampling.evaluation import reported_objective

MEASURES = {
    "start-value": "episode return",
    "average-reward": "reward per step",
    "average-value": "average value",
}


class Task(NamedTuple):
    """What is known of an environment before any run. Nothing is, if it cannot be made."""

    situation: Situation | None = None
    time_limit: int | None = None
    terminates: bool | None = None
    """Whether an episode can end by itself. Only a table shows that."""

    @classmethod
    def of(cls, source: Source) -> Self:
        terminates = (
            bool(source.outcomes.terminal.any()) if isinstance(source, TabularMDP) else None
        )
        return cls(source.situation, source.time_limit, terminates)


@dataclass(frozen=True)
class Scoring:
    """The arguments of `evaluate` that say what a score means."""

    objective: Objective = "start-value"
    gamma: float = 1.0
    max_episode_steps: int | None = None

    @property
    def measure(self) -> str:
        return MEASURES[self.objective]

    @property
    def per_step(self) -> float | None:
        """What the reward per step is multiplied by, or None if returns are scored."""
        if self.objective == "start-value":
            return None
        return 1 / (1 - self.gamma) if self.objective == "average-value" else 1


def shared_scoring(configs: Sequence[Config], tasks: Sequence[Task]) -> list[Scoring]:
    """The configs' objective if they agree, under the longest time limit that any has."""
    limits = [c.max_episode_steps or t.time_limit for c, t in zip(configs, tasks, strict=True)]
    longest = max(filter(None, limits), default=None)
    asked = {Scoring(**reported_objective(config)) for config in configs}
    some_average = asked != {Scoring()}
    endless = all(some_average if t.terminates is None else not t.terminates for t in tasks)
    if some_average and len(asked) == 1:
        [common] = asked
    else:
        common = Scoring("average-reward") if endless and longest is None else Scoring()
    scorings = []
    for config, task, limit in zip(configs, tasks, limits, strict=True):
        # An environment's own limit is left to it: its wrappers may count steps in their own way.
        needed = None if task.time_limit == longest else longest
        steps = config.max_episode_steps if limit == longest else needed
        scorings.append(Scoring(common.objective, common.gamma, steps))
    return scorings
