"""Benchmarks of pgcore, and of its peers on the same work."""
