"""Saving, loading and exact resume."""

import copy
import json
import math
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from paths import FIXTURES

import pgcore
from pgcore.checkpoint import CheckpointError, read_info

SMALL = {"hidden": (8,), "max_episode_steps": 23}
WINDOW = SMALL | {"num_envs": 19, "num_steps": 9, "steps": 5000, "lr_schedule": "linear"}
RUNS = {
    "ppo": ("Pendulum-v1", pgcore.PPO(epochs=2, noise_correlation=0.5, **WINDOW)),
    "trpo": ("CartPole-v1", pgcore.TRPO(critic_hidden=(3, 4), **WINDOW)),
    "q-critic": (
        "Acrobot-v1",
        pgcore.ActorCritic(critic="q-v", init_probs=(0.2, 0.3, 0.5), **WINDOW),
    ),
    "average": ("AccessControl-v0", pgcore.ActorCritic(objective="average-reward", **WINDOW)),
    "reinforce": ("CartPole-v1", pgcore.Reinforce(baseline="running-mean", **SMALL)),
    "min-steps": ("Taxi-v4", pgcore.Reinforce(baseline="value", min_steps=90, **SMALL)),
    "scored": (
        "ContextualBandit-v0",
        pgcore.Reinforce(score_actions=True, optimizer="sgd", env_kwargs={"arms": 3}, **SMALL),
    ),
    "hill": ("CartPole-v1", pgcore.HillClimbing(population=5, episodes=3, **SMALL)),
    "genetic": ("Pendulum-v1", pgcore.Genetic(population=11, normalize_obs=True, **SMALL)),
}
QUICK = pgcore.PPO(num_envs=2, num_steps=8, epochs=1, hidden=(4,))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.npz"


def advance(trainer, iterations):
    """The metrics of some iterations, apart from the clock's."""
    rows = [trainer.step() for _ in range(iterations)]
    return [{key: value for key, value in row.items() if "second" not in key} for row in rows]


def arrays_in(path):
    with np.load(path, allow_pickle=False) as file:
        return {key: (file[key].shape, file[key].tobytes()) for key in file if key != "header"}


def state_of(trainer, folder):
    trainer.save(folder / "state.npz")
    return arrays_in(folder / "state.npz")


@pytest.mark.parametrize("saved_after", [0, 5])
@pytest.mark.parametrize("name", RUNS)
def test_resume_is_exact(name, saved_after, path):
    whole = pgcore.Trainer(*RUNS[name], seed=3, threads=1)
    expected = advance(whole, 10)
    first = pgcore.Trainer(*RUNS[name], seed=3, threads=1)
    rows = advance(first, saved_after)
    first.save(path)
    second = pgcore.Trainer.load(path, threads=2)
    assert (second.config, second.seed, second.seconds) == (first.config, 3, first.seconds)
    np.testing.assert_equal(rows + advance(second, 10 - saved_after), expected)
    assert state_of(second, path.parent) == state_of(whole, path.parent)


def test_resume_is_exact_in_a_new_process(tmp_path):
    expected = {}
    for name, run in RUNS.items():
        trainer = pgcore.Trainer(*run, threads=1)
        advance(trainer, 5)
        trainer.save(tmp_path / name)
        advance(trainer, 5)
        expected[name] = state_of(trainer, tmp_path)
    script = (
        "import sys, pgcore\n"
        "for path in sys.argv[1:]:\n"
        "    trainer = pgcore.Trainer.load(path, threads=1)\n"
        "    for _ in range(5): trainer.step()\n"
        "    trainer.save(path)"
    )
    subprocess.run([sys.executable, "-c", script, *RUNS], cwd=tmp_path, check=True)
    assert {name: arrays_in(tmp_path / name) for name in RUNS} == expected


def test_a_finished_decay_resumes_at_its_last_rate(path):
    trainer = pgcore.Trainer("CartPole-v1", QUICK.replace(steps=32, lr_schedule="linear"))
    last = advance(trainer, 2)[-1]["lr"]
    trainer.save(path)
    with pytest.warns(UserWarning, match="decay has ended"):
        assert pgcore.Trainer.load(path).step()["lr"] == last == QUICK.lr / 2
    rates = []
    pgcore.Trainer.load(path).train(64, callbacks=[lambda _, row: rates.append(row["lr"])])
    assert rates == [QUICK.lr / 2, QUICK.lr / 4]


DRIFT = """
#include "pgcore_env.h"
static const double start[] = {1};
static const struct pgcore_env_spec spec = {.state_size = 2, .obs_size = 1, .num_actions = 2,
    .params_size = 1, .max_episode_steps = 11, .params = start};
int32_t pgcore_env_version(void) { return PGCORE_ENV_VERSION; }
const struct pgcore_env_spec* pgcore_env_describe(void) { return &spec; }
int32_t pgcore_env_reset(double* s, float* obs, const double* p, struct pgcore_rng* rng) {
  obs[0] = s[0] = rng->normal(rng);
  s[1] = 1.0 / 0.0; /* a user's state need not be finite */
  return 0;
}
int32_t pgcore_env_step(double* s, const float* action, float* obs, double* reward,
                        const double* p, struct pgcore_rng* rng) {
  *reward = obs[0] = s[0] += p[0] * action[0] + rng->normal(rng);
  return 0;
}
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_compiled_environment_resumes_with_its_parameters(path):
    library = path.with_name("drift.so")
    flags = ["-shared", "-fPIC", f"-I{pgcore.compiled.include_dir()}", "-o", library]
    subprocess.run(["cc", "-xc", "-", *flags], input=DRIFT.encode(), check=True)
    trainer = pgcore.Trainer(str(library), QUICK)
    trainer.source.params[0] = -2.5
    advance(trainer, 3)
    trainer.save(path)
    with pytest.raises(CheckpointError, match="env="):
        pgcore.Trainer.load(path)
    resumed = pgcore.Trainer.load(path, env=library)
    assert resumed.source.params == -2.5
    np.testing.assert_equal(advance(resumed, 3), advance(trainer, 3))


class Walk(gymnasium.Env):
    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, starts=None, fail_at=None, **options):
        self.starts = [] if starts is None else starts
        self.fail_at, self.options, self.steps = fail_at, options, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.starts.append(self.np_random.random())
        return np.float32([self.starts[-1]]), {}

    def step(self, action):
        self.steps += 1
        reward = math.nan if self.steps == self.fail_at else float(action)
        return np.float32([self.np_random.random()]), reward, self.steps % 5 == 0, False, {}


@pytest.mark.parametrize("config", [QUICK, pgcore.Genetic(population=4, episodes=2)])
def test_a_python_environment_keeps_all_but_its_episodes(config, path):
    before, after, again = [], [], []
    trainer = pgcore.Trainer(lambda: Walk(before), config)
    advance(trainer, 2)
    trainer.save(path)
    resumed = pgcore.Trainer.load(path, env=lambda: Walk(after))
    saved, restored = arrays_in(path), state_of(resumed, path.parent)
    in_flight = {"age", "return", "noise", "must_restart", "running_return"}
    assert {key.split("/")[1] for key in saved if saved[key] != restored[key]} <= in_flight
    after.clear()  # pgcore resets an environment once when it is made, to see its info
    assert advance(resumed, 2)[-1]["iteration"] == 4
    assert len(set(after)) == len(after) > 0 and not set(before) & set(after)
    advance(pgcore.Trainer.load(path, env=lambda: Walk(again)), 2)
    assert again[-len(after) :] == after


def test_a_native_run_goes_on_in_gymnasium(path):
    pgcore.train("CartPole-v1", config=QUICK, steps=32).save(path)
    resumed = pgcore.Trainer.load(path, env=lambda: gymnasium.make("CartPole-v1"))
    assert resumed.step()["steps"] == 48


@pytest.mark.parametrize("cause", ["environment", "update"])
def test_a_failed_run_can_be_saved_and_loaded(cause, path):
    if cause == "environment":
        trainer, env = pgcore.Trainer(lambda: Walk(fail_at=140), QUICK), Walk
    else:
        config = QUICK.replace(optimizer="sgd", lr=1e30, max_grad_norm=0, epochs=3)
        trainer, env = pgcore.Trainer("Pendulum-v1", config), None
    with pytest.raises(pgcore.NumericalError):
        advance(trainer, 20)
    trainer.save(path)
    resumed = pgcore.Trainer.load(path, env=env)
    np.testing.assert_array_equal(resumed.policy.parameters, trainer.policy.parameters)


def test_advantage_fn_must_be_given_again(path):
    def rewards(batch, values):
        return batch.rewards - values

    trainer = pgcore.train("CartPole-v1", config=QUICK, steps=32, advantage_fn=rewards)
    trainer.save(path)
    with pytest.raises(CheckpointError, match="advantage_fn"):
        pgcore.Trainer.load(path)
    resumed = pgcore.Trainer.load(path, advantage_fn=rewards)
    np.testing.assert_equal(advance(resumed, 2), advance(trainer, 2))


@pytest.mark.parametrize(
    "make",
    [
        lambda: pgcore.TabularMDP(np.full((2, 2, 2), 0.5), np.eye(2), start=[1, 0]),
        lambda: pgcore.make_vec("CartPole-v1", 2, max_episode_steps=3),
    ],
)
def test_an_object_must_be_given_again(make, path):
    trainer = pgcore.train(make(), config=QUICK, steps=32)
    trainer.save(path)
    assert read_info(path).env_id is None
    with pytest.raises(CheckpointError, match="env="):
        pgcore.Trainer.load(path)
    np.testing.assert_equal(advance(pgcore.Trainer.load(path, env=make()), 2), advance(trainer, 2))


@pytest.fixture
def walk_id():
    gymnasium.register("SavedWalk-v0", Walk)
    yield "SavedWalk-v0"
    del gymnasium.registry["SavedWalk-v0"]


def test_a_registered_id_and_plain_kwargs_come_from_the_file(walk_id, path):
    kwargs = {"size": 3, "map": ["SF", "FG"], "wind": {"x": 0.5, "on": True, "y": None}}
    pgcore.train(walk_id, config=QUICK, steps=1, seed=4, env_kwargs=kwargs).save(path)
    info = read_info(path)
    assert (info.env_id, info.env_name, info.seed, info.steps) == (walk_id, walk_id, 4, 16)
    assert pgcore.Trainer.load(path).config.env_kwargs == kwargs


@pytest.mark.parametrize(
    "value", ["os:system", "../model.xml", {"a": ["pkg.mod"]}, (3, 3), np.ones(2), len, {1: 2}]
)
def test_other_kwargs_must_be_given_again(value, walk_id, path):
    pgcore.Trainer(walk_id, QUICK.replace(env_kwargs={"size": 3, "thing": value})).save(path)
    assert read_info(path).config.env_kwargs == {"size": 3}
    for env in (None, walk_id):
        with pytest.raises(CheckpointError, match=r"thing.*env_kwargs="):
            pgcore.Trainer.load(path, env=env)
    resumed = pgcore.Trainer.load(path, env_kwargs={"thing": value})
    np.testing.assert_equal(resumed.config.env_kwargs, {"size": 3, "thing": value})


def test_a_file_for_other_spaces_or_with_no_run_is_refused(path):
    trainer = pgcore.Trainer("CartPole-v1", QUICK)
    trainer.save(path)
    with pytest.raises(ValueError, match="other spaces"):
        pgcore.Trainer.load(path, env="Acrobot-v1")
    trainer.policy.save(path)
    assert read_info(path).config is None
    with pytest.raises(CheckpointError, match="only a policy"):
        pgcore.Trainer.load(path)


NESTED = spaces.Dict(
    [
        ("z", spaces.Discrete(4, start=-2)),
        (
            "a/../b",
            spaces.Tuple([spaces.MultiBinary([2, 1]), spaces.Box(0, 255, (2, 2), np.uint8)]),
        ),
        (
            3,
            spaces.Dict([("y", spaces.MultiBinary(2)), ("x", spaces.Box(-np.inf, 0.1, (), float))]),
        ),
    ]
)


@pytest.mark.parametrize(
    "action_space",
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([[2, 3]], np.int8, start=[[-1, 4]]),
        spaces.MultiBinary(3),
        spaces.Box(np.array([-np.inf, 0.1]), np.array([1, 0.7]), dtype=np.float64),
        spaces.Box(-3, 3, (2,), np.int16),
    ],
)
def test_a_policy_keeps_its_spaces_and_its_stream(action_space, path):
    policy = pgcore.Policy(NESTED, action_space, hidden=(3,), activation="relu", seed=5)
    policy.parameters = np.random.default_rng(0).normal(size=policy.parameters.shape)
    NESTED.seed(0)
    observations = [NESTED.sample() for _ in range(20)]
    policy.act(observations[0])
    policy.save(path)
    copies = [pgcore.Policy.load(path), pickle.loads(pickle.dumps(policy)), copy.deepcopy(policy)]
    expected = np.array([policy.act(obs) for obs in observations])
    for loaded in copies:
        assert (loaded.observation_space, loaded.action_space) == (NESTED, action_space)
        assert repr(loaded) == repr(policy)  # which shows the order of keys, and dtypes
        actions = np.array([loaded.act(obs) for obs in observations])
        np.testing.assert_array_equal(actions, expected, strict=True)


def test_version_1_files_still_open():
    expected = json.loads((FIXTURES / "expected-v1.json").read_text())
    close = {"rel": 1e-3, "abs": 1e-4}
    trainer = pgcore.Trainer.load(FIXTURES / "trainer-v1.npz")
    assert (trainer.steps, trainer.seed, trainer.config.hidden) == (660, 7, (5,))
    for policy in (trainer.policy, pgcore.Policy.load(FIXTURES / "trainer-v1.npz")):
        actions = policy.act(expected["obs"], deterministic=True)
        assert actions == pytest.approx(np.array(expected["actions"]), **close)
    scaled = trainer.critic(expected["obs"]) * trainer.method.estimator.reward_scale
    assert scaled == pytest.approx(expected["values"], **close)
    metrics = trainer.step()
    for key in ("iteration", "episodes", "episode_return", "lr"):
        assert metrics[key] == expected["next_metrics"][key]
    assert trainer.policy.parameters == pytest.approx(expected["next_parameters"], **close)

    policy = pgcore.Policy.load(FIXTURES / "policy-v1.npz")
    assert list(policy.observation_space) == ["room", "body"]
    assert policy.action_space == spaces.MultiDiscrete([2, 3], start=[1, -1])
    probs = policy.probs({"room": -1, "body": ([0.5, 1.5], [1, 0])})
    assert probs == pytest.approx(expected["probs"], **close)


MPI_SCRIPT = """
import pgcore
from mpi4py import MPI
trainer = pgcore.Trainer.load("one.npz", comm=MPI.COMM_WORLD, threads=1)
trainer.save("same.npz")
try:
    trainer.save("missing/run.npz")
    raise SystemExit("every rank should hear of the failure")
except FileNotFoundError:
    pass
trainer.step()
trainer.save("half.npz")
resumed = pgcore.Trainer.load("half.npz", comm=MPI.COMM_WORLD, threads=1)
for name, run in [("whole.npz", trainer), ("resumed.npz", resumed)]:
    run.step()
    run.save(name)
"""


@pytest.mark.slow
def test_a_file_opens_on_any_number_of_ranks(tmp_path):
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    if not mpiexec:
        pytest.skip("needs MPI")
    trainer = pgcore.Trainer(*RUNS["ppo"], threads=1)
    advance(trainer, 3)
    trainer.save(tmp_path / "one.npz")
    command = [mpiexec, "-n", "2", sys.executable, "-c", MPI_SCRIPT]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=120)
    assert arrays_in(tmp_path / "same.npz") == arrays_in(tmp_path / "one.npz")
    assert arrays_in(tmp_path / "resumed.npz") == arrays_in(tmp_path / "whole.npz")
    assert pgcore.Trainer.load(tmp_path / "whole.npz").step()["iteration"] == 6
