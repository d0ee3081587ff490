"""Scaling neither destroys information nor invents any."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from small_envs import OneStep, aim, features

import pgcore
from pgcore.sampling.rollout import read_batch

pytestmark = pytest.mark.core
QUICK = {"hidden": (8,), "lr": 0.01, "epochs": 2, "num_steps": 64, "threads": 1}


def rare_choice():
    """One step in 400 shows (2, 1) or (1, 2), and pays for picking the larger."""
    transitions = np.zeros((4, 2, 4))
    transitions[..., 3] = 1
    return pgcore.TabularMDP(
        transitions,
        rewards=[[0, 0], [400, 0], [0, 400], [0, 0]],
        start=[1 - 1 / 400, 1 / 800, 1 / 800, 0],
        terminal=[3],
        observations=[[0, 0], [2, 1], [1, 2], [0, 0]],
    )


@pytest.mark.parametrize("algo", ["ppo", "hill-climbing"])
def test_rare_values_stay_distinct(algo):
    options = QUICK | {"num_steps": 1024} if algo == "ppo" else {"episodes": 2048, "population": 4}
    trainer = pgcore.train(rare_choice(), algo, steps=100_000, normalize_obs=True, **options)
    assert pgcore.exact.solve(trainer.policy, rare_choice(), deterministic=True).J > 0.999


@settings(max_examples=25)
@given(st.sampled_from([1e-20, 1e-9, 1, 1e12]), st.integers(1, 40), st.integers(0, 99))
def test_scaling_is_the_documented_rule_at_any_size(size, num_envs, seed):
    def draw(rng):
        return np.float32([size * rng.normal(), size * (rng.random() < 0.004), 9.8])

    env = lambda: OneStep(features(3), spaces.Discrete(2), draw, lambda *_: 0)  # noqa: E731
    config = pgcore.Reinforce(hidden=(), num_envs=num_envs, num_steps=16, normalize_obs=True)
    trainer, seen = pgcore.Trainer(env, config, seed=seed, threads=1), []
    for collect in (lambda: trainer.method.warm_up(), trainer.step):
        collect()
        seen.append(read_batch(trainer.method.collector, trainer.policy.codec).obs.reshape(-1, 3))
    obs = np.concatenate(seen).astype(float)
    deviation = np.maximum(obs.std(axis=0), np.abs(obs - obs.mean(axis=0)).max(axis=0) / 10)
    varied = np.ptp(obs, axis=0) > 0
    scale = np.array(trainer.policy.frozen().obs_scaling[1])
    np.testing.assert_allclose((scale * deviation)[varied], 1, rtol=1e-4)
    assert not scale[~varied].any()


def test_the_extremes_of_vectorised_environments_are_exact():
    config = pgcore.Reinforce(hidden=(), num_envs=37, episodes=50, normalize_obs=True)
    trainer, seen = pgcore.Trainer("CartPole-v1", config), []
    for collect in (lambda: trainer.method.warm_up(), trainer.step):
        collect()
        batch = read_batch(trainer.method.collector, trainer.policy.codec)
        seen.append(batch.obs[batch.valid])
    state, obs = trainer.policy.native.get_state(), np.concatenate(seen)
    np.testing.assert_array_equal([state["obs_low"], state["obs_high"]], [obs.min(0), obs.max(0)])


def test_a_feature_that_never_varied_has_no_effect():
    def make():
        return gymnasium.wrappers.TransformObservation(
            gymnasium.make("CartPole-v1"), lambda obs: np.append(obs, np.float32(9.8)), features(5)
        )

    policy = pgcore.train(make, steps=512, **QUICK).policy
    probs = [policy.probs([0.1, 0, 0.05, 0, gravity]) for gravity in (9.8, 9.801, -3)]
    np.testing.assert_array_equal(probs[1:], probs[:-1])


@pytest.mark.parametrize(("size", "pay"), [(1, 1), (1e-9, 1), (1, 1e-12)])
def test_features_and_rewards_of_any_size_are_learnt(size, pay):
    def make():
        return OneStep(
            features(1),
            spaces.Discrete(2),
            lambda rng: np.float32([size * rng.normal()]),
            lambda obs, action: pay * (action == (obs[0] > 0)),
        )

    config = pgcore.Reinforce(
        hidden=(), num_steps=32, lr=0.1, normalize_obs=True, normalize_advantages=True
    )
    policy = pgcore.train(make, config=config.replace(optimizer="sgd", lr=5), steps=2048).policy
    assert (policy.probs([[-size], [size]]).diagonal() > 0.9).all()


@pytest.mark.parametrize(
    ("low", "high", "scale", "mean", "deviation"),
    [
        (-np.inf, np.inf, None, 0, 1),
        (-1e4, 1e4, None, 0, 1),
        (-1e10, 1e10, None, 0, 1),
        (-1e6, 1e6, 500, 0, 500),
        (-1e4, 1e4, 1e5, 0, 1e5),
        (-9e3, 9e3, None, 0, 9e3),
        (0, 1000, None, 500, 500),
        (0, 1000, [2], 500, 2),
        (1e10, 3e10, None, 2e10, 1e10),
        (10, np.inf, None, 11, 1),
        (10, np.inf, 5, 15, 5),
        (0, np.finfo(np.float32).max, None, 1, 1),
        (-5, 1e12, None, 0, 1),
        (-np.inf, -5, None, -6, 1),
        (3, 3, None, 3, 1),
    ],
)
def test_where_actions_start_and_how_far_they_spread(low, high, scale, mean, deviation):
    given = {} if scale is None else {"action_scale": scale}
    policy = pgcore.Trainer(aim(low, high, 0), pgcore.PPO(hidden=(), **given)).policy
    assert policy.act(np.zeros(3), deterministic=True) == pytest.approx([mean])
    entropy = np.log(deviation * np.sqrt(2 * np.pi * np.e))
    assert policy.entropy(np.zeros(3)) == pytest.approx(entropy, abs=1e-5)


@pytest.mark.parametrize(("low", "high", "best"), [(-1e10, 1e10, 1), (10, np.inf, 11.5)])
def test_the_best_action_is_found_whatever_stands_for_no_bound(low, high, best, tmp_path):
    pgcore.train(aim(low, high, best), steps=4096, **QUICK).save(tmp_path / "run.npz")
    action = pgcore.Policy.load(tmp_path / "run.npz").act([0, 9.8, 0], deterministic=True)
    assert action == pytest.approx([best], abs=0.2)


@pytest.mark.parametrize("critic", ["v", "q"])
def test_a_critic_answers_in_the_environments_units(critic):
    paying = pgcore.TabularMDP([[[1], [1]]], [[50, 50]], [1], time_limit=100)
    options = {"hidden": (), "gamma": 0.9, "scale_rewards": True, "critic": critic, "lr": 0.02}
    trainer = pgcore.train(paying, "actor-critic", steps=100_000, **options)
    value = trainer.critic(0) if critic == "v" else trainer.q_critic(0, trainer.policy.act(0, True))
    assert value == pytest.approx(50 / (1 - 0.9), rel=0.02)


@pytest.mark.parametrize("normalize", [False, True])
def test_a_measured_variance_does_not_depend_on_reward_scaling(normalize):
    options = {"estimates": 300, "hidden": (), "episodes": 8, "normalize_advantages": normalize}
    plain, scaled = (
        pgcore.measure_estimator("ShortCorridor-v0", scale_rewards=on, **options).total_variance
        for on in (False, True)
    )
    assert scaled == pytest.approx(plain, rel=0.4)


def test_correlated_noise_has_its_full_deviation_from_the_first_step():
    config = pgcore.PPO(hidden=(), num_envs=1024, num_steps=2, epochs=1, noise_correlation=0.99)
    trainer = pgcore.Trainer("MountainCarContinuous-v0", config)
    trainer.step()
    actions = read_batch(trainer.method.collector, trainer.policy.codec).actions[..., 0]
    assert actions.std(axis=1) == pytest.approx([1, 1], abs=0.1)
    assert np.corrcoef(actions)[0, 1] == pytest.approx(0.99, abs=0.005)


def test_rounding_is_no_variation():
    def draw(rng):
        return np.float32([rng.normal(), np.nextafter(np.float32(9.8), rng.choice([0, 9.8, 99]))])

    env = lambda: OneStep(features(2), spaces.Discrete(2), draw, lambda *_: 0)  # noqa: E731
    assert pgcore.train(env, steps=1, **QUICK).policy.frozen().obs_scaling[1][1] == 0


@pytest.mark.parametrize("score_actions", [False, True])
def test_a_feature_that_begins_to_vary_upsets_nothing_learnt(score_actions):
    def make(gravity):
        return lambda: OneStep(
            spaces.Box(-np.inf, np.inf, (2, 2)),
            spaces.Discrete(2),
            lambda rng: np.float32([[rng.normal(), gravity], [rng.normal(), gravity]]),
            lambda obs, action: obs[action, 0],
        )

    old = pgcore.train(make(9.8), steps=2048, score_actions=score_actions, **QUICK)
    new = pgcore.train(make(9.801), init=old, steps=1, lr=0, num_steps=2)
    obs = np.array([[0.3, 9.801], [0, 9.801]])
    assert new.policy.frozen().obs_scaling[1][1] > 1000
    assert new.policy.probs(obs) == pytest.approx(old.policy.probs(obs), abs=0.02)
    assert new.critic(obs) == pytest.approx(old.critic(obs), abs=0.05)
