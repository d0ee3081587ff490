"""The forms that `reset` and `step` may take."""

import sys
import threading
import types

import gymnasium
import numpy as np
import pytest
from gym_envs import MODES, Counter, as_route, collect, make_policy, make_trainer
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv

import pgcore

OUR_ROUTES = ["factory", "workers", "make_vec"]


class Custom(VectorEnv):
    """Two environments whose episodes last two steps. `form` reshapes each step's result."""

    num_envs = 2
    observation_space = single_observation_space = spaces.Box(0, 9, (1,))
    action_space = single_action_space = spaces.Discrete(2)

    def __init__(self, form, mode=AutoresetMode.NEXT_STEP):
        self.form, self.metadata = form, {"autoreset_mode": mode}

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return [0, 0], {}

    def step(self, actions):
        self.age = (self.age + 1) % 3
        return self.form(np.full(2, self.age), np.ones(2), np.full(2, self.age == 2))


@pytest.mark.parametrize("route", OUR_ROUTES)
def test_a_bare_number_fills_a_box_of_one(route):
    class Thermostat(Counter):
        observation_space = spaces.Box(0, 99, (1,))

        def observe(self):
            return 21.0 + self.age

        def step(self, action):
            obs, _, terminated, *_ = super().step(action)
            return obs, [[2]], np.array([terminated]), np.array(0), {}

    batch = collect(route, Thermostat, num_steps=3)
    assert batch.obs[:, 0].tolist() == [[21], [22], [23]]
    assert batch.episode_returns.tolist() == [6, 6]


def test_a_vector_environment_may_add_or_drop_axes_of_one():
    envs = Custom(lambda obs, pay, ends: (obs, pay[:, None], ends[:, None], [[0], [0]], {}))
    batch = pgcore.rollout(make_policy(envs), envs, 2)
    assert batch.final_obs[1].tolist() == [[2], [2]]
    assert batch.episode_returns.tolist() == [2, 2]


BOX, INDEX = Counter.observation_space, spaces.Discrete(4)


@pytest.mark.parametrize(
    ("route", "space", "last"),
    [
        *((route, BOX, np.float32([np.nan, np.inf])) for route in [*OUR_ROUTES, *MODES]),
        *((route, INDEX, -1) for route in [*OUR_ROUTES, *MODES]),
        *((route, BOX, None) for route in [*OUR_ROUTES, AutoresetMode.SAME_STEP]),
        *((route, INDEX, np.nan) for route in OUR_ROUTES),
    ],
)
def test_a_terminal_observation_may_be_anything(route, space, last):
    class Falls(Counter):
        observation_space = space

        def observe(self):
            return last if self.age == 3 else np.full(space.shape, self.age, space.dtype)

    batch = collect(route, Falls, episodes=4)
    assert batch.episode_returns.tolist() == [3] * 4
    assert not batch.final_obs[batch.terminated].any()


def test_a_vector_environment_may_list_none_for_a_terminal_observation():
    envs = Custom(lambda obs, pay, ends: (np.where(ends, None, obs), pay, ends, [0, 0], {}))
    assert pgcore.evaluate(make_policy(envs), envs, 4).mean == 2


@pytest.mark.parametrize("route", ["workers", AutoresetMode.SAME_STEP])
@pytest.mark.parametrize("nested", [False, True])
def test_a_reused_array_leaves_the_final_observation_alone(route, nested):
    class Reuses(Counter):
        observation_space = spaces.Tuple([BOX]) if nested else BOX

        def __init__(self):
            super().__init__(3, terminates=False, truncates=True)
            self.buffer = np.zeros(2, np.float32)

        def observe(self):
            self.buffer[:] = super().observe()
            return (self.buffer,) if nested else self.buffer

    final = collect(route, Reuses, num_steps=3).final_obs
    assert (final[0] if nested else final)[2, :, 0].tolist() == [3, 3]


def test_a_rollout_leaves_no_patch_on_the_users_environments():
    env = Counter()
    pgcore.rollout(make_policy(), as_route(AutoresetMode.SAME_STEP, [env]), 4)
    assert "step" not in vars(env)


def test_a_final_observation_that_the_reset_overwrote_is_refused():
    def form(obs, pay, ends):
        obs = obs[:, None]
        return obs, pay, [0, 0], ends, {"final_obs": obs}

    envs = Custom(form, AutoresetMode.SAME_STEP)
    with pytest.raises(ValueError, match=r"final_obs.*copy it before the reset"):
        pgcore.rollout(make_policy(envs), envs, 2)


def test_an_info_need_not_cross_from_a_worker():
    class Rich(Counter):
        def info(self):
            return {"lock": threading.Lock()}

    assert collect("workers", Rich, episodes=2).episode_returns.tolist() == [3, 3]


class NoOptions(Counter):
    def reset(self, seed=None):
        return super().reset(seed=seed)


def test_reset_needs_no_options(monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Plain-v0", EnvSpec("Plain-v0", NoOptions))
    for env in (NoOptions(), NoOptions, "Plain-v0"):
        assert make_trainer(env).step()["episode_return"] == 3
        assert make_trainer(pgcore.make_vec(env)).step()["episode_return"] == 3
    assert make_trainer(NoOptions, num_envs=1, async_envs=True).step()["episode_return"] == 3


def test_the_old_gym_package_is_named(monkeypatch):
    old = type("Mine", (type("Env", (), {"__module__": "gym.core"}),), {})
    registration = types.SimpleNamespace(registry={"Old-v0": None})
    monkeypatch.setitem(sys.modules, "gym.envs.registration", registration)
    for env in (old, old(), "Old-v0"):
        with pytest.raises((TypeError, ValueError), match="old gym package"):
            make_trainer(env)
