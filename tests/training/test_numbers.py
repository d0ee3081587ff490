"""Numbers at the edge of float32, and seeds."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from reference import assert_close

import pgcore
from pgcore import PPO, TRPO, ActorCritic, NumericalError, Reinforce
from pgcore.sampling.rollout import read_batch

pytestmark = pytest.mark.core

PLANE = spaces.Box(-1, 1, (2,))
SMALL = {"hidden": (8,), "num_envs": 1, "num_steps": 65}


class Scripted(gymnasium.Env):
    """Never ends. `script(step)` gives the observation and the reward."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, script):
        self.script = script
        self.received = []

    def reset(self, *, seed=None, options=None):
        return np.float32(self.script(0)[0]), {}

    def step(self, action):
        self.received.append(float(action[0]))
        obs, reward = self.script(len(self.received))
        return np.float32(obs), reward, False, False, {}


def linear_policy(action_space, parameters):
    policy = pgcore.Policy(PLANE, action_space, hidden=())
    policy.parameters = parameters
    return policy


def assert_finite(*arrays):
    assert all(np.isfinite(array).all() for array in arrays)


@pytest.mark.parametrize("cls", [PPO, TRPO])
@pytest.mark.parametrize("num_steps", [1, 65])
@pytest.mark.parametrize("reward", [0, 0.1, 1e6])
def test_a_leftover_sample_a_constant_feature_and_constant_rewards(cls, num_steps, reward):
    env = Scripted(lambda step: ([3.3, np.sin(step)], reward))
    trainer = pgcore.Trainer(env, cls(**SMALL | {"num_steps": num_steps}, minibatch_size=64))
    trainer.train(3 * num_steps)
    assert np.abs([*trainer.policy.parameters, *trainer.critic.parameters]).max() < 10


@pytest.mark.parametrize("advantage", [0, 0.1, -12345.678])
def test_equal_advantages_hardly_move_the_policy(advantage):
    config = PPO(**SMALL, optimizer="sgd", lr=0.01, epochs=1)
    trainer = pgcore.Trainer("CartPole-v1", config, advantage_fn=lambda _, v: 0 * v + advantage)
    before = trainer.policy.parameters
    trainer.step()
    assert_close(trainer.policy.parameters, before, 1e-3)


def test_extreme_logits():
    policy = linear_policy(spaces.Discrete(2), [0, 0, 0, 0, 1000, -1000])
    obs = np.ones((2, 2))
    assert policy.probs(obs[0]).tolist() == [1, 0]
    assert policy.log_prob(obs, [0, 1]).tolist() == [0, -2000]
    assert policy.entropy(obs[0]) == 0
    assert policy.grad_log_prob(obs, [0, 1]).tolist() == [-1, 1] * 3


def test_a_masked_logit_however_large():
    policy = linear_policy(spaces.Discrete(3), [0] * 6 + [1000, -1000, -1000])
    obs, mask = [1, 1], [0, 1, 1]
    assert_close(policy.probs(obs, mask=mask), [0, 0.5, 0.5])
    assert_close(policy.entropy(obs, mask=mask), np.log(2))
    assert_close(policy.grad_log_prob(obs, 1, mask=mask), [0, 0.5, -0.5] * 3)
    assert -np.inf < policy.log_prob(obs, 0, mask=mask) < -1000


@pytest.mark.parametrize("log_std", [-110, 110])
def test_an_extreme_log_std(log_std):
    trainer = pgcore.Trainer("Pendulum-v1", PPO(**SMALL, entropy_coef=0.01))
    policy, obs = trainer.policy, np.ones((3, 3))
    policy.parameters = [*policy.parameters[:-1], log_std]
    for actions in (policy.act(obs), [[-2], [0], [2]]):
        assert_finite(policy.log_prob(obs, actions), policy.grad_log_prob(obs, actions))
    assert_finite(policy.entropy(obs), trainer.step()["entropy"], policy.parameters)


def test_a_collapsed_log_std_can_recover():
    config = ActorCritic(**SMALL, optimizer="sgd", lr=1, entropy_coef=1)
    trainer = pgcore.Trainer(
        "Pendulum-v1", config.replace(critic_lr=0), advantage_fn=lambda _, v: 0 * v
    )
    trainer.policy.parameters = [*trainer.policy.parameters[:-1], -110]
    assert trainer.train(3 * 65).policy.parameters[-1] > -19


@pytest.mark.parametrize("legal", [0, 637, 999])
def test_one_legal_action_in_a_thousand(legal):
    policy = pgcore.Policy(PLANE, spaces.Discrete(1000), hidden=())
    policy.parameters = np.random.default_rng(0).normal(0, 50, 3000)
    obs, mask = np.ones((300, 2)), np.tile(np.arange(1000) == legal, (300, 1))
    assert set(policy.act(obs, mask=mask)) == set(policy.act(obs, True, mask=mask)) == {legal}
    mask[123] = False
    with pytest.raises(ValueError, match=r"observation 123.*no legal action"):
        policy.act(obs, mask=mask)


def test_the_environment_gets_the_bound_and_the_buffer_keeps_the_sample():
    env = Scripted(lambda step: ([0, 1], step % 2))
    config = PPO(**SMALL, epochs=1, minibatch_size=65, init_mean=(3,), init_std=0.1)
    trainer = pgcore.Trainer(env, config)
    metrics = trainer.step()
    assert set(env.received) == {1}
    actions = read_batch(trainer.method.collector, trainer.policy.codec).actions
    assert actions.mean() == pytest.approx(3, abs=0.1)
    assert (metrics["kl"], metrics["clip_fraction"]) == (pytest.approx(0, abs=1e-7), 0)


def assert_saves(trainer, parameters, folder):
    trainer.save(folder / "run.npz")
    np.testing.assert_array_equal(pgcore.Policy.load(folder / "run.npz").parameters, parameters)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("source", ["observation", "reward"])
def test_a_bad_number_from_an_environment(source, bad, tmp_path):
    poisoned = ([0, bad], 1) if source == "observation" else ([0, 1], bad)
    env = Scripted(lambda step: poisoned if step == 100 else ([0, 1], 1))
    trainer = pgcore.Trainer(env, ActorCritic(**SMALL))
    trainer.step()
    good = trainer.policy.parameters
    with pytest.raises(NumericalError, match=f"Scripted.*{source}.*step (99|100)"):
        trainer.step()
    assert_saves(trainer, good, tmp_path)
    assert trainer.step()["iteration"] == 2


@pytest.mark.parametrize(
    ("config", "culprit"),
    [
        (PPO(**SMALL, lr=1e30, critic_lr=0.1), "policy"),
        (
            PPO(**SMALL, critic_lr=1e3, optimizer="sgd", max_grad_norm=0, activation="relu"),
            "critic",
        ),
        (Reinforce(lr=1e11, activation="relu"), "policy"),
    ],
    ids=["weights", "critic", "outputs"],
)
def test_a_diverging_update_leaves_the_last_good_policy(config, culprit, tmp_path):
    trainer = pgcore.Trainer("CartPole-v1", config)
    with pytest.raises(NumericalError, match=rf"{culprit}.*step \d+"):
        for _ in range(10):
            good = trainer.policy.parameters
            trainer.step()
    assert_saves(trainer, good, tmp_path)
    assert pgcore.evaluate(trainer.policy, "CartPole-v1", 10).mean > 5


def test_a_diverging_update_leaves_the_optimiser_as_it_was():
    trainer = pgcore.Trainer("CartPole-v1", PPO(**SMALL, lr=1e30))
    before = trainer.method.learner.get_state()
    with pytest.raises(NumericalError, match="undone"):
        trainer.step()
    np.testing.assert_equal(trainer.method.learner.get_state(), before)


@pytest.mark.parametrize(
    "call",
    [
        lambda policy: policy.probs([3e38, 3e38]),
        lambda policy: policy.grad_log_prob([3e38, 3e38], 0),
        lambda policy: policy.grad_log_prob([[9, 1]] * 3, [1] * 3, [3e38] * 3),
        lambda policy: pgcore.returns.reward_to_go([3e38, 3e38]),
    ],
    ids=["probs", "gradient", "weights", "returns"],
)
def test_an_overflow_is_an_error_not_a_result(call):
    with pytest.raises(NumericalError):
        call(linear_policy(spaces.Discrete(2), [9, -9, 9, -9, 0, 0]))


def test_a_critics_overflow_is_an_error():
    critic = pgcore.Trainer("MountainCar-v0", ActorCritic(hidden=())).critic
    critic.parameters = [9, 9, 0]
    with pytest.raises(NumericalError):
        critic([3e38, 3e38])


def test_statistics_of_large_observations_with_a_small_spread():
    values = (np.random.default_rng(0).normal(size=(2000, 2)) + np.array([1e6, -1e6])).astype("f")
    env = Scripted(lambda step: (values[step], 0))
    trainer = pgcore.Trainer(env, ActorCritic(**SMALL, normalize_obs=True)).train(1000)
    seen = values[: len(env.received)].astype(float)
    state = trainer.policy.native.get_state()
    np.testing.assert_allclose(state["obs_mean"], seen.mean(axis=0), rtol=0, atol=1e-5)
    np.testing.assert_allclose(state["obs_variance"], seen.var(axis=0), rtol=1e-5)


def test_explained_variance_of_large_returns_with_a_small_spread():
    rewards = np.random.default_rng(0).normal(100, 0.02, 66).astype(np.float32)
    env = Scripted(lambda step: ([rewards[min(step + 1, 65)] - 100, 0], rewards[step]))
    trainer = pgcore.Trainer(env, ActorCritic(**SMALL, critic_hidden=(), gamma=0))
    trainer.critic.parameters = [0.5, 0, 100]  # it is off by half of each deviation
    assert trainer.step()["explained_variance"] == pytest.approx(0.75, abs=0.01)


def test_adams_moments_never_become_denormal():
    config = Reinforce(hidden=(), num_envs=1, num_steps=2)
    trainer = pgcore.Trainer(
        "CartPole-v1", config, advantage_fn=lambda _, v: v + (trainer.iterations == 0)
    )
    trainer.step()
    learner = trainer.method.learner
    assert learner.get_state()["policy_mean"].any()
    trainer.step()  # a batch with zero advantages
    for _ in range(100):
        for _ in range(50):
            learner.update(lr=config.lr, critic_lr=0)
        state = learner.get_state()
        moments = np.abs([state["policy_mean"], state["policy_square"]])
        assert ((moments == 0) | (moments >= np.finfo(np.float32).tiny)).all()
    assert moments[0].max() < 1e-36


def test_seeds_share_no_start_and_no_noise():
    policy = pgcore.Policy.for_env("Pendulum-v1", hidden=())
    batches = [pgcore.rollout(policy, "Pendulum-v1", 20, num_envs=8, seed=seed) for seed in (0, 1)]
    starts = np.concatenate([batch.obs[0] for batch in batches])
    assert len(np.unique(starts, axis=0)) == 16
    noise = np.concatenate([batch.actions for batch in batches])
    assert len(np.unique(noise)) == noise.size


def test_evaluation_does_not_replay_the_training_episodes():
    policy = pgcore.Policy.for_env("Pendulum-v1", hidden=())
    trained_on = pgcore.rollout(policy, "Pendulum-v1", episodes=8, seed=0).episode_returns
    assert not set(trained_on) & set(pgcore.evaluate(policy, "Pendulum-v1", 8, seed=0).returns)


def final_state(seed, callbacks=()):
    config = PPO(hidden=(8,), num_steps=16, steps=500)
    trainer = pgcore.train("CartPole-v1", config=config, seed=seed, callbacks=callbacks)
    return {name: array.tobytes() for name, array in trainer.policy.native.get_state().items()}


def test_a_seed_names_one_run():
    assert final_state(0) == final_state(0) != final_state(1)
    assert final_state(None) != final_state(None)


def test_using_the_policy_between_iterations_changes_nothing():
    def use(trainer, metrics):
        pgcore.evaluate(trainer.policy, "CartPole-v1", 5)
        trainer.policy.act(pgcore.rollout(trainer.policy, "CartPole-v1", 5).obs)

    assert final_state(0, [use]) == final_state(0)
