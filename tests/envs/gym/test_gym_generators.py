"""Environments that draw from `np.random` and `random`."""

# ruff: noqa: NPY002

import random
from contextlib import closing, nullcontext

import numpy as np
import pytest
from gym_envs import Counter, make_policy, make_trainer
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

import pgcore
from pgcore.envs.gym.generators import Generators


class Steps(Counter):
    def observe(self):
        return np.float32([np.random.normal(), random.random()])

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, self.pay(), *rest

    def pay(self):
        return np.random.random()


class StepsWithPython(Steps):
    def pay(self):
        return random.random()


class Constructs(Steps):
    def __init__(self):
        super().__init__()
        self.prize = np.random.random()

    def pay(self):
        return self.prize


class ConstructsWithPython(Constructs):
    def __init__(self):
        Counter.__init__(self)
        self.prize = random.random()


def returns(cls, route, seed):
    def evaluate(env, **settings):
        return pgcore.evaluate(make_policy(), env, 3, seed=seed, **settings).returns.tolist()

    if route == "rollout":
        return pgcore.rollout(make_policy(), cls, episodes=3, seed=seed).episode_returns.tolist()
    if route == "vector factory":
        return evaluate(lambda: SyncVectorEnv([cls] * 3))
    if route == "make_vec":
        return evaluate(pgcore.make_vec(cls, 3, seed=seed))
    if route == "own workers":
        with closing(AsyncVectorEnv([cls] * 3)) as envs:
            return evaluate(envs)
    return evaluate(cls, async_envs=route == "workers")


@pytest.mark.parametrize(
    ("cls", "route"),
    [
        *(
            (cls, route)
            for cls in (Steps, StepsWithPython, Constructs, ConstructsWithPython)
            for route in ("factory", "rollout", "vector factory", "make_vec", "workers")
        ),
        (Steps, "own workers"),
    ],
)
def test_streams_are_distinct_and_follow_the_seed(cls, route):
    first, other = returns(cls, route, 1), returns(cls, route, 2)
    np.random.random(), random.random()
    assert returns(cls, route, 1) == first
    assert len({*first, *other}) == 6


@pytest.mark.parametrize("async_envs", [False, True])
def test_neither_evaluating_nor_the_callers_draws_change_training(async_envs):
    def run(*callbacks):
        trainer = make_trainer(Constructs, num_envs=2, async_envs=async_envs)
        return trainer.train(96, callbacks=callbacks).policy.parameters.tolist()

    def disturb(trainer, metrics):
        pgcore.evaluate(trainer.policy, Constructs, 2)
        np.random.random(), random.random()

    assert run() == run(disturb)


def test_an_environment_at_the_address_of_a_discarded_one_does_not_disturb_training():
    made = []

    def make():
        made.append(Constructs())
        return made[-1]

    def run(*callbacks):
        made.clear()
        return make_trainer(make, num_envs=2).train(96, callbacks=callbacks).policy.parameters

    def use_the_discarded(trainer, metrics):
        for env in made[:-2]:
            pgcore.evaluate(trainer.policy, env, 1)

    np.testing.assert_array_equal(run(use_the_discarded), run())


def test_later_rollouts_carry_the_stream_on():
    envs = SyncVectorEnv([lambda: Steps(0)])
    obs = [pgcore.rollout(make_policy(), envs, 4, seed=seed).obs for seed in (0, None, None)]
    assert len(np.unique(obs)) == np.size(obs)


def callers_draws(between):
    np.random.seed(5)
    random.seed(5)
    np.random.normal(), random.gauss()  # each keeps a spare normal number
    between()
    return np.random.normal(size=3).tolist(), random.gauss(), random.random()


@pytest.mark.parametrize("fails_in", [None, "__init__", "reset", "step"])
def test_the_callers_generators_are_left_as_they_were(fails_in):
    def fail(*args, **kwargs):
        np.random.seed(0)
        raise ZeroDivisionError(random.random())

    cls = type("Failing", (Constructs,), {fails_in: fail} if fails_in else {})

    def use():
        with pytest.raises(ZeroDivisionError) if fails_in else nullcontext():
            pgcore.evaluate(make_trainer(cls).train(1).policy, cls, 1)

    assert callers_draws(use) == callers_draws(lambda: None)


def test_the_rollouts_of_two_threads_may_end_in_either_order():
    def overlap():
        first, second = Generators(1), Generators(2)
        first.__enter__()
        second.__enter__()
        first.__exit__()
        second.__exit__()

    assert callers_draws(overlap) == callers_draws(lambda: None)
