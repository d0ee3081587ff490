"""`envs.state`, and the observations at a rollout's edges."""

import numpy as np
import pytest

import pgcore

pytestmark = pytest.mark.core


@pytest.mark.parametrize("env_id", ["CartPole-v1", "FrozenLake-v1"])
def test_the_state_is_always_that_of_the_observation(env_id):
    envs, twin = (pgcore.make_vec(env_id, 19, seed=0, max_episode_steps=12) for _ in range(2))
    envs.reset(), twin.reset()
    rng, endings = np.random.default_rng(0), np.zeros(2)
    for actions in rng.integers(2, size=(60, 19)):
        result = envs.step(actions)
        np.testing.assert_array_equal(envs.state, result[0].reshape(19, -1))
        endings += np.sum(result[2:4], axis=1)
        np.testing.assert_equal(twin.step(actions), result)
        twin.state = twin.state  # which must not bring an ended episode back
    assert endings.all()


@pytest.mark.parametrize("size", [{"num_steps": 4}, {"episodes": 3}], ids=str)
@pytest.mark.parametrize("before", ["nothing", "reset", "window"])
@pytest.mark.parametrize("seed", [None, 5])
def test_a_rollout_starts_new_episodes_from_an_assigned_state(size, before, seed):
    onwards = np.eye(10)[np.minimum(np.arange(10) + 1, 9)][:, None]
    line = pgcore.TabularMDP(onwards, np.ones((10, 1)), np.eye(10)[0], [9], time_limit=5)
    envs = pgcore.make_vec(line, 3, seed=0)
    policy = pgcore.Policy.for_env(envs)
    if before == "reset":
        envs.reset()
    if before == "window":
        pgcore.rollout(policy, envs, num_steps=3)
    envs.state = np.full((3, 1), 5)
    batch = pgcore.rollout(policy, envs, seed=seed, **size)
    assert batch.obs.T.tolist() == [[5, 6, 7, 8]] * 3
    assert batch.episode_returns.tolist() == [4] * 3 and not batch.truncated.any()


@pytest.mark.parametrize("state", [16, -1, 2.5])
def test_a_state_outside_the_table_is_refused_and_changes_nothing(state):
    envs = pgcore.make_vec("FrozenLake-v1", 2)
    envs.reset()
    with pytest.raises(ValueError, match="outside the table"):
        envs.state = [[14], [state]]
    assert envs.state.tolist() == [[0], [0]]


@pytest.mark.parametrize("env_id", ["CartPole-v1", "FrozenLake-v1"])
def test_a_batch_has_the_observation_that_each_step_led_to(env_id):
    policy = pgcore.Policy.for_env(env_id)
    envs = pgcore.make_vec(env_id, 37, seed=0, max_episode_steps=11)
    first, second = (pgcore.rollout(policy, envs, num_steps=16) for _ in range(2))
    ended = first.terminated | first.truncated
    expected = np.concatenate([first.obs[1:], second.obs[:1]])
    expected[ended] = first.final_obs[ended]
    np.testing.assert_array_equal(first.next_obs, expected)
    assert ended.any() and not ended[-1].all()


def test_a_state_assigned_after_an_ending_begins_an_episode():
    envs = pgcore.make_vec("FrozenLake-v1", 2, max_episode_steps=2, is_slippery=False)
    envs.reset()
    for _ in range(2):
        envs.step([0, 0])
    envs.state = [[13], [0]]
    obs, _, _, truncated, _ = envs.step([2, 2])
    assert obs.tolist() == [14, 0] and not truncated.any()
