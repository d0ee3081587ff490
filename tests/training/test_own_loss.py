"""`loss_fn`, and the critic's targets from `advantage_fn`."""

import math
import runpy

import numpy as np
import pytest
from one_step import PLAIN, OneStep
from paths import ROOT
from reference import assert_close

import pgcore
from pgcore import PPO, ActorCritic, Reinforce

CARTPOLE = "CartPole-v1"
SMALL = {"hidden": (8,), "num_envs": 3, "num_steps": 16, "epochs": 2}


def clipped(log_prob, old_log_prob, advantage, entropy, value, value_target, coefs):
    ratio = math.exp(log_prob - old_log_prob)
    bounded = np.clip(ratio, 1 - coefs[0], 1 + coefs[0])
    return -min(ratio * advantage, bounded * advantage) - coefs[1] * entropy


def tangled(log_prob, old_log_prob, advantage, entropy, value, value_target, coefs):
    """It couples all its arguments, and NumPy can run it too."""
    error = value - value_target
    return np.sin(2 * log_prob - old_log_prob + error) * advantage + coefs[0] * entropy * error**2


@pytest.mark.parametrize("env", ["Acrobot-v1", "Pendulum-v1", "Taxi-v4"])
@pytest.mark.parametrize("shared", [False, True])
def test_ppos_loss_gives_ppos_gradient(env, shared):
    """Later epochs have ratios on both sides of the clip."""
    config = PPO(**PLAIN | {"lr": 0.05}, hidden=(9, 5), epochs=4, minibatch_size=40)
    config = config.replace(shared_trunk=shared)
    built_in = OneStep(env, config.replace(clip=0.003, entropy_coef=0.1))
    own = OneStep(env, config.replace(loss_fn=clipped, loss_coefs=(0.003, 0.1)))
    assert 0.1 < built_in.metrics["clip_fraction"] < 1
    scale = np.abs(built_in.step).max()
    assert_close(own.step / scale, built_in.step / scale, 1e-4)
    assert own.metrics["kl"] == pytest.approx(built_in.metrics["kl"], rel=1e-2)


@pytest.mark.parametrize(("env", "options"), [(CARTPOLE, {}), ("Pendulum-v1", {"state_std": True})])
@pytest.mark.parametrize("shared", [False, True])
def test_any_loss_is_descended(env, options, shared):
    config = ActorCritic(**PLAIN, **options, hidden=(6,), shared_trunk=shared)
    case = OneStep(env, config.replace(loss_fn=tangled, loss_coefs=0.7))
    old = case.rows(case.theta)[0]

    def loss(log_prob, entropy, value):
        return tangled(log_prob, old, case.advantages, entropy, value, case.targets, [0.7])

    assert_close(case.step, case.descent(loss), 2e-6)
    assert case.metrics["loss"] == pytest.approx(loss(*case.rows(case.theta)).mean(), abs=1e-5)


def test_it_works_without_a_critic():
    def score(log_prob, old_log_prob, advantage, entropy, value, value_target, coefs):
        return -advantage * log_prob

    config = Reinforce(hidden=(4,), episodes=5, optimizer="sgd", steps=300)
    own, built_in = (pgcore.train(CARTPOLE, config, loss_fn=f).policy for f in (score, None))
    assert_close(own.parameters, built_in.parameters, 1e-6)


def unpacking(log_prob, old_log_prob, advantage, entropy, _, __, coefs):
    clip, _ = coefs
    return -clip * advantage * log_prob


def forwarding(log_prob, old_log_prob, advantage, entropy, value, value_target, coefs):
    return 2 * clipped(log_prob, old_log_prob, advantage, entropy, value, value_target, coefs)


@pytest.mark.parametrize("function", [unpacking, forwarding])
def test_a_value_that_is_only_named_leaves_the_critic_its_loss(function):
    config = PPO(**SMALL, steps=1)
    own = pgcore.train(CARTPOLE, config, loss_fn=function, loss_coefs=(0.2, 0))
    np.testing.assert_equal(own.critic.parameters, pgcore.train(CARTPOLE, config).critic.parameters)


def test_one_result_on_any_number_of_threads():
    config = PPO(num_envs=33, minibatch_size=999, epochs=2, loss_coefs=(0.2, 0), steps=1)
    one, three = (pgcore.train(CARTPOLE, config, loss_fn=clipped, threads=n) for n in (1, 3))
    assert one.policy.parameters.tobytes() == three.policy.parameters.tobytes()


def late_nan(log_prob, old_log_prob, advantage, entropy, value, value_target, coefs):
    moved = abs(log_prob - old_log_prob) > 1e-4
    return math.nan if moved and coefs[0] else -advantage * log_prob


def late_error(log_prob, old_log_prob, advantage, entropy, value, value_target, coefs):
    if abs(log_prob - old_log_prob) > 1e-4 and coefs[0]:
        raise ValueError("too far")
    return -advantage * log_prob


def late_index(log_prob, old_log_prob, advantage, entropy, value, value_target, coefs):
    moved = abs(log_prob - old_log_prob) > 1e-4
    return coefs[5] if moved and coefs[0] else -advantage * log_prob


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (late_nan, pgcore.NumericalError, "loss_fn .* NaN .* log_prob="),
        (late_error, RuntimeError, "loss_fn failed: .*too far"),
        (late_index, RuntimeError, "loss_fn failed: .*out of bounds"),
    ],
)
def test_a_failure_in_mid_update_leaves_the_weights(function, error, message):
    trainer = pgcore.Trainer(CARTPOLE, PPO(**SMALL, lr=0.01, loss_coefs=1), loss_fn=function)
    before = [trainer.policy.parameters, trainer.critic.parameters]
    with pytest.raises(error, match=message):
        trainer.step()
    np.testing.assert_equal([trainer.policy.parameters, trainer.critic.parameters], before)
    trainer.config = trainer.config.replace(loss_coefs=0)
    assert trainer.step()["iteration"] == 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda a, b, c, d, e, f, g: a + open("x"), "loss_fn.*compile"),  # noqa: PTH123, SIM115
        (lambda a, b, c, d, e, f, g: (a, b), "loss_fn must return one number"),
        (lambda a, b, c, d, e, f, g: 1.0 * np.float32(a * c), "loss_fn computes in float32"),
        (lambda old_log_prob, log_prob, c, d, e, f, g: c, "old_log_prob for log_prob"),
        (lambda a, b: a, "loss_fn.*value_target, coefs"),
        ("no_such_module:loss", "loss_fn .* cannot be found"),
        (3, "loss_fn"),
    ],
)
def test_what_cannot_be_compiled_is_refused(function, message):
    with pytest.raises((TypeError, ValueError), match=f"(?s){message}"):
        pgcore.Trainer(CARTPOLE, PPO(**SMALL), loss_fn=function)


@pytest.mark.parametrize(
    ("algo", "settings", "message"),
    [
        ("trpo", {}, "trpo has no setting 'loss_fn'"),
        ("genetic", {}, "genetic has no setting 'loss_fn'"),
        ("ppo", {"clip": 0.1}, "clip would have no effect"),
    ],
)
def test_what_it_would_leave_idle_is_refused(algo, settings, message):
    with pytest.raises(ValueError, match=message):
        pgcore.train(CARTPOLE, algo, loss_fn=clipped, **settings)


def test_a_checkpoint_asks_for_it_again_and_resumes_to_the_bit(tmp_path):
    trainer = pgcore.train(CARTPOLE, PPO(**SMALL, steps=96, loss_coefs=(0.2, 0)), loss_fn=clipped)
    trainer.save(tmp_path / "run.npz")
    with pytest.raises(ValueError, match="loss_fn"):
        pgcore.Trainer.load(tmp_path / "run.npz")
    with pytest.raises(ValueError, match=r"clipped, not .*tangled"):
        pgcore.Trainer.load(tmp_path / "run.npz", loss_fn=tangled)
    resumed = pgcore.Trainer.load(tmp_path / "run.npz", loss_fn=clipped)
    np.testing.assert_equal(*(run.train(200).policy.parameters for run in (trainer, resumed)))


def test_targets_are_in_the_environments_units():
    def estimate(batch, values):
        return np.zeros_like(values), np.full_like(values, 40)

    config = PPO(**SMALL | {"epochs": 10}, lr=0.02, steps=3000, scale_rewards=True)
    trainer = pgcore.train(CARTPOLE, config, advantage_fn=estimate)
    assert trainer.critic(np.zeros(4)) == pytest.approx(40, rel=0.1)


def test_targets_need_a_critic():
    with pytest.raises(ValueError, match="no critic"):
        pgcore.train(CARTPOLE, Reinforce(steps=1), advantage_fn=lambda _, values: (values, values))


@pytest.mark.slow
def test_the_example_learns_as_ppo_does():
    example = runpy.run_path(str(ROOT / "examples" / "simple_policy_optimization.py"))
    comparison = example["study"](seeds=2, workers=1)
    assert len(comparison.runs) == 4 and min(run.score for run in comparison.runs) > -400
