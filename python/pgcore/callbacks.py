"""Callbacks for training: see docs/callbacks.md."""

from pgcore.training.callbacks import Evaluate, Every, KeepBest, Progress, StopAtReturn, TensorBoard

__all__ = ["Evaluate", "Every", "KeepBest", "Progress", "StopAtReturn", "TensorBoard"]
