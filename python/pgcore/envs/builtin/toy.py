"""The built-in tabular problems and bandits, by id. A factory's parameters are its env_kwargs."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial

import gymnasium
import numpy as np
from gymnasium import spaces

from pgcore._base import core
from pgcore._base.attributes import fixed
from pgcore._base.checks import finite_floats, whole_number
from pgcore.envs.builtin.tabular import Doubles, TabularMDP, check_reward_std
from pgcore.envs.source import Source


def _certain(next_states: Sequence[Sequence[int]]) -> Doubles:
    """Transitions from each state's next state for each action."""
    return np.eye(len(next_states)).take(next_states, axis=0)


def short_corridor(aliased: bool = True) -> TabularMDP:
    """Sutton and Barto's example 13.1. Actions are left and right, swapped in the second state."""
    return TabularMDP(
        _certain([[0, 1], [2, 0], [1, 3], [3, 3]]),
        rewards=np.full((4, 2), -1),
        start=[1, 0, 0, 0],
        terminal=[3],
        observations=[0, 0, 0, 0] if aliased else None,
        name="ShortCorridor-v0",
    )


def aliased_gridworld() -> TabularMDP:
    """Five cells in a row; the second and fourth look alike. Actions: north, east, south, west."""
    end = 5
    moves = [[s, min(s + 1, 4), s if s % 2 else end, max(s - 1, 0)] for s in range(5)]
    rewards = np.zeros((6, 4))
    rewards[[0, 2, 4], 2] = -1, 1, -1
    return TabularMDP(
        _certain([*moves, [end] * 4]),
        rewards,
        start=[0.2] * 5 + [0],
        terminal=[end],
        observations=[0, 1, 2, 1, 3, 0],
        name="AliasedGridworld-v0",
    )


def access_control(servers: int = 10, free_probability: float = 0.06) -> TabularMDP:
    """Sutton and Barto's example 10.2. The state is 4 * free servers + the customer's rank.

    Actions are reject and accept. With no server free, both reject.
    """
    levels = whole_number("servers", servers, 1, 200) + 1
    if not 0 <= finite_floats("free_probability", free_probability, ()) <= 1:
        raise ValueError(f"free_probability must be between 0 and 1, not {free_probability}")
    payments = (1, 2, 4, 8)
    transitions = np.zeros((levels, 4, 2, levels, 4))
    for free, accept in itertools.product(range(levels), range(2)):
        left = max(free - accept, 0)
        busy = servers - left
        for freed in range(busy + 1):
            chance = free_probability**freed * (1 - free_probability) ** (busy - freed)
            transitions[free, :, accept, left + freed] = math.comb(busy, freed) * chance / 4
    rewards = np.zeros((levels, 4, 2))
    rewards[1:, :, 1] = payments
    states = 4 * levels
    return TabularMDP(
        transitions.reshape(states, 2, states),
        rewards.reshape(states, 2),
        start=[0] * (states - 4) + [0.25] * 4,
        name="AccessControl-v0",
    )


def _draw_arms(arm_seed: int, count: int) -> Doubles:
    # A seed apart from the run's, so that training and evaluation meet the same arms.
    seed = whole_number("arm_seed", arm_seed, 0, 2**64 - 1)
    return np.random.default_rng(seed).standard_normal(count)


def bandit(
    arms: int = 10, mean: float = 0.0, reward_std: float = 1.0, arm_seed: int = 0
) -> TabularMDP:
    """Each episode is one pull. The arms' means are drawn from N(mean, 1) with `arm_seed`."""
    arms = whole_number("arms", arms, 1, 2**16)
    means = finite_floats("mean", mean, ()) + _draw_arms(arm_seed, arms)
    return TabularMDP(
        _certain([[1] * arms] * 2),
        rewards=[means, means],
        start=[1, 0],
        terminal=[1],
        observations=[0, 0],
        time_limit=1,
        reward_std=reward_std,
        name="Bandit-v0",
    )


@fixed("arms", "weights", "reward_std", advice="make another")
class ContextualBandit(Source):
    """Each pull shows new N(0, 1) features for every arm, and pays `weights` . the chosen arm's.

    `weights` is a unit vector drawn with `arm_seed`.
    """

    def __init__(
        self, arms: int = 10, features: int = 4, reward_std: float = 1.0, arm_seed: int = 0
    ) -> None:
        self.arms = whole_number("arms", arms, 1, 4096)
        drawn = _draw_arms(arm_seed, whole_number("features", features, 1, 4096))
        self.weights = drawn / math.hypot(*drawn)
        self.reward_std = check_reward_std(reward_std)
        observation_space = spaces.Box(-np.inf, np.inf, (arms, features))
        super().__init__("ContextualBandit-v0", observation_space, spaces.Discrete(arms), 1)

    def open(self, num_envs: int, block_size: int = 0) -> core.Env:
        return core.contextual_bandit_env(
            num_envs=num_envs,
            block_size=block_size,
            name=self.name,
            arms=self.arms,
            weights=self.weights.tolist(),
            reward_std=self.reward_std,
        )


def _toy_text(env_id: str, entry_point: str, time_limit: int | None, **kwargs: object) -> Source:
    # By class, because older versions of Gymnasium register the same tables under other ids.
    spec = gymnasium.envs.registration.EnvSpec(
        env_id, f"gymnasium.envs.toy_text.{entry_point}", max_episode_steps=time_limit
    )
    return TabularMDP.from_gymnasium(gymnasium.make(spec, **kwargs))  # type: ignore[arg-type]


def frozen_lake(
    env_id: str,
    time_limit: int,
    /,
    map_name: str | None,
    desc: Sequence[str] | None = None,
    is_slippery: bool = True,
) -> Source:
    if desc is None and map_name not in ("4x4", "8x8"):
        # Gymnasium would draw a new map each time, and evaluation would not meet training's.
        raise ValueError(f"map_name must be '4x4' or '8x8', not {map_name!r}; or give desc")
    kwargs = {"map_name": map_name, "desc": desc, "is_slippery": is_slippery}
    return _toy_text(env_id, "frozen_lake:FrozenLakeEnv", time_limit, **kwargs)


def cliff_walking(is_slippery: bool = False) -> Source:
    entry_point = "cliffwalking:CliffWalkingEnv"
    return _toy_text("CliffWalking-v1", entry_point, None, is_slippery=is_slippery)


def taxi() -> Source:
    return _toy_text("Taxi-v4", "taxi:TaxiEnv", 200)


TOY_ENVS: dict[str, Callable[..., Source]] = {
    "ShortCorridor-v0": short_corridor,
    "AliasedGridworld-v0": aliased_gridworld,
    "AccessControl-v0": access_control,
    "FrozenLake-v1": partial(frozen_lake, "FrozenLake-v1", 100, map_name="4x4"),
    "FrozenLake8x8-v1": partial(frozen_lake, "FrozenLake8x8-v1", 200, map_name="8x8"),
    "CliffWalking-v1": cliff_walking,
    "Taxi-v4": taxi,
    "Bandit-v0": bandit,
    "ContextualBandit-v0": ContextualBandit,
}
