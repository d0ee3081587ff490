"""Versioned .npz files with no pickle, as plain data: see docs/checkpoints.md."""

from pgcore.checkpoint.archive import CheckpointError
from pgcore.checkpoint.info import Info, read_info

__all__ = ["CheckpointError", "Info", "read_info"]
