"""The CartPole of each route against Gymnasium's own, and the regulator against control theory."""

import os
import runpy
import shutil
import subprocess
import sys
from functools import cache

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from paths import ROOT
from scipy import linalg, optimize, stats

import pgcore

CARTPOLE = ROOT / "examples" / "cartpole"
C_FLAGS = ["-O2", "-shared", "-fPIC", "-I", pgcore.compiled.include_dir()]
PLAIN = os.environ | {"LD_PRELOAD": ""}  # rustc cannot run under a sanitiser
BUILDS = {
    "c": ["cc", *C_FLAGS, CARTPOLE / "cartpole.c", "-lm"],
    "c++": ["c++", "-std=c++20", "-xc++", "-fvisibility=hidden", *C_FLAGS, CARTPOLE / "cartpole.c"],
    "rust": ["rustc", "-O", "--crate-type", "cdylib", CARTPOLE / "cartpole.rs"],
}


@cache
def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


@cache
def numba_example(name):
    return example(name)["make"]()


def require_compiler(name):
    if not shutil.which(name) or subprocess.run([name, "--version"], env=PLAIN).returncode:
        pytest.skip(f"needs {name}")


@pytest.fixture(
    scope="module", params=["numba", "c", "rust", pytest.param("c++", marks=pytest.mark.slow)]
)
def cartpole(request, tmp_path_factory):
    if request.param == "numba":
        return numba_example("cartpole/with_numba")
    command = BUILDS[request.param]
    require_compiler(command[0])
    library = tmp_path_factory.mktemp("cartpole") / "cartpole.so"
    subprocess.run([*command, "-o", library], env=PLAIN, check=True)
    return pgcore.compiled.load_library(library)


@settings(derandomize=True, deadline=None, max_examples=10)
@given(seed=st.integers(0, 2**32))
def test_every_route_plays_gymnasiums_cartpole(cartpole, seed):
    envs = pgcore.make_vec(cartpole)
    envs.reset(seed=seed)
    others = [gymnasium.make("CartPole-v1"), example("cartpole/with_gymnasium")["make"]()]
    for other in others:
        other.reset()
        other.unwrapped.state = envs.state[0]
    for action in np.random.default_rng(seed).integers(2, size=500):
        obs, *outcome = (result[0] for result in envs.step([action])[:4])
        for other in others:
            expected_obs, *expected, _ = other.step(action)
            np.testing.assert_allclose(obs, expected_obs, atol=1e-6)
            assert outcome == expected
        if outcome[1]:
            return
    pytest.fail("random actions never dropped the pole")


def test_every_compiled_route_draws_the_same_episodes(cartpole):
    policy = pgcore.Policy.for_env(cartpole, threads=2)
    reference = numba_example("cartpole/with_numba")
    own, expected = (pgcore.evaluate(policy, env, 200) for env in (cartpole, reference))
    assert np.array_equal(own.returns, expected.returns)
    assert 15 < own.mean < 30


def best_gain(masses):
    """The gain with the least mean cost over the masses, each cost from a Lyapunov equation."""
    lqr = example("lqr")

    def cost(gain, mass):
        moved = np.array([[1, lqr["DT"]], [0, 1]]) - np.outer([0, lqr["DT"] / mass], gain)
        paid = np.eye(2) + lqr["FORCE_COST"] * np.outer(gain, gain)
        return np.trace(linalg.solve_discrete_lyapunov(lqr["GAMMA"] ** 0.5 * moved.T, paid))

    return optimize.minimize(lambda gain: sum(cost(gain, mass) for mass in masses), [1, 2]).x


@pytest.mark.parametrize("mass", [1.0, pytest.param(3.0, marks=pytest.mark.slow)])
def test_the_learned_gain_is_riccatis(mass):
    lqr, env = example("lqr"), numba_example("lqr")
    env.params = [mass, mass]
    riccati = lqr["riccati_gain"](mass)
    np.testing.assert_allclose(riccati, best_gain([mass]), rtol=1e-3)
    np.testing.assert_allclose(lqr["learned_gain"](env), riccati, rtol=0.08)


def test_the_variant_draws_a_mass_for_each_episode_and_keeps_it():
    env = numba_example("lqr")
    env.params = [0.5, 3]
    envs = pgcore.make_vec(env, 500)
    envs.reset(seed=0)
    first = envs.state[:, 2]
    for _ in range(40):
        assert np.array_equal(envs.state[:, 2], first)
        envs.step(np.ones((500, 1)))
    assert np.array_equal(envs.state[:, 2], first)
    envs.step(np.ones((500, 1)))  # the step that resets
    second = envs.state[:, 2]
    assert (first != second).all()
    assert stats.kstest([*first, *second], stats.uniform(0.5, 2.5).cdf).pvalue > 1e-4


@pytest.mark.slow
def test_the_variant_learns_the_best_gain_for_all_masses():
    env = numba_example("lqr")
    env.params = [0.5, 3]
    expected = best_gain(np.linspace(0.55, 2.95, 25))
    np.testing.assert_allclose(example("lqr")["learned_gain"](env), expected, rtol=0.12)


@pytest.mark.slow
@pytest.mark.parametrize("route", ["gymnasium", "numba", "c"])
def test_the_cartpole_scripts_learn(route, capsys):
    if route == "c":
        require_compiler("cc")
    runpy.run_path(str(CARTPOLE / f"with_{route}.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split("mean=")[1].split(",")[0]) > 100


@pytest.mark.slow
def test_the_regulator_script_runs(capsys):
    runpy.run_path(str(ROOT / "examples" / "lqr.py"), run_name="__main__")
    assert capsys.readouterr().out.count("learned [") == 2


@pytest.mark.slow
def test_the_benchmark_has_a_row_for_each_route():
    require_compiler("cc")
    command = [sys.executable, "-m", "benchmarks.user_envs", "--seconds", "0", "--rounds", "1"]
    rows = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()[2:6]
    assert [row.split("|")[1].strip() for row in rows] == ["Built in", "Numba", "C", "Gymnasium"]
