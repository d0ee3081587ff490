"""Environments written as plain functions. Each compilation is slow, so tests share a few."""

import copy
import gc
import pickle
import random
import weakref
from types import ModuleType

import numba
import numpy as np
import pytest
from gymnasium import spaces
from numba.extending import overload, register_jitable
from scipy import stats

import pgcore
from pgcore._base import core
from pgcore.compiled import EnvFailure, numba_env

BOX = spaces.Box(-np.inf, np.inf, (3,))
SMALL_PPO = pgcore.PPO(num_envs=33, num_steps=16, epochs=2, hidden=(8,))
PLAIN, INDEX, JITTED_INDEX, RAISE, DIVIDE, NAN_OBS, NAN_REWARD, RAISE_IN_RESET = range(8)


def poke(array, index):
    array[index] = 1.0


@numba.njit
def peek(array, index):
    return array[index]


def walk_reset(state, obs, params, rng):
    if params[0] == RAISE_IN_RESET:
        raise RuntimeError("no start")
    state[0] = rng.normal()
    obs[0] = state[0]


def walk_step(state, action, obs, params, rng):
    """A noisy walk that pays params[1], and goes wrong in the way that params[0] chooses."""
    fault, pay = params
    state[0] += action[0] + 0.1 * rng.normal()
    state[1] += 1
    obs[0], obs[1], obs[2] = state[0], rng.uniform(2, 5), rng.integers(-1, 2)
    if fault == INDEX:
        poke(state, int(pay))
    elif fault == JITTED_INDEX:
        pay = peek(state, int(pay))
    elif fault == RAISE:
        raise ValueError("too hot", pay)
    elif fault == DIVIDE:
        pay = 1 / (pay - pay)
    elif fault == NAN_OBS:
        obs[1] = np.nan
    elif fault == NAN_REWARD:
        pay = np.nan
    return pay, state[0] > 6, state[1] == 5


def idle_reset(state, obs, params, rng):
    pass


def idle_step(state, action, obs, params, rng):
    return 0, False


def make(reset=idle_reset, step=idle_step, **settings):
    defaults = {"state_size": 2, "observation_space": BOX, "action_space": spaces.Discrete(2)}
    return numba_env(reset, step, **defaults | settings)


def started(env, num_envs=1, seed=0):
    envs = pgcore.make_vec(env, num_envs)
    return envs, envs.reset(seed=seed)[0]


@pytest.fixture(scope="module")
def compiled_walk():
    return make(walk_reset, walk_step, action_space=spaces.Box(-2, 2, (1,)), params=[PLAIN, 1])


@pytest.fixture
def walk(compiled_walk):
    compiled_walk.params = [PLAIN, 1]
    return compiled_walk


def test_draws_follow_their_distributions(walk):
    envs, first = started(walk, 4000)
    obs = envs.step(np.zeros((4000, 1)))[0]
    assert stats.kstest(first[:, 0], "norm").pvalue > 1e-4
    assert stats.kstest(obs[:, 1], stats.uniform(2, 3).cdf).pvalue > 1e-4
    values, counts = np.unique(obs[:, 2], return_counts=True)
    assert values.tolist() == [-1, 0, 1]
    assert stats.chisquare(counts).pvalue > 1e-4


def test_a_seed_gives_one_run_and_each_environment_its_own_stream(walk):
    first, again, other = (started(walk, 8, seed)[1][:, 0] for seed in (0, 0, 1))
    assert np.array_equal(first, again)
    assert len({*first, *other}) == 16


def test_truncation_is_its_own_flag_and_reset_starts_from_zeros(walk):
    envs, _ = started(walk)
    ends = [[flag[0] for flag in envs.step([[0.0]])[2:4]] for _ in range(11)]
    episode = [[False, False]] * 4 + [[False, True]]
    assert ends == [*episode, [False, False], *episode]


def test_actions_arrive_within_their_bounds(walk):
    envs, first = started(walk)
    assert envs.step([[100.0]])[0][0, 0] - first[0, 0] == pytest.approx(2, abs=0.6)


def test_changed_params_reach_running_environments(walk):
    envs, _ = started(walk)
    walk.params[1] = 7
    assert envs.step([[0.0]])[1] == 7
    walk.params = np.array([PLAIN, 9], np.int32)
    assert envs.step([[0.0]])[1] == 9
    for bad, error in [([1.0], ValueError), ([0, np.nan], ValueError), (["0", "1"], TypeError)]:
        with pytest.raises(error, match="params must"):
            walk.params = bad
    with pytest.raises(ValueError, match="resize"):
        walk.params.resize(1000, refcheck=False)
    assert walk.params.tolist() == [PLAIN, 9]


def test_the_same_bits_on_any_thread_count(walk):
    runs = [pgcore.Trainer(walk, SMALL_PPO, threads=n).train(2000) for n in (1, 2, 5)]
    assert len({run.policy.parameters.tobytes() for run in runs}) == 1


@pytest.mark.parametrize("vectorised", [False, True])
def test_a_resumed_run_has_the_same_bits_and_params(walk, tmp_path, vectorised):
    env = pgcore.make_vec(walk, SMALL_PPO.num_envs) if vectorised else walk
    walk.params[1] = 3
    trainer = pgcore.Trainer(env, SMALL_PPO, threads=1).train(1000)
    trainer.save(tmp_path / "run.npz")
    trainer.train(3000)
    walk.params[1] = -1
    resumed = pgcore.Trainer.load(tmp_path / "run.npz", env=env, threads=2).train(3000)
    assert walk.params[1] == 3
    assert np.array_equal(resumed.policy.parameters, trainer.policy.parameters)


@pytest.mark.parametrize("algo", sorted(pgcore.config.ALGORITHMS))
def test_every_algorithm_reports_the_environments_own_return(walk, algo):
    metrics = pgcore.Trainer(walk, pgcore.config.ALGORITHMS[algo](), threads=1).step()
    assert 3 < metrics["episode_return"] == metrics["episode_length"] <= 5


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("params", "error", "message"),
    [
        ([INDEX, 2], EnvFailure, "step failed: IndexError"),
        ([INDEX, -3], EnvFailure, "step failed: IndexError"),
        ([JITTED_INDEX, 2], EnvFailure, "step failed: IndexError"),
        ([RAISE, 2.5], EnvFailure, r"ValueError: .*too hot.*2\.5.*test_compiled_numba\.py:\d+"),
        ([DIVIDE, 1], EnvFailure, "ZeroDivisionError"),
        ([RAISE_IN_RESET, 1], EnvFailure, "reset failed: RuntimeError: no start"),
        ([NAN_OBS, 1], pgcore.NumericalError, "observation has NaN.*at step"),
        ([NAN_REWARD, 1], pgcore.NumericalError, "reward is NaN.*at step"),
    ],
)
def test_a_fault_is_named_and_the_run_can_go_on(walk, threads, params, error, message):
    trainer = pgcore.Trainer(walk, SMALL_PPO.replace(num_envs=256), threads=threads).train(1)
    before = trainer.policy.parameters.copy()
    walk.params = params
    with pytest.raises(error, match=message):
        trainer.step()
    assert np.array_equal(trainer.policy.parameters, before)
    walk.params = [PLAIN, 1]
    assert trainer.step()["iteration"] == 2


@pytest.mark.slow
def test_a_pickled_copy_behaves_alike_and_has_its_own_params(walk):
    walk.params[1] = 4
    for twin in (pickle.loads(pickle.dumps(walk)), copy.deepcopy(walk)):
        assert np.array_equal(started(twin, 3)[1], started(walk, 3)[1])
        assert twin.params.tolist() == [PLAIN, 4]
        assert not np.shares_memory(twin.params, walk.params)


def test_the_code_lives_as_long_as_its_environments_and_no_longer(monkeypatch):
    monkeypatch.setattr("pgcore.envs.compiled.jit._REMEMBERED", 0)
    env = make(state_size=0)
    code, stepper = weakref.ref(env._anchor.code), core.Stepper(env.open(2))
    del env
    gc.collect()
    assert code() is not None
    assert stepper.reset().tolist() == [[0, 0, 0]] * 2
    del stepper
    gc.collect()
    assert code() is None


def test_discrete_spaces_keep_their_starts_and_masks_apply():
    def reset(state, obs, params, rng):
        obs[0] = state[0] = 10

    def step(state, action, obs, params, rng):
        obs[0] += action
        state[0] += action
        return action, False

    def stay_inside(state, mask, params):
        mask[0], mask[2] = state[0] > 10, state[0] < 12

    env = make(
        reset,
        step,
        action_mask=stay_inside,
        observation_space=spaces.Discrete(3, start=10),
        action_space=spaces.Discrete(3, start=-1),
    )
    batch = pgcore.rollout(pgcore.Policy.for_env(env, threads=1), env, 100, seed=0)
    assert np.unique(batch.obs).tolist() == [10, 11, 12]
    assert np.array_equal(batch.rewards, batch.actions)
    assert np.array_equal(np.diff(batch.obs, axis=0), batch.actions[:-1])
    assert np.array_equal(batch.masks, abs(batch.obs[..., None] + [-1, 0, 1] - 11) <= 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "space",
    [
        spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[0, -1], [7, 0]]),
        spaces.MultiBinary((2, 2)),
        spaces.Box(-5, 5, (2, 2), np.int32),
        spaces.Box(-5, 5, (2, 2)),
    ],
    ids=str,
)
def test_array_actions_and_observations_keep_their_shapes(space):
    def echo(state, action, obs, params, rng):
        for i, j in np.ndindex(2, 2):
            obs[i, j] = action[i, j] * params[i, j]
        return 0.0, False

    scale = [[1, 2], [3, 4]]
    shown = spaces.Box(-99, 99, (2, 2))
    envs, _ = started(make(step=echo, observation_space=shown, action_space=space, params=scale), 9)
    envs.action_space.seed(0)
    actions = envs.action_space.sample()
    np.testing.assert_allclose(envs.step(actions)[0], actions * scale, rtol=1e-6)


@pytest.mark.slow
def test_numpy_style_functions_with_arrays_of_draws():
    def reset(state, obs, params, rng):
        state += rng.uniform(2, 3, size=3) + rng.normal(10, 0, (1, 3))[0] + 0 * rng.random(3)
        obs[:] = state

    _, obs = started(make(reset, state_size=3), 500)
    assert stats.kstest(obs.ravel(), stats.uniform(12, 1).cdf).pvalue > 1e-4


def test_helpers_of_every_kind():
    def factorial(n):
        return 1 if n < 2 else n * factorial(n - 1)

    def stub(x):
        raise NotImplementedError

    overload(stub)(lambda x: lambda x: x + 100)
    rounded_down = numba.njit("int64(float64)")(lambda x: x)
    unchecked = register_jitable(lambda array, i: array[i])
    module = ModuleType("physics")
    module.double, module.GRAVITY = lambda x, by=2: by * x, 10

    @numba.njit
    def step(state, action, obs, params, rng):
        obs[0], obs[1], obs[2] = factorial(4), stub(rounded_down(2.7)), unchecked(state, 5 * action)
        return module.double(module.GRAVITY), False

    envs, _ = started(make(step=step))
    obs, reward, *_ = envs.step([0])
    assert (obs.tolist(), reward) == ([[24, 102, 0]], 20)
    with pytest.raises(EnvFailure, match="IndexError"):
        envs.step([1])
    assert not step.signatures


GENERATOR = np.random.default_rng(0)


def numpy_noise():
    return np.random.rand()  # noqa: NPY002


def writes_params(state, obs, params, rng):
    params[0] = 1


def adds_to_params(state, obs, params, rng):
    params += 1


def writes_flat(state, obs, params, rng):
    state.flat[99] = 1


def rebinds_obs(state, obs, params, rng):
    obs = state * 2  # noqa: F841


def rebinds_state(state, obs, params, rng):
    _, state = rng, state + 1


def noisy(state, obs, params, rng):
    state[0] = numpy_noise()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"reset": writes_params}, "cannot compile reset. params.* read-only"),
        ({"reset": lambda state, obs, params, rng: open("x")}, "(?s)cannot compile.*'open'"),  # noqa: SIM115, PTH123
        ({"reset": adds_to_params}, "params are read-only"),
        ({"reset": writes_flat}, r"use \.ravel"),
        ({"reset": noisy}, "reset uses np.random"),
        ({"reset": lambda state, obs, params, rng: random.random()}, "reset uses np.random"),
        ({"reset": lambda state, obs, params, rng: GENERATOR.random()}, "its rng argument"),
        ({"reset": lambda state, obs, params, rng: rng.normal(state)}, "single numbers"),
        ({"reset": lambda state, obs, params, rng: obs}, "return nothing"),
        ({"reset": rebinds_obs}, r"write `obs\[:\] = "),
        ({"reset": rebinds_state}, r"write `state\[:\] = "),
        ({"reset": idle_step}, r"function of \(state, obs, params, rng\)"),
        ({"reset": lambda obs, state, params, rng: None}, r"not of \(obs, state"),
        ({"step": print}, "step must be a plain function"),
        ({"step": lambda state, action, obs, params, rng: 1.0}, "step must return"),
        ({"step": lambda state, action, obs, params, rng: (False, 0.5)}, "step must return"),
        ({"action_space": spaces.Text(3)}, "Text space"),
        ({"state_size": -1}, "state_size must be between"),
        ({"max_episode_steps": 0}, "max_episode_steps must be between"),
        ({"action_space": BOX, "action_mask": poke}, "only discrete actions"),
    ],
)
def test_a_mistake_is_refused_at_once(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make(**settings)
