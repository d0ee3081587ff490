"""`mujoco_env`: the user's own model and functions."""

import ctypes.util
import os
import pickle
import runpy
import subprocess
import sys

import numpy as np
import puck
import pytest
from gymnasium import spaces
from paths import ROOT
from PIL import Image

import pgcore
from pgcore.compiled import EnvFailure

mujoco = pytest.importorskip("mujoco")

SMALL = pgcore.PPO(num_envs=300, num_steps=5, hidden=(8,), epochs=1, minibatch_size=500)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    (path := tmp_path_factory.mktemp("model") / "puck.xml").write_text(puck.XML)
    return path


@pytest.fixture
def env(path):
    return puck.make(path)


def policy_for(env):
    return pgcore.Policy(env.observation_space, env.action_space, hidden=())


@pytest.mark.parametrize(("mode", "push", "dt"), [(puck.PLAIN, 0, 0.01), (puck.PUSHED, 10, 0.03)])
def test_each_episode_has_its_own_mass_and_obeys_newton(env, mode, push, dt):
    env.params = [mode, dt]
    assert env.action_space == spaces.Box(-3, 3, (1,))
    batch = pgcore.rollout(policy_for(env), env, 21, num_envs=9, seed=0)
    (x, v, mass, time, _), after = batch.obs.transpose(2, 0, 1), batch.next_obs.transpose(2, 0, 1)
    assert len(np.unique(mass)) == 27
    assert 2 < mass.min() < mass.max() < 4  # no episode starts from the last one's model
    gain = dt * (np.clip(batch.actions[..., 0], -3, 3) + push) / mass
    np.testing.assert_allclose(after[1], v + 2 * gain, atol=1e-6)
    np.testing.assert_allclose(after[0], x + dt * (2 * v + 3 * gain), atol=1e-6)
    np.testing.assert_allclose(after[3], time + 2 * dt, atol=1e-6)
    np.testing.assert_allclose(after[4], after[1], atol=1e-6)


def test_the_same_bits_on_any_threads_and_after_a_resume(env, tmp_path):
    def trained(threads, steps):
        return pgcore.Trainer(env, SMALL, threads=threads).train(steps)

    trained(2, 3000).save(tmp_path / "run.npz")
    copy = pickle.loads(pickle.dumps(env))
    resumed = pgcore.Trainer.load(tmp_path / "run.npz", env=copy, threads=3).train(6000)
    for other in (resumed, trained(4, 6000)):
        np.testing.assert_equal(other.archive().arrays, trained(1, 6000).archive().arrays)
    assert resumed.reported == {"info/blew_up": 0, "info/steps": 7}


def test_a_blow_up_is_undone_and_ends_its_episode(env, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env.params[0] = puck.NOT_A_NUMBER
    batch = pgcore.rollout(policy_for(env), env, episodes=1, seed=0)
    assert batch.rewards.ravel().tolist() == [1, 1, 0]
    assert (batch.truncated[-1, 0], batch.terminated.any()) == (True, False)
    np.testing.assert_array_equal(batch.final_obs[-1], batch.obs[-1])
    with pytest.warns(UserWarning, match="a simulation of puck.xml blew up"):
        assert pgcore.evaluate(policy_for(env), env).metrics == {"info/blew_up": 1, "info/steps": 2}
    assert not list(tmp_path.iterdir())


def test_a_runaway_is_caught_early_and_mere_speed_is_not(env):
    env.params[0] = puck.RUNS_AWAY
    batch = pgcore.rollout(policy_for(env), env, 9, seed=0)
    assert batch.truncated.any(axis=0).all()
    assert np.abs(batch.next_obs).max() <= 50
    env.params[0] = puck.FAST
    assert pgcore.evaluate(policy_for(env), env).metrics["info/blew_up"] == 0


@pytest.mark.parametrize(
    ("mode", "cause"),
    [
        (puck.BAD_START, "starts from has NaN or huge values"),
        (puck.RAISES, "step failed: IndexError"),
        (puck.BAD_MODEL, "MuJoCo failed: "),
        (puck.BAD_MASS, "body_mass has been made negative"),
    ],
)
def test_a_failure_names_its_cause_and_the_trainer_goes_on(env, mode, cause):
    trainer = pgcore.Trainer(env, SMALL, threads=2)
    env.params[0] = mode
    with pytest.raises(EnvFailure, match=rf"puck.xml \(environment \d+\): .*{cause}"):
        trainer.step()
    env.params[0] = puck.PLAIN
    assert trainer.step()["steps"] == 1500


def reading(expression):
    scope = {}
    exec(f"def reset(sim, obs, params, rng): {expression}", scope)
    return {"reset": scope["reset"]}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (reading("obs[0] = sim.qpose[0]"), "sim.qpose: there is no such field.*'qpos'"),
        (reading("obs[0] = sim.body('pick').xpos[0]"), r"sim.body\('pick'\): Invalid name 'pick'"),
        (reading("obs[0] = sim.qfrc_inverse[0]"), "qfrc_inverse is no result of a step"),
        (reading("obs[0] = sim.contact.dist[0]"), "sim.contact: compiled code cannot reach"),
        (reading("sim.xpos[1, 0] = 1"), "MuJoCo's results are read-only"),
        (reading("sim.model.jnt_type[0] = 9"), "read-only"),
        (reading("sim.model.nq = 9"), "sim.model.nq is read-only"),
        ({"step": lambda sim, action, obs, params, rng: (0.0, False)}, "never calls sim.step"),
        (reading("sim.model.dof_invweight0[0] = 9"), "read-only"),
        ({"info": {"later": lambda sim, params: sim.step()}}, "not in a function of info"),
        ({"camera": "front"}, "no camera 'front'"),
        ({"info": {"blew_up": lambda sim, params: 1}}, "must differ"),
    ],
)
def test_a_mistake_is_refused_at_once(path, settings, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        puck.make(path, **reading("pass") | {"info": None} | settings)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "no model file"),
        ("<mujoco><bodies/></mujoco>", "cannot load .*bodies"),
        ("\0", "cannot load"),
        ('<mujoco><option><flag sleep="enable"/></option></mujoco>', "sleep"),
    ],
)
def test_a_bad_model_is_refused(tmp_path, text, cause):
    if text:
        (tmp_path / "bad.xml").write_text(text)
    with pytest.raises((OSError, ValueError), match=f"(?s){cause}"):
        puck.make(tmp_path / "bad.xml")


def test_a_users_hopper_plays_as_the_built_in_one():
    env = runpy.run_path(ROOT / "examples/hopper.py")["make"]()
    ours, stock = (pgcore.rollout(policy_for(env), e, 200, seed=0) for e in (env, "Hopper-v5"))
    assert ours.terminated.any()
    for name in ("obs", "rewards", "terminated"):
        np.testing.assert_allclose(getattr(ours, name), getattr(stock, name), atol=1e-3)


@pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="needs OSMesa")
@pytest.mark.slow
def test_the_camera_shows_an_episodes_own_model(path):
    script = """if True:
        import sys, pgcore, puck
        def reset(sim, obs, params, rng): sim.model.geom("puck").pos[0] = 0.5
        env = puck.make(sys.argv[1], reset=reset)
        envs = pgcore.make_vec(env, 1)
        envs.reset(seed=0)
        env.render(envs.state[0])
        print(env.render._renderer.scene.geoms[0].pos[0])"""
    variables = os.environ | {"MUJOCO_GL": "osmesa"}
    words = [sys.executable, "-c", script, path]
    assert float(subprocess.check_output(words, cwd=ROOT / "tests", env=variables)) == 0.5


@pytest.mark.slow
@pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="needs OSMesa")
def test_the_command_line_resumes_compares_and_films(path, tmp_path):
    def pg(command, gl="osmesa"):
        folders = os.pathsep.join([str(ROOT / "tests"), os.environ.get("PYTHONPATH", "")])
        variables = os.environ | {"PYTHONPATH": folders, "MUJOCO_GL": gl}
        words = [sys.executable, "-m", "pgcore", *command.split(), "--env-kwargs", f"path={path}"]
        done = subprocess.run(words, cwd=tmp_path, env=variables, capture_output=True, text=True)
        return done.stdout + done.stderr

    pg("train puck:make --steps 1 --out run")
    assert "info/steps 7" in pg("train --resume run --env puck:make --steps 3000")
    assert "info/blew_up" in pg("compare puck:make --steps 1 --seeds 2")
    assert "(8 frames)" in pg("eval run --env puck:make --gif puck.gif")
    with Image.open(tmp_path / "puck.gif") as film:
        assert film.info["duration"] % 20 == 0
        assert np.asarray(film.convert("RGB"))[..., 0].max() > 100
    assert "cannot draw without OpenGL" in pg("eval run --env puck:make --gif a.gif", "disable")
