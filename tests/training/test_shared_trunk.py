import numpy as np
import pytest
from one_step import PLAIN, OneStep
from reference import assert_close

import pgcore
from pgcore import PPO, ActorCritic

pytestmark = pytest.mark.core


@pytest.mark.parametrize(
    ("env", "options"),
    [
        ("Acrobot-v1", {"hidden": (9,)}),
        ("CartPole-v1", {"hidden": (5, 17), "activation": "relu"}),
        ("FrozenLake-v1", {"hidden": (3,)}),
        ("Pendulum-v1", {"hidden": (7, 4)}),
        ("Pendulum-v1", {"hidden": (7, 4), "state_std": True}),
    ],
    ids=str,
)
@pytest.mark.parametrize("shared", [{}, {"shared_trunk": True, "value_coef": 0.8}], ids=str)
def test_the_gradient_agrees_with_finite_differences(env, options, shared):
    case = OneStep(env, ActorCritic(**PLAIN, **options, **shared, entropy_coef=0.3))
    value_coef = shared.get("value_coef", 0.5)

    def loss(log_prob, entropy, value):
        return value_coef * (value - case.targets) ** 2 - case.advantages * log_prob - 0.3 * entropy

    assert_close(case.step, case.descent(loss), 2e-6)


def test_actor_and_critic_are_clipped_as_one():
    config = ActorCritic(**PLAIN, hidden=(9,), shared_trunk=True)
    free, clipped = (OneStep("Acrobot-v1", config.replace(max_grad_norm=n)) for n in (0, 0.01))
    norm = np.linalg.norm(free.step)
    assert clipped.metrics["grad_norm"] == pytest.approx(norm, rel=1e-4)
    assert_close(clipped.step, free.step * 0.01 / norm, 1e-6)


def test_the_critic_owns_only_its_head():
    trainer = pgcore.Trainer("CartPole-v1", PPO(hidden=(8, 5), shared_trunk=True))
    assert trainer.critic.size == 5 + 1
    obs = np.ones(4)
    before = trainer.critic(obs)
    trainer.policy.parameters *= 2
    assert trainer.critic(obs) != before


@pytest.mark.parametrize(
    ("algo", "settings", "message"),
    [
        ("trpo", {}, "trpo has no setting 'shared_trunk'"),
        ("reinforce", {"baseline": "mean"}, "there is no critic"),
        ("actor-critic", {"critic": "q"}, "q critic"),
        ("ppo", {"hidden": ()}, "no hidden layer"),
        ("ppo", {"critic_hidden": (3,)}, "critic_hidden would have no effect"),
        ("ppo", {"critic_lr": 0.1}, "critic_lr would have no effect"),
    ],
)
def test_what_cannot_be_shared_is_refused_by_name(algo, settings, message):
    with pytest.raises(ValueError, match=message):
        pgcore.train("CartPole-v1", algo, shared_trunk=True, steps=1, **{"hidden": (4,)} | settings)


@pytest.mark.slow
def test_the_squared_error_does_not_swamp_reinforce():
    config = pgcore.Reinforce(baseline="value", shared_trunk=True, steps=100_000)
    policy = pgcore.train("CartPole-v1", config).policy
    assert pgcore.evaluate(policy, "CartPole-v1", 20).mean > 200
    assert not config.replace(scale_rewards=False).scale_rewards


def test_exact_values_take_the_place_of_a_shared_critic():
    trainer = pgcore.Trainer("FrozenLake-v1", PPO(hidden=(3,), shared_trunk=True, value_coef=2))
    options = {"values": "exact", "estimates": 2, "policy": trainer}
    assert pgcore.measure_estimator("FrozenLake-v1", config=trainer.config, **options)
    with pytest.raises(ValueError, match="leave shared_trunk out"):
        pgcore.measure_estimator("FrozenLake-v1", algo="ppo", shared_trunk=True, **options)
