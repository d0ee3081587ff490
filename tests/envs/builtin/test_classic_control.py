"""The native classic control tasks against Gymnasium's."""

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import vector as wrappers
from scipy import stats

import pgcore

pytestmark = [pytest.mark.core, pytest.mark.filterwarnings("ignore:.*out of date")]

PI = np.pi
CARTPOLE = ([-2.5, -4, -0.25, -4], [2.5, 4, 0.25, 4])
CAR = ([-1.2, -0.07], [0.6, 0.07])
STATES = {
    "CartPole-v0": CARTPOLE,
    "CartPole-v1": CARTPOLE,
    "Acrobot-v1": ([-PI, -PI, -4 * PI, -9 * PI], [PI, PI, 4 * PI, 9 * PI]),
    "MountainCar-v0": CAR,
    "MountainCarContinuous-v0": CAR,
    "Pendulum-v1": ([-5 * PI, -8], [5 * PI, 8]),
}
CAR_START = ([-0.6, 0], [-0.4, 0])
STARTS = {
    "CartPole-v1": ([-0.05] * 4, [0.05] * 4),
    "Acrobot-v1": ([-0.1] * 4, [0.1] * 4),
    "MountainCar-v0": CAR_START,
    "MountainCarContinuous-v0": CAR_START,
    "Pendulum-v1": ([-PI, -1], [PI, 1]),
}
every_env = pytest.mark.parametrize("env_id", STATES)


def random_actions(envs, rng):
    """Continuous ones reach past their bounds."""
    space = envs.single_action_space
    if isinstance(space, gymnasium.spaces.Discrete):
        return rng.integers(space.n, size=envs.num_envs)
    return (space.high * rng.uniform(-1.5, 1.5, (envs.num_envs, 1))).astype(np.float32)


def native_step(env_id, states, actions):
    envs = pgcore.make_vec(env_id, len(states))
    envs.reset(seed=0)
    envs.state = states
    return envs.step(actions)[:3]


def gymnasium_step(env_id, states, actions):
    env = gymnasium.make(env_id).unwrapped
    results = []
    for state, action in zip(states, actions, strict=True):
        env.reset()
        env.state = np.array(state, float)
        results.append(env.step(action)[:3])
    return [np.array(column) for column in zip(*results, strict=True)]


def assert_same_step(ours, theirs, tolerance):
    assert (np.abs(ours[0] - theirs[0]) <= tolerance).all()
    np.testing.assert_allclose(ours[1], theirs[1], rtol=1e-5, atol=1e-6)
    np.testing.assert_array_equal(ours[2], theirs[2])


@every_env
def test_one_step_from_states_across_the_whole_range(env_id):
    rng, count = np.random.default_rng(0), 1001
    low, high = np.array(STATES[env_id])
    # A tenth of the values lie on the bounds, where the clipping is.
    states = (low + (high - low) * rng.uniform(-0.05, 1.05, (count, len(low))).clip(0, 1)).astype(
        "f"
    )
    actions = random_actions(pgcore.make_vec(env_id, count), rng)
    theirs = gymnasium_step(env_id, states, actions)
    tolerance = 2e-6 if env_id != "Pendulum-v1" else 5e-6
    if env_id == "Acrobot-v1":  # at speed, one RK4 step magnifies float32's rounding
        tolerance = 2e-5 * np.exp(np.abs(states[:, 2:]).sum(axis=1, keepdims=True) / 5)
    assert_same_step(native_step(env_id, states, actions), theirs, tolerance)
    assert env_id == "Pendulum-v1" or 0 < theirs[2].sum() < count


@every_env
def test_along_trajectories_with_next_step_autoreset(env_id):
    rng = np.random.default_rng(1)
    envs = pgcore.make_vec(env_id, 3, max_episode_steps=25)
    envs.reset(seed=1)
    ended, ages = np.zeros(3, bool), np.zeros(3, int)
    for _ in range(60):
        states, actions = envs.state, random_actions(envs, rng)
        obs, rewards, terminated, truncated, _ = envs.step(actions)
        theirs = [column[~ended] for column in gymnasium_step(env_id, states, actions)]
        assert_same_step([obs[~ended], rewards[~ended], terminated[~ended]], theirs, 2e-5)
        ages = np.where(ended, 0, ages + 1)
        np.testing.assert_array_equal(truncated, ages == 25)
        assert not rewards[ended].any() and not terminated[ended].any()
        low, high = STARTS[env_id.replace("Pole-v0", "Pole-v1")]
        assert ((np.float32(low) <= envs.state) & (envs.state <= np.float32(high)))[ended].all()
        ended = terminated | truncated


@pytest.mark.parametrize(
    ("env_id", "state", "action", "reward", "terminated"),
    [
        ("CartPole-v1", [2.39, 1, 0, 0], 0, 1, True),  # the ending step pays
        ("CartPole-v1", [2.399, 0, 0, 0], 1, 1, False),  # it moves by the old velocity
        ("Acrobot-v1", [3.1, 0, 1, 0], 1, 0, True),  # the angle wraps; the ending step pays 0
        ("MountainCar-v0", [-1.19, -0.07], 0, -1, False),  # the left wall stops the car
        ("MountainCar-v0", [0.59, 0.07], 2, -1, True),  # the right one does not
        ("MountainCar-v0", [0.55, -0.01], 0, -1, False),  # rolling back is not arriving
        ("MountainCarContinuous-v0", [-0.5, 0], [3], -0.9, False),  # the cost is not clipped
        ("MountainCarContinuous-v0", [0.44, 0.05], [1], 99.9, True),
        ("Pendulum-v1", [-2 * PI - 1, 7.9], [9], -(1 + 6.241 + 0.004), False),  # the old state's
        ("Pendulum-v1", [1, 8], [2], -(1 + 6.4 + 0.004), False),  # speed clips before it moves
    ],
)
def test_details_that_ports_get_wrong(env_id, state, action, reward, terminated):
    ours = native_step(env_id, [state], [action])
    assert_same_step(ours, gymnasium_step(env_id, [state], np.array([action])), 1e-5)
    assert (ours[1][0], ours[2][0]) == (pytest.approx(reward, rel=1e-5), terminated)


@every_env
def test_spaces_and_dtypes_are_gymnasiums(env_id):
    ours = pgcore.make_vec(env_id, 3)
    theirs = gymnasium.make_vec(env_id, 3, vectorization_mode="sync")
    assert isinstance(ours, gymnasium.vector.VectorEnv)
    for name in ("observation_space", "action_space"):
        assert getattr(ours, name) == getattr(theirs, name)
        assert getattr(ours, f"single_{name}") == getattr(theirs, f"single_{name}")
    assert ours.reset(seed=0)[0] in theirs.observation_space
    theirs.reset(seed=0)
    actions = theirs.action_space.sample()
    for mine, other in zip(ours.step(actions)[:4], theirs.step(actions)[:4], strict=True):
        assert (mine.shape, mine.dtype) == (other.shape, other.dtype)


@every_env
def test_time_limits_are_gymnasiums(env_id):
    envs = pgcore.make_vec(env_id, 1)
    envs.reset(seed=0)
    start, actions = envs.state, np.zeros_like(envs.action_space.sample())
    limit = gymnasium.spec(env_id).max_episode_steps
    for step in range(1, limit + 1):
        envs.state = start
        assert envs.step(actions)[3][0] == (step == limit)


@pytest.mark.parametrize("env_id", STARTS)
@pytest.mark.parametrize("after_an_episode", [False, True])
def test_starts_are_independent_and_uniform(env_id, after_an_episode):
    envs = pgcore.make_vec(env_id, 4001, max_episode_steps=1)
    envs.reset(seed=0)
    for _ in range(2 * after_an_episode):
        envs.step(envs.action_space.sample())
    low, high = np.array(STARTS[env_id])
    varies = low < high
    assert not envs.state[:, ~varies].any()
    unit = (envs.state - low)[:, varies] / (high - low)[varies]
    assert min(stats.kstest(column, "uniform").pvalue for column in unit.T) > 1e-5
    with_neighbour = np.corrcoef(np.hstack([unit[1:], unit[:-1]]).T)
    assert np.abs(with_neighbour - np.eye(len(with_neighbour))).max() < 5 / np.sqrt(len(unit))


def test_an_environments_stream_does_not_depend_on_how_many_there_are():
    starts = [pgcore.make_vec("CartPole-v1", count).reset(seed=3)[0] for count in (1, 9, 130, 600)]
    for fewer in starts:
        np.testing.assert_array_equal(fewer, starts[-1][: len(fewer)])


def test_a_reset_without_a_seed_carries_the_stream_on():
    envs = pgcore.make_vec("CartPole-v1", 4, seed=5)
    first, second, again = envs.reset()[0], envs.reset()[0], envs.reset(seed=5)[0]
    assert (first == again).all() and (first != second).all()


def test_a_reset_cancels_a_pending_autoreset():
    envs = pgcore.make_vec("CartPole-v1", 2, max_episode_steps=1)
    for _ in range(2):
        envs.reset(seed=0)
        assert envs.step([0, 1])[1].tolist() == [1, 1]


def test_step_needs_a_reset():
    with pytest.raises(gymnasium.error.ResetNeeded):
        pgcore.make_vec("CartPole-v1", 2).step([0, 1])


def test_gymnasiums_episode_statistics():
    envs = wrappers.RecordEpisodeStatistics(pgcore.make_vec("CartPole-v1", 5))
    envs.reset(seed=0)
    totals, episodes = np.zeros(5), 0
    for _ in range(40):
        _, rewards, terminated, _, info = envs.step(np.ones(5, int))
        totals += rewards
        if terminated.any():
            np.testing.assert_array_equal(info["episode"]["r"][terminated], totals[terminated])
            np.testing.assert_array_equal(info["episode"]["l"][terminated], totals[terminated])
        episodes += terminated.sum()
        totals[terminated] = 0
    assert episodes >= 15


def test_a_stack_of_gymnasiums_wrappers_gives_gymnasiums_results():
    ours = pgcore.make_vec("Pendulum-v1", 3)
    theirs = gymnasium.make_vec("Pendulum-v1", 3, vectorization_mode="sync")
    stacks = []
    for envs in (ours, theirs):
        envs = wrappers.ClipAction(wrappers.RescaleAction(envs, -1, 1))
        envs = wrappers.ClipReward(wrappers.NormalizeReward(envs), -10, 10)
        stacks.append(wrappers.DictInfoToList(wrappers.FlattenObservation(envs)))
        stacks[-1].reset(seed=0)
    ours.state = np.array([env.unwrapped.state for env in theirs.envs])
    for actions in np.random.default_rng(0).normal(size=(10, 3, 1)).astype(np.float32):
        mine, other = (stack.step(actions) for stack in stacks)
        np.testing.assert_allclose(mine[0], other[0], atol=1e-4)
        np.testing.assert_allclose(mine[1], other[1], atol=1e-4)


def test_gymnasiums_observation_normaliser():
    envs = wrappers.NormalizeObservation(pgcore.make_vec("CartPole-v1", 500))
    assert envs.reset(seed=0)[0].std(axis=0) == pytest.approx([1] * 4, abs=0.01)
