"""Exact answers, measurements of estimators, and comparisons over seeds."""
