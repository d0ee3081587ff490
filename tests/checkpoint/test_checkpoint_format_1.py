"""Files of release 0.1.0 open, act as they did, and resume."""

import json
import pickle
import shutil

import numpy as np
import pytest
from fixtures.make_format_1 import CASES, FOLDER, answers, observations

import pgcore
from pgcore import cli
from pgcore.checkpoint import read_info

EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def load(name):
    env = CASES[name][0]
    return pgcore.Trainer.load(FOLDER / f"{name}.npz", env=env if callable(env) else None)


@pytest.mark.parametrize("name", CASES)
def test_a_policy_acts_as_it_did_even_after_another_save(name, tmp_path):
    path = FOLDER / f"{name}.npz"
    pgcore.Policy.load(path).save(tmp_path / "again.npz")
    for policy in (*map(pgcore.Policy.load, (path, tmp_path / "again.npz")), load(name).policy):
        found = answers(policy, observations(policy.observation_space))
        for now, then in zip(found, EXPECTED[name]["answers"], strict=True):
            np.testing.assert_allclose(now, then, rtol=1e-4, atol=1e-5)  # on any instruction set


@pytest.mark.parametrize("name", CASES)
def test_a_trainer_resumes(name, tmp_path):
    trainer = load(name)
    trainer.step()
    if trainer.source.native:
        then = EXPECTED[name]["next_parameters"]
        np.testing.assert_allclose(trainer.policy.parameters[-40:], then, rtol=1e-3, atol=1e-4)
    trainer.step()
    trainer.save(tmp_path / "on.npz")
    assert read_info(tmp_path / "on.npz").steps > read_info(FOLDER / f"{name}.npz").steps
    assert trainer.policy.masked == (name in ("taxi", "keyed-mask"))


def test_a_pickled_policy_opens():
    policy = pickle.loads((FOLDER / "correlated.pickle").read_bytes())
    found = answers(policy, observations(policy.observation_space))
    np.testing.assert_allclose(found, EXPECTED["correlated"]["answers"], rtol=1e-4, atol=1e-5)


def test_a_run_folder_repeats_and_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(FOLDER / "run", "old")
    for command in ("--config old/config.toml --out new", "--resume old --config old/config.toml"):
        assert cli.main(["train", *command.split()]) == 0
    old, new = (pgcore.Policy.load(f"{run}/checkpoint.npz").parameters for run in ("old", "new"))
    np.testing.assert_allclose(new, old, rtol=1e-3, atol=1e-4)
    assert cli.main(["train", "--resume", "old", "--steps", "128"]) == 0
    assert len((tmp_path / "old/metrics.csv").read_text().splitlines()) == 1 + 4
