"""Exact values and gradients on tabular problems, by linear algebra and dynamic programming."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pgcore._base.checks import switch
from pgcore.analysis.chain import Chain, components, reachable
from pgcore.config import Objective
from pgcore.envs import EnvLike, borrowed
from pgcore.envs.builtin.tabular import Doubles, Flags, TabularMDP, distributions
from pgcore.envs.source import Source, TimeLimit
from pgcore.model.policy import Policy
from pgcore.sampling.evaluation import check_objective

__all__ = ["NoExactAnswer", "Solution", "optimum", "solve", "stationary_distribution"]

MAX_STATES = 2048
MAX_TIME_LIMIT = 20_000
_MAX_SWEEPS = 100_000
_SWEEPS_PER_POLICY = 16
_ROUNDING = 1e-13  # of the sizes of a sum's terms
_REMEDY = "give max_episode_steps, a gamma below 1 or an average objective"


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
    mdp = source.original
    if not isinstance(mdp, TabularMDP):
        raise NoExactAnswer(f"{mdp.name} is not a TabularMDP")
    return mdp


class _Problem:
    """A table with its time limit, and the sums over its outcomes."""

    def __init__(
        self, env: EnvLike, env_kwargs: Mapping[str, Any] | None, max_episode_steps: int | None
    ) -> None:
        with borrowed(env, env_kwargs) as source:
            self.horizon = TimeLimit(source, max_episode_steps, whole_episodes=False).steps
            mdp = table_of(source)
        if mdp.num_states > MAX_STATES:
            raise NoExactAnswer(
                f"{mdp.name} has {mdp.num_states} states; the exact solver's limit is {MAX_STATES}"
            )
        self.mdp = mdp
        self.shape = mdp.num_states, mdp.num_actions
        self.legal = np.ones(self.shape, bool) if mdp.action_masks is None else mdp.action_masks
        pairs, chances, after, rewards, ends = mdp.outcomes
        self.rewards = _sums(pairs, chances * rewards, self.shape)
        # A fair bet must come to exactly 0, or a loop of them would seem to pay.
        stakes = _sums(pairs, chances * np.abs(rewards), self.shape)
        self.rewards[np.abs(self.rewards) <= _ROUNDING * stakes] = 0
        self.ending = _sums(pairs, chances * ends, self.shape)
        self._pairs, self._chances, self._after = pairs[~ends], chances[~ends], after[~ends]

    def table(self, policy: Any, deterministic: bool) -> Doubles:
        """pi(a | s) for every state."""
        mdp, deterministic = self.mdp, switch("deterministic", deterministic)
        if isinstance(policy, Policy):
            policy.codec.require_same(mdp.codec)
            if deterministic:
                chosen = policy.act(mdp.observations, True, mask=self.legal)
                return self._always(chosen)
            probs = policy.probs(mdp.observations, mask=self.legal).astype(np.float64)
            return np.asarray(probs / probs.sum(axis=1, keepdims=True))
        probs = distributions("policy", policy, self.shape)
        if probs[~self.legal].any():
            raise ValueError("the policy gives probability to a masked action")
        return self.greedy(probs) if deterministic else probs

    def greedy(self, q: Doubles) -> Doubles:
        return self._always(np.where(self.legal, q, -np.inf).argmax(axis=1))

    def _always(self, actions: Any) -> Doubles:
        return np.asarray(np.equal.outer(actions, np.arange(self.shape[1])), np.float64)

    def ahead(self, v: Doubles | Flags) -> Doubles:
        """The mean of v at the next state, for each state and action. An ending counts as 0."""
        return _sums(self._pairs, self._chances * v[self._after], self.shape)

    def back_up(self, v: Doubles, gamma: float) -> Doubles:
        """q from the next step's v."""
        return self.rewards + gamma * self.ahead(v)

    def advance(self, taken: Doubles) -> Doubles:
        """The next step's P(s) from this one's P(s, a)."""
        return _sums(self._after, taken.ravel()[self._pairs] * self._chances, self.shape[:1])

    def moves(self, probs: Doubles | Flags) -> Doubles:
        """P(s' and no ending | s)."""
        states, actions = self.shape
        cells = self._pairs // actions * states + self._after
        return _sums(cells, probs.ravel()[self._pairs] * self._chances, (states, states))

    def reached(self, probs: Doubles | Flags) -> Flags:
        return reachable(self.moves(probs), self.mdp.start > 0)

    def closed(self, allowed: Flags, stops: Flags | bool = False) -> Flags:
        """The allowed actions after which a policy can always take another, stop or end."""
        while True:
            stuck = np.asarray(~(allowed.any(axis=1) | stops))
            risky = allowed & (self.ahead(stuck) > 0)
            if not risky.any():
                return allowed
            allowed = allowed & ~risky

    def endless(self, allowed: Flags) -> Flags:
        """The allowed actions that a policy can keep to for ever."""
        return self.closed(allowed & (self.ending == 0))

    def within(self, labels: Any) -> Flags:
        """The actions that surely lead to a state with the same label."""
        crosses = labels[self._pairs // self.shape[1]] != labels[self._after]
        return np.asarray(_sums(self._pairs, crosses, self.shape) == 0)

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


def _best(q: Doubles, allowed: Flags) -> Doubles:
    return np.asarray(np.where(allowed, q, -np.inf).max(axis=1))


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
            f"{_REMEDY}"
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


def _terminates(problem: _Problem) -> NoExactAnswer:
    return NoExactAnswer(
        f"the average objectives are for continuing tasks, but {problem.mdp.name} terminates"
    )


def _average_reward(problem: _Problem, probs: Doubles) -> Solution:
    if _mean(probs, problem.ending)[problem.reached(probs)].any():
        raise _terminates(problem)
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
    mask = problem.legal[states]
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


def _way_out(
    problem: _Problem, allowed: Flags, stops: Flags, gamma: float
) -> tuple[Flags, Doubles]:
    """The allowed actions that risk no dead end, and a policy of them that surely ends or stops.

    Its row is empty where it stops, and where there is no such action.
    """
    exits = 1 - gamma + gamma * problem.ending
    while True:
        allowed = problem.closed(allowed, stops)
        probs, safe = np.zeros(problem.shape), stops.copy()
        while (progress := (allowed & ~safe[:, None]) * (exits + problem.ahead(safe))).any():
            # Likely steps first: a row of long shots could take too long for float64 to count.
            joining = progress.max(axis=1) > progress.max() / 2
            probs[joining] = problem.greedy(progress)[joining]
            safe |= joining
        if not allowed[~safe].any():
            return allowed, probs
        allowed = allowed & safe[:, None]


def _best_totals(
    problem: _Problem, allowed: Flags, rewards: Doubles, prizes: Doubles, gamma: float = 1.0
) -> Doubles:
    """Each state's best total among the policies that surely end or stop, or -inf if none does.

    Stopping pays the state's prize, which is -inf where it is not on offer. This is policy
    iteration. It changes an action only for a strict gain, so any loop that it closes pays.
    """
    stops = np.isfinite(prizes)
    allowed, probs = _way_out(problem, allowed, stops, gamma)
    safe, prizes = stops | allowed.any(axis=1), np.where(stops, prizes, 0)
    while True:
        stopped = ~probs.any(axis=1)
        exits = np.where(stopped, 1, 1 - gamma + gamma * _mean(probs, problem.ending))
        chain = Chain(gamma * problem.moves(probs), exits)
        if chain.traps.any():
            raise NoExactAnswer(
                f"{problem.mdp.name} has no optimum: a loop through state {chain.traps.argmax()} "
                f"pays for ever; {_REMEDY}"
            )
        paid = np.where(stopped, prizes, _mean(probs, rewards))
        # Each value has its own error bound, so that a huge penalty elsewhere hides no gain.
        v, v_error = chain.values(paid), chain.values(_ROUNDING * np.abs(paid))
        for sweep in range(_SWEEPS_PER_POLICY):  # far cheaper than a new chain
            q = rewards + gamma * problem.ahead(v)
            q_error = _ROUNDING * np.abs(rewards) + gamma * problem.ahead(v_error)
            assured = np.where(allowed, q - q_error, -np.inf)
            better = assured.max(axis=1) > v + v_error
            if not better.any():
                if sweep == 0:
                    return np.where(safe, v, -np.inf)
                break
            probs[better] = problem.greedy(assured)[better]
            v[better], v_error[better] = _mean(probs, q)[better], _mean(probs, q_error)[better]


def _best_start_value(problem: _Problem, gamma: float) -> float:
    start, rewards = problem.mdp.start, problem.rewards
    if problem.horizon:
        problem.check_horizon()
        v = np.zeros(len(start))
        for _ in range(problem.horizon):
            v = _best(problem.back_up(v, gamma), problem.legal)
        return float(_mean(start, v))
    allowed = problem.legal & problem.reached(problem.legal)[:, None]
    prizes = np.full(len(start), -np.inf)
    if gamma == 1:
        loops = problem.endless(allowed)
        if (rewards[loops] > 0).any():
            # Free to stop anywhere, the search meets even the paying loops that have no way out.
            _best_totals(problem, loops, rewards, np.zeros(len(start)))
        prizes[problem.endless(loops & (rewards == 0)).any(axis=1)] = 0  # as good as an ending
    best = float(_mean(start, _best_totals(problem, allowed, rewards, prizes, gamma)))
    if best == -np.inf:
        raise NoExactAnswer(
            f"{problem.mdp.name} has no optimum: every policy risks a dead end, where rewards "
            f"never cease; {_REMEDY}"
        )
    return best


def _best_rates(problem: _Problem, allowed: Flags) -> Doubles:
    """The best reward per step of staying around each state, or -inf where no policy can stay."""
    # Split the states into sets that a policy can both stay in and get all around.
    while True:
        sets = components(problem.moves(allowed))
        staying = allowed & problem.within(sets)
        if (staying == allowed).all():
            break
        allowed = problem.closed(staying)
    states = np.flatnonzero(allowed.any(axis=1))
    states = states[sets[states].argsort()]
    _, firsts, sets = np.unique(sets[states], return_index=True, return_inverse=True)
    # Relative value iteration in each set, in half steps so that periodic chains settle too.
    v, rates = np.zeros(len(allowed)), np.full(len(allowed), -np.inf)
    for _ in range(_MAX_SWEEPS):
        gains = (_best(problem.back_up(v, 1), allowed) - v)[states]
        # A set's best rate lies between its least gain and its greatest.
        low, high = np.minimum.reduceat(gains, firsts), np.maximum.reduceat(gains, firsts)
        sizes = np.maximum.reduceat(np.abs(v[states]), firsts)
        if (high - low <= 1e-10 * np.abs(high) + _ROUNDING * sizes).all():
            rates[states] = ((low + high) / 2)[sets]
            return rates
        v[states] += (gains - gains[firsts][sets]) / 2
    raise NoExactAnswer(
        f"the best average reward of {problem.mdp.name} has not settled after {_MAX_SWEEPS} "
        "sweeps; its states take too long to reach one another"
    )


def _best_average_reward(problem: _Problem) -> float:
    """Only the set of states where a policy settles counts, so each set's rate is a prize."""
    start = problem.mdp.start
    allowed = problem.endless(problem.legal)
    if start[~allowed.any(axis=1)].any():
        raise _terminates(problem)
    allowed &= problem.reached(allowed)[:, None]
    rates = _best_rates(problem, allowed)
    return float(_mean(start, _best_totals(problem, allowed, np.zeros(problem.shape), rates)))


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
    With neither a time limit nor a discount, it is the best of the policies whose rewards surely
    cease, and there is none if a loop within reach pays for ever. For the average objectives, it
    is the best of the policies that never terminate.
    """
    check_objective(objective, gamma)
    if objective.startswith("average") and max_episode_steps is not None:
        raise ValueError(f"{objective} is a long-run objective: leave max_episode_steps out")
    problem = _Problem(env, env_kwargs, max_episode_steps)
    if not objective.startswith("average"):
        return _best_start_value(problem, gamma)
    return _best_average_reward(problem) / (1 - gamma if objective == "average-value" else 1)
