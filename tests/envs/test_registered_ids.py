"""An id that the user registers means the user's environment, even if pgcore has one too."""

import dataclasses

import gymnasium
import pytest
from gym_envs import Counter
from gymnasium.envs.registration import EnvSpec

import pgcore
from pgcore.checkpoint import CheckpointError
from pgcore.envs import NATIVE_ENVS
from pgcore.presets import preset_files


@pytest.mark.parametrize("env_id", ["Bandit-v0", "CartPole-v1", "Taxi-v4", "LunarLander-v3"])
def test_the_users_class_runs_with_no_preset(env_id, monkeypatch):
    monkeypatch.setitem(gymnasium.registry, env_id, EnvSpec(env_id, Counter))
    trainer = pgcore.train(env_id, steps=1)
    assert trainer.config == pgcore.PPO(steps=1)
    assert trainer.episode_return == pgcore.evaluate(trainer.policy, env_id, 2).mean == 3


def test_a_changed_limit_or_argument_counts_too(monkeypatch):
    stock = gymnasium.spec("Pendulum-v1")
    policy = pgcore.Policy.for_env("Pendulum-v1")
    shorter = dataclasses.replace(stock, max_episode_steps=7)
    monkeypatch.setitem(gymnasium.registry, stock.id, shorter)
    assert pgcore.evaluate(policy, stock.id, 2).lengths.tolist() == [7, 7]
    monkeypatch.setitem(gymnasium.registry, stock.id, dataclasses.replace(stock, kwargs={"g": 1}))
    assert pgcore.make_vec(stock.id).envs[0].unwrapped.g == 1


def test_gymnasiums_own_ids_are_recognised():
    from pgcore.env_ids import is_stock

    assert all(map(is_stock, [*NATIVE_ENVS, *preset_files()]))


def test_a_checkpoint_never_resumes_on_the_other_meaning_of_its_id(monkeypatch, tmp_path):
    pgcore.train("Bandit-v0", steps=1).save(tmp_path / "built-in.npz")
    with monkeypatch.context() as patch:
        patch.setitem(gymnasium.registry, "Bandit-v0", EnvSpec("Bandit-v0", Counter))
        pgcore.train("Bandit-v0", steps=1).save(tmp_path / "own.npz")
        assert pgcore.Trainer.load(tmp_path / "own.npz").step()["episode_return"] == 3
        with pytest.raises(CheckpointError, match="env="):
            pgcore.Trainer.load(tmp_path / "built-in.npz")
    with pytest.raises(CheckpointError, match="env="):
        pgcore.Trainer.load(tmp_path / "own.npz")
