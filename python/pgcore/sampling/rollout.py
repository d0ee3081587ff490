"""Rollouts as NumPy arrays, for a training loop of one's own."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv
from numpy.typing import NDArray

from pgcore._base import core
from pgcore._base.checks import check_seed, switch, whole_number
from pgcore.envs import EnvLike, resolve
from pgcore.envs.source import Source, TimeLimit
from pgcore.envs.vector import NativeVectorEnv
from pgcore.model.policy import Policy, require_policy
from pgcore.model.spec import Floats
from pgcore.sampling.opening import open_collector
from pgcore.spaces import Codec


@dataclass
class Batch:
    """Arrays of shape (steps, num_envs, ...). Where `valid` is false, they hold no transition."""

    obs: Any
    actions: NDArray[Any]
    """As sampled, before clipping to the bounds."""
    log_probs: Floats
    rewards: Floats
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    final_obs: Any
    """The observation that an episode ended on, where one ended."""
    next_obs: Any
    """The observation that each step led to, which at an ending is the final one."""
    valid: NDArray[np.bool_]
    masks: NDArray[np.bool_] | None
    """The legal actions, if the environment has action masks."""
    episode_returns: NDArray[np.float64]
    """One for each episode that ended in this batch, flat."""
    next_values: Floats | None = None
    """For an advantage function: v of the true next observation, and 0 after a termination."""


def read_batch(
    collector: core.Collector, codec: Codec, columns: dict[str, NDArray[Any]] | None = None
) -> Batch:
    """`columns` are the collector's, if the caller has read them already."""
    columns = columns or collector.batch()
    rows, actions, valid = columns["obs"], columns["actions"], columns["valid"]
    masked = rows.shape[-1] > codec.obs.width
    if codec.actions.categories:
        actions = codec.actions.decode(actions, valid.shape)
    return Batch(
        obs=codec.obs.decode(rows),
        actions=actions.reshape(valid.shape + codec.actions.shape),
        log_probs=columns["log_probs"],
        rewards=columns["rewards"],
        terminated=(columns["flags"] & core.TERMINATED).astype(bool),
        truncated=columns["flags"] >= core.TRUNCATED,
        final_obs=codec.obs.decode(columns["final_obs"]),
        next_obs=codec.obs.decode(columns["next_obs"]),
        valid=valid,
        masks=(rows[..., codec.obs.width :] > 0) | ~valid[..., None] if masked else None,
        episode_returns=collector.ended()[1],
    )


def _open(
    env: EnvLike, policy: Policy, num_envs: int | None, default: int
) -> tuple[Source, core.Collector]:
    source = resolve(env)
    count = source.count(num_envs, default)
    if isinstance(env, NativeVectorEnv):
        return source, env.collector
    collector = open_collector(source, count, policy.fitted_to(source.codec))
    collector.seed(check_seed(getattr(env, "first_seed", None)), 0)
    return source, collector


def rollout(
    policy: Policy,
    env: EnvLike,
    num_steps: int | None = None,
    *,
    episodes: int | None = None,
    min_steps: int | None = None,
    num_envs: int | None = None,
    deterministic: bool = False,
    max_episode_steps: int | None = None,
    seed: int | None = None,
) -> Batch:
    """Collects a window of `num_steps`, whole `episodes`, or whole episodes up to `min_steps`.

    A vector environment is reset by its first rollout, and later ones carry on from there. A
    `seed` starts it anew. Any other kind of environment starts anew on every call.
    """
    sizes = {"num_steps": num_steps, "episodes": episodes, "min_steps": min_steps}
    given = [whole_number(name, size) for name, size in sizes.items() if size is not None]
    if len(given) != 1:
        raise ValueError("give exactly one of num_steps, episodes and min_steps")
    require_policy(policy)
    kept = vars(env) if isinstance(env, VectorEnv) else {}
    default_envs = min(episodes or 8, 8)
    source, collector = kept.get("_pgcore_rollout") or _open(env, policy, num_envs, default_envs)
    kept["_pgcore_rollout"] = source, collector
    try:
        count = source.count(num_envs, default_envs)
        policy = policy.fitted_to(source.codec)
        policy.require_masks_from(source.name, collector.masked)
        if seed is not None:
            collector.seed(check_seed(seed), 0)
        limit = TimeLimit(source, max_episode_steps, whole_episodes=num_steps is None)
        plan = core.Plan(
            steps=num_steps or 0,
            episodes=episodes or 0,
            min_steps=math.ceil((min_steps or 0) / count),
            time_limit=limit.steps,
            deterministic=switch("deterministic", deterministic),
            keep_episodes=True,
        )
        if isinstance(env, NativeVectorEnv):
            env.begin_rollout()
        limit.report(collector.collect(policy.native, plan))
        return read_batch(collector, policy.codec)
    finally:
        if not isinstance(env, VectorEnv | Source):
            source.close()
