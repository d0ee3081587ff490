"""One seed gives one result, whatever the number of threads."""

import dataclasses
from functools import partial

import numpy as np
import pytest

import pgcore
from pgcore import PPO, TRPO, ActorCritic, Genetic, HillClimbing, Reinforce

pytestmark = pytest.mark.core

THREADS = (1, 2, 5)
SCALED = {"normalize_obs": True, "normalize_advantages": True, "scale_rewards": True}
CASES = {
    "ppo": ("CartPole-v1", PPO(num_envs=33, num_steps=64, minibatch_size=500, epochs=2)),
    "ppo-small": ("CartPole-v1", PPO(num_envs=4, num_steps=128, minibatch_size=128, epochs=2)),
    "ppo-gaussian": (
        "Pendulum-v1",
        PPO(num_envs=33, num_steps=70, epochs=1, hidden=(67, 33), noise_correlation=0.5),
    ),
    "ppo-shared": (
        "Pendulum-v1",
        PPO(num_envs=33, num_steps=70, minibatch_size=999, shared_trunk=True, state_std=True),
    ),
    "ppo-masked": ("Taxi-v4", PPO(num_envs=33, num_steps=70, minibatch_size=999, epochs=2)),
    "reinforce": ("CartPole-v1", Reinforce(num_envs=33, episodes=101, baseline="value", **SCALED)),
    "reinforce-wide": (
        "CartPole-v1",
        Reinforce(hidden=(), num_envs=1031, min_steps=40_000, baseline="leave-one-out", **SCALED),
    ),
    "reinforce-total": (
        "FrozenLake-v1",
        Reinforce(hidden=(), num_envs=515, episodes=4000, returns="total"),
    ),
    "actor-critic": ("Acrobot-v1", ActorCritic(num_envs=33, num_steps=64, n_steps=4)),
    "actor-critic-q": ("Pendulum-v1", ActorCritic(num_envs=33, num_steps=70, critic="q-v")),
    "trpo": ("Acrobot-v1", TRPO(num_envs=33, num_steps=32, cg_iterations=3)),
    "hill-climbing": ("CartPole-v1", HillClimbing(hidden=(16,), population=33)),
    "genetic": ("Pendulum-v1", Genetic(hidden=(16,), population=33, episodes=3)),
}


def with_help(work, threads):
    """What `work` gives in a run in which workers took tasks. A busy machine may keep them out."""
    for _ in range(50):
        result, context = work(threads)
        if (context.shared_tasks > 0) == (threads > 1):
            return result
    pytest.fail(f"of {threads} threads, the workers took {context.shared_tasks} tasks")


def as_bytes(arrays):
    return {name: np.asarray(array).tobytes() for name, array in arrays.items()}


def train(env, config, threads):
    """Every metric but the clock's, and every array of state."""
    trainer = pgcore.Trainer(env, config, seed=7, threads=threads)
    history = [trainer.step() for _ in range(3)]
    result = {name: [row[name] for row in history] for name in history[0] if "second" not in name}
    for label, part in (trainer.method.parts() | {"policy": trainer.policy.native}).items():
        result |= {f"{label} {name}": array for name, array in part.get_state().items()}
    for network in filter(None, (trainer.policy, trainer.critic, trainer.q_critic)):
        result[f"network {len(result)}"] = network.parameters
    return as_bytes(result), trainer.policy.context


@pytest.mark.parametrize("case", CASES)
def test_training(case):
    alone, *shared = (with_help(partial(train, *CASES[case]), threads) for threads in THREADS)
    assert shared == [alone, alone]


@pytest.mark.parametrize("env", ["Acrobot-v1", "Pendulum-v1"])
def test_rollouts_evaluations_and_queries(env):
    def answers(threads):
        policy = pgcore.Policy.for_env(env, threads=threads)
        batch = pgcore.rollout(policy, env, episodes=50, num_envs=33, max_episode_steps=70, seed=0)
        arrays = {
            "act": policy.act(batch.obs),
            "entropy": policy.entropy(batch.obs),
            "log_prob": policy.log_prob(batch.obs, batch.actions),
            "gradient": policy.grad_log_prob(batch.obs, batch.actions, batch.rewards),
            "returns": pgcore.evaluate(policy, env, 33, max_episode_steps=70).returns,
        }
        arrays |= {k: v for k, v in dataclasses.asdict(batch).items() if v is not None}
        return as_bytes(arrays), policy.context

    alone, *shared = (with_help(answers, threads) for threads in THREADS)
    assert shared == [alone, alone]


def test_an_error_on_a_worker_reaches_the_caller_and_the_pool_goes_on():
    policy = pgcore.Policy.for_env("CartPole-v1", activation="relu", threads=5)
    obs = np.zeros((5000, 4), np.float32)
    expected = policy.probs(obs)
    for row in range(0, 5000, 999):
        obs[row] = 1e37
        with pytest.raises(pgcore.NumericalError, match="overflow"):
            policy.probs(obs)
        obs[row] = 0
        np.testing.assert_array_equal(policy.probs(obs), expected)
