"""The statistics, curves, table, CSV files and plots of a comparison, and their commands."""

import csv
import json
import math
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st
from paths import ROOT
from rich.console import Console

from pgcore import cli
from pgcore.analysis.comparison import Comparison, Run, statistics
from pgcore.analysis.comparison.curves import CurveRecorder
from pgcore.analysis.comparison.saved import read_curves

STUDY = ROOT / "examples/cartpole_study.toml"


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def scipy_iqm(values, axis=-1):
    return scipy.stats.trim_mean(values, 0.25, axis=axis)


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=40))
@settings(derandomize=True, max_examples=40, deadline=None)
def test_iqm_is_scipys_trimmed_mean(values):
    assert statistics.iqm(np.array(values)) == pytest.approx(scipy_iqm(values), abs=1e-6)


def test_intervals_are_scipys():
    values = np.random.default_rng(1).exponential(size=(3, 30))
    student = scipy.stats.ttest_1samp(values, 0, axis=-1).confidence_interval()
    np.testing.assert_allclose(statistics.interval(values, "mean"), student, rtol=1e-3)
    # Against a constant, Yuen's test has the one sample's standard error.
    yuen = scipy.stats.ttest_ind(values, np.zeros((3, 30)), axis=-1, trim=0.25, equal_var=False)
    expected = yuen.confidence_interval()
    np.testing.assert_allclose(statistics.interval(values, "iqm"), expected, rtol=1e-3)


def with_scores(scores):
    curves = [np.array([[1, 1, score], [2, 2, score]], float) for score in scores]
    runs = [Run("env", "a", n, c[0, -1], 2, 2.0, curve=c) for n, c in enumerate(curves)]
    return Comparison(runs, {"env": None})


@pytest.mark.parametrize("seeds", [2, 3, 5, 15, 16, 20, 30])
def test_an_interval_covers_the_truth_or_is_not_given(seeds):
    scores = np.random.default_rng(seeds).normal(size=(20_000, seeds))
    [row] = with_scores(scores[0]).summary
    for name, shown in ("mean", True), ("iqm", seeds >= 16):
        low, high = statistics.interval(scores, name)
        assert 0.93 < np.mean((low < 0) & (high > 0)) < 0.96 if shown else np.isnan(low).all()
        np.testing.assert_allclose(getattr(row, f"{name}_low"), low[0])


def test_a_band_is_students_interval():
    [band] = with_scores([1, 2, 6]).plot().axes[0].collections
    heights = band.get_paths()[0].vertices[:, 1]
    student = scipy.stats.ttest_1samp([1, 2, 6], 0).confidence_interval()
    np.testing.assert_allclose([heights.min(), heights.max()], student, rtol=1e-3)


def test_equal_scores_are_not_certainty():
    result = with_scores([0.1] * 30)
    assert np.isnan([result.summary[0].mean_low, result.summary[0].iqm_high]).all()
    assert "[all equal]" in str(result)
    assert "[500.0, 500.0]" not in str(with_scores([500] * 29 + [499.9]))
    assert "[500, 500]" not in str(with_scores([500] * 29 + [499]))


def record(iterations, total_steps, target=None):
    recorder, episodes = CurveRecorder(total_steps, target), 0
    for index, (ended, mean) in enumerate(iterations, start=1):
        episodes += ended
        row = {"steps": 10 * index, "seconds": index, "episodes": episodes, "episode_return": mean}
        recorder(None, row)
    return recorder


def test_a_point_weighs_episodes_equally():
    curve = record([(0, math.nan), (1, 5), (1, 10), (3, 30), (0, 30), (0, 30)], 2000).curve
    assert curve.tolist() == [[20, 2, 5], [40, 4, 25]]


def test_one_lucky_episode_does_not_reach_the_target():
    iterations = [(1, 100)] + [(1, 0)] * 29 + [(1, 100)] * 30
    assert record(iterations, 600, target=50).reached == (400, 40)
    assert record(iterations, 600, target=101).reached is None


def made_up(env="env", config="config"):
    runs = []
    for seed, (score, reached) in enumerate([(0, None), (10, 300), (20, 100), (90, 200)]):
        curve = np.array([[100, 1, 0], [400, 2 + seed, score]], float)
        seconds = reached and reached / 100
        runs.append(Run(env, config, seed, score, 400, 2.0, reached, seconds, curve=curve))
    return Comparison([*runs, Run(env, config, 4, error="=boom [/red]")], {env: 15.0})


def test_the_summary_counts_seeds_that_never_reach_the_target():
    [row] = made_up().summary
    assert (row.seeds, row.failed, row.mean, row.iqm, row.reached) == (4, 1, 30, 15, 3)
    assert (row.steps_to_target, row.seconds_to_target, row.steps_per_second) == (250, 2.5, 200)
    assert row.mean_low < row.mean < row.mean_high


def test_one_seed_has_no_interval():
    single = Comparison(made_up().runs[1:2], {"env": None})
    assert math.isnan(single.summary[0].mean_low)
    assert "nan" not in str(single)


def test_users_text_stays_text(tmp_path):
    env, config = '=SUM(A1), "é"', r"_[bold]$\oops$ :smile:"
    result = made_up(env, config)
    result.write_csv(tmp_path)
    for name, count in (("summary", 1), ("runs", 5), ("curves", 8)):
        rows = read_csv(tmp_path / f"{name}.csv")
        assert [(row["env"], row["config"]) for row in rows] == [(f"'{env}", config)] * count
    assert read_csv(tmp_path / "runs.csv")[-1]["error"] == "'=boom [/red]"
    assert all(text in str(result) for text in (env, config, "=boom [/red]"))
    figure = result.plot(tmp_path / "plot.pdf")
    assert [text.get_text() for text in figure.legends[0].get_texts()] == [config]
    assert (tmp_path / "plot.pdf").read_bytes().startswith(b"%PDF")


def test_a_narrow_terminal_keeps_labels_whole():
    label = "min_steps=1000, returns=reward-to-go, normalize_advantages=false"
    console = Console(width=80, record=True)
    console.print(made_up(config=label))
    assert f"1  {label}" in console.export_text()


def test_the_plot_draws_the_statistic_where_every_seed_has_data():
    result = made_up()
    [axes] = result.plot(statistic="iqm").axes
    assert axes.lines[0].get_xydata()[[0, -1]].tolist() == [[100, 0], [400, 15]]
    assert not axes.collections
    assert "interval" not in axes.get_ylabel()
    [axes] = result.plot(x="seconds").axes
    assert len(axes.collections) == 1
    assert axes.lines[0].get_xydata()[-1] == pytest.approx([2, (10 / 2 + 20 / 3 + 90 / 4) / 4])


def test_the_cartpole_study_runs_in_one_command(tmp_path, capsys):
    flags = ["--seeds", "2", "--steps", "6000", "--hidden", "4", "--out", str(tmp_path)]
    assert cli.main(["compare", str(STUDY), *flags]) == 0
    rows = read_csv(tmp_path / "summary.csv")
    assert [row["seeds"] for row in rows] == ["2"] * 8
    assert rows[-1]["config"] == "min_steps=5000, returns=reward-to-go, normalize_advantages=true"
    assert rows[-1]["config"] in capsys.readouterr().out
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    figure = Comparison.load(tmp_path).plot(panels="min_steps")
    assert [len(axes.lines) for axes in figure.axes] == [4, 4]


def test_panels_follow_the_settings_of_named_configs(tmp_path):
    (tmp_path / "study.toml").write_text(
        'env = "CartPole-v1"\nseeds = 1\nsteps = 1\npreset = false\npanels = "clip"\n'
        'configs = {a = {clip = 0.1}, b = {clip = 0.3}, c = {algo = "reinforce"}}\n'
    )
    out = tmp_path / "out"
    assert cli.main(["compare", str(tmp_path / "study.toml"), "--epochs=1", f"--out={out}"]) == 0
    figure = Comparison.load(out).plot(panels="clip")
    assert [(axes.get_title(), len(axes.lines)) for axes in figure.axes] == [
        ("CartPole-v1, clip=0.1", 2),
        ("CartPole-v1, clip=0.3", 2),
    ]


def test_plot_draws_the_reward_rate_of_a_run_with_no_episodes(tmp_path):
    common = ["AccessControl-v0", "--steps", "20000", "--quiet", "--out"]
    assert cli.main(["train", *common, str(tmp_path / "run")]) == 0
    [[curve]] = read_curves([tmp_path]).values()
    rates = [float(row["reward_rate"]) for row in read_csv(tmp_path / "run/metrics.csv")]
    np.testing.assert_allclose(curve[:, -1], rates)


def test_flags_override_the_file(tmp_path):
    (tmp_path / "study.toml").write_text(
        'env = "Acrobot-v1"\nseeds = [7]\nlr = 0.5\n'
        '[configs.a]\nalgo = "reinforce"\nsteps = 99999\ncritic_lr = "none"\n'
    )
    flags = ["--steps", "1", "--grid", "hidden=[4,4],8", "--out", str(tmp_path / "out")]
    assert cli.main(["compare", str(tmp_path / "study.toml"), "CartPole-v0", *flags]) == 0
    cases = json.loads((tmp_path / "out/comparison.json").read_text())["cases"]
    names = "id", "algo", "steps", "lr", "hidden"
    assert [[case["settings"][name] for name in names] for case in cases] == [
        ["CartPole-v0", "reinforce", 1, 0.5, hidden] for hidden in ([4, 4], [8])
    ]


@pytest.mark.parametrize(
    ("toml", "flags", "message"),
    [
        ("", [], "name an environment"),
        ("sedes = 3", [], "did you mean 'seeds'"),
        ('seeds = "3"', [], "seeds must be of type int or list"),
        ('env = "this:Env-v0"', [], "runs no code"),
        ("", ["CartPole-v1", "--grid", "lr"], "NAME=A,B"),
        ("", ["CartPole-v1", "--grid", "lr=1,2", "--lr", "3"], "both"),
        ("", ["CartPole-v1", "--init-std", "2"], "init_std has no effect"),
        ("", ["CartPole-v1", "--panels", "lrr"], "cannot make panels"),
        ("", ["CartPole-v1", "--plot", "a.doc"], "format"),
    ],
)
def test_a_wrong_command_gets_one_message(tmp_path, monkeypatch, capsys, toml, flags, message):
    monkeypatch.chdir(tmp_path)
    Path("study.toml").write_text(toml)
    assert cli.main(["compare", "study.toml", *flags]) != 0
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert not Path("runs").exists()


def test_plot_draws_the_same_curves_from_training_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    common = [
        "CartPole-v1",
        "--no-preset",
        "--algo",
        "actor-critic",
        "--hidden",
        "4",
        "--steps",
        "1280",
        "--quiet",
    ]
    for lr, seed in ("0.01", "0"), ("0.01", "1"), ("0.02", "0"):
        assert cli.main(["train", *common, "--lr", lr, "--seed", seed]) == 0
    with next(Path("runs").glob("*/metrics.csv")).open("a") as file:
        file.write("11,14")
    assert cli.main(["compare", *common, "--grid", "lr=0.01,0.02", "--seeds=2", "--out=c"]) == 0
    trained, compared = read_curves([Path("runs")]), read_curves([Path("c")])
    assert [len(seeds) for seeds in trained.values()] == [2, 1]
    for key, seeds in trained.items():
        for ours, theirs in zip(seeds, compared[key], strict=False):
            np.testing.assert_allclose(ours[:, [0, 2]], theirs[:, [0, 2]], rtol=1e-6)
    assert cli.main(["plot", "runs", "c", "--x", "seconds", "-o", "figures/all.svg"]) == 0
    assert "lr=0.02 (runs)" in Path("figures/all.svg").read_text()
    assert cli.main(["plot", "figures"]) == 1
