"""What a run folder records, and what it takes to repeat or restart its run."""

import csv
import errno
import tomllib
from pathlib import Path

import numpy as np
import pytest
from commands import TRAIN, weights

import pgcore
from pgcore.checkpoint import read_info
from pgcore.presets import presets_for


def test_a_run_from_init_keeps_the_task_and_asks_for_its_start_again(pg):
    pg("train FrozenLake-v1 --steps 1 --max-episode-steps 7 --env-kwargs map_name=8x8 --out first")
    for index, env in enumerate(["", "FrozenLake-v1"]):
        pg(f"train {env} --init first --steps 1 --out tuned{index}")
        config = read_info(f"tuned{index}/checkpoint.npz").config
        assert (config.max_episode_steps, config.env_kwargs) == (7, {"map_name": "8x8"})
    pg("train --config tuned0/config.toml --init first --out again")
    np.testing.assert_array_equal(weights("again"), weights("tuned0"))
    pg("train --resume tuned0 --steps 5000")
    assert "--init first" in pg("train --config tuned0/config.toml", 2)


def test_a_runs_config_repeats_it_but_refuses_an_added_setting_with_no_effect(pg):
    pg("train CliffWalking-v1 --algo reinforce --baseline none --steps 1 --out run")
    pg("train --config run/config.toml --out again")
    np.testing.assert_array_equal(weights("again"), weights("run"))
    Path("my.toml").write_text("critic_lr = 0.1\n" + Path("run/config.toml").read_text())
    assert "critic_lr would have no effect" in pg("train --config my.toml", 1)


def test_envs_shows_the_values_of_a_preset(pg):
    assert tomllib.loads(pg("envs CartPole-v1")) == presets_for("CartPole-v1")
    assert "no preset" in pg("envs Blackjack-v1")
    assert "did you mean 'CartPole-v1'" in pg("envs cartpole-v1", 2)
    assert "preset" not in pg(f"{TRAIN} --steps 32")


def test_the_command_can_be_repeated_after_its_first_checkpoint_fails(pg, monkeypatch):
    def fail(self, path):
        raise OSError(errno.ENOSPC, "No space left on device", str(path))

    with monkeypatch.context() as patch:
        patch.setattr(pgcore.Trainer, "save", fail)
        assert "No space left" in pg(f"{TRAIN} --steps 32 --out run", 1)
    pg(f"{TRAIN} --steps 32 --out run")
    Path("run/checkpoint.npz").unlink()  # as if it had been killed before that
    assert "--resume" not in pg(f"{TRAIN} --steps 32 --out run", 1)
    assert "before the first save" in pg("train --resume run", 1)


def test_a_long_runs_metrics_are_thinned_and_leave_no_episode_out(pg):
    flags = "--algo reinforce --no-preset --hidden --num-envs 1 --num-steps 2 --threads 1"
    pg(f"train CartPole-v1 {flags} --steps 20002 --eval-episodes 0 --out run")
    pg("train --resume run --steps 40002")
    with Path("run/metrics.csv").open() as file:
        logged = np.array([list(map(float, row)) for row in list(csv.reader(file))[1:]])
    assert len(logged) < 9000 and logged[-1, 0] == 20001
    trainer, history = pgcore.Trainer("CartPole-v1", read_info("run/checkpoint.npz").config), []
    trainer.train(callbacks=[lambda _, metrics: history.append(list(metrics.values()))])

    def totals(rows):
        return np.diff(rows[:, 2], prepend=0) @ np.nan_to_num(rows[:, 3:5])

    assert totals(logged) == pytest.approx(totals(np.array(history)), rel=1e-6)


def test_flags_may_leave_a_runs_own_settings_with_no_effect(pg):
    pg("train Pendulum-v1 --steps 1 --init-std 0.5 --gae-lambda 0.5 --out run")
    pg("train --config run/config.toml --n-steps 3 --init run --out next")
    assert read_info("next/checkpoint.npz").config.returns == "n-step"
