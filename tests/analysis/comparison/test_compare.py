"""pgcore.compare: what it runs, where, and what it keeps."""

import functools
import subprocess
import sys
import threading
import weakref
from concurrent.futures import Executor, Future, ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest

import pgcore
from pgcore.analysis.comparison import Comparison, run

ENV = "CartPole-v1"
QUICK = {"steps": 1500, "hidden": (8,), "preset": False, "eval_episodes": 4}
compare = functools.partial(pgcore.compare, **QUICK)


class Inline(Executor):
    """Runs each job at once, and plays Ctrl-C on the job after `limit`."""

    def __init__(self, limit=None):
        self.seeds, self.limit = [], limit

    def submit(self, call, seed):
        future = Future()
        if self.limit is not None and len(self.seeds) >= self.limit:
            future.set_exception(KeyboardInterrupt())
        else:
            self.seeds.append(seed)
            future.set_result(call(seed))
        return future


def bits(result):
    return [(r.config, r.seed, r.score, r.curve[:, [0, 2]].tolist()) for r in result.runs]


def alone(env, algo, seed):
    config = pgcore.config.ALGORITHMS[algo](steps=1500, hidden=(8,))
    trainer = pgcore.train(env, config=config, seed=seed, threads=2)
    return trainer.steps, pgcore.evaluate(trainer.policy, env, 4, seed=seed).mean


@pytest.mark.parametrize("executor", [None, ThreadPoolExecutor])
def test_each_run_has_the_bits_of_a_run_alone(executor):
    algos = ["ppo", "reinforce", "genetic"]
    if executor:
        with executor(2) as pool:
            result = compare("Pendulum-v1", algos, [5, 1], executor=pool)
    else:
        result = compare("Pendulum-v1", algos, [5, 1])
    assert [(r.config, r.seed) for r in result.runs] == [(a, s) for a in algos for s in (5, 1)]
    for r in result.runs:
        assert (r.steps, r.score) == alone("Pendulum-v1", r.config, r.seed)


def test_each_run_gets_its_own_copy_of_an_environment_object():
    with ThreadPoolExecutor(2) as pool:
        result = compare(gymnasium.make(ENV), "reinforce", 2, executor=pool)
    for r in result.runs:
        assert (r.steps, r.score) == alone(gymnasium.make(ENV), "reinforce", r.seed)


def test_native_environment_objects_are_compared_too():
    mdp = pgcore.TabularMDP(np.full((2, 2, 2), 0.5), np.eye(2), [0.5, 0.5], time_limit=9)
    envs = [mdp, pgcore.make_vec(ENV, 3)]
    with ThreadPoolExecutor(2) as pool:
        result = compare(envs, "actor-critic", 1, executor=pool)
    assert [r.env for r in result.runs] == ["TabularMDP", ENV]
    assert [(r.steps, r.score) for r in result.runs] == [alone(e, "actor-critic", 0) for e in envs]


def test_a_factory_that_cannot_be_pickled_runs_on_threads():
    lock = threading.Lock()
    result = compare(lambda: lock and gymnasium.make(ENV), "reinforce", 1)
    assert result.runs[0].score == alone(lambda: gymnasium.make(ENV), "reinforce", 0)[1]


DIED = "the run's process exited with status 3; look for an exit in its code"
SCRIPT = """
import os, gymnasium, pgcore
from gymnasium.envs.classic_control import CartPoleEnv
print("started")

class Crashes(CartPoleEnv):
    def step(self, action):
        os._exit(3)

class Mine(CartPoleEnv):
    pass

gymnasium.register("Mine-v0", "__main__:Mine", max_episode_steps=20)
envs = {"id": "Mine-v0", "lambda": lambda: gymnasium.make("Mine-v0"), %s}
result = pgcore.compare(envs, "reinforce", 2, steps=100, workers=2)
print([run.error for run in result.runs])
"""


@pytest.mark.parametrize("crash", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_script_needs_no_main_guard_and_survives_a_crash(tmp_path, crash):
    (tmp_path / "script.py").write_text(SCRIPT % ('"crash": Crashes' * crash))
    printed = subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True)
    errors = [None] * 4 + [DIED] * 2 * crash
    assert printed.splitlines() == ["started", str(errors)]


def test_a_failed_run_is_reported_and_stops_no_other():
    configs = {"good": {}, "wild": {"optimizer": "sgd", "lr": 1e30}}
    result = compare(ENV, configs, 3, algo="reinforce")
    assert [(row.seeds, row.failed) for row in result.summary] == [(3, 0), (0, 3)]
    assert "diverged" in result.failures[0].error
    assert "3 failed" in str(result)
    assert "diverged" in str(result)


@pytest.mark.parametrize(
    ("configs", "grid", "labels"),
    [
        (None, None, ["ppo"]),
        ("ppo", {"algo": ["trpo"]}, ["trpo"]),
        ({"algo": "reinforce", "lr": 0.1}, None, ["reinforce"]),
        (
            [pgcore.PPO(lr=0.1), pgcore.PPO(lr=0.2), "trpo"],
            None,
            ["ppo, lr=0.1", "ppo, lr=0.2", "trpo"],
        ),
        ({"mine": "trpo"}, {"hidden": [(), (4, 4)]}, ["mine, hidden=[]", "mine, hidden=[4,4]"]),
        (None, {"algo": ["ppo", "trpo"], "lr": [0.1]}, ["ppo", "trpo"]),
    ],
)
def test_labels_name_what_differs(configs, grid, labels):
    result = compare(ENV, configs, 1, grid=grid, executor=Inline())
    assert [row.config for row in result.summary] == labels


def test_shared_settings_apply_where_they_can():
    envs, algos = [ENV, "Pendulum-v1"], ["ppo", "reinforce"]
    result = compare(envs, algos, 1, steps=1, init_std=0.1, gae_lambda=0.5, executor=Inline())
    given = {"init_std": 0.1, "gae_lambda": 0.5}
    applied = [["gae_lambda"], [], ["init_std", "gae_lambda"], ["init_std"]]
    for r, names in zip(result.runs, applied, strict=True):
        config = pgcore.config.ALGORITHMS[r.config](steps=1, hidden=(8,))
        policy = pgcore.train(r.env, config=config, **{n: given[n] for n in names}).policy
        assert r.score == pgcore.evaluate(policy, r.env, 4).mean


@pytest.mark.parametrize(
    ("envs", "configs", "grid", "labels"),
    [
        (ENV, ["ppo", "trpo"], {"clip": [0.1, 0.2]}, ["ppo, clip=0.1", "ppo, clip=0.2", "trpo"]),
        ([ENV, "Pendulum-v1"], None, {"init_std": [1, 2]}, ["ppo", "init_std=1", "init_std=2"]),
        (
            ENV,
            "reinforce",
            {"baseline": ["none", "value"], "critic_lr": [None, 0.1]},
            ["baseline=none", "baseline=value, critic_lr=None", "baseline=value, critic_lr=0.1"],
        ),
        (
            ENV,
            {"td": {"returns": "td"}, "gae": {}},
            {"gae_lambda": [0.5, 0.95]},
            ["td", "gae, gae_lambda=0.5", "gae, gae_lambda=0.95"],
        ),
        (
            [ENV, "FrozenLake-v1"],
            None,
            {"normalize_obs": [False, True]},
            ["normalize_obs=false", "normalize_obs=true", "ppo"],
        ),
        (
            {"id": ENV, "object": pgcore.make_vec(ENV, 3)},
            None,
            {"num_envs": [1, 2]},
            ["num_envs=1", "num_envs=2", "ppo"],
        ),
    ],
)
def test_a_grid_trains_no_copies_under_other_labels(envs, configs, grid, labels):
    result = compare(envs, configs, 1, grid=grid, steps=1, executor=Inline())
    assert [r.config for r in result.runs] == labels
    assert not result.failures


def test_a_config_object_may_hold_what_a_single_run_accepts():
    configs = {"default": pgcore.PPO(init_std=1), "preset": pgcore.Trainer("Pendulum-v1").config}
    configs["preset"] = configs["preset"].replace(init_std=0.5).suggesting(["init_std"])
    assert len(compare(ENV, configs, 1, steps=1, executor=Inline()).summary) == 2


def test_all_configs_are_scored_under_one_time_limit():
    configs = {"limited": {"max_episode_steps": 200}, "unlimited": {}}
    result = compare("CliffWalking-v1", configs, 1, steps=1, lr=0, executor=Inline())
    policy = pgcore.train("CliffWalking-v1", config=pgcore.PPO(steps=1, lr=0, hidden=(8,))).policy
    expected = pgcore.evaluate(policy, "CliffWalking-v1", 4, max_episode_steps=200).mean
    assert [r.score for r in result.runs] == pytest.approx([expected] * 2, rel=0.05)
    result = compare("Pendulum-v1", None, 1, grid={"max_episode_steps": [5, None]}, steps=1, lr=0)
    assert result.runs[0].score == pytest.approx(result.runs[1].score, rel=0.1)


@pytest.mark.filterwarnings("ignore:AccessControl-v0 has no time limit")
def test_a_continuing_task_is_scored_and_drawn_by_its_reward_per_step():
    env = "AccessControl-v0"
    [learned] = pgcore.compare(env, "actor-critic", 1, steps=400_000, target=2.3).runs
    assert [learned.score, learned.curve[-1, -1]] == pytest.approx([2.6, 2.6], abs=0.2)
    assert 0 < learned.steps_to_target < 400_000
    # None of these has an average objective, or learns anything.
    result = compare(env, ["ppo", "reinforce"], 1, lr=0, executor=Inline())
    uniform = pgcore.Trainer(env).policy
    exact = pgcore.exact.solve(uniform, env, objective="average-reward").J
    for r in result.runs:
        assert [r.score, r.curve[-1, -1]] == pytest.approx([exact, exact], rel=0.1)
    assert "reward per step" in str(result)
    assert result.plot().axes[0].get_ylabel() == "Reward per step"


def test_settings_are_layered_over_the_preset():
    preset = pgcore.Trainer(ENV).config
    result = pgcore.compare(ENV, {"a": {}, "b": {"num_steps": 7}}, 1, steps=1, executor=Inline())
    batches = [preset.num_envs * preset.num_steps, preset.num_envs * 7]
    assert [r.steps for r in result.runs] == batches
    assert result.summary[0].target == 475


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"envs": "CartPol-v1"}, "CartPole-v1"),
        ({"envs": []}, "no environment"),
        ({"envs": [ENV, ENV]}, "given 2 times"),
        ({"configs": []}, "no config"),
        ({"configs": ["ppo", "ppo"]}, "given 2 times"),
        ({"configs": [3]}, "a config is"),
        ({"configs": ["trpo", "reinforce"], "clip": 0.1}, "reinforce has no setting 'clip'"),
        ({"seeds": 0}, "seeds must be between"),
        ({"seeds": []}, "number of seeds"),
        ({"seeds": 10**9}, "seeds must be between"),
        ({"seeds": [1, 1]}, "given 2 times"),
        ({"grid": {"lr": 0.1}}, "list of values"),
        ({"grid": {"lr": [0.1, -1]}}, "lr"),
        ({"target": float("nan")}, "finite"),
        ({"target": {"CartPole": 1}}, "did you mean"),
        ({"init_std": 0.5}, "init_std has no effect in this comparison"),
        ({"grid": {"init_std": [0.5, 2]}}, "init_std has no effect in this comparison"),
        (
            {"configs": {"a": {"algo": "reinforce", "critic_lr": 0.1}, "b": {"critic_lr": 0.1}}},
            "critic_lr has no effect in the config 'a'",
        ),
        ({"configs": ["ppo", pgcore.Reinforce(critic_lr=0.1)]}, "in the config 'reinforce'"),
        ({"learning_rate": 0.1}, "'lr'"),
        ({"panels": "gama"}, "did you mean 'gamma'"),
        ({"panels": "gamma"}, "no two configs differ"),
        ({"workers": 2}, "not both"),
    ],
)
def test_bad_input_is_refused_before_any_run(tmp_path, arguments, message):
    executor = Inline()
    with pytest.raises((ValueError, TypeError), match=message):
        compare(**{"envs": ENV} | arguments, executor=executor, out=tmp_path / "out")
    assert not executor.seeds
    assert not (tmp_path / "out").exists()


def test_an_interrupted_comparison_resumes_without_repeating_runs(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        compare(ENV, "reinforce", 5, out=tmp_path, executor=Inline(limit=3))
    assert [r.seed for r in Comparison.load(tmp_path).runs] == [0, 1, 2]
    (tmp_path / "runs/0-seed-1.json").write_text('{"env": ')
    rest = Inline()
    resumed = compare(ENV, "reinforce", 6, out=tmp_path, executor=rest)
    assert rest.seeds == [1, 3, 4, 5]
    assert bits(resumed) == bits(compare(ENV, "reinforce", 6)) == bits(Comparison.load(tmp_path))


def test_a_failed_run_is_tried_again(tmp_path):
    for _ in range(2):
        executor = Inline()
        assert compare(lambda: 1 / 0, seeds=1, out=tmp_path, executor=executor).failures
        assert executor.seeds == [0]


def test_seeds_added_to_a_folder_join_those_in_it(tmp_path):
    compare(ENV, "reinforce", 6, steps=1, out=tmp_path, executor=Inline())
    result = compare(ENV, "reinforce", [6, 7], steps=1, out=tmp_path, executor=(added := Inline()))
    assert added.seeds == [6, 7]
    assert [r.seed for r in result.runs] == list(range(8))
    assert len((tmp_path / "runs.csv").read_text().splitlines()) == 1 + 8


def pendulum(gravity):
    return lambda: gymnasium.make("Pendulum-v1", g=gravity)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lr": 0.5}, "lr was 0.001 and is now 0.5"),
        ({"target": 3}, "target was"),
        ({"configs": "ppo"}, "it compares actor-critic"),
        ({"envs": pendulum(2.0)}, "behaved differently"),
    ],
)
def test_a_folder_with_other_settings_is_refused_and_left_alone(tmp_path, change, message):
    same = {"envs": pendulum(10.0), "configs": "actor-critic", "seeds": 1, "steps": 1}
    same |= {"max_episode_steps": 5, "out": tmp_path}
    compare(**same, executor=Inline())
    compare(**same, executor=Inline(limit=0))
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    with pytest.raises(ValueError, match=message):
        compare(**same | change, executor=Inline())
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*.*")}


def test_someone_elses_folder_is_refused(tmp_path):
    (tmp_path / "summary.csv").write_text("mine")
    with pytest.raises(ValueError, match="not empty"):
        compare(ENV, out=tmp_path)


def test_no_trainer_outlives_its_run(monkeypatch):
    alive, counts = weakref.WeakSet(), []

    def tracked(*args, **kwargs):
        alive.add(trainer := pgcore.Trainer(*args, **kwargs))
        counts.append(len(alive))
        return trainer

    monkeypatch.setattr(run, "Trainer", tracked)
    result = compare(ENV, "actor-critic", 3, num_steps=1, steps=4000, executor=Inline())
    assert counts == [1, 1, 1]
    assert all(20 < len(r.curve) <= 101 for r in result.runs)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGALRM")
@pytest.mark.parametrize("env", [ENV, "FrozenLake8x8-v1"])
def test_ctrl_c_ends_the_runs_under_way(env):
    script = f"""
import multiprocessing, signal, pgcore
signal.signal(signal.SIGALRM, signal.default_int_handler)
compare = pgcore.compare
signal.alarm(2)
try:
    compare({env!r}, steps=10**12, workers=1)
except KeyboardInterrupt:
    print(multiprocessing.active_children())
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=60
    )
    assert (done.stdout, done.stderr) == ("[]\n", "")
