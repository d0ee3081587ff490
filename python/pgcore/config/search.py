"""Gradient-free search."""

import math
from typing import Annotated

from pydantic import Field

from pgcore.config.base import (
    Config,
    Fraction,
    Positive,
    Situation,
    Unused,
    Widths,
)


class SearchConfig(Config):
    """The settings of gradient-free search."""

    hidden: Widths = ()
    """Widths of the policy's hidden layers. With none it is linear, or a table."""
    population: Annotated[int, Field(ge=2, le=2**24)] = 32
    """Policies tried in each iteration."""
    episodes: Annotated[int, Field(ge=1, le=2**24)] = 8
    """Episodes that each of them plays."""
    mutation_std: Positive = 0.3
    """The deviation of the noise added to each weight."""
    deterministic: bool = False
    """Score each policy by its most likely actions."""
    gamma: Fraction = 1.0
    """The discount of the returns that are compared."""

    @property
    def parents(self) -> int:
        """How many members survive an iteration."""
        return 1

    def _unused(self, situation: Situation) -> Unused:
        yield from super()._unused(situation)
        if self.deterministic:
            yield ["state_std"], "only the most likely actions are scored"


class HillClimbing(SearchConfig):
    """Moves to the best of the current policy and random changes of it."""

    algo = "hill-climbing"


class Genetic(SearchConfig):
    """A genetic algorithm with truncation selection, uniform crossover and elitism."""

    algo = "genetic"

    elite_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """The share of the population that survives and breeds."""
    crossover: Fraction = 0.5
    """The share of children that mix two parents' weights."""

    @property
    def parents(self) -> int:
        return min(max(1, math.ceil(self.elite_fraction * self.population)), self.population - 1)
