"""Tabular problems and bandits do what their tables say."""

import gymnasium
import numpy as np
import pytest
from tabular_cases import random_arrays, random_policy

import pgcore
from pgcore import TabularMDP, exact
from pgcore.envs import resolve


def step_every_pair(env, repeats, **kwargs):
    """One step from each state with each action: arrays of shape (states, actions, repeats)."""
    mdp = resolve(env, kwargs)
    shape = (mdp.num_states, mdp.num_actions, repeats)
    states, actions, _ = np.indices(shape).reshape(3, -1)
    envs = pgcore.make_vec(env, len(states), seed=0, **kwargs)
    envs.reset()
    envs.state = states[:, None]
    obs, rewards, terminated, _, info = envs.step(actions)
    return obs.reshape(shape), rewards.reshape(shape), terminated.reshape(shape), info


def test_steps_follow_the_arrays():
    arrays = random_arrays(0, states=5, actions=3)
    arrays["rewards"] = np.arange(75).reshape(5, 3, 5)
    obs, rewards, terminated, _ = step_every_pair(TabularMDP(**arrays), 4000)
    shares = (obs[..., None] == np.arange(5)).mean(axis=2)
    np.testing.assert_allclose(shares, arrays["transitions"], atol=0.035)
    np.testing.assert_array_equal(rewards[:4], np.take_along_axis(arrays["rewards"], obs, 2)[:4])
    np.testing.assert_array_equal(terminated[:4], obs[:4] == 4)
    starts, _ = pgcore.make_vec(TabularMDP(**arrays), 10_000, seed=0).reset()
    np.testing.assert_allclose(np.bincount(starts, minlength=5) / 1e4, arrays["start"], atol=0.025)


@pytest.mark.parametrize(
    ("env_id", "kwargs", "repeats"),
    [
        ("FrozenLake-v1", {}, 60),
        ("FrozenLake-v1", {"desc": ["SFH", "FFG"], "is_slippery": False}, 1),
        ("FrozenLake8x8-v1", {}, 60),
        ("CliffWalking-v1", {}, 1),
        ("CliffWalking-v1", {"is_slippery": True}, 60),
        ("Taxi-v4", {}, 1),
    ],
)
def test_native_toy_text_is_gymnasiums(env_id, kwargs, repeats):
    if env_id not in gymnasium.registry:
        pytest.skip("this Gymnasium has another version of it")
    env = gymnasium.make(env_id, **kwargs)
    toy, mdp = env.unwrapped, resolve(env_id, kwargs)
    assert (mdp.observation_space, mdp.action_space) == (env.observation_space, env.action_space)
    assert mdp.time_limit == env.spec.max_episode_steps
    np.testing.assert_allclose(mdp.start, toy.initial_state_distrib)
    obs, rewards, terminated, info = step_every_pair(env_id, repeats, **kwargs)
    for at in np.ndindex(obs.shape[:2]):
        seen = set(zip(obs[at], rewards[at], terminated[at], strict=True))
        assert seen == {outcome[1:] for outcome in toy.P[at[0]][at[1]]}
    if env_id == "Taxi-v4":
        masks = [toy.action_mask(state) for state in obs.ravel()]
        np.testing.assert_array_equal(info["action_mask"], masks)


def test_rollouts_keep_to_masks_aliases_and_the_time_limit():
    masks = np.array([[1, 0], [0, 1], [1, 0], [0, 1]])
    arrays = random_arrays(1, episodic=False)
    arrays["transitions"][masks == 0] = 0
    mdp = TabularMDP(**arrays, action_masks=masks, observations=[0, 1, 0, 1], time_limit=3)
    batch = pgcore.rollout(random_policy(mdp), pgcore.make_vec(mdp, 16, seed=0), num_steps=9)
    np.testing.assert_array_equal(batch.actions, batch.obs)
    np.testing.assert_array_equal(batch.truncated.all(axis=1), np.arange(9) % 3 == 2)


def test_later_changes_to_the_arrays_do_not_reach_the_problem():
    arrays = random_arrays(2) | {"observations": np.eye(4, dtype=np.float32)}
    mdp = TabularMDP(**arrays)
    policy = random_policy(mdp)
    before = exact.solve(policy, mdp).J
    for name in ("transitions", "rewards", "start", "observations"):
        arrays[name][:] = 0
    assert before == exact.solve(policy, mdp).J


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transitions": np.full((4, 2, 4), 0.3)}, r"transitions\[0, 0\] .* sums to 1.2"),
        ({"transitions": np.zeros((4, 2, 4))}, "sums to 0"),
        ({"transitions": np.tile([2, -1, 0, 0], (4, 2, 1))}, "negative"),
        ({"transitions": np.full((4, 2, 4), np.nan)}, "finite"),
        ({"transitions": np.ones((4, 2, 1))}, "shape"),
        ({"rewards": np.zeros(4)}, "rewards must have shape"),
        ({"rewards": np.full((4, 2), 1e40)}, "finite"),
        ({"start": [0.5, 0, 0, 0]}, "start is not a distribution"),
        ({"start": [0, 0, 0, 1]}, "terminal state"),
        ({"terminal": [4]}, "terminal must"),
        ({"terminal": [0, 0, 0, 1]}, "terminal must"),
        ({"action_masks": np.zeros((4, 2))}, "state 0 has no legal action"),
        ({"observations": [0, 1]}, "each of the 4 states"),
        ({"observations": [0, 1, -1, 0]}, "whole numbers"),
        ({"time_limit": 0}, "time_limit"),
        ({"reward_std": -1}, "reward_std"),
    ],
)
def test_bad_tables_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        TabularMDP(**random_arrays(0) | change)


def test_from_gymnasium_refuses_what_the_table_leaves_out():
    lake = gymnasium.make("FrozenLake-v1", max_episode_steps=7)
    assert TabularMDP.from_gymnasium(lake).time_limit == 7
    with pytest.raises(ValueError, match="TransformReward"):
        TabularMDP.from_gymnasium(gymnasium.wrappers.TransformReward(lake, abs))
    with pytest.raises(TypeError, match="has no table"):
        TabularMDP.from_gymnasium("CartPole-v1")
    lake.unwrapped.P[2][1].pop()
    with pytest.raises(ValueError, match=r"P\[2, 1\] is not a distribution"):
        TabularMDP.from_gymnasium(lake)


def test_a_bandits_arms_depend_on_arm_seed_alone():
    kwargs = {"arms": 3, "mean": 4, "reward_std": 2, "arm_seed": 5}
    _, rewards, terminated, _ = step_every_pair("Bandit-v0", 5000, **kwargs)
    means = 4 + np.random.default_rng(5).standard_normal(3)
    np.testing.assert_allclose(rewards[0].mean(axis=1), means, atol=0.15)
    np.testing.assert_allclose(rewards[0].std(axis=1), 2, atol=0.1)
    assert terminated.all()


def test_a_contextual_bandit_pays_for_the_chosen_features():
    envs = pgcore.make_vec("ContextualBandit-v0", 500, seed=1, arms=3, features=2, reward_std=0)
    features, _ = envs.reset()
    arms = np.arange(500) % 3
    _, rewards, terminated, _, _ = envs.step(arms)
    expected = features[np.arange(500), arms] @ envs.source.weights
    np.testing.assert_allclose(rewards, expected, atol=1e-5)
    assert terminated.all()
    assert features.std() == pytest.approx(1, abs=0.07)
