"""`shared_trunk`, `state_std` and `loss_fn`, through each way in and out."""

import tomllib
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from commands import SMALL, weights

import pgcore

PENDULUM = "Pendulum-v1"
SETTINGS = {"shared_trunk": True, "value_coef": 0.25, "state_std": True}
CONFIG = pgcore.PPO(hidden=(4,), num_envs=2, num_steps=16, epochs=1, steps=64, **SETTINGS)
LOSS = """
def loss(log_prob, old_log_prob, advantage, entropy, value, value_target, coefs):
    return -advantage * log_prob - coefs[0] * entropy
"""


def test_flags_toml_and_python_agree(pg):
    flags = "--shared-trunk --value-coef 0.25 --state-std"
    pg(f"train {PENDULUM} {SMALL} {flags} --steps 64 --out flags")
    assert tomllib.loads(Path("flags/config.toml").read_text()).items() >= SETTINGS.items()
    pg("train --config flags/config.toml --out toml")
    expected = pgcore.train(PENDULUM, CONFIG).policy.parameters
    np.testing.assert_equal([weights("flags"), weights("toml")], [expected] * 2)


def test_only_a_flag_names_code_to_run(pg):
    Path("my_loss.py").write_text(LOSS)
    flag = "--loss-fn my_loss:loss"
    pg(f"train {PENDULUM} {SMALL} {flag} --loss-coefs 0.1 --steps 64 --out whole")
    pg(f"train --config whole/config.toml {flag} --steps 32 --out parts")
    assert "--loss-fn" in pg("train --config whole/config.toml --out again", status=2)
    assert "--loss-fn" in pg("train --resume parts --steps 64", status=1)
    pg(f"train --resume parts {flag} --steps 64")
    np.testing.assert_equal(weights("parts"), weights("whole"))


def test_a_run_that_took_a_trunk_apart_repeats(pg):
    pgcore.train(PENDULUM, CONFIG).save("shared.npz")
    start = "--init shared.npz --out"
    pg(f"train {PENDULUM} {SMALL} --no-shared-trunk --critic-lr 0.01 --steps 64 {start} first")
    pg(f"train --config first/config.toml {start} again")
    np.testing.assert_equal(weights("again"), weights("first"))


def test_resuming_and_fine_tuning(tmp_path):
    trainer = pgcore.train(PENDULUM, CONFIG)
    trainer.save(tmp_path / "run.npz")
    obs = np.float32([[1, 0, 2], [0, 1, -3]])
    tuned = pgcore.Trainer(PENDULUM, init=tmp_path / "run.npz")
    assert tuned.config.shared_trunk and tuned.config.state_std
    np.testing.assert_allclose(tuned.critic(obs), trainer.critic(obs), rtol=1e-6)
    for policy in (tuned.policy, pgcore.Policy.load(tmp_path / "run.npz")):
        np.testing.assert_equal(policy.entropy(obs), trainer.policy.entropy(obs))
    apart = pgcore.Trainer(PENDULUM, pgcore.TRPO(), init=trainer)
    np.testing.assert_allclose(apart.critic(obs), trainer.critic(obs), rtol=1e-6)
    resumed = pgcore.Trainer.load(tmp_path / "run.npz")
    np.testing.assert_equal(*(run.train(200).critic(obs) for run in (trainer, resumed)))


def test_an_export_has_the_policy_alone(tmp_path):
    policy = pgcore.train(PENDULUM, CONFIG, lr=0.1).policy
    policy.export(tmp_path / "policy.onnx")
    obs = np.float32([[1, 0, 2], [0, 1, -3]])
    (actions,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"obs": obs})
    np.testing.assert_allclose(actions, policy.act(obs, True), atol=1e-5)


@pytest.mark.parametrize("workers", [1, 2])
def test_compare(workers):
    def loss(log_prob, old_log_prob, advantage, entropy, value, value_target, coefs):
        return -advantage * log_prob - entropy

    configs = {"shared": CONFIG, "own": CONFIG.replace(loss_fn=loss, lr=0.1)}
    runs = pgcore.compare(PENDULUM, configs, seeds=1, workers=workers).runs
    assert len({run.score for run in runs}) == 2
