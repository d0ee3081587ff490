"""Policy-gradient reinforcement learning on CPUs, with a vectorised C++ core."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from pgcore import checkpoint, returns
from pgcore._base.core import BUILD, NumericalError
from pgcore.config import PPO, TRPO, ActorCritic, Config, Genetic, HillClimbing, Reinforce
from pgcore.envs import make_vec
from pgcore.envs.builtin.tabular import TabularMDP
from pgcore.model.policy import Policy
from pgcore.sampling.evaluation import Evaluation, evaluate
from pgcore.sampling.rollout import Batch, rollout
from pgcore.training.trainer import Trainer, train

if TYPE_CHECKING:
    from pgcore import callbacks, comparison, compiled, exact
    from pgcore.analysis.comparison import compare
    from pgcore.analysis.measure import measure_estimator

# A policy that release 0.1.0 pickled names this as the module that reads it.
sys.modules["pgcore.checkpoint.policies"] = sys.modules[Policy.__module__]

# Imported on first use, which keeps start-up short.
_LAZY_MODULES = ("callbacks", "comparison", "compiled", "exact")
_LAZY_NAMES = {"compare": "analysis.comparison", "measure_estimator": "analysis.measure"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _LAZY_MODULES:
            return import_module(f"pgcore.{name}")
        if name in _LAZY_NAMES:
            return getattr(import_module(f"pgcore.{_LAZY_NAMES[name]}"), name)
        raise AttributeError(f"module 'pgcore' has no attribute {name!r}")


__all__ = [
    "BUILD",
    "PPO",
    "TRPO",
    "ActorCritic",
    "Batch",
    "Config",
    "Evaluation",
    "Genetic",
    "HillClimbing",
    "NumericalError",
    "Policy",
    "Reinforce",
    "TabularMDP",
    "Trainer",
    "callbacks",
    "checkpoint",
    "compare",
    "comparison",
    "compiled",
    "evaluate",
    "exact",
    "make_vec",
    "measure_estimator",
    "returns",
    "rollout",
    "train",
]
