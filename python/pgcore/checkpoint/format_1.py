"""What format 1 meant, in today's terms."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgcore.checkpoint.spaces import Arrays, build_space
from pgcore.spaces import ActionCodec


def migrate_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """An n-step return could be longer than its window, which then cut it."""
    if settings.get("returns") != "n-step" or not settings.get("num_steps"):
        return dict(settings)
    return {**settings, "n_steps": min(settings["n_steps"], settings["num_steps"])}


def migrate(fields: dict[str, Any], arrays: Arrays) -> None:
    """Adds what format 1 derived by fixed rules, so that its policies act as they always did."""
    fields["policy"] |= {"masked": False, "state_std": False}
    if trainer := fields["trainer"]:
        trainer["settings"] = migrate_settings(trainer["settings"])
        trainer["functions"] = (
            {"advantage_fn": "of its user"} if trainer.pop("advantage_fn") else {}
        )
        trainer["shared_trunk"] = False
        trainer["env"]["stock"] = trainer["env"]["native"] or None
    actions = ActionCodec(build_space(fields["policy"]["action_space"], "action_space", arrays))
    with np.errstate(all="ignore"):  # damaged values are refused when they are taken
        derived = _obs_scaling(arrays) | _action_scaling(actions)
        arrays |= {f"policy/{name}": array.astype(np.float32) for name, array in derived.items()}


def _obs_scaling(arrays: Arrays) -> dict[str, NDArray[Any]]:
    mean, variance = arrays["policy/obs_mean"], arrays["policy/obs_variance"]
    return {
        "obs_shift": mean,
        "obs_scale": 1 / np.sqrt(variance + 1e-8),
        # The extremes were not kept. They were at least this far apart.
        "obs_low": mean - np.sqrt(variance),
        "obs_high": mean + np.sqrt(variance),
    }


def _action_scaling(actions: ActionCodec) -> dict[str, NDArray[Any]]:
    low, high = np.array(actions.low, np.float32), np.array(actions.high, np.float32)
    span = high - low
    bounded = (span > 0) & (span < np.float32(1e15))
    return {
        "action_centre": np.where(bounded, low + span / 2, 0),
        "action_scale": np.where(bounded, span / 2, 1),
    }
