"""Where episodes end, on every route by which a Python environment can arrive."""

import gymnasium
import numpy as np
import pytest
from gym_envs import MODES, ROUTES, Counter, as_route, make_policy, make_trainer
from gymnasium.vector import AutoresetMode, VectorWrapper
from hypothesis import given, settings
from hypothesis import strategies as st

import pgcore


def transitions(batch, lane):
    """(age, terminated, truncated, the final age or None) of each real step."""
    ended = batch.terminated | batch.truncated
    return [
        (
            batch.obs[t, lane, 0],
            batch.terminated[t, lane],
            batch.truncated[t, lane],
            batch.final_obs[t, lane, 0] if ended[t, lane] else None,
        )
        for t in np.flatnonzero(batch.valid[:, lane])
    ]


def one_episode(length, limit):
    steps = min(length or limit, limit or length)
    last = (steps - 1, steps == length, steps == limit, steps)
    return [(age, False, False, None) for age in range(steps - 1)] + [last]


@pytest.mark.parametrize("route", ROUTES)
def test_every_autoreset_mode_gives_the_same_transitions(route):
    batch = pgcore.rollout(make_policy(), as_route(route, [Counter(), Counter()]), 12, num_envs=2)
    episodes = 3 if route == AutoresetMode.NEXT_STEP else 4
    assert transitions(batch, 0) == transitions(batch, 1) == one_episode(3, None) * episodes
    assert batch.rewards.sum() == batch.valid.sum() == 6 * episodes
    assert batch.episode_returns.tolist() == [3] * 2 * episodes


@settings(derandomize=True, deadline=None, max_examples=120)
@given(
    st.sampled_from(ROUTES),
    st.booleans(),
    st.lists(st.integers(0, 9), min_size=1, max_size=4),
    st.integers(1, 7),
    st.booleans(),
)
def test_our_time_limit_cuts_episodes_on_every_route(route, wrapped, lengths, limit, whole):
    env = as_route(route, [Counter(length) for length in lengths])
    if wrapped and route != "factory":
        env = VectorWrapper(env)  # whose lanes are not reset one by one
    size = {"episodes": 3 * len(lengths)} if whole else {"num_steps": 90}
    batch = pgcore.rollout(
        make_policy(), env, num_envs=len(lengths), max_episode_steps=limit, **size
    )
    for lane, length in enumerate(lengths):
        seen, episode = transitions(batch, lane), one_episode(length, limit)
        assert seen == (episode * 90)[: 3 * len(episode) if whole else len(seen)]
        assert len(seen) >= 3 * len(episode)  # no lane starves


def test_filler_is_in_no_loss_statistic_or_step_count():
    """Six transitions in each lane, with and without two filler steps, give the same update."""
    results = []
    for route, num_steps in ((AutoresetMode.SAME_STEP, 6), (AutoresetMode.NEXT_STEP, 8)):
        envs = [Counter(), Counter()]
        for env in envs:
            env.action_space = gymnasium.spaces.Discrete(1)  # so that the noise plays no part
        trainer = make_trainer(as_route(route, envs), num_steps=num_steps, normalize_obs=False)
        metrics = trainer.step()
        assert (metrics["steps"], metrics["episodes"], metrics["episode_length"]) == (12, 4, 3)
        results.append([metrics["value_loss"], *trainer.critic.parameters])
    np.testing.assert_allclose(*results, rtol=1e-4, atol=1e-6)


def test_final_observations_shown_by_filler_stay_out_of_the_observation_statistics():
    trainer = make_trainer(as_route(AutoresetMode.NEXT_STEP, [Counter()]))
    trainer.step()
    mean, _ = trainer.policy.frozen().obs_scaling
    assert mean[0] == pytest.approx(1)  # of ages 0, 1 and 2; age 3 would make it 1.5


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("terminates", "truncates", "target"), [(False, True, 10), (True, False, 1), (True, True, 1)]
)
def test_only_a_truncation_bootstraps_and_from_the_final_observation(
    route, terminates, truncates, target
):
    env = as_route(route, [Counter(1, terminates, truncates)])
    config = pgcore.ActorCritic(num_envs=1, num_steps=4, hidden=(), gamma=0.9, returns="td")
    trainer = pgcore.Trainer(env, config, threads=1)
    trainer.critic.parameters = [-90, 0, 100]
    assert trainer.critic([[0, 1], [1, 1]]).tolist() == [100, 10]
    # The critic's loss is its squared distance from the target, and 1 stands for a termination.
    reference = pgcore.Trainer(Counter(1), config, threads=1)
    reference.critic.parameters = [0, 0, 2]
    unit = reference.step()["value_loss"]
    assert trainer.step()["value_loss"] / unit == pytest.approx((100 - target) ** 2, rel=1e-4)


class Paid(Counter):
    def __init__(self, rewards, length):
        super().__init__(length)
        self.rewards = iter(rewards)

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, next(self.rewards), *rest


def advantages(route, rewards, length, num_steps):
    env = as_route(route, [Paid(rewards, length)])
    batch = pgcore.rollout(make_policy(), env, num_steps, num_envs=1)
    zeros = np.zeros_like(batch.rewards)
    found = pgcore.returns.gae(
        batch.rewards, zeros, zeros, batch.terminated, batch.truncated, gamma=0.5, lam=1
    )
    return found[batch.valid].tolist()


@pytest.mark.parametrize("route", ROUTES)
def test_the_next_episode_does_not_change_earlier_advantages(route):
    for later in (0, 1000):
        assert advantages(route, [1, 1, 1] + [later] * 4, 3, 7)[:3] == [1.75, 1.5, 1]


@pytest.mark.parametrize("route", ROUTES)
def test_a_reward_on_the_last_step_of_a_window_counts(route):
    assert advantages(route, [0, 0, 1], 0, 3) == [0.25, 0.5, 1]


@pytest.mark.parametrize("route", ROUTES)
def test_short_episodes_do_not_fill_an_evaluation(route):
    envs = [Counter(1), Counter(100)]
    result = pgcore.evaluate(make_policy(), as_route(route, envs), episodes=10, num_envs=2)
    assert result.lengths.mean() == result.mean == 50.5
    if route == "factory":
        assert [env.steps for env in envs] == [5, 500]


def test_an_endless_environment_stops_at_the_cap_and_says_so():
    with pytest.warns(UserWarning, match="Counter has no time limit.*10000"):
        assert pgcore.evaluate(make_policy(), Counter(0), 1).lengths.tolist() == [10_000]
    trainer = pgcore.Trainer(Counter(0), pgcore.Reinforce(episodes=1, hidden=()), threads=1)
    with pytest.warns(UserWarning, match="cap"):
        assert trainer.step()["steps"] == 10_000


@pytest.mark.filterwarnings("error")
def test_an_instance_with_a_limit_past_the_cap_keeps_it():
    env = gymnasium.wrappers.TimeLimit(Counter(0), 10_001)
    assert pgcore.evaluate(make_policy(), env, 1).mean == 10_001


@pytest.mark.parametrize(("limit", "length"), [(None, 5), (2, 2), (9, 9)])
def test_max_episode_steps_shortens_or_lengthens_the_limit_of_an_id(monkeypatch, limit, length):
    spec = gymnasium.envs.registration.EnvSpec(
        "Endless-v0", lambda: Counter(0), max_episode_steps=5
    )
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    assert pgcore.evaluate(make_policy(), spec.id, 2, max_episode_steps=limit).mean == length
    kwargs = {"max_episode_steps": limit}
    assert pgcore.evaluate(make_policy(), spec.id, 2, env_kwargs=kwargs).mean == length
    envs = pgcore.make_vec(spec.id, 2, max_episode_steps=limit)
    envs.reset()
    assert [envs.step([0, 0])[3].all() for _ in range(length)] == [False] * (length - 1) + [True]


@pytest.mark.parametrize("mode", MODES)
def test_the_mode_comes_from_the_environment_and_not_from_shared_metadata(mode):
    envs = as_route(mode, [Counter()])
    envs.metadata = {"autoreset_mode": MODES[MODES.index(mode) - 1]}
    batch = pgcore.rollout(make_policy(), envs, episodes=2)
    assert transitions(batch, 0) == one_episode(3, None) * 2


def test_rollouts_on_a_vector_environment_carry_on():
    envs, policy = as_route(AutoresetMode.NEXT_STEP, [Counter()]), make_policy()
    seen = [step for _ in range(8) for step in transitions(pgcore.rollout(policy, envs, 1), 0)]
    assert seen == one_episode(3, None) * 2


def test_a_batch_of_nothing_but_filler_leaves_the_weights_finite():
    trainer = make_trainer(as_route(AutoresetMode.NEXT_STEP, [Counter(1)]), num_steps=1)
    assert trainer.train(4).steps == 4
    assert np.isfinite([*trainer.policy.parameters, *trainer.critic.parameters]).all()


@pytest.mark.parametrize("route", ["instance", *MODES])
def test_evaluating_on_the_trainers_own_object_makes_it_start_new_episodes(route):
    env = Counter(7) if route == "instance" else as_route(route, [Counter(7)])
    ages = []

    def record(batch, values):
        ages.append(batch.obs[:, 0, 0].tolist())
        return values

    trainer = make_trainer(env, advantage_fn=record, num_steps=3, normalize_obs=False)
    trainer.step()
    pgcore.evaluate(trainer.policy, env, 1)
    trainer.step()
    trainer.step()
    assert ages == [[0, 1, 2], [0, 1, 2], [3, 4, 5]]


@pytest.mark.filterwarnings("ignore:.*precision lowered")
@pytest.mark.parametrize("limit", [None, 12])
def test_envpool_follows_gymnasiums_cartpole(limit):
    envpool = pytest.importorskip("envpool")
    envs = envpool.make_gymnasium("CartPole-v1", num_envs=3, num_threads=1)
    batch = pgcore.rollout(pgcore.Policy.for_env(envs, seed=0), envs, 80, max_episode_steps=limit)
    assert batch.terminated.any() or limit
    assert batch.truncated.any() == bool(limit)
    reference, ended = gymnasium.make("CartPole-v1").unwrapped, batch.terminated | batch.truncated
    for t, lane in np.argwhere(batch.valid[:-1]):
        reference.reset()
        reference.state = batch.obs[t, lane].astype(float)
        obs, _, terminated, *_ = reference.step(batch.actions[t, lane])
        after = batch.final_obs[t, lane] if ended[t, lane] else batch.obs[t + 1, lane]
        np.testing.assert_allclose(after, obs, atol=1e-5)
        assert terminated == batch.terminated[t, lane]
        if ended[t, lane] and batch.valid[t + 1, lane]:
            assert np.abs(batch.obs[t + 1, lane]).max() <= 0.05
    with pytest.raises(ValueError, match="batch_size"):
        make_trainer(envpool.make_gymnasium("CartPole-v1", num_envs=4, batch_size=2))
