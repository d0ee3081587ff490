"""The commands, called in this process."""

import argparse
import csv
import re
import sys
import tomllib
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from commands import SMALL, TRAIN, weights
from hypothesis import given, settings
from hypothesis import strategies as st

import pgcore
from pgcore import cli
from pgcore.checkpoint import read_info
from pgcore.cli import flags
from pgcore.config import ALGORITHMS
from pgcore.presets import presets_for, resolve_config
from pgcore.training import runs
from pgcore.training.metrics_log import MetricsLog

SCORE = re.compile(r"(\S+) \((?:95% interval (\S+) to (\S+)|all equal)\)")

USER_MODULE = """
import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

class Fragile(CartPoleEnv):
    def __init__(self, fail_at=None):
        super().__init__()
        self.fail_at, self.count = fail_at, 0

    def step(self, action):
        self.count += 1
        if self.count == self.fail_at:
            raise ValueError("the simulator broke")
        return super().step(action)

gymnasium.register("Fragile-v0", Fragile, max_episode_steps=50)
"""


@pytest.fixture
def forget_user_module(tmp_path, monkeypatch):
    (tmp_path / "cli_user_env.py").write_text(USER_MODULE)
    monkeypatch.syspath_prepend(tmp_path)

    def forget():
        sys.modules.pop("cli_user_env", None)
        gymnasium.registry.pop("Fragile-v0", None)

    yield forget
    forget()


def rows(path):
    with Path(path).open() as file:
        return [
            {name: value for name, value in row.items() if "second" not in name}
            for row in csv.DictReader(file)
        ]


def config_of(run):
    return read_info(Path(run, "checkpoint.npz")).config


def test_train_uses_the_preset_and_prints_the_return_and_the_folder(pg):
    printed = pg("train CartPole-v1 --threads 1 --steps 2000")
    assert "preset, which `pgcore envs CartPole-v1` shows" in printed
    trainer = pgcore.train("CartPole-v1", threads=1, steps=2000)
    np.testing.assert_array_equal(weights("runs/CartPole-v1-ppo-1"), trainer.policy.parameters)
    expected = pgcore.evaluate(trainer.policy, "CartPole-v1", seed=1)
    shown = [float(number) for number in SCORE.search(printed).groups()]
    assert shown == pytest.approx([expected.mean, *expected.ci], rel=1e-4)
    assert f"run folder: {Path('runs/CartPole-v1-ppo-1')}" in printed
    assert "\x1b" not in printed


def test_metrics_are_those_of_the_trainer(pg):
    pg(f"{TRAIN} --steps 160 --seed 4 --out run")
    trainer = pgcore.Trainer("CartPole-v1", config_of("run"), seed=4, threads=1)
    logged = rows("run/metrics.csv")
    assert len(logged) == 5
    for row in logged:
        expected = {name: value for name, value in trainer.step().items() if "second" not in name}
        assert {k: float(v) for k, v in row.items()} == pytest.approx(expected, nan_ok=True)


def test_settings_come_from_defaults_then_preset_then_toml_then_flags(pg):
    Path("my.toml").write_text('env = "CartPole-v1"\nseed = 3\nclip = 0.3\nepochs = 2\nsteps = 1')
    pg("train --config my.toml --epochs 3 --hidden --threads 1 --eval-episodes 0 --out a")
    asked = {"clip": 0.3, "epochs": 3, "steps": 1, "hidden": ()}
    assert dict(config_of("a")) == dict(pgcore.PPO(**presets_for("CartPole-v1")["ppo"] | asked))
    assert read_info("a/checkpoint.npz").seed == 3
    pg("train --config my.toml --epochs 3 --hidden --no-preset --eval-episodes 0 --out b")
    assert dict(config_of("b")) == dict(pgcore.PPO(**asked))


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_a_runs_config_repeats_it(pg, algo):
    common = "--threads 1 --eval-episodes 0"
    pg(f"train CartPole-v1 --algo {algo} --no-preset --steps 9 --seed 2 {common} --out a")
    pg(f"train --config a/config.toml {common} --out b")
    assert dict(config_of("a")) == dict(config_of("b"))
    np.testing.assert_array_equal(weights("a"), weights("b"))


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_help_describes_every_setting(pg, algo):
    printed = pg(f"train --algo {algo} --help")
    for name in ALGORITHMS[algo].model_fields:
        assert re.search(rf"  {flags.flag_of(name)}\b.*\n +[^ \[]", printed), name


@settings(max_examples=30)
@given(
    st.fixed_dictionaries(
        {},
        optional={
            "lr": st.floats(0, 10),
            "steps": st.integers(1, 2**62),
            "hidden": st.lists(st.integers(1, 99), max_size=3),
            "init_mean": st.lists(st.floats(-1e30, 1e30), min_size=1, max_size=3),
            "critic_lr": st.none() | st.floats(0, 1),
            "baseline": st.sampled_from(["none", "value"]),
        },
    )
)
def test_flags_give_the_config_that_keywords_give(chosen):
    parser = flags.Parser("train", None)
    flags.add_settings(parser)
    argv = []
    for name, value in chosen.items():
        argv += [f"--{name}", *map(str, value if isinstance(value, list) else [value])]
    layer = flags.given_settings(parser.parse(argv))
    assert resolve_config(None, "reinforce", layer) == pgcore.Reinforce(**chosen)


def test_values_as_people_type_them():
    typed = argparse.Namespace(
        steps="1e6", hidden=["8,4"], env_kwargs=["g=9.5", "a=false", "map=8x8", "d=['SF','HG']"]
    )
    config = pgcore.PPO(**flags.given_settings(typed))
    assert (config.steps, config.hidden) == (10**6, (8, 4))
    assert config.env_kwargs == {"g": 9.5, "a": False, "map": "8x8", "d": ["SF", "HG"]}


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("trian", 2, "did you mean 'train'"),
        ("train", 2, "name an environment"),
        ("train CartPol-v1", 1, "did you mean 'CartPole-v1'"),
        ("train no_such_module:Env-v0", 1, "no_such_module"),
        ("train CartPole-v1 --algo pop", 1, "unknown algorithm 'pop'"),
        ("train CartPole-v1 --gama 0.9", 2, "did you mean '--gamma'"),
        ("train CartPole-v1 --gamma 2", 2, "gamma should be less than or equal to 1, not 2"),
        ("train CartPole-v1 --lr nan", 2, "lr should be a finite number"),
        ("train CartPole-v1 --activation rleu", 2, "did you mean 'relu'"),
        ("train CartPole-v1 --baseline mean", 2, "it belongs to reinforce"),
        ("train CartPole-v1 --hidden 64 x", 2, "not 'x'"),
        ("train CartPole-v1 --num-envs 1000000 --num-steps 2000000000", 1, "memory|too large"),
        ("train CartPole-v1 --env-kwargs gravity", 2, "KEY=VALUE"),
        ("train CartPole-v1 --env-kwargs gravty=3", 1, "gravty"),
        ("train CartPole-v1 --config missing.toml", 1, "missing.toml: No such file"),
        ("train CartPole-v1 --eval-every 0", 2, "eval_every"),
        ("train CartPole-v1 --keep-best --eval-episodes 0", 2, "--eval-episodes"),
        ("train --resume .", 1, "not a run folder"),
        ("eval missing", 1, "missing"),
        ("export . policy.h", 1, "not a run folder"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(pg, command, status, message):
    printed = pg(command, status)
    assert re.fullmatch(rf"pgcore: error: .*({message}).*\n", printed)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "data",
    [
        b'\xef\xbb\xbfalgo = "ppo"\r\nlr = 1e-3\r\nsteps = 1_000\r\n',
        b"# caf\xc3\xa9\n\n  'algo'='ppo'\t# note\nsteps=1e3\nlr=\"0.001\"",
    ],
)
def test_toml_as_editors_save_it(tmp_path, data):
    (tmp_path / "my.toml").write_bytes(data)
    recipe = runs.read_config(tmp_path / "my.toml")
    assert resolve_config(None, recipe.algo, recipe.settings) == pgcore.PPO(lr=0.001, steps=1000)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"steps = 5\nlr = 0,001\n", "line 2.*lr = 0,001"),
        (b"steps = 5\nalgo = ppo", "line 2"),
        (b"steps = 5\nsteps = 6", "line 2"),
        (b"steps = 5\n# caf\xe9\n", "not UTF-8 .*line 2"),
        ("steps = 5".encode("utf-16"), "not UTF-8"),
        (b"num-envs = 4", "did you mean 'num_envs'"),
        (b"sed = 4", "did you mean 'seed'"),
        (b"[ppo]\nlr = 0.1", r"\[ppo\]"),
        (b"hidden = 64", "hidden should be a list"),
        (b'seed = "4"', "seed must be a whole number"),
        (b"[env_kwargs]\nlr = 0.1", "lr"),
        (b"#" * (runs.MAX_TOML_BYTES + 1), "4 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_toml_names_the_key_or_line(pg, capsys, data, message):
    Path("my.toml").write_bytes(data)
    assert cli.main(["train", "CartPole-v1", "--config", "my.toml"]) != 0
    assert re.fullmatch(rf"pgcore: error: .*{message}.*\n", capsys.readouterr().err)


def test_no_run_is_overwritten(pg):
    pg(f"{TRAIN} --steps 32")
    first = Path("runs/CartPole-v1-ppo-1")
    before = {path: path.read_bytes() for path in first.iterdir()}
    assert "CartPole-v1-ppo-2" in pg(f"{TRAIN} --steps 64")
    assert "not empty" in pg(f"{TRAIN} --steps 64 --out {first}", 1)
    assert {path: path.read_bytes() for path in first.iterdir()} == before


def test_resume_is_exact_and_drops_rows_past_the_checkpoint(pg):
    pg(f"{TRAIN} --steps 640 --eval-every 160 --out whole")
    pg(f"{TRAIN} --steps 320 --eval-every 160 --out parts")
    # What a kill leaves: rows from after the checkpoint, and half of one.
    for name in ("metrics.csv", "evaluations.csv"):
        Path("parts", name).write_bytes(Path("whole", name).read_bytes()[:-9])
    draft = Path("parts/.checkpoint.npz.0123456789ab.tmp")
    draft.touch()
    pg("train --resume parts --steps 640 --threads 1")
    assert not draft.exists()
    np.testing.assert_array_equal(weights("parts"), weights("whole"))
    assert rows("parts/metrics.csv") == rows("whole/metrics.csv")
    assert rows("parts/evaluations.csv") == rows("whole/evaluations.csv")
    assert [row["steps"] for row in rows("parts/evaluations.csv")] == ["160", "320", "480", "640"]
    assert tomllib.loads(Path("parts/config.toml").read_text())["steps"] == 640


def test_resume_takes_the_same_settings_again_but_no_others(pg):
    pg(f"{TRAIN} --steps 32 --out run")
    pg(f"{TRAIN} --steps 64 --out run --resume run")
    for change in ("--lr 0.5", "--seed 1", "--algo trpo", "--env CartPole-v0", "--env-kwargs a=1"):
        assert "--init run" in pg(f"train --resume run {change}", 2)
    assert "has 64 already" in pg("train --resume run --steps 32", 2)
    assert len(rows("run/metrics.csv")) == 2


@pytest.mark.skipif(sys.platform == "win32", reason="no file locks")
def test_a_run_has_one_writer(pg):
    pg(f"{TRAIN} --steps 64 --out run")
    log = MetricsLog("run/metrics.csv", pgcore.Trainer.load("run/checkpoint.npz"))
    assert "still writing" in pg("train --resume run --steps 128", 1)
    log.close()


def test_init_starts_from_the_saved_weights_whatever_the_preset(pg):
    pg(f"{TRAIN} --steps 64 --out first")
    pg("train --init first --lr 0 --steps 1 --threads 1 --eval-episodes 0 --out second")
    np.testing.assert_array_equal(weights("first"), weights("second"))
    assert len(rows("second/metrics.csv")) == 1


def test_a_users_exception_keeps_its_traceback_and_the_run(pg, forget_user_module):
    env = "cli_user_env:Fragile-v0"
    printed = pg(f"train {env} {SMALL} --no-normalize-obs --env-kwargs fail_at=40 --out run", 1)
    assert 'cli_user_env.py", line' in printed
    assert "ValueError: the simulator broke" in printed
    assert f"--resume run --env {env}" in printed
    assert read_info("run/checkpoint.npz").steps == 64
    assert len(rows("run/metrics.csv")) == 2


def test_no_file_makes_pgcore_import_a_module(pg, forget_user_module):
    env = "cli_user_env:Fragile-v0"
    pg(f"train {env} {SMALL} --steps 32 --out run")
    forget_user_module()
    for command in ("eval run", "train --resume run", "train --init run"):
        assert "--env" in pg(command, 1)
    assert "--env" in pg("train --config run/config.toml", 2)
    assert "cli_user_env" not in sys.modules
    pg(f"train --resume run --env {env} --steps 64")
    assert SCORE.search(pg(f"eval run --env {env} --episodes 2"))


def test_a_module_in_the_current_folder_is_found(pg, forget_user_module, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path != str(tmp_path)])
    pg(f"train cli_user_env:Fragile-v0 {SMALL} --steps 32")


def test_callback_flags(pg):
    printed = pg(f"{TRAIN} --steps 6400 --eval-every 64 --keep-best --stop-at-return 5 --out run")
    assert "reached 5" in printed
    [row] = rows("run/evaluations.csv")
    assert read_info("run/checkpoint.npz").steps == int(row["steps"]) == 64
    best = SCORE.search(pg("eval run --best --episodes 3 --seed 0"))[1]
    assert float(best) == pytest.approx(float(row["eval_return"]), rel=1e-4)


def test_eval_prints_the_exact_value_beside_the_estimate(pg):
    pg("train ShortCorridor-v0 --algo reinforce --steps 1 --threads 1 --eval-episodes 0 --out run")
    p = float(pgcore.Policy.load("run/checkpoint.npz").probs(0)[1])
    printed = pg("eval run --episodes 4000 --threads 1")
    closed_form = (2 * p - 4) / (p * (1 - p))
    assert float(re.search(r"exact J (\S+)", printed)[1]) == pytest.approx(closed_form, rel=1e-4)
    assert float(SCORE.search(printed)[1]) == pytest.approx(closed_form, rel=0.1)
    assert "exact J -1\n" in pg("eval run --gamma 0")
    assert "did you mean 'start-value'" in pg("eval run --objective start", 1)


def test_eval_keeps_the_runs_time_limit_and_arguments(pg):
    lake = "--env-kwargs map_name=8x8 --max-episode-steps 3"
    pg(f"train FrozenLake-v1 {SMALL} {lake} --steps 1 --out run")
    assert "exact J 0\n" in pg("eval run --threads 1")
    assert "exact J 0\n" not in pg("eval run --threads 1 --max-episode-steps 200")


def test_eval_records_a_gif(pg):
    image = pytest.importorskip("PIL.Image")
    pytest.importorskip("pygame")
    pg(f"{TRAIN} --steps 1 --out run")
    pg("eval run --episodes 1 --max-episode-steps 6 --gif pole.gif")
    with image.open("pole.gif") as gif:
        assert gif.size == (600, 400)
        assert 1 < gif.n_frames <= 7
        assert len(gif.convert("RGB").getcolors()) > 2


def test_export_writes_what_the_policy_exports(pg):
    pg(f"{TRAIN} --steps 1 --out run")
    pg("export run pole.h --name pole")
    Path("library").mkdir()
    pgcore.Policy.load("run/checkpoint.npz").export("library/pole.h", name="pole")
    assert Path("pole.h").read_text() == Path("library/pole.h").read_text()


def test_envs_lists_every_built_in(pg):
    printed = pg("envs")
    assert re.search(r"CartPole-v1 +C\+\+ +Box\(4\) +Discrete\(2\) +500 +.*ppo", printed)
    assert all(env_id in printed for env_id in pgcore.envs.NATIVE_ENVS)
