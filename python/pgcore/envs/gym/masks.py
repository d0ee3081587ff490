"""Where an environment's action mask comes from.

First from an `action_mask` key of the observation, then from `action_masks`, then from `info`.
"""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import gymnasium
from gymnasium.vector import VectorWrapper

from pgcore.spaces import MASK_KEY, Codec

MASK_ATTRIBUTE = "action_masks"

_WRAPPERS = (gymnasium.Wrapper, VectorWrapper)


def layers(env: Any) -> Iterator[Any]:
    """An environment or a vector environment, and what it wraps, from the outside in."""
    yield env
    while isinstance(env, _WRAPPERS):
        env = env.env
        yield env


def takes_side_mask(codec: Codec) -> bool:
    """Whether a mask that comes beside the observation applies."""
    return bool(codec.actions.categories) and not codec.mask_leaves


@lru_cache(64)
def _class_holds_mask(cls: type) -> bool:
    return hasattr(cls, MASK_ATTRIBUTE)


def _holds_mask(layer: Any) -> bool:
    # An AttributeError from inside a property must not pass for the lack of a mask.
    return _class_holds_mask(layer.__class__) or hasattr(layer, MASK_ATTRIBUTE)


def has_mask_attribute(env: Any) -> bool:
    return any(map(_holds_mask, layers(env)))


def side_mask(env: Any, info: Mapping[str, Any]) -> Any:
    """The mask beside the latest observation, as the environment gave it, or None."""
    while True:  # not `layers`, because a generator would slow every step
        if _holds_mask(env):
            found = getattr(env, MASK_ATTRIBUTE)
            if (mask := found() if callable(found) else found) is not None:
                return mask
        if not isinstance(env, _WRAPPERS):
            return info.get(MASK_KEY)
        env = env.env


def current_mask(codec: Codec, env: Any, obs: Any, info: Mapping[str, Any]) -> Any:
    """The mask of one environment, for `Policy.act`, or None."""
    if codec.mask_leaves:
        return codec.mask_in(codec.obs.encode(obs, ())[0])[0]
    return side_mask(env, info) if takes_side_mask(codec) else None


def refuse_unfit_key(name: str, codec: Codec) -> None:
    """For an environment that has shown no mask, whose observation may have meant to hold one."""
    for leaf in codec.obs.leaves:
        if MASK_KEY in leaf.path:
            raise ValueError(
                f"{name}: {leaf.name} is {leaf.space}, but a mask for {codec.actions.space} has "
                f"{codec.actions.logits} flags; if it is no mask, give the key another name"
            )
