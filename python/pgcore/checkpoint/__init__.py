"""Policies and trainers as versioned .npz files with no pickle: see docs/checkpoints.md."""

from pgcore.checkpoint.archive import CheckpointError
from pgcore.checkpoint.fine_tuning import Init, Start
from pgcore.checkpoint.info import Info, read_info
from pgcore.checkpoint.policies import load_policy, policy_from_bytes, policy_to_bytes, save_policy
from pgcore.checkpoint.trainers import load_trainer, save_trainer

__all__ = [
    "CheckpointError",
    "Info",
    "Init",
    "Start",
    "load_policy",
    "load_trainer",
    "policy_from_bytes",
    "policy_to_bytes",
    "read_info",
    "save_policy",
    "save_trainer",
]
