"""A run trains on the user's environment, however it reaches the worker."""

import os
import pickle
import signal
import sys
import threading
from types import ModuleType

import gymnasium
import loky
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from test_compare import Inline

import pgcore
from pgcore.compiled import numba_env

TINY = {"steps": 1, "hidden": (), "num_steps": 4, "eval_episodes": 1, "preset": False}
TWO = spaces.Discrete(2)


@pytest.fixture(scope="module")
def worker():
    """One fresh process, which serves several comparisons."""
    with loky.ProcessPoolExecutor(1) as pool:
        yield pool


def scores(envs, executor, seeds=1, **settings):
    result = pgcore.compare(envs, "actor-critic", seeds, executor=executor, **TINY | settings)
    assert [run.error for run in result.failures] == []
    return [run.score for run in result.runs]


def paying(amount):
    class Pays(gymnasium.Env):
        observation_space = action_space = spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            return 0, float(amount), True, False, {}

    return Pays


@pytest.mark.parametrize("env_id", ["Bandit-v0", "CartPole-v1", "Blackjack-v1"])
def test_an_id_that_was_registered_anew_is_the_users(env_id, worker, monkeypatch):
    stock = scores(env_id, worker)
    for amount in (77, 88):
        monkeypatch.setitem(gymnasium.registry, env_id, EnvSpec(env_id, paying(amount)))
        envs = {"id": env_id, "factory": lambda: gymnasium.make(env_id)}
        assert scores(envs, worker) == [amount] * 2
    monkeypatch.undo()
    assert scores(env_id, worker) == stock


def test_an_id_that_cannot_travel_is_not_replaced_by_the_stock_one(monkeypatch):
    lock = threading.Lock()
    spec = EnvSpec("Blackjack-v1", lambda: lock and paying(77)())
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    assert scores(spec.id, None) == [77]


PAY = 0
TABLE = np.zeros(1)
physics = ModuleType("physics")


def helper():
    return PAY + TABLE[0] + physics.PAY


def reset(state, obs, params, rng):
    pass


def step(state, action, obs, params, rng):
    return PAY + helper() + params[0], True


def test_compiled_environments_keep_the_values_they_were_built_with(worker, monkeypatch):
    monkeypatch.setitem(sys.modules, "physics", physics)
    envs = {}
    for pay in (1, 5):
        monkeypatch.setitem(globals(), "PAY", pay)
        TABLE[0] = physics.PAY = pay
        envs[pay] = numba_env(
            reset, step, state_size=0, observation_space=TWO, action_space=TWO, params=[0]
        )
    assert scores(envs, worker, seeds=2) == [4, 4, 20, 20]
    envs[1].params[0] = 100
    assert scores(envs[1], worker) == [104]

    def address_and_params(packed):
        env = pickle.loads(packed)
        env.params[0] += 1
        return env._anchor.code.step, env.params[0]

    packed = pickle.dumps(envs[5])
    first, second = (worker.submit(address_and_params, packed).result() for _ in range(2))
    assert first == second == (first[0], 1)


def score_alone(env):
    config = pgcore.ActorCritic(steps=1, hidden=(), num_steps=4)
    return pgcore.evaluate(pgcore.train(env, config=config).policy, env, 1).mean


@pytest.mark.parametrize("form", ["bare", "wrapped", "vector"])
def test_a_change_to_a_mujoco_instance_holds(form, worker):
    pytest.importorskip("mujoco")

    def make(gravity):
        env = gymnasium.make("Hopper-v5", max_episode_steps=30)
        env.unwrapped.model.opt.gravity[2] = gravity
        if form == "vector":
            return gymnasium.vector.SyncVectorEnv([lambda: env])
        return env.unwrapped if form == "bare" else env

    assert scores(make(-1), worker) == [score_alone(make(-1))] != [score_alone(make(-9.81))]


@pytest.mark.filterwarnings("ignore:builtin type:DeprecationWarning")
def test_a_change_that_a_copy_would_lose_is_refused():
    pytest.importorskip("Box2D")
    lander = gymnasium.make("LunarLander-v3")
    lander.unwrapped.gravity = -3.0
    expected = score_alone(gymnasium.make("LunarLander-v3", gravity=-3.0))
    assert scores(lander, Inline()) == [expected]
    walker = gymnasium.make("BipedalWalker-v3")
    walker.unwrapped.world.gravity = (0, -3)
    with pytest.raises(TypeError, match="pass a function that makes"):
        scores(walker, Inline())


def test_an_error_is_one_line_with_its_place():
    def make():
        raise RuntimeError("no licence\nfor the simulator")

    result = pgcore.compare(make, seeds=1, executor=Inline())
    assert result.runs[0].error.startswith("RuntimeError: no licence for the simulator (in make, ")
    assert "tries only the failed runs again" in str(result)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_worker_is_reported_with_its_signal():
    class Killed(paying(0)):
        def step(self, action):
            os.kill(os.getpid(), signal.SIGKILL)

    [run] = pgcore.compare(Killed, seeds=1).runs
    assert "killed by signal 9 (SIGKILL); if memory ran out" in run.error
