"""Wrong shapes, types and values get a clear error or the right result."""

import itertools
import re
from decimal import Decimal

import numpy as np
import pytest
import reference
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from reference import assert_close
from small_envs import OneStep

import pgcore
from pgcore import returns

CARTPOLE = "CartPole-v1"
CLEAR = (TypeError, ValueError, pgcore.NumericalError, MemoryError)
PLANE = spaces.Box(-1, 1, (2,))
NUMBERS = [0, 1, 1, 0, 2, -1, 0.5, 3, 2**24 + 1, 2**40, np.nan, np.inf, -np.inf]
ODDITIES = [None, "1", b"1", "", {}, (), [[1], [1, 0]], {"a": 1}, {1}, 1j, 10**30, object, True]

pytestmark = [pytest.mark.core, pytest.mark.filterwarnings("ignore:.*encountered in cast")]


@st.composite
def near(draw, shape):
    """An array that may be right, in any layout, or wrong in shape, type or value."""
    if draw(st.integers(0, 9)) == 0:
        return draw(st.sampled_from(ODDITIES))
    if draw(st.integers(0, 4)) == 0:
        shape = draw(arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    array = np.array(rng.integers(2, size=shape), float)
    if array.size and draw(st.booleans()):
        array.flat[-1] = draw(st.sampled_from(NUMBERS))
    dtypes = ["f4", "f8", ">f8", "f2", "g", "i1", "i8", ">i2", "u1", "u8", "?", "c8", "U3", "O"]
    array = array.astype(draw(st.sampled_from(dtypes)))
    layouts = [lambda a: a, lambda a: a.T.copy().T, lambda a: np.flip(np.flip(a).copy())]
    return draw(st.sampled_from([*layouts, np.ndarray.tolist]))(array)


def read(value, shape, allowed=None, lenient=False):
    """`value` in float64 if it is valid, else None. A leading `...` stands for any batch.

    Observations and masks are `lenient`: they may hold objects, and have more axes of length 1.
    """
    try:
        array = np.asarray(value)
    except ValueError:
        return None
    if lenient and array.dtype == object and all(type(x) in (int, float) for x in array.flat):
        array = array.astype(float)
    if lenient and array.shape[-1:] != shape[-1:] and array.squeeze().shape == shape[-1:]:
        array = array.squeeze()
    if lenient and array.squeeze().shape == shape:
        array = array.squeeze()
    if shape[:1] == (...,):
        shape = array.shape[: max(0, array.ndim - len(shape) + 1)] + shape[1:]
    if array.dtype.kind not in "fiub" or array.shape != shape or not np.isfinite(array).all():
        return None
    return array.astype(float) if allowed is None or np.isin(array, allowed).all() else None


def assert_refused(call, *arguments, match=None, **keywords):
    with pytest.raises(CLEAR, match=match) as error:
        call(*arguments, **keywords)
    assert "incompatible" not in str(error.value), "a C++ signature is not a clear message"


def make_policy(observation_space=PLANE, action_space=None):
    action_space = action_space or spaces.Discrete(3, start=-1)
    policy = pgcore.Policy(observation_space, action_space, hidden=(3,), threads=1)
    policy.parameters = np.random.default_rng(0).normal(0, 0.5, len(policy.parameters))
    return policy, reference.like_policy(policy), policy.parameters.astype(float)


OBS = np.array([[0.5, -1], [0, 1], [1, 0.25]])


@settings(max_examples=200)
@given(near((3, 2)), st.booleans())
def test_observations(obs, discrete):
    space = spaces.MultiDiscrete([3, 3]) if discrete else PLANE
    policy, model, theta = make_policy(space)
    valid = read(obs, (..., 2), [0, 1, 2] if discrete else None, lenient=True)
    if valid is None:
        for call in (policy.act, policy.probs, policy.entropy):
            assert_refused(call, obs)
    else:
        expected = model.probs(theta, reference.features(space, valid))
        assert_close(policy.probs(obs), expected.reshape(*valid.shape[:-1], 3))


@settings(max_examples=200)
@given(st.data(), st.booleans())
def test_actions(data, discrete):
    policy, model, theta = make_policy(action_space=None if discrete else PLANE)
    shape = (3,) if discrete else (3, 2)
    actions = data.draw(near(shape))
    valid = read(actions, shape, [-1, 0, 1] if discrete else None)
    if valid is None:
        assert_refused(policy.log_prob, OBS, actions)
        assert_refused(policy.grad_log_prob, OBS, actions)
    else:
        assert_close(policy.log_prob(OBS, actions), model.log_prob(theta, OBS, valid))


@given(near((3,)).filter(lambda weights: weights is not None))
def test_weights(weights):
    policy, model, theta = make_policy()
    if (valid := read(weights, (3,))) is None:
        assert_refused(policy.grad_log_prob, OBS, [0, 1, -1], weights)
    else:
        expected = model.gradient(theta, OBS, [0, 1, -1], valid)
        assert_close(policy.grad_log_prob(OBS, [0, 1, -1], weights), expected)


@settings(max_examples=200)
@given(near((3,)).filter(lambda mask: mask is not None))
def test_masks(mask):
    policy, model, theta = make_policy()
    valid = read(mask, (3,), [0, 1], lenient=True)
    if valid is None or not valid.any():
        assert_refused(policy.probs, OBS[0], mask=mask)
    else:
        assert_close(policy.probs(OBS[0], mask=mask), model.probs(theta, OBS[:1], valid)[0])


@given(near((6,)))
def test_parameters(parameters):
    policy = pgcore.Policy(PLANE, spaces.Discrete(2), hidden=())
    if (valid := read(parameters, (6,))) is None:
        assert_refused(setattr, policy, "parameters", parameters)
        valid = np.zeros(6)
    else:
        policy.parameters = parameters
    assert_close(policy.parameters, valid)


@settings(max_examples=200)
@given(st.data(), st.sampled_from([(CARTPOLE, (3,), [0, 1]), ("Pendulum-v1", (3, 1), None)]))
def test_stepping(data, case):
    env_id, shape, allowed = case
    envs, twin = (pgcore.make_vec(env_id, 3, seed=0) for _ in range(2))
    envs.reset(), twin.reset()
    actions = data.draw(near(shape))
    if (valid := read(actions, shape, allowed)) is None:
        assert_refused(envs.step, actions)
    else:
        np.testing.assert_equal(envs.step(actions), twin.step(valid))
    np.testing.assert_array_equal(envs.state, twin.state)


@given(near((3, 2)))
def test_injected_states(state):
    envs = pgcore.make_vec("Pendulum-v1", 3)
    envs.reset(seed=0)
    before = envs.state
    if (valid := read(state, (3, 2))) is None:
        assert_refused(setattr, envs, "state", state)
    else:
        envs.state = state
    assert_close(envs.state, before if valid is None else valid)


@settings(max_examples=200)
@given(near((3, 2)), st.integers(0, 3))
def test_return_estimators(array, position):
    arguments = [OBS, 2 * OBS, OBS > 0.7, OBS < 0]
    expected = arguments.copy()
    arguments[position] = array
    flags = position >= 2
    valid = 0 * OBS if flags and array is None else read(array, (3, 2), [0, 1] if flags else None)
    if valid is None:
        assert_refused(returns.n_step_returns, *arguments, gamma=0.9, n=2)
    else:
        expected[position] = valid
        result = returns.n_step_returns(*arguments, gamma=0.9, n=2)
        assert_close(result, reference.n_step_returns(*expected, 0.9, 2))


def test_values_are_not_broadcast():
    assert_refused(returns.gae, OBS, OBS[0], OBS, None, None, gamma=1, lam=1, match="values")


@settings(max_examples=60)
@given(near((3, 2)))
def test_the_users_advantages(advantages):
    def train(values):
        config = pgcore.Reinforce(hidden=(), num_envs=2, num_steps=3, steps=1)
        return pgcore.train(CARTPOLE, config=config, advantage_fn=lambda *_: values)

    if (valid := read(advantages, (3, 2))) is None:
        assert_refused(train, advantages)
    else:
        assert_close(train(advantages).policy.parameters, train(valid).policy.parameters)


def cartpole_policy():
    return pgcore.Policy.for_env(CARTPOLE, hidden=())


CALLS = {
    "make_vec": lambda **options: pgcore.make_vec(CARTPOLE, **options),
    "reset": lambda **options: pgcore.make_vec(CARTPOLE).reset(**options),
    "Policy": lambda **options: pgcore.Policy(PLANE, PLANE, **options),
    "act": lambda **options: cartpole_policy().act(np.zeros(4), **options),
    "window": lambda **options: pgcore.rollout(cartpole_policy(), CARTPOLE, 2, **options),
    "rollout": lambda **options: pgcore.rollout(cartpole_policy(), CARTPOLE, **options),
    "evaluate": lambda **options: pgcore.evaluate(cartpole_policy(), CARTPOLE, **options),
    "train": lambda **options: pgcore.Trainer(CARTPOLE).train(**options),
    "n_step": lambda **options: returns.n_step_returns([1], [1], [0], [0], gamma=1, **options),
}


@pytest.mark.parametrize(
    ("call", "names"),
    [
        ("make_vec", ["num_envs", "seed", "max_episode_steps"]),
        ("reset", ["seed"]),
        ("Policy", ["hidden", "activation", "seed", "threads"]),
        ("window", ["num_envs", "seed", "max_episode_steps"]),
        ("rollout", ["num_steps", "episodes", "min_steps"]),
        ("evaluate", ["episodes", "seed", "num_envs", "max_episode_steps", "objective"]),
        ("train", ["steps"]),
        ("n_step", ["n"]),
    ],
)
def test_a_wrong_option_is_named(call, names):
    for name in names:
        for value in [-1, 2.5, np.nan, "3", 10**30, True, [0.5]]:
            assert_refused(CALLS[call], match=name, **{name: value})


@pytest.mark.parametrize("call", ["act", "window", "evaluate"])
@pytest.mark.parametrize("value", ["no", [1, 0]], ids=["text", "mask"])
def test_deterministic_is_a_flag(call, value):
    assert_refused(CALLS[call], deterministic=value, match="deterministic")


@pytest.mark.parametrize("std", [0, -1, np.nan, np.inf, 1e-12, 1e12])
def test_a_starting_deviation_that_cannot_be_used(std):
    assert_refused(CALLS["Policy"], init_std=std, match="init_std")


def test_an_additive_mask_is_not_read_backwards():
    assert_refused(make_policy()[0].probs, OBS[0], mask=[0, -np.inf, 0], match="mask")


def test_an_illegal_action_has_no_gradient():
    assert_refused(make_policy()[0].grad_log_prob, OBS[0], 0, mask=[1, 0, 1], match="mask|legal")


def test_missing_values_are_not_zeros():
    assert_refused(returns.lambda_returns, [1], None, [0], [0], gamma=1, lam=1, match="next_values")


@pytest.mark.parametrize("obs", [{"a": 0}, {"a": 0, "b": [1]}, {"a": [0, 1], "b": [1, 1]}, [0, 1]])
def test_a_wrong_part_of_an_observation_is_named(obs):
    policy = pgcore.Policy(spaces.Dict(a=spaces.Discrete(2), b=PLANE), PLANE)
    assert_refused(policy.act, obs, match=r"obs\['[ab]'\]")


@pytest.mark.parametrize("use", [pgcore.evaluate, lambda *given: pgcore.rollout(*given, 2)])
def test_a_wrong_policy_or_environment(use):
    assert_refused(use, cartpole_policy(), "Acrobot-v1", match="other spaces")
    assert_refused(use, pgcore.Trainer(CARTPOLE), CARTPOLE, match=r"trainer\.policy")
    for env in (None, 3, [CARTPOLE]):
        assert_refused(use, cartpole_policy(), env, match="environment|env")


def test_axes_of_length_one_and_boxed_numbers_are_read_as_they_are_meant():
    policy = make_policy(spaces.Box(0, 50, (1,)))[0]
    for obs in (21.0, 21, np.float64(21), np.array([21], object), [Decimal(21)]):
        np.testing.assert_array_equal(policy.probs(obs), policy.probs([21.0]))
    policy = make_policy(action_space=spaces.MultiDiscrete([2, 2]))[0]
    for mask in ([[0, 1], [1, 0]], np.array([[0, 1], [1, 0]]), [[0, 1, 1, 0]], ([0, 1], [1, 0])):
        assert policy.act(OBS[0], mask=mask).tolist() == [1, 0]


def test_a_bad_feature_is_named_by_its_key_and_index():
    parts = {"arm": spaces.Box(-1, 1, (2, 3)), "eye": PLANE, "room": spaces.MultiDiscrete([3, 3])}
    policy = pgcore.Policy(spaces.Dict(parts), spaces.Discrete(2))
    good = {"arm": np.zeros((2, 3)), "eye": [0, 0], "room": [0, 0]}
    for bad, name in [
        ({"arm": [[0, 0, 0], [0, 0, np.nan]]}, "obs['arm'][1, 2]"),
        ({"eye": [np.inf, 0]}, "obs['eye'][0]"),
        ({"room": [0, 3]}, "obs['room'][1]"),
    ]:
        assert_refused(policy.act, good | bad, match=re.escape(name))


def test_a_space_from_the_old_gym_package_is_named_as_that():
    old = type("Box", (), {"__module__": "gym.spaces.box"})()
    for pair in ((old, PLANE), (PLANE, old)):
        assert_refused(pgcore.Policy, *pair, match="old `gym` package")


def test_bounds_that_differ_by_rounding_are_the_same_and_are_kept_to():
    def make(dtype):
        space = spaces.Box(-0.4, 0.4, (1,), dtype)
        inside = lambda obs, action: space.contains(action)  # noqa: E731
        return OneStep(PLANE, space, lambda rng: np.zeros(2), inside)

    for trained, played in itertools.permutations([np.float32, np.float64]):
        policy = pgcore.Policy.for_env(make(trained))
        assert pgcore.evaluate(policy, make(played)).mean == 1
    wider = pgcore.Policy(PLANE, spaces.Box(-0.41, 0.41, (1,)))
    assert_refused(pgcore.evaluate, wider, make(np.float32), match="other spaces")


def test_equal_returns_are_not_reported_as_certainty():
    result = pgcore.evaluate(pgcore.Policy.for_env("MountainCar-v0"), "MountainCar-v0", 20)
    assert result.ci == (-np.inf, np.inf) and "all returns equal" in repr(result)
