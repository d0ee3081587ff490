"""TRPO's Fisher products, natural gradient and line search, against plain NumPy."""

import numpy as np
import pytest
from tabular_cases import random_arrays, random_policy

import pgcore
from pgcore import TRPO, TabularMDP, exact
from pgcore.training.methods.trust_region import conjugate_gradients

MDP = TabularMDP(**random_arrays(3, actions=3))


def start(env, hidden=(), **settings):
    config = TRPO(num_envs=4, num_steps=16, normalize_obs=False, **settings)
    return pgcore.Trainer(env, config, init=random_policy(env, hidden=hidden), threads=1)


def last_obs(trainer):
    rows = trainer.method.collector.batch()["obs"]
    return trainer.policy.codec.obs.decode(rows.reshape(-1, rows.shape[-1]))


def weighted_actions(policy, obs):
    """Actions and weights that give exact expectations of low-order polynomials."""
    if policy.codec.actions.categories:
        return enumerate(policy.probs(obs))
    nodes, weights = np.polynomial.hermite_e.hermegauss(4)
    mean, std = policy.act(obs, True), 2 * np.exp(policy.parameters[-1])  # Pendulum's bound is 2
    assert abs(mean) < 2, "the mean was clipped"
    return [(mean + std * x, w) for x, w in zip(nodes, weights / weights.sum(), strict=True)]


def fisher_matrix(policy, observations):
    total = 0
    for obs in observations:
        for action, weight in weighted_actions(policy, obs):
            score = policy.grad_log_prob(obs, action).astype(float)
            total += weight * np.outer(score, score)
    return total / len(observations)


def test_conjugate_gradients_solve_a_linear_system():
    rng = np.random.default_rng(0)
    root, b = rng.normal(size=(6, 6)), rng.normal(size=6)
    matrix = root @ root.T + np.eye(6)
    solved = conjugate_gradients(lambda x: matrix @ x, b, 20)
    np.testing.assert_allclose(solved, np.linalg.solve(matrix, b), atol=1e-4)
    assert not conjugate_gradients(lambda x: matrix @ x, 0 * b, 20).any()


@pytest.mark.parametrize(
    ("env", "hidden", "activation"),
    [
        (MDP, (), "tanh"),
        (MDP, (5,), "relu"),
        ("Acrobot-v1", (7, 5), "tanh"),
        ("Pendulum-v1", (5,), "tanh"),
    ],
)
def test_the_fisher_product_is_that_of_the_scores_covariance(env, hidden, activation):
    policy = random_policy(env, hidden=hidden, spread=0.2, activation=activation)
    trainer = pgcore.Trainer(env, TRPO(num_envs=3, num_steps=25), init=policy, threads=1)
    trainer.method.collect()
    trainer.method.estimate(learn=False)
    vector = np.random.default_rng(1).normal(size=len(policy.parameters)).astype(np.float32)
    expected = fisher_matrix(policy, last_obs(trainer)) @ vector
    found = trainer.method.learner.fisher_product(vector)
    np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())


def test_a_step_follows_the_natural_gradient():
    trainer, twin = (start(MDP, cg_damping=0.01, cg_iterations=30) for _ in range(2))
    twin.method.collect()
    twin.method.estimate(learn=True)
    gradient = twin.method.learner.gradient()
    fisher = fisher_matrix(twin.policy, last_obs(twin)) + 0.01 * np.eye(len(gradient))
    natural = np.linalg.solve(fisher, gradient)
    size = trainer.step()["step_share"] * np.sqrt(2 * 0.01 / (natural @ fisher @ natural))
    assert size > 0
    step = trainer.policy.parameters - twin.policy.parameters
    np.testing.assert_allclose(step, size * natural, atol=1e-3)


@pytest.mark.parametrize("max_kl", [0.001, 0.5])
def test_every_step_stays_in_the_trust_region(max_kl):
    trainer = start("CartPole-v1", hidden=(8,), max_kl=max_kl, cg_damping=1e-3)
    before = pgcore.Policy.for_env("CartPole-v1", hidden=(8,), threads=1)
    shares = []
    for _ in range(20):
        before.parameters = trainer.policy.parameters
        metrics = trainer.step()
        old, new = before.probs(last_obs(trainer)), trainer.policy.probs(last_obs(trainer))
        kl = (old * np.log((old + 1e-30) / (new + 1e-30))).sum(axis=1).mean()
        assert metrics["kl"] == pytest.approx(kl, rel=0.01, abs=1e-6)
        assert metrics["kl"] <= max_kl
        shares.append(metrics["step_share"])
    assert 0 < np.mean(shares) < 1, "the line search never shortened a step, or took none"


def test_no_gradient_means_no_step():
    trainer = start(TabularMDP(**random_arrays(0) | {"rewards": np.zeros((4, 2))}))
    before = trainer.policy.parameters
    assert trainer.step()["step_share"] == 0
    np.testing.assert_array_equal(trainer.policy.parameters, before)


def test_trpo_finds_the_optimum():
    config = TRPO(steps=200_000, hidden=(), gamma=0.9, cg_damping=1e-3, lr=0.01)
    policy = pgcore.train(MDP, config=config, threads=1).policy
    value = exact.solve(policy, MDP, gamma=0.9).J
    assert value > 0.98 * exact.optimum(MDP, gamma=0.9)
