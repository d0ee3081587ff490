"""Where continuous actions start, and how far one unit of the network's output moves them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgcore._checks import finite_floats


def action_scaling(low: Any, high: Any, by_hand: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """The centre and the scale of each action. A real range maps to [-1, 1]."""
    low, high = np.array(low, np.float64), np.array(high, np.float64)
    # Users write "no bound" as +-1e6, or as the largest float.
    nearer = np.minimum(np.abs(low), np.abs(high))
    endless = ((low == -high) & (high >= 1e4)) | (high - low >= 1e10 * np.clip(nearer, 1, 1e5))
    half_range = (high - low) / 2
    scale = np.where(endless | (half_range == 0), 1.0, half_range)
    if by_hand is not None:
        given = finite_floats("action_scale", np.ravel(by_hand))
        if given.size not in (1, scale.size) or given.min() <= 0:
            raise ValueError(
                f"action_scale must be one positive number, or one for each of {scale.size} actions"
            )
        scale[:] = given
    # As near to 0 as leaves room for the first actions inside the bounds.
    room = np.where(endless, np.minimum(scale, half_range), half_range)
    return np.minimum(np.maximum(0, low + room), high - room), scale
