"""Environments x configs x seeds, on every core."""

from pgcore.comparison.results import Comparison, Summary
from pgcore.comparison.run import Run
from pgcore.comparison.session import compare

__all__ = ["Comparison", "Run", "Summary", "compare"]
