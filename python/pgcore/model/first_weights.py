"""The weights that a model starts from."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgcore._base import core
from pgcore._base.checks import finite_floats
from pgcore.model.spec import CRITIC, POLICY, Q_CRITIC, Floats, Layer, ModelSpec

# Each network's stream of the seed, and the size of its first outputs.
_STREAMS_AND_GAINS = {POLICY: (0, 0.01), CRITIC: (1, 1.0), Q_CRITIC: (2, 0.1)}


def random_weights(spec: ModelSpec, network: str, seed: int) -> Floats:
    """Gaussian weights, scaled so that each unit's have a fixed norm. Linear maps are zero."""
    core.require_room(3 * 4.0 * spec.size(network))
    stream, head_gain = _STREAMS_AND_GAINS[network]
    rng = np.random.default_rng([seed, stream])
    flat = np.zeros(spec.size(network), np.float32)
    tables = spec.seen_by(network).tables
    for (weights, _), _, reads_observation, is_head in spec.matrices(network, flat):
        if reads_observation and is_head:
            continue
        rng.standard_normal(dtype=np.float32, out=weights)
        gain = head_gain if is_head else 2**0.5 if spec.activation == "relu" else 1.0
        if reads_observation and tables:  # only one row of each table is in use at a time
            weights *= gain / (len(weights) - sum(tables) + len(tables)) ** 0.5
        else:
            weights *= gain / np.sqrt(np.square(weights).sum(axis=0))
    return flat


def first_policy(
    spec: ModelSpec,
    seed: int,
    *,
    init_std: float = 1.0,
    init_probs: Any = None,
    init_mean: Any = None,
    init_weights: Any = None,
    action_scale: Any = None,
) -> tuple[Floats, dict[str, NDArray[Any]]]:
    """A policy's parameters, and the state that scales its actions."""
    actions = spec.codec.actions
    if actions.categories and (action_scale is not None or init_std != 1):
        raise ValueError("init_std and action_scale are for continuous actions")
    if not 1e-8 <= init_std <= 1e4:
        raise ValueError(f"init_std must be between 1e-8 and 1e4, not {init_std}")
    if init_weights is not None and (init_probs is not None or init_mean is not None):
        raise ValueError("init_weights leaves nothing for init_probs or init_mean to set")
    if (init_mean if actions.categories else init_probs) is not None:
        raise ValueError("init_probs is for discrete actions, and init_mean for continuous ones")
    centre, scale = _action_scaling(actions.low, actions.high, action_scale)
    flat = random_weights(spec, POLICY, seed)
    layers = [matrix.layer for matrix in spec.matrices(POLICY, flat)]
    std_head = layers.pop() if spec.state_std else None
    size = sum(array.size for layer in layers for array in layer if array is not None)
    if std_head is None:
        flat[size:] = math.log(init_std)
    else:
        _add_to_outputs(spec, std_head, math.log(init_std))
    if init_weights is not None:
        flat[:size] = finite_floats("init_weights", np.ravel(init_weights), (size,))
    if init_probs is not None:
        probs = finite_floats("init_probs", np.ravel(init_probs), (actions.logits,))
        sums = np.add.reduceat(probs, np.cumsum([0, *actions.categories[:-1]]))
        if spec.score_actions or probs.min() <= 0 or not np.allclose(sums, 1, atol=1e-3):
            raise ValueError("init_probs must be positive and sum to 1, without score_actions")
        _add_to_outputs(spec, layers[-1], np.log(probs))
    if init_mean is not None:
        mean = finite_floats("init_mean", np.ravel(init_mean), centre.shape)
        _add_to_outputs(spec, layers[-1], (mean - centre) / scale)
    return flat, {"action_centre": centre, "action_scale": scale}


def _add_to_outputs(spec: ModelSpec, head: Layer, offset: Any) -> None:
    # A pure table has no bias, but every observation picks one row of its first table.
    target = head.weights[: spec.shown.obs.tables[0]] if head.bias is None else head.bias
    target += offset


def _action_scaling(low: Any, high: Any, by_hand: Any) -> tuple[NDArray[Any], NDArray[Any]]:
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
