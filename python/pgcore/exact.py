"""Exact values and gradients on tabular problems, by linear algebra and dynamic programming."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pgcore._chain import Chain, reachable
from pgcore.config import Objective
from pgcore.envs import EnvLike, resolve
from pgcore.envs.source import Source, TimeLimit
from pgcore.envs.tabular import Doubles, TabularMDP, distributions
from pgcore.envs.vector import VectorSource
from pgcore.evaluation import check_objective
from pgcore.policy import Policy

__all__ = ["NoExactAnswer", "Solution", "optimum", "solve", "stationary_distribution"]

MAX_STATES = 2048
MAX_TIME_LIMIT = 20_000
_MAX_SWEEPS = 100_000


class NoExactAnswer(ValueError):
    """The problem is not a table, is too large, or has no such value under this policy."""


@dataclass(frozen=True)
class Solution:
    """Arrays are by state, not by observation. Under a time limit, v and q are the first step's."""

    J: float
    """The objective."""
    v: Doubles
    """Discounted values; for `average-reward`, differential ones with a long-run mean of zero."""
    q: Doubles
    """The same for each state and action."""
    visits: Doubles
    """sum_t gamma^t P(s_t = s); for the average objectives, the stationary distribution."""
    logit_gradient: Doubles
    """The derivative of J by each action's logit in each state."""
    gradient: Doubles | None = None
    """The derivative of J by `policy.parameters`. None for a table of probabilities."""


def table_of(source: Source) -> TabularMDP:
    mdp = source.inner if isinstance(source, VectorSource) else source
    if not isinstance(mdp, TabularMDP):
        raise NoExactAnswer(f"{mdp.name} is not a TabularMDP")
    return mdp


class _Problem:
    """A table with its time limit, and the sums over its outcomes."""

    def __init__(
        self, env: EnvLike, env_kwargs: Mapping[str, Any] | None, max_episode_steps: int | None
    ) -> None:
        source: Source = resolve(env, env_kwargs)
        with closing(source):
            self.horizon = TimeLimit(source, max_episode_steps, whole_episodes=False).steps
            mdp = table_of(source)
        if mdp.num_states > MAX_STATES:
            raise NoExactAnswer(
                f"{mdp.name} has {mdp.num_states} states; the exact solver's limit is {MAX_STATES}"
            )
        self.mdp = mdp
        self.shape = mdp.num_states, mdp.num_actions
        self.legal = np.ones(self.shape, bool) if mdp.action_masks is None else mdp.action_masks
        self.uniform: Doubles = self.legal / self.legal.sum(axis=1, keepdims=True)
        pairs, chances, after, rewards, ends = mdp.outcomes
        self.rewards = _sums(pairs, chances * rewards, self.shape)
        self.ending = _sums(pairs, chances * ends, self.shape)
        self._pairs, self._chances, self._after = pairs[~ends], chances[~ends], after[~ends]

    def table(self, policy: Any, deterministic: bool) -> Doubles:
        """pi(a | s) for every state."""
        mdp = self.mdp
        if isinstance(policy, Policy):
            policy.codec.require_same(mdp.codec)
            if deterministic:
                chosen = policy.act(mdp.observations, True, mask=mdp.action_masks)
                return self._always(chosen)
            probs = policy.probs(mdp.observations, mask=mdp.action_masks).astype(np.float64)
            return np.asarray(probs / probs.sum(axis=1, keepdims=True))
        probs = distributions("policy", policy, self.shape)
        if probs[~self.legal].any():
            raise ValueError("the policy gives probability to a masked action")
        return self.greedy(probs) if deterministic else probs

    def greedy(self, q: Doubles) -> Doubles:
        return self._always(np.where(self.legal, q, -np.inf).argmax(axis=1))

    def _always(self, actions: Any) -> Doubles:
        return np.asarray(np.equal.outer(actions, np.arange(self.shape[1])), np.float64)

    def best(self, q: Doubles) -> Doubles:
        return np.asarray(np.where(self.legal, q, -np.inf).max(axis=1))

    def back_up(self, v: Doubles, gamma: float) -> Doubles:
        """q from the next step's v."""
        return self.rewards + gamma * _sums(self._pairs, self._chances * v[self._after], self.shape)

    def advance(self, taken: Doubles) -> Doubles:
        """The next step's P(s) from this one's P(s, a)."""
        return _sums(self._after, taken.ravel()[self._pairs] * self._chances, self.shape[:1])

    def moves(self, probs: Doubles) -> Doubles:
        """P(s' and no ending | s)."""
        states, actions = self.shape
        cells = self._pairs // actions * states + self._after
        return _sums(cells, probs.ravel()[self._pairs] * self._chances, (states, states))

    def check_horizon(self) -> None:
        if self.horizon > MAX_TIME_LIMIT:
            raise NoExactAnswer(
                f"the time limit is {self.horizon}; the exact solver's limit is {MAX_TIME_LIMIT}"
            )


def _sums(cells: Any, terms: Doubles, shape: tuple[int, ...]) -> Doubles:
    totals = np.bincount(cells, terms, int(np.prod(shape)))
    return totals.astype(np.float64, copy=False).reshape(shape)


def _mean(probs: Doubles, values: Doubles) -> Any:
    """The expectation along the last axis. What never happens needs no value."""
    return (probs * np.where(probs > 0, values, 0)).sum(axis=-1)


def _logit_gradient(visits: Doubles, probs: Doubles, q: Doubles) -> Doubles:
    """The policy gradient theorem for a softmax: d(s) pi(a | s) (q(s, a) - v(s))."""
    taken = visits[:, None] * probs
    return np.where(taken > 0, taken * (q - _mean(probs, q)[:, None]), 0)


def _with_time_limit(problem: _Problem, probs: Doubles, gamma: float) -> Solution:
    problem.check_horizon()
    visits = [problem.mdp.start]
    for _ in range(problem.horizon - 1):
        visits.append(gamma * problem.advance(visits[-1][:, None] * probs))
    v, gradient = np.zeros(len(probs)), np.zeros(problem.shape)
    for present in reversed(visits):
        q = problem.back_up(v, gamma)
        v = _mean(probs, q)
        gradient += _logit_gradient(present, probs, q)
    return Solution(float(_mean(visits[0], v)), v, q, sum(visits[1:], visits[0].copy()), gradient)


def _without_time_limit(problem: _Problem, probs: Doubles, gamma: float) -> Solution:
    start = problem.mdp.start
    moves = gamma * problem.moves(probs)
    chain = Chain(moves, 1 - gamma + gamma * _mean(probs, problem.ending))
    endless = reachable(moves.T, chain.traps)
    if start[endless].any():
        trap = (chain.traps & reachable(moves, start > 0)).argmax()
        raise NoExactAnswer(
            f"this policy never terminates once it reaches state {trap} of {problem.mdp.name}; "
            "give max_episode_steps, a gamma below 1 or an average objective"
        )
    v = np.where(endless, np.nan, chain.values(_mean(probs, problem.rewards)))
    q, visits = problem.back_up(v, gamma), chain.visits(start)
    return Solution(float(_mean(start, v)), v, q, visits, _logit_gradient(visits, probs, q))


def _start_value(problem: _Problem, probs: Doubles, gamma: float) -> Solution:
    return (_with_time_limit if problem.horizon else _without_time_limit)(problem, probs, gamma)


def _stationary(problem: _Problem, moves: Doubles, exits: Doubles) -> Doubles:
    """The long-run share of each state, where an ending is followed by a new start."""
    start = problem.mdp.start
    moves = moves + exits[:, None] * start
    chain = Chain(moves, np.zeros(len(start)))
    traps = np.flatnonzero(chain.traps & reachable(moves, start > 0))
    if len(traps) > 1:
        raise NoExactAnswer(
            f"this policy has no single stationary distribution on {problem.mdp.name}: it can "
            f"settle around state {traps[0]} or around state {traps[1]}, and never cross over"
        )
    # The visits to each state between two visits to one that recurs.
    visits = chain.visits(moves[traps[0]])
    visits[traps[0]] = 1
    return np.asarray(visits / visits.sum())


def _require_continuing(problem: _Problem, probs: Doubles) -> Any:
    """The states that the policy can reach, none of which may end an episode."""
    reached = reachable(problem.moves(probs), problem.mdp.start > 0)
    if _mean(probs, problem.ending)[reached].any():
        raise NoExactAnswer(
            f"the average objectives are for continuing tasks, but {problem.mdp.name} terminates"
        )
    return reached


def _average_reward(problem: _Problem, probs: Doubles) -> Solution:
    _require_continuing(problem, probs)
    moves, exits = problem.moves(probs), _mean(probs, problem.ending)
    shares = _stationary(problem, moves, exits)
    rewards = _mean(probs, problem.rewards)
    rate = float(_mean(shares, rewards))
    # Sum up to the next visit to the commonest state: a rare one would cost precision.
    anchor = shares.argmax()
    moves[anchor] = 0
    chain = Chain(moves, exits)
    strays = (chain.traps | (exits > 0)) & (np.arange(len(shares)) != anchor)
    v = np.where(reachable(moves.T, strays), np.nan, chain.values(rewards - rate))
    v -= _mean(shares, v)
    q = problem.back_up(v, 1) - rate
    return Solution(rate, v, q, shares, _logit_gradient(shares, probs, q))


def _average_value(problem: _Problem, probs: Doubles, gamma: float) -> Solution:
    average = _average_reward(problem, probs)
    discounted = _without_time_limit(problem, probs, gamma)
    value = float(_mean(average.visits, discounted.v))
    gradient = average.logit_gradient / (1 - gamma)
    return Solution(value, discounted.v, discounted.q, average.visits, gradient)


def solve(
    policy: Policy | Any,
    env: EnvLike,
    *,
    objective: Objective = "start-value",
    gamma: float = 1.0,
    deterministic: bool = False,
    max_episode_steps: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
) -> Solution:
    """J, v, q and grad J for a Policy, or for probabilities of shape (states, actions).

    J is what `pgcore.evaluate` estimates with the same arguments, so `discounted` is the start
    value. The average objectives ignore time limits. A state that the policy never reaches, and
    from which the objective does not exist, has the value NaN.
    """
    check_objective(objective, gamma)
    problem = _Problem(env, env_kwargs, max_episode_steps)
    probs = problem.table(policy, deterministic)
    if objective == "average-reward":
        solution = _average_reward(problem, probs)
    elif objective == "average-value":
        solution = _average_value(problem, probs, gamma)
    else:
        solution = _start_value(problem, probs, gamma)
    if not isinstance(policy, Policy):
        return solution
    # Each state's weights sum to zero, which leaves only the logits' own gradients.
    mdp = problem.mdp
    states, actions = np.nonzero(probs)
    weights = solution.logit_gradient[states, actions]
    unit = np.abs(weights).max() or 1.0  # keeps the weights within float32's range
    mask = None if mdp.action_masks is None else mdp.action_masks[states]
    gradient = policy.grad_log_prob(mdp.observations[states], actions, weights / unit, mask=mask)
    return replace(solution, gradient=unit * gradient.astype(np.float64))


def stationary_distribution(
    policy: Policy | Any,
    env: EnvLike,
    *,
    deterministic: bool = False,
    max_episode_steps: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
) -> Doubles:
    """The long-run share of time in each state. When an episode ends, the next one starts."""
    problem = _Problem(env, env_kwargs, max_episode_steps)
    probs = problem.table(policy, deterministic)
    if not problem.horizon:
        return _stationary(problem, problem.moves(probs), _mean(probs, problem.ending))
    visits = _with_time_limit(problem, probs, 1.0).visits
    return np.asarray(visits / visits.sum())


def _best_start_value(problem: _Problem, gamma: float) -> float:
    if problem.horizon:
        problem.check_horizon()
        v = np.zeros(problem.shape[0])
        for _ in range(problem.horizon):
            v = problem.best(problem.back_up(v, gamma))
        return float(_mean(problem.mdp.start, v))
    # Policy iteration. Moving only on a strict gain never enters a loop that pays nothing.
    probs = problem.uniform
    while True:
        try:
            now = _without_time_limit(problem, probs, gamma)
        except NoExactAnswer:
            raise NoExactAnswer(
                f"{problem.mdp.name} has a dead end or a loop that pays for ever; give "
                "max_episode_steps, a gamma below 1 or an average objective"
            ) from None
        size = np.abs(now.v) + np.abs(problem.rewards).max()
        better = problem.best(now.q) > now.v + 1e-12 * size
        if not better.any():
            return now.J
        probs = np.where(better[:, None], problem.greedy(now.q), probs)


def _best_average_reward(problem: _Problem) -> float:
    """Relative value iteration, in half steps so that periodic chains settle too."""
    reached = _require_continuing(problem, problem.uniform)
    tolerance = 1e-10 * np.abs(problem.rewards).max()
    v = np.zeros(problem.shape[0])
    for _ in range(_MAX_SWEEPS):
        gains = (problem.best(problem.back_up(v, 1)) - v)[reached]
        if np.ptp(gains) <= tolerance:  # the optimum lies between the least and the greatest
            return float(gains.mean())
        v[reached] += (gains - gains[0]) / 2
    raise NoExactAnswer(
        f"the best average reward of {problem.mdp.name} still differs between states after "
        f"{_MAX_SWEEPS} sweeps; some states may be out of others' reach"
    )


def optimum(
    env: EnvLike,
    *,
    objective: Objective = "start-value",
    gamma: float = 1.0,
    max_episode_steps: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
) -> float:
    """The best J of any policy that sees the state and, under a time limit, the clock.

    With aliasing or a time limit it is an upper bound for policies that see only observations.
    With neither a time limit nor a discount, it is the best of the policies that terminate.
    """
    check_objective(objective, gamma)
    problem = _Problem(env, env_kwargs, max_episode_steps)
    if not objective.startswith("average"):
        return _best_start_value(problem, gamma)
    return _best_average_reward(problem) / (1 - gamma if objective == "average-value" else 1)
