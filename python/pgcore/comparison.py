"""Many configs over many seeds: see docs/comparing.md."""

from pgcore.analysis.comparison import Comparison, Run, Summary, compare

__all__ = ["Comparison", "Run", "Summary", "compare"]
