"""Return estimators as plain functions: see docs/python-api.md."""

from pgcore.sampling.returns import gae, lambda_returns, n_step_returns, reward_to_go

__all__ = ["gae", "lambda_returns", "n_step_returns", "reward_to_go"]
