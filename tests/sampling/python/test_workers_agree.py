"""Any number of workers gives the bits of one process."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gym_envs import make_policy
from hypothesis import given, settings
from hypothesis import strategies as st
from worker_envs import SEVEN, Gaussian, Masked, Plain, Wander

import pgcore
from pgcore.envs import resolve

SMALL = {"hidden": (8,), "normalize_obs": True}
SEVEN_ENVS = SMALL | {"num_envs": 7}
CONFIGS = {
    "ppo": pgcore.PPO(**SEVEN_ENVS, num_steps=19, minibatch_size=32, epochs=2),
    "ppo, episodes": pgcore.PPO(**SEVEN_ENVS, episodes=17, minibatch_size=32, epochs=2),
    "reinforce": pgcore.Reinforce(**SEVEN_ENVS, episodes=9),
    "reinforce, min_steps": pgcore.Reinforce(**SEVEN_ENVS, min_steps=150, baseline="value"),
    "actor-critic": pgcore.ActorCritic(**SEVEN_ENVS, num_steps=3, max_episode_steps=4),
    "trpo": pgcore.TRPO(**SEVEN_ENVS, num_steps=20),
    "hill-climbing": pgcore.HillClimbing(**SMALL, episodes=7),
    "genetic": pgcore.Genetic(**SMALL, episodes=10, population=8),
}
TIMES = ("seconds", "steps_per_second")


def run(env, config, workers):
    """All metrics of three iterations, and all that a checkpoint would hold."""
    config = config.replace(async_envs=workers > 0)
    with closing(pgcore.Trainer(env, config, seed=3, threads=max(1, workers))) as trainer:
        rows = [{k: v for k, v in trainer.step().items() if k not in TIMES} for _ in range(3)]
        return rows, trainer.archive().arrays


def assert_same_with_workers(env, config):
    alone = run(env, config, 0)
    assert "info/x" in alone[0][-1]
    for workers in (1, 2, 5):
        np.testing.assert_equal(run(env, config, workers), alone)


@pytest.mark.parametrize("env", SEVEN)
@pytest.mark.parametrize("name", ["ppo", "reinforce", "genetic"])
def test_every_kind_of_environment(env, name):
    assert_same_with_workers(env, CONFIGS[name])


@pytest.mark.parametrize("name", CONFIGS)
@pytest.mark.parametrize("env", [Masked, Gaussian])
def test_every_algorithm(env, name):
    config = CONFIGS[name]
    if env is Gaussian and "noise_correlation" in dict(config):
        config = config.replace(noise_correlation=0.5)
    assert_same_with_workers(env, config)


def test_an_advantage_function_sees_the_same_batch():
    def advantage_fn(batch, values):
        return batch.next_values - values + batch.log_probs + batch.episode_returns[-1] / 1e3

    assert_same_with_workers(Wander, CONFIGS["ppo"].replace(advantage_fn=advantage_fn))


@pytest.mark.parametrize("env", SEVEN)
def test_evaluate(env):
    def evaluate(workers, episodes):
        options = {"num_envs": 7, "async_envs": workers > 0, "threads": max(1, workers)}
        return vars(pgcore.evaluate(make_policy(env), env, episodes, gamma=0.9, **options))

    for workers, episodes in ((1, 9), (2, 23), (5, 16), (2, 1)):
        np.testing.assert_equal(evaluate(workers, episodes), evaluate(0, episodes))


@settings(max_examples=25)
@given(
    st.sampled_from(SEVEN),
    st.integers(1, 19),
    st.sampled_from(["num_steps", "episodes", "min_steps"]),
    st.integers(1, 70),
)
def test_any_rollout(env, num_envs, kind, size):
    policy = pgcore.Policy(env.observation_space, env.action_space, hidden=(5,), threads=2)

    def batch(async_envs):
        with closing(resolve(env, async_envs=async_envs)) as source:
            return vars(pgcore.rollout(policy, source, num_envs=num_envs, seed=1, **{kind: size}))

    np.testing.assert_equal(batch(True), batch(False))


def test_a_large_batch_passes_through_shared_memory_as_it_grows():
    def make():
        wide = gymnasium.spaces.Box(-np.inf, np.inf, (3000,))
        return gymnasium.wrappers.TransformObservation(Wander(), lambda o: o.repeat(1500), wide)

    policy = pgcore.Policy(make().observation_space, Wander.action_space, hidden=(), threads=2)
    for steps in (1, 40, 3):
        with closing(resolve(make, async_envs=True)) as source:
            shared = pgcore.rollout(policy, source, steps, num_envs=3, seed=0)
        np.testing.assert_equal(
            vars(shared), vars(pgcore.rollout(policy, make, steps, num_envs=3, seed=0))
        )


def test_a_resumed_run_and_its_evaluations(tmp_path):
    def resumed(async_envs):
        config = CONFIGS["ppo"].replace(async_envs=async_envs, steps=600)
        with closing(pgcore.Trainer(Wander, config, threads=2)) as trainer:
            trainer.train(200).save(tmp_path / "run.npz")
        evaluation = pgcore.callbacks.Evaluate(every=100, episodes=9)
        with closing(pgcore.Trainer.load(tmp_path / "run.npz", env=Wander, threads=2)) as trainer:
            trainer.train(callbacks=[evaluation])
        return trainer.policy.parameters, [vars(result) for _, result in evaluation.history]

    np.testing.assert_equal(resumed(True), resumed(False))


def test_the_measured_estimator():
    def estimates(async_envs):
        options = {"num_envs": 3, "num_steps": 5, "burn_in": 4, "async_envs": async_envs}
        return pgcore.measure_estimator(Wander, estimates=3, threads=2, **options).estimates

    np.testing.assert_array_equal(estimates(True), estimates(False))


@pytest.mark.parametrize(("threads", "num_envs", "expected"), [(1, 7, 1), (5, 7, 5), (5, 2, 2)])
def test_there_is_a_worker_for_each_thread(threads, num_envs, expected):
    config = pgcore.PPO(num_envs=num_envs, async_envs=True)
    with closing(pgcore.Trainer(Plain, config, threads=threads)) as trainer:
        assert len(set(trainer.call_envs("pid"))) == expected


@pytest.mark.own_workers
def test_compare():
    configs = {str(flag): CONFIGS["ppo"].replace(async_envs=flag) for flag in (False, True)}
    alone, shared = pgcore.compare(Masked, configs, seeds=1, steps=300, workers=2).runs
    assert alone.error is None
    assert (alone.score, alone.metrics) == (shared.score, shared.metrics)
