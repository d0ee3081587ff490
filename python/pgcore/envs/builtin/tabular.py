"""Finite Markov decision processes, run in the core."""

import math
from contextlib import closing
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from pgcore._base import core
from pgcore._base.attributes import fixed
from pgcore._base.checks import finite_floats, numbers, whole_number
from pgcore.envs.source import Source

Doubles = NDArray[np.float64]
Flags = NDArray[np.bool_]
_SUM_TOLERANCE = 1e-5  # wide enough for tables that were normalised in float32


class Outcomes(NamedTuple):
    """Everything that can happen, one entry each, in the order of `pairs`."""

    pairs: NDArray[np.intp]
    """state * actions + action"""
    probabilities: Doubles
    next_states: NDArray[np.intp]
    rewards: Doubles
    terminal: Flags


def check_reward_std(reward_std: float) -> float:
    if not 0 <= finite_floats("reward_std", reward_std, ()) < math.inf:
        raise ValueError(f"reward_std must not be negative, but is {reward_std}")
    return float(reward_std)


def distributions(name: str, values: Any, shape: tuple[int, ...]) -> Doubles:
    """`values`, checked to be a distribution along its last axis, without its rounding errors."""
    finite_floats(name, values, shape)
    table = np.array(values, np.float64)
    sums = table.sum(axis=-1, keepdims=True)
    wrong = (np.abs(sums[..., 0] - 1) > _SUM_TOLERANCE) | (table < 0).any(axis=-1)
    if wrong.any():
        at = np.argwhere(wrong)[0].tolist()
        row = table[tuple(at)]
        cause = "has a negative entry" if row.min() < 0 else f"sums to {row.sum():.6g}"
        raise ValueError(f"{name}{at or ''} is not a distribution: it {cause}")
    table /= sums
    return table


def _flags(name: str, values: Any, shape: tuple[int, ...]) -> Flags:
    array = finite_floats(name, values, shape)
    if not np.isin(array, (0, 1)).all():
        raise ValueError(f"{name} must be true or false")
    return array.astype(bool)


def _terminal_flags(terminal: Any, states: int) -> Flags:
    array = numbers("terminal", terminal)
    if array.dtype.kind == "b":
        return _flags("terminal", array, (states,))
    # Repeats are refused, or flags written as 0 and 1 would be read as two states.
    flags = np.isin(np.arange(states), array)
    if flags.sum() != array.size:
        raise ValueError(
            f"terminal must list different states from 0 to {states - 1}, or be a bool for each"
        )
    return flags


def _observed(observations: Any, states: int) -> tuple[NDArray[Any], spaces.Space[Any]]:
    seen = np.arange(states) if observations is None else numbers("observations", observations)
    if seen.shape[:1] != (states,):
        raise ValueError(f"observations must have an entry for each of the {states} states")
    if seen.ndim > 1:
        features = finite_floats("observations", seen).copy()
        return features, spaces.Box(-np.inf, np.inf, seen.shape[1:])
    if seen.dtype.kind == "f" or seen.min() < 0 or seen.max() >= 2**24:
        raise ValueError(
            "observations must be whole numbers from 0 to 2^24, or features of shape (states, d)"
        )
    return seen.astype(np.int64), spaces.Discrete(int(seen.max()) + 1)


@fixed("outcomes", "start", "action_masks", "observations", "reward_std", advice="make another")
class TabularMDP(Source):
    """A finite problem, which goes wherever an environment does and which `pgcore.exact` solves.

    `transitions[s, a]` is the distribution of the next state, and `start` that of the first.
    `rewards` has shape (states, actions) or (states, actions, states), and gets Gaussian noise of
    deviation `reward_std`. Entering a `terminal` state (a list of states, or a bool for each) ends
    the episode. `action_masks[s, a]` is true where the action is legal. `observations[s]` is what
    the policy sees: a number, which states may share, or an array of features.
    """

    def __init__(
        self,
        transitions: Any,
        rewards: Any,
        start: Any,
        terminal: Any = (),
        *,
        time_limit: int | None = None,
        action_masks: Any = None,
        observations: Any = None,
        reward_std: float = 0.0,
        name: str = "TabularMDP",
    ) -> None:
        table = numbers("transitions", transitions).astype(np.float64)
        if table.ndim != 3 or table.shape[0] != table.shape[2] or not table.size:
            raise ValueError(
                f"transitions must have shape (states, actions, states), not {table.shape}"
            )
        states, actions, _ = table.shape
        ends = _terminal_flags(terminal, states)
        legal = np.ones((states, actions), bool)
        if action_masks is not None:
            legal = _flags("action_masks", action_masks, legal.shape)
        # Rows that no policy can use may be left empty. They stay put.
        state, action = np.nonzero((ends[:, None] | ~legal) & ~table.any(axis=2))
        table[state, action, state] = 1
        table = distributions("transitions", table, table.shape)
        paid = finite_floats("rewards", rewards)
        if paid.shape not in (table.shape[:2], table.shape):
            raise ValueError(
                f"rewards must have shape {table.shape[:2]} or {table.shape}, not {paid.shape}"
            )
        state, action, after = np.nonzero(table)
        paid = np.broadcast_to(np.atleast_3d(np.asarray(rewards, np.float64)), table.shape)
        outcomes = Outcomes(
            state * actions + action,
            table[state, action, after],
            after,
            np.where(ends[state], 0.0, paid[state, action, after]),
            ends[state] | ends[after],
        )
        masks = None if action_masks is None else legal | ends[:, None]
        shape = states, actions
        self._set_up(name, outcomes, shape, start, time_limit, masks, observations, reward_std)
        if self.start[ends].any():
            raise ValueError("start gives probability to a terminal state")

    def _set_up(
        self,
        name: str,
        outcomes: Outcomes,
        shape: tuple[int, int],
        start: Any,
        time_limit: int | None,
        action_masks: Flags | None,
        observations: Any = None,
        reward_std: float = 0.0,
    ) -> None:
        self.num_states, self.num_actions = shape
        self.outcomes = outcomes
        self.start = distributions("start", start, shape[:1])
        self.action_masks = action_masks
        if action_masks is not None and not action_masks.any(axis=1).all():
            raise ValueError(f"state {action_masks.any(axis=1).argmin()} has no legal action")
        self.observations, observation_space = _observed(observations, self.num_states)
        self.reward_std = check_reward_std(reward_std)
        for array in (*outcomes, self.start, self.observations, action_masks):
            if array is not None:  # running environments have copies
                array.flags.writeable = False
        limit = None if time_limit is None else whole_number("time_limit", time_limit)
        super().__init__(name, observation_space, spaces.Discrete(self.num_actions), limit)

    @classmethod
    def from_gymnasium(cls, env: "str | gymnasium.Env[Any, Any]", **kwargs: Any) -> "TabularMDP":
        """The table `P` of a toy-text environment, with its starts, masks and time limit."""
        if isinstance(env, str):
            with closing(gymnasium.make(env, **kwargs)) as made:
                return cls.from_gymnasium(made)
        if kwargs:
            raise ValueError("keyword arguments are for an id, not for an environment object")
        name = env.spec.id if env.spec else type(env.unwrapped).__name__
        toy, time_limit = _unwrap(env, name)
        shape = int(toy.observation_space.n), int(toy.action_space.n)
        masks = None
        if hasattr(toy, "action_mask"):
            masks = _flags("action_mask", [toy.action_mask(s) for s in range(shape[0])], shape)
        mdp = cls.__new__(cls)
        outcomes = _read_table(toy.P, *shape)
        mdp._set_up(name, outcomes, shape, toy.initial_state_distrib, time_limit, masks)
        return mdp

    def open(self, num_envs: int, block_size: int = 0) -> core.Env:
        outcomes = self.outcomes
        starts = np.flatnonzero(self.start)
        counts = np.append(np.bincount(outcomes.pairs), len(starts))
        return core.tabular_env(
            num_envs=num_envs,
            block_size=block_size,
            name=self.name,
            spaces=self.codec.native,
            observations=self.codec.rows(self.observations, self.action_masks)[0],
            row_ends=np.cumsum(counts, dtype=np.uint32),
            probabilities=np.append(outcomes.probabilities, self.start[starts]),
            next_states=np.append(outcomes.next_states, starts).astype(np.uint32),
            rewards=np.pad(outcomes.rewards, (0, len(starts))).astype(np.float32),
            terminal=np.pad(outcomes.terminal, (0, len(starts))),
            reward_std=self.reward_std,
        )

    def __repr__(self) -> str:
        return f"TabularMDP({self.name!r}, states={self.num_states}, actions={self.num_actions})"


def _unwrap(env: Any, name: str) -> tuple[Any, int | None]:
    """The bare environment and its time limit, if its table says all that it does."""
    wrappers = gymnasium.wrappers
    limits = []
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        elif not isinstance(env, wrappers.OrderEnforcing | wrappers.PassiveEnvChecker):
            raise ValueError(f"the table of {name} leaves out its {type(env).__name__} wrapper")
        env = env.env
    if not (hasattr(env, "P") and hasattr(env, "initial_state_distrib")):
        raise TypeError(f"{name} has no table: it needs `P` and `initial_state_distrib`")
    if getattr(env, "fickle_passenger", False):
        raise ValueError(f"the table of {name} leaves out its fickle passenger")
    return env, min(limits, default=None)


def _read_table(table: Any, states: int, actions: int) -> Outcomes:
    rows = [table[s][a] for s in range(states) for a in range(actions)]
    chances = np.zeros((len(rows), max(map(len, rows))))
    for padded, row in zip(chances, rows, strict=True):
        padded[: len(row)] = [outcome[0] for outcome in row]
    shape = (states, actions, chances.shape[1])
    chances = distributions("P", chances.reshape(shape), shape).reshape(chances.shape)
    pairs, places = np.nonzero(chances)
    _, after, rewards, ends = zip(
        *(rows[pair][place] for pair, place in zip(pairs, places, strict=True)), strict=True
    )
    if not np.isin(after, np.arange(states)).all():
        raise ValueError(f"P leads to a state outside 0 to {states - 1}")
    finite_floats("the rewards of P", rewards)
    return Outcomes(
        pairs,
        chances[pairs, places],
        np.array(after, np.intp),
        np.array(rewards, np.float64),
        np.array(ends, bool),
    )
