"""A comparison's folder: who may write there, and what it may be resumed with."""

import json
import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import gymnasium
import numpy as np
import pytest
from fixtures.make_comparison_1 import STUDY
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.envs.registration import EnvSpec
from paths import FIXTURES
from test_compare import ENV, Inline, compare

import pgcore
from pgcore import cli
from pgcore.analysis.comparison import Comparison, session

OLD = FIXTURES / "comparison-v1"


def test_two_jobs_that_start_together_get_a_folder_each(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = ["compare", ENV, "--seeds=1", "--steps=1", "--algo"]
    plan = session.make_cases

    def overtaken(*args, **kwargs):
        monkeypatch.setattr(session, "make_cases", plan)
        assert cli.main([*command, "reinforce"]) == 0
        return plan(*args, **kwargs)

    monkeypatch.setattr(session, "make_cases", overtaken)
    assert cli.main([*command, "ppo"]) == 0
    found = [Comparison.load(f"runs/compare-{n}").runs[0].config for n in (1, 2)]
    assert found == ["reinforce", "ppo"]


def test_a_folder_in_use_is_refused(tmp_path):
    class Intruded(Inline):
        def submit(self, call, seed):
            with pytest.raises(OSError, match="another comparison is still running"):
                compare(ENV, seeds=[9], steps=1, out=tmp_path, executor=Inline())
            return super().submit(call, seed)

    assert len(compare(ENV, seeds=1, steps=1, out=tmp_path, executor=Intruded()).runs) == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_worker_that_lives_on_does_not_keep_the_folder_locked(tmp_path):
    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        for seeds in (1, 2):
            assert (
                len(compare(ENV, None, seeds, steps=1, out=tmp_path, executor=pool).runs) == seeds
            )


class Bonus:
    def __init__(self, amount):
        self.amount = amount


class SlottedBonus:
    __slots__ = ("amount",)
    __init__ = Bonus.__init__


def with_bonus(bonus):
    """The bonus comes too late for a few steps to show."""
    return gymnasium.wrappers.TransformReward(CartPoleEnv(), lambda r: r if r else bonus.amount)


@pytest.mark.parametrize("kind", [Bonus, SlottedBonus, lambda amount: lambda: amount])
def test_a_changed_object_in_a_later_configs_env_kwargs_is_refused(tmp_path, kind):
    def run(amount, executor):
        configs = {n: {"env_kwargs": {"bonus": kind(x)}} for n, x in (("a", 0), ("b", amount))}
        compare(with_bonus, configs, 1, steps=1, num_steps=4, out=tmp_path, executor=executor)

    run(1, Inline())
    run(1, Inline(limit=0))
    with pytest.raises(ValueError, match="for b on with_bonus, an object in env_kwargs"):
        run(5, Inline())


def test_an_id_that_was_registered_since_is_refused(tmp_path, monkeypatch):
    same = {"seeds": 1, "steps": 1, "target": 9, "out": tmp_path, "executor": Inline()}
    compare(ENV, **same)
    monkeypatch.setitem(gymnasium.registry, ENV, EnvSpec(ENV, lambda: CartPoleEnv()))
    with pytest.raises(ValueError, match="registered differently"):
        compare(ENV, **same)


def test_rewards_that_changed_their_sign_are_refused(tmp_path):
    def run(sign):
        env = gymnasium.wrappers.TransformReward(CartPoleEnv(), lambda reward: sign * reward)
        compare(env, seeds=1, steps=1, num_steps=4, out=tmp_path, executor=Inline())

    run(1)
    with pytest.raises(ValueError, match="behaved differently"):
        run(-1)


def old_scores():
    saved = [json.loads(path.read_text()) for path in OLD.glob("runs/*.json")]
    return {(run["env"], run["config"], run["seed"]): run["score"] for run in saved}


def test_a_folder_of_format_1_loads_whole(tmp_path):
    result = Comparison.load(OLD)
    assert {(r.env, r.config, r.seed): r.score for r in result.runs} == old_scores()
    assert len(result.runs) == 8
    assert {row.measure for row in result.summary} == {"episode return"}
    plot = tmp_path / "plot.svg"
    assert cli.main(["plot", str(OLD), "--panels", "max_episode_steps", "-o", str(plot)]) == 0
    assert "max_episode_steps=20" in plot.read_text()


def test_a_folder_of_format_1_resumes_without_mixing_scores(tmp_path):
    out = shutil.copytree(OLD, tmp_path / "out")
    with pytest.warns(UserWarning, match="4 runs .* another objective or time limit"):
        resumed = pgcore.compare(**STUDY, seeds=3, out=out, executor=(executor := Inline()))
    assert executor.seeds == [0] * 2 + [1] * 2 + [2] * 4
    fresh = pgcore.compare(**STUDY, seeds=3, executor=Inline())
    old = old_scores()
    for run, anew in zip(resumed.runs, fresh.runs, strict=True):
        kept = run.seed < 2 and (run.config == "short") == (run.env == "cliff")
        assert run.score == (old[run.env, run.config, run.seed] if kept else anew.score)
    again = pgcore.compare(**STUDY, seeds=3, out=out, executor=Inline(limit=0))
    assert np.array_equal([r.score for r in again.runs], [r.score for r in resumed.runs])
