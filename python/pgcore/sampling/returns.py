"""Return estimators as plain functions, on the code that training uses.

Arrays are time-major: (steps,) or (steps, num_envs). `next_values[t]` is the value of the
observation that step t led to, which at a truncation is the final one, not the reset's. Nothing
follows a termination, and no credit crosses an episode's end.
"""

from typing import Any

import numpy as np

from pgcore._base import core
from pgcore._base.checks import finite_floats, flags, whole_number
from pgcore.model.spec import Floats

_NO_BOOTSTRAP = object()


def _returns(
    rewards: Any,
    next_values: Any,
    terminated: Any,
    truncated: Any,
    gamma: float,
    lam: float = 1.0,
    n_steps: int = 0,
) -> Floats:
    paid = finite_floats("rewards", rewards)
    if paid.ndim not in (1, 2):
        raise ValueError(f"rewards must be (steps,) or (steps, num_envs), not {paid.shape}")
    if not (0 <= gamma <= 1 and 0 <= lam <= 1):
        raise ValueError(f"gamma and lambda must be between 0 and 1, not {gamma} and {lam}")
    bits = np.zeros(paid.shape, np.int32)
    endings = (
        ("terminated", terminated, core.TERMINATED),
        ("truncated", truncated, core.TRUNCATED),
    )
    for name, ended, bit in endings:
        if ended is not None:
            ended = flags(name, ended)
            if ended.shape != paid.shape:
                raise ValueError(f"{name} must have shape {paid.shape}, not {ended.shape}")
            bits += ended * np.int32(bit)
    shape = (len(paid), 1) if paid.ndim == 1 else paid.shape
    values = None
    if next_values is not _NO_BOOTSTRAP:
        values = finite_floats("next_values", next_values, paid.shape).reshape(shape)
    out = core.returns(
        paid.reshape(shape), bits.reshape(shape), values, gamma=gamma, lam=lam, n_steps=n_steps
    )
    return out.reshape(paid.shape)


def reward_to_go(
    rewards: Any, terminated: Any = None, truncated: Any = None, *, gamma: float = 1.0
) -> Floats:
    """G_t = r_t + gamma G_{t+1}, with nothing after an ending or after the last step."""
    return _returns(rewards, _NO_BOOTSTRAP, terminated, truncated, gamma)


def n_step_returns(
    rewards: Any, next_values: Any, terminated: Any, truncated: Any, *, gamma: float, n: int
) -> Floats:
    """G_t = r_t + ... + gamma^(n-1) r_{t+n-1} + gamma^n v_{t+n}. n = 1 is the TD target.

    Sutton and Barto (2018), chapter 7. Near an ending or the last step, fewer rewards are used.
    """
    return _returns(rewards, next_values, terminated, truncated, gamma, 1.0, whole_number("n", n))


def lambda_returns(
    rewards: Any, next_values: Any, terminated: Any, truncated: Any, *, gamma: float, lam: float
) -> Floats:
    """G_t = r_t + gamma ((1 - lam) v_{t+1} + lam G_{t+1}). Sutton and Barto (2018), chapter 12."""
    return _returns(rewards, next_values, terminated, truncated, gamma, lam)


def gae(
    rewards: Any,
    values: Any,
    next_values: Any,
    terminated: Any,
    truncated: Any,
    *,
    gamma: float,
    lam: float,
) -> Floats:
    """A_t = delta_t + gamma lam A_{t+1}, with delta_t = r_t + gamma v_{t+1} - v_t.

    Schulman et al. (2016). It is the lambda-return less v_t; lam = 0 gives the TD error.
    Inside an episode, `next_values[t]` must be `values[t + 1]`.
    """
    returns = _returns(rewards, next_values, terminated, truncated, gamma, lam)
    return returns - finite_floats("values", values, returns.shape)
