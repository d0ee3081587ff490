"""Environments x configs x seeds, on every core."""

from pgcore.analysis.comparison.results import Comparison, Summary
from pgcore.analysis.comparison.run import Run
from pgcore.analysis.comparison.session import compare

__all__ = ["Comparison", "Run", "Summary", "compare"]
