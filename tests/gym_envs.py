"""Small Python environments whose right answers are known."""

from contextlib import closing

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import pgcore

MODES = list(AutoresetMode)
ROUTES = ["factory", *MODES]


class Counter(gymnasium.Env):
    """Observes (steps so far, `length`), and pays 1 a step. It never ends if `length` is 0."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=3, terminates=True, truncates=False):
        self.length, self.terminates, self.truncates = length, terminates, truncates
        self.steps = self.closes = 0
        self.seeds, self.actions = [], []

    def observe(self):
        return np.array([self.age, self.length], np.float32)

    def info(self):
        return {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seeds.append(seed)
        self.age = 0
        return self.observe(), self.info()

    def step(self, action):
        self.actions.append(action)
        self.steps += 1
        self.age += 1
        ends = self.age == self.length
        return self.observe(), 1.0, ends and self.terminates, ends and self.truncates, self.info()

    def close(self):
        self.closes += 1


def as_route(route, envs):
    """The environments behind a factory, or as a vector environment with that autoreset mode."""
    remaining = iter(envs)
    if route == "factory":
        return lambda: next(remaining)
    return SyncVectorEnv([lambda: next(remaining)] * len(envs), autoreset_mode=route)


def collect(route, make, num_envs=2, **settings):
    """A seeded batch. Besides ROUTES, `route` may be "workers" or "make_vec"."""
    policy = make_policy(make())
    if route == "make_vec":
        return pgcore.rollout(policy, pgcore.make_vec(make, num_envs), seed=0, **settings)
    if route in MODES:
        make = as_route(route, [make() for _ in range(num_envs)])
    with closing(pgcore.envs.resolve(make, async_envs=route == "workers")) as source:
        return pgcore.rollout(policy, source, num_envs=num_envs, seed=0, **settings)


def make_policy(env=Counter, **settings):
    return pgcore.Policy(env.observation_space, env.action_space, seed=0, threads=1, **settings)


def make_trainer(env, seed=0, advantage_fn=None, threads=1, **settings):
    config = pgcore.PPO(**{"num_steps": 16, "epochs": 1, "hidden": (8,)} | settings)
    return pgcore.Trainer(env, config, seed=seed, threads=threads, advantage_fn=advantage_fn)
