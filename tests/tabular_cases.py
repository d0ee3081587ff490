"""Small random problems and policies for the tests of the theory."""

import numpy as np

import pgcore


def random_arrays(seed, states=4, actions=2, episodic=True):
    """Arguments for a TabularMDP whose last state, if it is episodic, is terminal."""
    rng = np.random.default_rng(seed)
    start = rng.dirichlet(np.ones(states - episodic))
    return {
        "transitions": rng.dirichlet(np.ones(states), (states, actions)),
        "rewards": rng.normal(0.5, 1, (states, actions)),
        "start": np.append(start, [0] * episodic),
        "terminal": [states - 1] * episodic,
    }


def random_policy(env, seed=0, hidden=(), spread=0.5, **settings):
    policy = pgcore.Policy.for_env(env, hidden=hidden, threads=1, **settings)
    policy.parameters = np.random.default_rng(seed).normal(0, spread, len(policy.parameters))
    return policy


def corridor_table(p):
    return np.tile([1 - p, p], (4, 1))
