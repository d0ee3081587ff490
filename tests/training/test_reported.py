"""The numbers in an episode's last `info`, wherever metrics go."""

import csv
import math
import runpy
from contextlib import closing
from fractions import Fraction
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from gym_envs import ROUTES, Counter, as_route, make_policy, make_trainer
from paths import ROOT
from tensorboardX import SummaryWriter
from worker_envs import Wander

import pgcore
from pgcore.analysis.comparison.saved import read_curves
from pgcore.callbacks import Evaluate, KeepBest, StopAtReturn, TensorBoard
from pgcore.training.metrics_log import MetricsLog


class Tells(Counter):
    """`tell(env)` is its info at each step."""

    def __init__(self, tell, length=3):
        super().__init__(length)
        self.tell = tell

    def info(self):
        return self.tell(self)


def lengths(env):
    return {"age": env.age, "is_success": env.length == 2}


def reported(metrics):
    return {k: v for k, v in metrics.items() if k.startswith(("info/", "success"))}


def rows(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("route", ROUTES)
def test_only_the_last_info_of_an_episode_counts(route):
    def envs():
        return as_route(route, [Tells(lengths, 2), Tells(lengths, 3), Tells(lengths, 0)])

    result = pgcore.evaluate(make_policy(), envs(), 5, num_envs=3, max_episode_steps=7)
    assert result.info["info/age"].tolist() == result.lengths.tolist() == [2, 2, 3, 3, 7]
    assert result.metrics == {"success_rate": 0.4, "info/age": 3.4}
    assert "success_rate=0.4" in repr(result)
    metrics = make_trainer(envs(), num_envs=3, max_episode_steps=7).step()
    assert metrics["info/age"] == metrics["episode_length"]
    assert 0.4 < metrics["success_rate"] < 0.7


def test_what_counts_as_a_number():
    numbers = [2, 2.0, np.float32(2), np.uint8(2), np.array(2), np.array([2.0]), Fraction(2)]
    others = ["2", None, [2], {"r": 2}, np.ones(2), 2j, np.str_("2"), math.nan, math.inf, 10**400]
    info = dict(enumerate([*numbers, *others])) | {"flag": np.True_, "two\nlines": 1}
    metrics = reported(make_trainer(partial(Tells, lambda env: info)).step())
    assert metrics == {f"info/{i}": 2 for i in range(7)} | {"info/flag": 1, "info/two\\nlines": 1}


def test_the_means_are_those_of_a_plain_record():
    last = []

    class Recorded(Wander):
        def step(self, action):
            result = super().step(action)
            last.extend([result[4]] * any(result[2:4]))
            return result

    for config in (pgcore.PPO(num_steps=30), pgcore.Reinforce(), pgcore.Genetic(population=9)):
        trainer = pgcore.Trainer(Recorded, config, threads=1).train(1)
        last.clear()
        expected = reported(trainer.step())
        assert any("is_success" not in info for info in last)
        assert expected == pytest.approx(
            {
                "success_rate": np.mean([info.get("is_success", False) for info in last]),
                "info/x": np.mean([info["x"] for info in last]),
            }
        )


def test_an_episode_without_a_key_is_left_out_unless_that_is_success():
    tell = partial(Tells, lambda env: {"is_success": True, "gold": 8} if env.length == 2 else {})
    result = pgcore.evaluate(make_policy(), as_route("factory", [tell(2), tell(3)]), 2)
    np.testing.assert_equal(result.info, {"success_rate": [1, 0], "info/gold": [8, math.nan]})
    assert (result.success_rate, result.metrics["info/gold"]) == (0.5, 8)
    assert math.isnan(pgcore.evaluate(make_policy(), Counter, 1).success_rate)
    trainer = make_trainer(env := tell(2)).train(1)
    env.length = 4
    assert reported(trainer.step()) == {"success_rate": 0, "info/gold": 8}


def test_keys_without_end_are_cut_off():
    trainer = make_trainer(partial(Tells, lambda env: {f"at {env.steps}": 1}, 1), num_steps=200)
    with pytest.warns(UserWarning, match="over 256 keys"):
        assert [len(reported(trainer.step())) for _ in range(2)] == [200, 256]


LATE = 'far, "far"'


def late(env):
    return {"steps": 1} | ({LATE: 2.5} if env.steps > 40 else {})


def test_a_late_key_gets_a_column_and_survives_a_resume(tmp_path):
    make, path = partial(Tells, late), tmp_path / "metrics.csv"
    trainer = make_trainer(make, num_envs=1, normalize_obs=False)
    with closing(MetricsLog(path, trainer)) as log:
        trainer.train(64, callbacks=[log]).save(tmp_path / "run.npz")
        trainer.train(80, callbacks=[log])
        with pytest.raises(OSError, match="still writing"):
            MetricsLog(path, trainer)
    trainer = pgcore.Trainer.load(tmp_path / "run.npz", env=make)
    with closing(MetricsLog(path, trainer)) as log:
        trainer.train(80, callbacks=[log])
    assert [row[f"info/{LATE}"] for row in rows(path)] == ["nan", "nan", "2.5", "2.5", "2.5"]
    assert [row["steps"] for row in rows(path)] == ["16", "32", "48", "64", "80"]


def test_a_thinned_row_has_the_mean_of_all_its_episodes(tmp_path, monkeypatch):
    monkeypatch.setattr("pgcore.training.metrics_log._UNTHINNED_ITERATIONS", 2)
    tell = partial(Tells, lambda env: {"at": env.steps}, 1)
    trainer = make_trainer(tell, num_envs=1, num_steps=2, normalize_obs=False)
    with closing(MetricsLog(tmp_path / "m.csv", trainer)) as log:
        trainer.train(8, callbacks=[log])
    assert [row["info/at"] for row in rows(tmp_path / "m.csv")] == ["1.5", "3.5", "6.5"]


def test_tensorboard_gets_them(tmp_path, monkeypatch):
    logged = {}
    monkeypatch.setattr(SummaryWriter, "add_scalar", lambda _, k, v, step: logged.update({k: v}))
    callbacks = [Evaluate(episodes=1), TensorBoard(tmp_path)]
    make_trainer(partial(Tells, lengths), steps=1).train(callbacks=callbacks)
    expected = {"success_rate": 0, "info/age": 3, "eval_success_rate": 0, "eval_info/age": 3}
    assert expected.items() <= logged.items()


@pytest.mark.parametrize(("minimize", "best", "stop"), [(False, 3, 3), (True, 2, 1)])
def test_callbacks_act_on_a_metric(tmp_path, minimize, best, stop):
    costs, now = [None, 5, 2, 9, 7], {}
    make = partial(Tells, lambda env: now)
    options = {"metric": "info/cost", "minimize": minimize}
    evaluation = Evaluate(every=1, episodes=1)
    keep = KeepBest(tmp_path / "best.npz", evaluation, **options)
    enough = StopAtReturn(6, evaluation, **options)
    trainer, weights, stops = make_trainer(make), [], []
    with pytest.warns(UserWarning, match="no evaluated episode has reported info/cost"):
        for now["cost"] in costs:
            metrics = trainer.step()
            keep(trainer, metrics)
            stops.append(enough(trainer, metrics))
            weights.append(trainer.policy.parameters)
    assert (keep.score, stops.index(True)) == (costs[best], stop)
    np.testing.assert_array_equal(pgcore.Policy.load(keep.path).parameters, weights[best])
    with pytest.raises(ValueError, match="metric must be 'return', 'success_rate' or 'info/<key>'"):
        StopAtReturn(1, metric="cost")


SMALL = "--hidden 4 --num-envs 2 --num-steps 32 --epochs 1 --steps 256 --eval-episodes 4"


def test_the_command_line(pg):
    train = f"train worker_envs:Wander {SMALL} --threads 1"
    printed = pg(f"{train} --out run --keep-best --metric info/x --minimize --eval-every 64")
    best = min(float(row["eval_info/x"]) for row in rows("run/evaluations.csv"))
    assert f"which scored {best:.5g}" in printed
    assert "\n  success_rate " in printed
    assert "\n  info/x " in pg("eval run --env worker_envs:Wander")
    pg("train --resume run --env worker_envs:Wander --steps 320")
    for key in ("success_rate", "info/x", "entropy"):
        ((curve,),) = read_curves([Path("run")], key).values()
        assert curve[:, 2] == pytest.approx([float(row[key]) for row in rows("run/metrics.csv")])
    pg("plot run --y info/x -o x.svg")
    assert "info/x" in Path("x.svg").read_text()
    assert "did you mean 'success_rate'" in pg("plot run --y sucess_rate", status=1).lower()
    assert "are for --keep-best" in pg(f"{train} --metric success_rate", status=2)
    assert "metric must be" in pg(f"{train} --keep-best --metric x", status=2)
    assert not Path("runs").exists()


def test_compare(pg):
    printed = pg(f"compare worker_envs:Wander {SMALL} --seeds 2 --out c --y success_rate")
    result = pgcore.comparison.Comparison.load("c")
    scores = []
    for seed in range(2):
        config = pgcore.PPO(hidden=(4,), num_envs=2, num_steps=32, epochs=1, steps=256)
        trainer = pgcore.Trainer(Wander, config, seed=seed, threads=1)
        seen = [trainer.step()["info/x"] for _ in range(4)]
        scores.append(pgcore.evaluate(trainer.policy, Wander, 4, seed=seed).metrics)
        assert result.runs[seed].metrics == scores[-1]
        assert result.runs[seed].metric_curves["info/x"][:, 2] == pytest.approx(seen)
    mean = np.mean([score["success_rate"] for score in scores])
    assert float(rows("c/summary.csv")[0]["success_rate"]) == mean
    assert [float(row["info/x"]) for row in rows("c/runs.csv")] == [s["info/x"] for s in scores]
    assert {row["metric"] for row in rows("c/info_curves.csv")} == {"success_rate", "info/x"}
    assert "success_rate" in printed
    assert result.plot(y="info/x").axes[0].get_ylabel().startswith("info/x")
    pg("plot c --y success_rate")
    assert "not of 'kl'" in pg("compare CartPole-v1 --y kl", status=1)


def test_the_curriculum_example_opens_a_lock_that_ppo_alone_does_not():
    success_rate = runpy.run_path(ROOT / "examples/curriculum.py")["success_rate"]
    assert (success_rate(False), success_rate(True, async_envs=True)) == (0, 1)


def test_runs_and_episodes_that_tell_of_no_success_count_as_failures(pg):
    sizes = "--num-envs 1 --num-steps 64 --steps 256 --hidden 4 --epochs 1"
    pg(f"compare worker_envs:Lucky {sizes} --seeds 6 --eval-episodes 1 --out c")
    for seed in range(6):
        pg(f"train worker_envs:Lucky {sizes} --seed {seed} --eval-episodes 1 --out r/{seed}")
    for folder in "cr":
        (line,) = read_curves([Path(folder)], "success_rate").values()
        assert [curve[0].tolist()[::2] for curve in line] == [[64, 0]] * 6
        assert {curve[-1, 2] for curve in line} == {0, 1}
    assert rows("c/summary.csv")[0]["success_rate_seeds"] == "6"


@pytest.mark.parametrize("ending", ["", "\r\n\r\n"])
def test_a_log_that_an_editor_has_saved_loses_no_row(tmp_path, ending):
    path, trainer = tmp_path / "m.csv", make_trainer(partial(Tells, lambda env: {"x ": 1}))
    for steps in (256, 384):
        with closing(MetricsLog(path, trainer)) as log:
            trainer.train(steps, callbacks=[log])
        path.write_bytes(path.read_bytes().rstrip() + ending.encode())
    assert [(row["iteration"], row["info/x "]) for row in rows(path)] == [(i, "1") for i in "123"]
