"""Environments in shared libraries."""

import pickle
import shutil
import subprocess

import numpy as np
import pytest
from gymnasium import spaces

import pgcore
from pgcore.compiled import EnvFailure, include_dir, load_library

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

SOURCE = """
#include "pgcore_env.h"
static const float low[] = {{-1, 0}}, high[] = {{1, 1.0 / 0.0}};
static const double start[] = {{5, 0}};
static const struct pgcore_env_spec spec = {{
    .state_size = 1, .obs_size = 1, .params_size = 2, .params = start, {spec}}};
int32_t pgcore_env_version(void) {{ return {version}; }}
const struct pgcore_env_spec* pgcore_env_describe(void) {{ {describe}; }}
int32_t pgcore_env_reset(double* state, float* obs, const double* params, struct pgcore_rng* rng) {{
  {reset};
  return PGCORE_RUNNING;
}}
int32_t {step}(double* state, const float* action, float* obs, double* reward,
               const double* params, struct pgcore_rng* rng) {{
  *reward = params[0] * action[0];
  return params[1] == 99 ? rng->fail(rng, "the pump is dry") : params[1];
}}
{more}
"""
PARTS = {
    "spec": ".num_actions = 3, .max_episode_steps = 4",
    "version": "PGCORE_ENV_VERSION",
    "describe": "return &spec",
    "reset": "obs[0] = rng->normal(rng)",
    "step": "pgcore_env_step",
    "more": "",
}


def build(folder, **parts):
    path = folder / "env.so"
    command = ["cc", "-shared", "-fPIC", "-I", include_dir(), "-x", "c", "-", "-o", path]
    subprocess.run(command, input=SOURCE.format(**PARTS | parts), text=True, check=True)
    return path


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return build(tmp_path_factory.mktemp("library"))


def first_step(env, action=2, **env_kwargs):
    envs = pgcore.make_vec(env, **env_kwargs)
    envs.reset(seed=0)
    return [result[0] for result in envs.step([action])[1:4]]


def test_a_path_is_an_environment(library, monkeypatch):
    monkeypatch.chdir(library.parent)
    trainer = pgcore.train("env.so", steps=10_000, lr=0.01, hidden=(), threads=1)
    result = pgcore.evaluate(trainer.policy, library, deterministic=True)
    assert result.mean == 4 * 5 * 2


def test_params_belong_to_each_loaded_environment(library):
    env = load_library(library)
    env.params[0] = 6
    assert first_step(env)[0] == first_step(pickle.loads(pickle.dumps(env)))[0] == 12
    assert first_step(library)[0] == 10
    assert first_step(library, params=[7, 0])[0] == 14
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        load_library(library, params=[1])


@pytest.mark.slow
def test_a_copy_in_another_process_has_the_code_that_was_loaded(tmp_path):
    envs = {}
    for paid in (1, 5):
        envs[paid] = load_library(build(tmp_path, reset=f"*(double*)params = {paid}"))
    result = pgcore.compare(envs, seeds=1, steps=1, lr=0, workers=1)
    assert result.runs[1].score == pytest.approx(5 * result.runs[0].score)


def test_statuses(library):
    for status, flags in enumerate([[False, False], [True, False], [False, True], [True, True]]):
        assert first_step(library, params=[1, status])[1:] == flags
    for status, message in [(-7, "status -7"), (4, "status 4"), (99, "the pump is dry")]:
        with pytest.raises(EnvFailure, match=rf"env.so \(environment 0\): step failed.*{message}"):
            first_step(library, params=[1, status])


def test_continuous_actions(tmp_path):
    env = load_library(build(tmp_path, spec=".action_size=2, .action_low=low, .action_high=high"))
    assert env.action_space == spaces.Box(np.float32([-1, 0]), np.float32([1, np.inf]))
    assert first_step(env, [-0.5, 0])[0] == -2.5


def test_a_discrete_observation_and_a_mask(tmp_path):
    spec = ".num_actions = 3, .num_observations = 7, .masked = 1"
    env = load_library(build(tmp_path, spec=spec, reset="obs[0] = 6, obs[1] = obs[3] = 1"))
    batch = pgcore.rollout(pgcore.Policy.for_env(env, threads=1), env, 20, seed=0)
    assert env.observation_space == spaces.Discrete(7)
    assert np.unique(batch.obs).tolist() == [6]
    assert np.unique(batch.actions).tolist() == [0, 2]


def test_a_rebuilt_library_brings_its_new_code(tmp_path):
    builds = [load_library(build(tmp_path, reset=f"obs[0] = {n}")) for n in (1, 2, 3)]
    assert [pgcore.make_vec(env).reset()[0].item() for env in builds] == [1, 2, 3]


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"version": 99, "describe": "__builtin_trap()"}, "for version 99 .* has version 1"),
        ({"step": "other", "describe": "__builtin_trap()"}, "does not export pgcore_env_step"),
        ({"describe": "return 0"}, "returned null"),
        ({"spec": ""}, "exactly one of"),
        ({"spec": ".num_actions = 2, .action_size = 2"}, "exactly one of"),
        ({"spec": ".num_actions = -2"}, "num_actions must be between"),
        ({"spec": ".action_size = 2000000000"}, "action_size must be between"),
        ({"spec": ".action_size = 2"}, "action_low is null"),
        ({"spec": ".action_size = 2, .action_low = high, .action_high = low"}, "at most"),
        ({"spec": ".action_size = 2, .masked = 1"}, "only discrete actions"),
        ({"spec": ".num_actions = 2, .max_episode_steps = -1"}, "max_episode_steps"),
    ],
)
def test_a_wrong_library_is_refused(tmp_path, parts, message):
    with pytest.raises(ValueError, match=f"env.so is not a usable .*{message}"):
        load_library(build(tmp_path, **parts))


def test_a_file_that_is_no_library_is_refused(tmp_path):
    path = tmp_path / "env.so"
    with pytest.raises(FileNotFoundError, match=r"env\.so"):
        load_library(path)
    path.write_text("not a library")
    with pytest.raises(OSError, match=r"env\.so"):
        load_library(path)


NAMES = """
const char* const* pgcore_env_info_names(void) {
  static const char* const names[] = {"is_success", "pay", 0};
  return names;
}
"""
INFO = """
int32_t pgcore_env_info(const double* state, double* numbers, const double* params,
                        struct pgcore_rng* rng) {
  numbers[0] = 1;
  numbers[1] = params[0];
  return PGCORE_RUNNING;
}
"""


def test_a_library_may_report_named_numbers(tmp_path):
    env = pickle.loads(pickle.dumps(load_library(build(tmp_path, more=NAMES + INFO))))
    result = pgcore.evaluate(pgcore.Policy.for_env(env), env)
    assert result.metrics == {"success_rate": 1, "info/pay": 5}
    with pytest.raises(ValueError, match="does not export pgcore_env_info;"):
        load_library(build(tmp_path, more=NAMES))


# A reset returns once all eight are under way, or else after ten seconds.
MEETING = """
    static _Atomic int arrived;
    extern int usleep(unsigned);
    if (params[0] == 8) ++arrived;
    for (int i = 0; i < 10000 && params[0] == 8 && arrived < 8; ++i) usleep(1000);
    obs[0] = arrived
"""
SLOW_STEP = """
int usleep(unsigned);
int32_t pgcore_env_step(double* state, const float* action, float* obs, double* reward,
                        const double* params, struct pgcore_rng* rng) {
  return usleep(1000) * 0;
}
"""


def test_eight_slow_environments_use_eight_threads(tmp_path):
    env = load_library(build(tmp_path, reset=MEETING, step="unused_step", more=SLOW_STEP))
    policy = pgcore.Policy.for_env(env, threads=8)
    env.params[0] = 8
    assert pgcore.rollout(policy, env, 1, num_envs=8).obs.ravel().tolist() == [8] * 8
