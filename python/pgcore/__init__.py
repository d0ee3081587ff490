"""Policy-gradient reinforcement learning on CPUs, with a vectorised C++ core."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pgcore import checkpoint, returns
from pgcore._core import BUILD, NumericalError
from pgcore.batch import Batch, rollout
from pgcore.config import PPO, TRPO, ActorCritic, Config, Genetic, HillClimbing, Reinforce
from pgcore.envs import make_vec
from pgcore.evaluation import Evaluation, evaluate
from pgcore.policy import Policy
from pgcore.trainer import Trainer, train

if TYPE_CHECKING:
    from pgcore import callbacks, comparison, compiled, exact
    from pgcore.comparison import compare
    from pgcore.envs.tabular import TabularMDP
    from pgcore.measure import measure_estimator

# Imported on first use, which keeps start-up short.
_LAZY_MODULES = ("callbacks", "comparison", "compiled", "exact")
_LAZY_NAMES = {
    "compare": "comparison",
    "TabularMDP": "envs.tabular",
    "measure_estimator": "measure",
}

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
