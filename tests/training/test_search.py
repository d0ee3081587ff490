"""Gradient-free search: a population's scores, selection, and what it finds."""

import gymnasium
import numpy as np
import pytest
from tabular_cases import random_arrays

import pgcore
from pgcore import Genetic, HillClimbing, TabularMDP, exact

MDP = TabularMDP(**random_arrays(3, actions=3))
both = pytest.mark.parametrize("search", [HillClimbing, Genetic])


@pytest.mark.parametrize("deterministic", [False, True])
def test_each_member_is_scored_by_its_own_return(deterministic):
    goal = {"gamma": 0.8, "deterministic": deterministic}
    config = Genetic(population=7, episodes=10_001, mutation_std=2, **goal)
    trainer = pgcore.Trainer(MDP, config, threads=1)
    assert trainer.step()["episodes"] == 7 * 10_001
    values = []
    for member in trainer.method._members:
        trainer.policy.parameters = member
        values.append(exact.solve(trainer.policy, MDP, **goal).J)
    assert np.ptp(values) > 0.5
    np.testing.assert_allclose(trainer.method._scores, values, atol=0.08)


@both
@pytest.mark.parametrize("population", [2, 1100])
def test_without_noise_the_best_is_kept(search, population):
    arms = {"arms": 50, "reward_std": 0}
    config = search(population=population, episodes=1, deterministic=True, env_kwargs=arms)
    trainer = pgcore.Trainer("Bandit-v0", config, threads=1)
    scores = []
    for _ in range(12):
        scores.append(trainer.step()["best_score"])
        value = exact.solve(trainer.policy, trainer.source, deterministic=True).J
        assert scores[-1] == pytest.approx(value)
    assert scores == sorted(scores)


@pytest.mark.parametrize("crossover", [0, 1])
def test_crossover_mixes_the_parents_weights(crossover):
    config = Genetic(population=40, elite_fraction=0.05, crossover=crossover, mutation_std=1e-6)
    method = pgcore.Trainer(MDP, config, threads=1).method
    method.policy.parameters = np.zeros(12)
    method.set_state({"parents": np.array([[0] * 12, [1] * 12])})
    method.collect(iteration=1)
    shares = method._members.round().mean(axis=1)
    assert {0, 1} <= set(shares)
    assert np.any((shares > 0) & (shares < 1)) == crossover


@both
def test_search_finds_the_optimum(search):
    config = search(steps=3_000_000, episodes=256, gamma=0.8, mutation_std=1)
    policy = pgcore.train(MDP, config=config, threads=1).policy
    value = exact.solve(policy, MDP, gamma=0.8).J
    assert value > 0.95 * exact.optimum(MDP, gamma=0.8)


@both
def test_the_thread_count_changes_nothing(search):
    config = search(steps=20_000, population=13, episodes=5, hidden=(4,), normalize_obs=True)
    one, three = (pgcore.train("CartPole-v1", config=config, threads=n) for n in (1, 3))
    np.testing.assert_array_equal(one.policy.parameters, three.policy.parameters)


def test_search_runs_on_a_python_environment():
    def lake():
        return gymnasium.make("FrozenLake-v1", desc=["SF", "HG"], is_slippery=False)

    config = Genetic(steps=2000, episodes=2, deterministic=True, max_episode_steps=5)
    policy = pgcore.train(lake, config=config, threads=1).policy
    assert policy.act([0, 1], deterministic=True).tolist() == [2, 1]
