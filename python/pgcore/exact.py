"""Exact answers on tabular problems: see docs/tabular.md."""

from pgcore.analysis.exact import NoExactAnswer, Solution, optimum, solve, stationary_distribution

__all__ = ["NoExactAnswer", "Solution", "optimum", "solve", "stationary_distribution"]
