"""Starting a new run from a trained policy, with init=."""

import numpy as np
import pytest

import pgcore

ENV = "Pendulum-v1"
OBS = np.random.default_rng(0).normal(size=(16, 3))
BATCH = {"num_envs": 4, "num_steps": 16}
SHAPE = {"hidden": (7, 5), "activation": "relu", "critic_hidden": (6,)}


def trained(**settings):
    config = pgcore.PPO(steps=192, epochs=1, lr_schedule="linear", **BATCH, **SHAPE, **settings)
    return pgcore.train(ENV, config=config, threads=1)


def density(policy):
    return policy.log_prob(OBS, np.ones((16, 1)))


@pytest.mark.parametrize("kind", ["file", "trainer"])
def test_the_networks_and_statistics_carry_over_and_the_rest_is_new(kind, tmp_path):
    old = trained()
    old.save(tmp_path / "run.npz")
    before = density(old.policy)
    config = pgcore.PPO(lr=0.01, lr_schedule="linear", epochs=1, **BATCH)
    new = pgcore.Trainer(ENV, config, init=old if kind == "trainer" else tmp_path / "run.npz")
    np.testing.assert_array_equal(density(new.policy), before)
    np.testing.assert_array_equal(new.critic(OBS), old.critic(OBS))
    assert new.method.estimator.reward_scale == old.method.estimator.reward_scale != 1
    assert not any(array.any() for array in new.method.learner.get_state().values())
    metrics = new.step()
    assert (metrics["steps"], metrics["lr"]) == (64, 0.01)
    np.testing.assert_array_equal(density(old.policy), before)


@pytest.mark.parametrize("algo", pgcore.config.ALGORITHMS)
def test_the_saved_architecture_overrides_any_preset(algo):
    new = pgcore.train(ENV, algo, init=trained(), steps=1, max_episode_steps=5, threads=1)
    assert (new.config.hidden, new.policy.hidden, new.policy.activation) == ((7, 5), (7, 5), "relu")
    assert new.iterations == 1


def test_an_earlier_runs_starting_weights_give_way_and_the_users_own_are_refused(tmp_path):
    first = pgcore.Trainer(ENV, pgcore.PPO(hidden=(), init_weights=(1, 2, 3, 4), init_std=0.5))
    pgcore.Trainer(ENV, first.config, init=first).save(tmp_path / "run.npz")
    assert pgcore.Trainer.load(tmp_path / "run.npz").config.init_weights is None
    with pytest.raises(ValueError, match="init_std would have no effect"):
        pgcore.train(ENV, init=first, init_std=3)


def test_a_policy_alone_gets_a_new_critic():
    old = trained()
    new = pgcore.Trainer(ENV, pgcore.PPO(critic_hidden=(2,)), init=old.policy)
    np.testing.assert_array_equal(density(new.policy), density(old.policy))
    assert new.critic.hidden == (2,) and new.method.estimator.reward_scale == 1


@pytest.mark.parametrize("had_statistics", [False, True])
def test_normalisation_does_not_change_the_function(had_statistics):
    old = trained(normalize_obs=had_statistics)
    # Each default is the opposite of how the policy was trained.
    config = (pgcore.Reinforce if had_statistics else pgcore.PPO)(lr=0, **BATCH)
    new = pgcore.Trainer(ENV, config, init=old.policy)
    new.step()
    np.testing.assert_array_equal(density(new.policy), density(old.policy))


def test_a_critic_keeps_its_meaning_when_reward_scaling_differs():
    old = trained()
    new = pgcore.Trainer(ENV, pgcore.Reinforce(baseline="value"), init=old)
    np.testing.assert_allclose(new.critic(OBS), old.critic(OBS), rtol=1e-4, atol=1e-4)
    assert new.method.estimator.reward_scale == 1
    assert not pgcore.Trainer(ENV, pgcore.PPO(), init=new).config.scale_rewards


@pytest.mark.parametrize(
    "setting",
    [{"hidden": (64,)}, {"activation": "tanh"}, {"critic_hidden": (3,)}, {"normalize_obs": True}],
)
def test_an_explicit_conflict_is_an_error(setting):
    old = trained(normalize_obs=False)
    message = f"{next(iter(setting))} is .* init was trained with"
    with pytest.raises(ValueError, match=message):
        pgcore.Trainer(ENV, pgcore.PPO(**setting), init=old)
    with pytest.raises(ValueError, match=message):
        pgcore.train(ENV, init=old, **setting)
    assert pgcore.Trainer(ENV, old.config, init=old).config == old.config


def test_init_must_be_a_policy_for_the_same_spaces():
    with pytest.raises(ValueError, match="other spaces"):
        pgcore.Trainer("CartPole-v1", init=trained())
    with pytest.raises(TypeError, match="init must be"):
        pgcore.Trainer(ENV, init=np.zeros(3))
