"""Whether worker processes would pay for their start."""

import math
import sys
from dataclasses import dataclass
from typing import NamedTuple

from pgcore._base import core

_HAND_OFF_SECONDS = 700e-6
_HAND_OFF_SECONDS_EACH = 400e-6
_IMPORT_SECONDS_EACH = 900e-6
_MAX_START_SECONDS = 2.0
_CLEARLY = 4  # times the start


class Work(NamedTuple):
    """What a collector expects to do."""

    num_envs: int
    workers: int
    steps: float
    rollout_steps: float
    """Those of one hand-off."""


@dataclass
class Costs:
    """What has been seen of one kind of environment."""

    make_seconds: float = 0.0
    step_seconds: float = 0.0
    episode_steps: float = 1.0
    forgone: float = 0.0
    """Seconds that workers would have saved so far. Short evaluations add up."""
    copies_agree: bool | None = None
    """Whether environments are known to play in workers as they do here, or known not to."""
    advised: bool = False

    def note_episodes(self, tally: core.Tally) -> None:
        if tally.episodes:
            self.episode_steps = tally.length_sum / tally.episodes

    def saving(self, work: Work) -> float:
        spared = 1 - math.ceil(work.num_envs / work.workers) / work.num_envs
        hand_offs = max(1, work.steps / work.rollout_steps)
        in_envs = work.steps * self.step_seconds + work.num_envs * self.make_seconds
        each = _HAND_OFF_SECONDS + work.workers * _HAND_OFF_SECONDS_EACH
        return spared * in_envs - hand_offs * each

    @property
    def start_seconds(self) -> float:
        """At worst, a worker imports all that this process has. Then it makes one for a trial."""
        imports = min(len(sys.modules) * _IMPORT_SECONDS_EACH, _MAX_START_SECONDS)
        return imports + self.make_seconds

    def pays(self, work: Work, started: bool = False) -> bool:
        saving = self.saving(work)
        # A tenth at least, because workers wait for each other.
        worthwhile = saving > 0.1 * work.steps * self.step_seconds
        return worthwhile and (started or saving + self.forgone > 1.5 * self.start_seconds)

    def clearly_pays(self, work: Work) -> bool:
        least = max(_CLEARLY * self.start_seconds, 0.25 * work.steps * self.step_seconds)
        return self.saving(work) > least
