"""Answers known from closed forms and from Sutton and Barto (2018), and the presets' results."""

import itertools

import gymnasium
import numpy as np
import pytest
from tabular_cases import corridor_table

import pgcore
from pgcore import exact
from pgcore.presets import presets_for

CORRIDOR, GRID, SERVERS = "ShortCorridor-v0", "AliasedGridworld-v0", "AccessControl-v0"
BEST_P = 2 - 2**0.5


def trained(env_id, algo, **settings):
    return pgcore.train(env_id, algo, seed=1000, threads=1, **settings).policy


def presets(*env_ids, slow=()):
    def is_slow(env_id, algo):
        return env_id in slow or (algo == "ppo" and env_id in (CORRIDOR, SERVERS, "FrozenLake-v1"))

    return [
        pytest.param(env_id, algo, marks=[pytest.mark.slow] * is_slow(env_id, algo))
        for env_id in (*env_ids, *slow)
        for algo in presets_for(env_id)
    ]


@pytest.mark.parametrize(("p", "value"), [(BEST_P, -11.657), (0.95, -44.211), (0.05, -82.105)])
def test_corridor_values(p, value):
    found = exact.solve(corridor_table(p), CORRIDOR).J
    assert found == pytest.approx(value, abs=1e-3)


def test_corridor_gradients():
    def slope(p):
        policy = pgcore.Policy.for_env(CORRIDOR, hidden=(), init_probs=(1 - p, p))
        return exact.solve(policy, CORRIDOR).gradient[1]

    assert slope(0.5) == pytest.approx(2.0)
    assert slope(BEST_P) == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize(
    ("estimates", "tolerance"), [(4000, 0.15), pytest.param(40_000, 0.05, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(
    ("estimator", "variance"),
    [
        ({"returns": "total", "baseline": "none"}, 1959),
        ({"baseline": "none"}, 733),
        ({"baseline": "value", "values": "exact"}, 295),
    ],
)
def test_corridor_variances(estimator, variance, estimates, tolerance):
    # The baseline is the true state's v, so the states are told apart and their logits summed.
    result = pgcore.measure_estimator(
        CORRIDOR,
        env_kwargs={"aliased": False},
        episodes=64,
        estimates=estimates,
        threads=1,
        **estimator,
    )
    right = result.estimates[:, 1::2].sum(axis=1, dtype=float)
    assert right.mean() == pytest.approx(2, abs=4 * right.std() / estimates**0.5)
    assert 64 * right.var() == pytest.approx(variance, rel=tolerance)


def best_deterministic(env_id, observations, **goal):
    mdp = pgcore.envs.resolve(env_id)
    actions = mdp.num_actions
    choices = itertools.product(range(actions), repeat=max(observations) + 1)
    tables = (np.eye(actions)[np.array(choice)[observations]] for choice in choices)
    return max(exact.solve(table, mdp, **goal).J for table in tables)


@pytest.mark.parametrize(("env_id", "algo"), presets(CORRIDOR))
def test_the_corridor_is_learned(env_id, algo):
    policy = trained(env_id, algo)
    assert policy.probs(0)[1] == pytest.approx(BEST_P, abs=0.02)
    value = exact.solve(policy, env_id).J
    assert value == pytest.approx(-11.657, rel=0.01)
    assert best_deterministic(env_id, [0] * 4, max_episode_steps=100) == -100


@pytest.mark.parametrize(("env_id", "algo"), presets(GRID))
def test_a_coin_flip_beats_every_deterministic_policy_in_the_gridworld(env_id, algo):
    policy = trained(env_id, algo)
    np.testing.assert_allclose(policy.probs(1), [0, 0.5, 0, 0.5], atol=0.05)
    # Always east: three cells reach the prize, in 3, 2 and 1 steps, and two never do.
    rival = best_deterministic(env_id, [0, 1, 2, 1, 3, 0], gamma=0.9)
    assert rival == pytest.approx((0.81 + 0.9 + 1) / 5)
    alike = 0.45 / (1 - 0.45 * 0.9)
    value = exact.solve(policy, env_id, gamma=0.9).J
    assert value == pytest.approx((1 + 2 * alike + 2 * 0.9 * alike) / 5, rel=0.01)


def test_optima():
    assert exact.optimum(SERVERS, objective="average-reward") == pytest.approx(2.7476, abs=1e-4)
    assert exact.optimum("FrozenLake-v1") == pytest.approx(0.74, abs=0.005)
    assert exact.optimum("Taxi-v4") == pytest.approx(7.93)
    assert exact.optimum("CliffWalking-v1") == pytest.approx(-13)


@pytest.mark.parametrize(("env_id", "algo"), presets(SERVERS))
def test_access_control_is_learned(env_id, algo):
    value = exact.solve(trained(env_id, algo), env_id, objective="average-reward").J
    assert value == pytest.approx(2.7476, rel=0.01)


THRESHOLDS = {
    "FrozenLake-v1": 0.7,
    "CliffWalking-v1": -13,
    "FrozenLake8x8-v1": 0.85,
    "Taxi-v4": 7.9,
}


@pytest.mark.parametrize(
    ("env_id", "algo"),
    presets("FrozenLake-v1", "CliffWalking-v1", slow=("FrozenLake8x8-v1", "Taxi-v4")),
)
def test_toy_text_is_learned(env_id, algo):
    policy = trained(env_id, algo)
    value = exact.solve(policy, env_id, deterministic=True).J
    assert value >= THRESHOLDS[env_id]
    if env_id in gymnasium.registry:
        result = pgcore.evaluate(policy, lambda: gymnasium.make(env_id), 60, True)
        low, high = result.ci
        assert value == pytest.approx(result.mean, abs=0 if result.all_equal else high - low)


@pytest.mark.parametrize("algo", ["ppo", "reinforce"])
def test_bandits_are_learned(algo):
    value = exact.solve(trained("Bandit-v0", algo), "Bandit-v0").J
    assert value == pytest.approx(exact.optimum("Bandit-v0"), rel=0.01)
    result = pgcore.evaluate(trained("ContextualBandit-v0", algo), "ContextualBandit-v0", 10_000)
    assert result.mean == pytest.approx(1.5388, abs=0.07)  # the mean of the largest of 10 normals


# Far above an untrained policy, though not always the best: (the least J, what J means)
LEARNED = {
    CORRIDOR: (-11.7, {}),
    GRID: (0.76, {"gamma": 0.9}),
    SERVERS: (2.7, {"objective": "average-reward"}),
    "Bandit-v0": (1.29, {}),
    "FrozenLake-v1": (0.7, {"deterministic": True}),
    "FrozenLake8x8-v1": (0.8, {"deterministic": True}),
    "CliffWalking-v1": (-17, {"deterministic": True}),
    "Taxi-v4": (-20, {"deterministic": True}),  # a start that never delivers costs 200
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env_id", "name"),
    [
        *((env_id, "lr") for env_id in LEARNED if env_id != CORRIDOR),
        *((env_id, "entropy_coef") for env_id in ("FrozenLake-v1", "CliffWalking-v1", "Taxi-v4")),
        *((env_id, "num_steps") for env_id in (CORRIDOR, GRID, "Bandit-v0")),
        *((env_id, "epochs") for env_id in (GRID, "Bandit-v0")),
    ],
)
def test_ppo_still_learns_with_one_setting_back_at_its_default(env_id, name):
    least, goal = LEARNED[env_id]
    policy = trained(env_id, "ppo", **{name: getattr(pgcore.PPO(), name)})
    value = exact.solve(policy, env_id, **goal).J
    assert value >= least


def best_arm_share(lr, baseline, runs):
    config = pgcore.Reinforce(
        steps=1000, hidden=(), episodes=1, optimizer="sgd", lr=lr, baseline=baseline
    )
    shares = []
    for run in range(runs):
        arms = {"mean": 4, "arm_seed": run}
        trainer = pgcore.train("Bandit-v0", config=config, env_kwargs=arms, seed=run, threads=1)
        best = exact.solve(trainer.policy, trainer.source).q[0].argmax()
        shares.append(trainer.policy.probs(0)[best])
    return np.mean(shares, dtype=float), np.std(shares, dtype=float) / runs**0.5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lr", "baseline", "share"),
    [
        (0.1, "running-mean", 0.85),
        (0.1, "none", 0.48),
        (0.4, "running-mean", 0.72),
        (0.4, "none", 0.27),
    ],
)
def test_the_gradient_bandit_of_figure_2_5(lr, baseline, share):
    found, error = best_arm_share(lr, baseline, runs=250)
    assert found == pytest.approx(share, abs=3.5 * error)


@pytest.mark.parametrize("baseline", ["none", "running-mean"])
def test_each_pull_takes_the_books_update(baseline):
    config = pgcore.Reinforce(hidden=(), episodes=1, optimizer="sgd", lr=0.1, baseline=baseline)
    trainer = pgcore.Trainer("Bandit-v0", config.replace(env_kwargs={"mean": 4}), threads=1)
    preferences, rewards = np.zeros(10), []
    for _ in range(50):
        reward = trainer.step()["episode_return"]
        arm = int(trainer.method.collector.batch()["actions"].item())
        expected = np.mean(rewards or [reward]) if baseline == "running-mean" else 0
        probs = np.exp(preferences) / np.exp(preferences).sum()
        preferences += 0.1 * (reward - expected) * (np.eye(10)[arm] - probs)
        rewards.append(reward)
    np.testing.assert_allclose(trainer.policy.parameters, preferences, atol=1e-4)
