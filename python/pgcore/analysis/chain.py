"""The linear equations of a Markov chain, solved to full precision."""

import numpy as np
from numpy.typing import NDArray

from pgcore.envs.builtin.tabular import Doubles, Flags


def reachable(moves: Doubles | Flags, sources: Flags) -> Flags:
    """The states that can follow `sources`, and those themselves."""
    reached, frontier = sources.copy(), sources
    while frontier.any():
        frontier = moves[frontier].any(axis=0) & ~reached
        reached |= frontier
    return reached


def components(moves: Doubles) -> NDArray[np.intp]:
    """A label for each state, shared by those that can follow each other (Kosaraju's method)."""
    edges, unseen = moves > 0, np.ones(len(moves), bool)
    path: list[int] = []
    finished: list[int] = []
    while len(finished) < len(moves):
        onward = edges[path[-1]] & unseen if path else unseen
        if onward.any():
            path.append(int(onward.argmax()))
            unseen[path[-1]] = False
        else:
            finished.append(path.pop())
    labels = np.full(len(moves), -1, np.intp)
    for state in reversed(finished):
        if labels[state] < 0:
            members = reachable(edges.T, np.arange(len(moves)) == state)
            labels[members] = state
            edges[members] = False
    return labels


class Chain:
    """Factors I - moves, where a step from s ends the chain with probability exits[s].

    This is the elimination of Grassmann, Taksar and Heyman. Each pivot is a sum of probabilities,
    never a difference, so a policy that leaves a state once in 1e30 steps is still solved
    accurately, and a pivot is zero only where the chain can never end. It uses no BLAS, whose
    rounding depends on its thread count.
    """

    def __init__(self, moves: Doubles, exits: Doubles) -> None:
        self._factors = factors = moves.copy()
        exits = exits.copy()
        self._pivots = np.full(len(exits), np.inf)
        self.traps = np.zeros(len(exits), bool)
        """One state of each set that the chain never leaves. The solvers treat it as an end."""
        for k in reversed(range(len(exits))):
            pivot = exits[k] + factors[k, :k].sum()
            rows = np.flatnonzero(factors[:k, k])
            if pivot < 1e-200:  # the steps spent here would soon overflow
                self.traps[k] = True
                exits[rows] += factors[rows, k]
                continue
            self._pivots[k] = pivot
            shares = factors[rows, k] / pivot
            factors[rows, :k] += shares[:, None] * factors[k, :k]
            exits[rows] += shares * exits[k]

    def values(self, rewards: Doubles) -> Doubles:
        """The v with v = rewards + moves v."""
        return self._solve(self._factors, rewards)

    def visits(self, start: Doubles) -> Doubles:
        """The d with d = start + d moves."""
        return self._solve(self._factors.T, start)

    def _solve(self, factors: Doubles, known: Doubles) -> Doubles:
        x = known.copy()
        for k in reversed(range(len(x))):
            x[:k] += factors[:k, k] * (x[k] / self._pivots[k])
        for k in range(len(x)):
            x[k] = (x[k] + (factors[k, :k] * x[:k]).sum()) / self._pivots[k]
        return x
