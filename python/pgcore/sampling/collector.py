"""The core's collector, with what episodes report and with populations."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgcore._base import core
from pgcore.envs.reports import BLEW_UP, PREFIX, Columns, Reports, joined
from pgcore.envs.source import Source
from pgcore.model.spec import Floats

Doubles = NDArray[np.float64]
_SUMMED = ("steps", "episodes", "terminations", "length_sum")


def counts_of(tally: core.Tally) -> dict[str, Any]:
    """All of a tally that is exact in any order, which its sum of returns is not."""
    return {name: getattr(tally, name) for name in (*_SUMMED, "longest")}


def tally_of(counts: Iterable[dict[str, Any]], return_sum: float) -> core.Tally:
    total, *others = counts
    for other in others:
        longest = max(total["longest"], other["longest"])
        total = {name: total[name] + other[name] for name in _SUMMED} | {"longest": longest}
    return core.Tally(**total, return_sum=return_sum)


class Played(NamedTuple):
    """What a population's rollouts came to."""

    return_sums: Doubles
    """For each member and each of its environments."""
    counts: list[dict[str, Any]]
    reports: list[Reports]


class Collector(core.Collector):
    """For native environments. Those in Python extend it."""

    def __init__(self, env: core.Env, name: str, info_keys: Sequence[str] = ()) -> None:
        super().__init__(env)
        self.env = env
        self.name = name
        self.may_report = bool(info_keys)
        self._info_keys = info_keys
        self._must_warn = True
        self._played: list[Reports] = []

    @classmethod
    def of(cls, source: Source, env: core.Env) -> "Collector":
        return cls(env, source.name, source.info_keys)

    def expect(self, plan: core.Plan, steps: float | None = None, members: int = 1) -> None:
        """Tells of the work ahead: rollouts by `plan` up to `steps` in all, or else just one."""

    def reports(self) -> Columns:
        """What the episodes of the last `collect` or `score` reported, by environment."""
        columns = joined(self._played or [self.last_reports()]) if self.may_report else {}
        blown = columns.get(PREFIX + BLEW_UP) if BLEW_UP in self._info_keys else None
        if self._must_warn and blown is not None and blown.any():
            self._must_warn = False
            warnings.warn(
                f"a simulation of {self.name} blew up, and its episode was cut short; "
                f"{PREFIX}{BLEW_UP} is the share of such episodes. A shorter timestep, more "
                "damping or weaker forces should help",
                stacklevel=1,
            )
        return columns

    def last_reports(self) -> Reports:
        return Reports.of_rows(self._info_keys, *self.env.reports())

    def score(
        self, model: core.Model, plan: core.Plan, members: Floats
    ) -> tuple[Doubles, core.Tally]:
        """The mean return of each row of weights. A collector that scores reports only that."""
        sums, counts, self._played = self.play_all(model, plan, members)
        return sums.sum(axis=1) / plan.episodes, tally_of(counts, sums.sum())

    def play_all(self, model: core.Model, plan: core.Plan, members: Floats) -> Played:
        """Each member has a block, in as many rounds as that takes."""
        lanes = self.env.block_size
        blocks = self.env.num_envs // lanes
        played = Played(np.empty((len(members), lanes)), [], [])
        for first in range(0, len(members), blocks):
            playing = members[first : first + blocks]
            played.counts.append(counts_of(self.play(model, plan, playing)))
            sums = self.return_sums().reshape(blocks, lanes)
            played.return_sums[first : first + blocks] = sums[: len(playing)]
            if self.may_report:
                played.reports.append(self.last_reports())
        return played

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        raise TypeError(
            f"call_envs is for Python environments, and {self.name} runs in the core; a compiled "
            "one is changed through its `params`, and a MuJoCo id is Python's with async_envs=True"
        )

    def close(self) -> None:
        """Closes the environments, if they are Python's and were made for this collector."""
