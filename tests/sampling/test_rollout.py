"""Collecting windows and whole episodes, and evaluating."""

import dataclasses

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import assert_close
from scipy import stats

import pgcore

pytestmark = pytest.mark.core

CARTPOLE = "CartPole-v1"
ENV_COUNTS = st.sampled_from([1, 2, 3, 7, 9, 16, 17, 33, 131])


def make_policy(env=CARTPOLE, hidden=(), spread=0.3):
    policy = pgcore.Policy.for_env(env, hidden=hidden, threads=1)
    policy.parameters = np.random.default_rng(0).normal(0, spread, len(policy.parameters))
    return policy


def ended(batch):
    return batch.terminated | batch.truncated


def transitions(batch):
    """The arrays that have an entry for each step."""
    names = [field.name for field in dataclasses.fields(batch) if field.name != "episode_returns"]
    return {name: array for name in names if (array := getattr(batch, name)) is not None}


def episode_sums(batch, values):
    """By environment, then by time."""
    totals = [
        np.diff(column.cumsum(dtype=float)[ends], prepend=0)
        for column, ends in zip(values.T, ended(batch).T, strict=True)
    ]
    return np.concatenate(totals)


@pytest.mark.parametrize("num_envs", [1, 5, 19])
@pytest.mark.parametrize(
    "env_id", [CARTPOLE, "Acrobot-v1", "MountainCarContinuous-v0", "Pendulum-v1", "Taxi-v4"]
)
def test_a_window_equals_a_plain_loop(env_id, num_envs):
    policy = make_policy(env_id, hidden=(17,))
    batch = pgcore.rollout(policy, env_id, 30, num_envs=num_envs, max_episode_steps=13, seed=4)
    assert batch.valid.all()
    assert_close(batch.log_probs, policy.log_prob(batch.obs, batch.actions, mask=batch.masks))
    envs = pgcore.make_vec(env_id, num_envs, max_episode_steps=13)
    space = envs.single_action_space
    actions = batch.actions.clip(space.low, space.high) if space.shape else batch.actions
    obs, _ = envs.reset(seed=4)
    # The vector environment spends a step on each reset, so each column keeps its own clock.
    clocks, resetting = np.zeros(num_envs, int), np.zeros(num_envs, bool)
    while clocks.min() < 30:
        at, live = (clocks.clip(max=29), np.arange(num_envs)), ~resetting & (clocks < 30)
        assert_close(batch.obs[at][live], obs[live], 1e-5)
        obs, rewards, terminated, truncated, _ = envs.step(actions[at])
        resetting = terminated | truncated
        assert_close(batch.rewards[at][live], rewards[live], 1e-5)
        assert_close(batch.final_obs[at][live & resetting], obs[live & resetting], 1e-5)
        np.testing.assert_array_equal(batch.terminated[at][live], terminated[live])
        np.testing.assert_array_equal(batch.truncated[at][live], truncated[live])
        clocks += live


@settings(max_examples=25)
@given(ENV_COUNTS, st.lists(st.integers(1, 20), min_size=2, max_size=4))
def test_windows_carry_on_from_each_other(num_envs, lengths):
    policy, envs = make_policy(), pgcore.make_vec(CARTPOLE, num_envs, seed=1)
    pieces = [pgcore.rollout(policy, envs, length) for length in lengths]
    whole = pgcore.rollout(policy, envs, sum(lengths), seed=1)
    for name, array in transitions(whole).items():
        np.testing.assert_array_equal(np.concatenate([getattr(p, name) for p in pieces]), array)
    returns = np.concatenate([piece.episode_returns for piece in pieces])
    assert sorted(returns) == sorted(episode_sums(whole, whole.rewards))


@settings(max_examples=40)
@given(ENV_COUNTS, st.integers(1, 150), st.sampled_from([CARTPOLE, "FrozenLake-v1"]))
def test_whole_episodes_are_the_start_of_a_window_however_the_buffer_grew(num_envs, episodes, env):
    episodes = min(episodes, 6 * num_envs)
    policy = make_policy(env)
    batch = pgcore.rollout(policy, env, episodes=episodes, num_envs=num_envs, seed=2)
    shares = np.bincount(np.arange(episodes) % num_envs, minlength=num_envs)
    window = pgcore.rollout(policy, env, len(batch.valid), num_envs=num_envs, seed=2)
    wanted = ended(window).cumsum(axis=0) - ended(window) < shares
    np.testing.assert_array_equal(batch.valid, wanted)
    np.testing.assert_array_equal(ended(batch).sum(axis=0), shares)
    assert batch.valid[-1].any()
    for name, array in transitions(batch).items():
        assert_close(array[wanted].astype(float), getattr(window, name)[wanted], 1e-6)
        assert not array[~wanted].any()
    np.testing.assert_array_equal(batch.episode_returns, episode_sums(batch, batch.rewards))


@settings(max_examples=25)
@given(ENV_COUNTS, st.integers(1, 900))
def test_min_steps_stops_at_the_first_ending_past_each_share(num_envs, min_steps):
    batch = pgcore.rollout(make_policy(), CARTPOLE, min_steps=min_steps, num_envs=num_envs, seed=0)
    share = -(-min_steps // num_envs)
    assert batch.valid.sum() >= min_steps
    for valid, ends in zip(batch.valid.T, ended(batch).T, strict=True):
        assert (np.flatnonzero(ends[share - 1 :]) + share).tolist() == [valid.sum()]


def test_whole_episodes_after_a_window_start_anew():
    policy, envs = make_policy("Pendulum-v1"), pgcore.make_vec("Pendulum-v1", 3, seed=0)
    pgcore.rollout(policy, envs, 7)
    batch = pgcore.rollout(policy, envs, episodes=3)
    assert batch.valid.shape == (200, 3)
    assert_close(batch.episode_returns, batch.rewards.sum(axis=0, dtype=float), 1e-9)


def test_deterministic_rollouts_take_the_most_likely_action():
    policy = make_policy("Acrobot-v1", hidden=(9,), spread=1)
    batch = pgcore.rollout(policy, "Acrobot-v1", 50, deterministic=True, seed=0)
    np.testing.assert_array_equal(batch.actions, policy.probs(batch.obs).argmax(axis=-1))
    assert_close(batch.log_probs, policy.log_prob(batch.obs, batch.actions))


def test_discrete_actions_have_the_policys_frequencies():
    probs = np.array([0.1, 0.6, 0.3])
    policy = pgcore.Policy.for_env("MountainCar-v0", hidden=(), init_probs=probs)
    actions = pgcore.rollout(policy, "MountainCar-v0", 300, num_envs=101, seed=0).actions
    for pairs in (3 * actions[::2] + actions[1::2], 3 * actions[:, :-1:2] + actions[:, 1::2]):
        expected = pairs.size * np.outer(probs, probs).ravel()
        assert stats.chisquare(np.bincount(pairs.ravel()), expected).pvalue > 1e-5


@pytest.mark.parametrize("correlation", [0, 0.8])
def test_exploration_noise_is_normal_and_lasts_only_within_an_episode(correlation):
    config = pgcore.ActorCritic(
        hidden=(),
        lr=0,
        init_std=0.5,
        num_envs=4001,
        num_steps=3,
        max_episode_steps=4,
        noise_correlation=correlation,
    )
    noise = []

    def record(batch, values):
        noise.extend(batch.actions[..., 0])  # the mean is 0, and the deviation 0.5 * 2
        return values

    pgcore.Trainer("Pendulum-v1", config, advantage_fn=record).train(6 * 4001)
    assert min(stats.kstest(row, "norm").pvalue for row in noise) > 1e-5
    lagged = np.diagonal(np.corrcoef(noise), 1)
    assert_close(lagged, correlation * np.array([1, 1, 1, 0, 1]), 0.07)


def test_a_trainer_counts_steps_and_episodes():
    batches = []

    def record(batch, values):
        batches.append(batch)
        return batch.rewards

    trainer = pgcore.Trainer(CARTPOLE, pgcore.Reinforce(episodes=11), advantage_fn=record)
    metrics = [trainer.step() for _ in range(2)][-1]
    assert metrics["steps"] == trainer.steps == sum(batch.valid.sum() for batch in batches)
    assert (metrics["iteration"], metrics["episodes"]) == (2, 22)
    assert metrics["episode_return"] == metrics["episode_length"] == batches[-1].valid.sum() / 11


@pytest.mark.parametrize("episodes", [2, 3, 4, 5, 6, 10, 30, 1500])
def test_the_interval_is_students(episodes):
    result = pgcore.evaluate(make_policy("Pendulum-v1"), "Pendulum-v1", episodes)
    assert len(result.returns) == episodes
    low, high = stats.t.interval(
        0.95, episodes - 1, result.returns.mean(), stats.sem(result.returns)
    )
    assert result.mean == pytest.approx((low + high) / 2)
    assert result.ci == pytest.approx((low, high), abs=1e-3 * (high - low) / 2)


def test_one_episode_gives_an_infinite_interval():
    assert pgcore.evaluate(make_policy(), CARTPOLE, 1).ci == (-np.inf, np.inf)


def test_evaluation_agrees_with_a_loop_in_gymnasium():
    policy, env = make_policy(), gymnasium.make(CARTPOLE)
    lengths = []
    for seed in range(150):
        obs, length, done = env.reset(seed=seed)[0], 0, False
        while not done:
            obs, _, done, *_ = env.step(policy.act(obs))
            length += 1
        lengths.append(length)
    result = pgcore.evaluate(policy, CARTPOLE, 5000)
    assert abs(result.mean - np.mean(lengths)) < 4.5 * stats.sem(lengths)


def test_short_episodes_do_not_fill_the_sample():
    wide, narrow = (
        pgcore.evaluate(make_policy(), CARTPOLE, 3000, num_envs=count, seed=count)
        for count in (3000, 1)
    )
    assert stats.ttest_ind(wide.returns, narrow.returns).pvalue > 1e-5


@pytest.mark.parametrize("num_envs", [3, 40])
def test_evaluation_objectives(num_envs):
    def evaluate(**options):
        return pgcore.evaluate(make_policy(), CARTPOLE, 40, num_envs=num_envs, **options)

    lengths = evaluate().lengths
    np.testing.assert_array_equal(evaluate().returns, lengths)
    assert_close(evaluate(gamma=0.9).returns, (1 - 0.9**lengths) / 0.1, 1e-12)
    assert_close(evaluate(objective="average-reward").returns, [1] * 40, 1e-12)
    assert_close(evaluate(objective="average-value", gamma=0.9).returns, [10] * 40, 1e-12)


@pytest.mark.parametrize("limit", [1, 17, 450])
def test_max_episode_steps_replaces_the_limit(limit):
    policy = make_policy("Pendulum-v1")
    assert (
        pgcore.evaluate(policy, "Pendulum-v1", 5, max_episode_steps=limit).lengths == limit
    ).all()
    config = pgcore.Reinforce(hidden=(), max_episode_steps=limit)
    assert pgcore.Trainer("Pendulum-v1", config).step()["episode_length"] == limit
