"""Spaces, masks and learning on Python environments."""

import copy
from functools import partial

import gymnasium
import numpy as np
import pytest
from gym_envs import MODES, ROUTES, Counter, as_route, make_policy, make_trainer
from gymnasium import spaces
from gymnasium.vector import VectorWrapper
from hypothesis import given, settings
from hypothesis import strategies as st

import pgcore
from pgcore.config import ALGORITHMS

OBSERVATIONS = [
    spaces.Box(-1, 1, ()),
    spaces.Box(-1, 1, (2, 3), np.float64),
    spaces.Box(0, 255, (3, 2, 2), np.uint8),
    spaces.Box(0, 1, (3,), bool),
    spaces.Discrete(4, start=-2),
    spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[1, 0], [-1, 7]]),
    spaces.MultiBinary([2, 2]),
]
ACTIONS = [
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[5, 0], [-1, 0]]),
    spaces.MultiBinary(5),
    spaces.Box(-1, 1, ()),
    spaces.Box(0.1, 0.3, (2, 2), np.float64),
    spaces.Box(np.float32([-np.inf, 0, -np.inf, 2]), np.float32([np.inf, np.inf, 3, 2])),
    spaces.Box(-3, 4, (2,), np.int64),
    spaces.Box(-1, 1, (300,)),
]
NESTED = st.recursive(
    st.sampled_from(OBSERVATIONS),
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("abc"), inner, min_size=1).map(spaces.Dict)
    ),
    max_leaves=4,
)


class Sampler(Counter):
    """Shows random members of its space, and keeps those that are acted on."""

    def __init__(self, observation_space, action_space):
        super().__init__(length=3)
        self.observation_space = copy.deepcopy(observation_space)
        self.observation_space.seed(0)
        self.action_space = action_space
        self.shown = []

    def observe(self):
        self.last = self.observation_space.sample()
        return self.last

    def step(self, action):
        assert self.action_space.contains(np.asarray(action))
        assert action.dtype == self.action_space.dtype
        self.shown.append(self.last)
        return super().step(action)


def leaves(value):
    if isinstance(value, dict | tuple):
        children = value.values() if isinstance(value, dict) else value
        return [leaf for child in children for leaf in leaves(child)]
    return [np.asarray(value, np.float32)]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(NESTED, st.sampled_from(ACTIONS), st.sampled_from(ROUTES))
def test_a_batch_holds_what_the_environment_showed(observation_space, action_space, route):
    env = Sampler(observation_space, action_space)
    batch = pgcore.rollout(make_policy(env), as_route(route, [env]), episodes=2, num_envs=1)
    steps = np.flatnonzero(batch.valid[:, 0])
    assert len(steps) == len(env.shown) == 6
    for t, shown, taken in zip(steps, env.shown, env.actions, strict=True):
        stored = [leaf[t, 0] for leaf in leaves(batch.obs)]
        np.testing.assert_equal(stored, leaves(shown))
        if not isinstance(action_space, spaces.Box):
            np.testing.assert_array_equal(batch.actions[t, 0], taken)


@pytest.mark.parametrize("algo", ALGORITHMS)
@pytest.mark.parametrize("action_space", ACTIONS[:5], ids=str)
def test_every_algorithm_takes_every_kind_of_space(algo, action_space):
    observation_space = spaces.Dict(a=OBSERVATIONS[1], b=spaces.Tuple(OBSERVATIONS[4:]))
    small = {"population": 2} if algo in ("genetic", "hill-climbing") else {}
    env = Sampler(observation_space, action_space)
    trainer = pgcore.train(
        env, algo, steps=20, episodes=2, hidden=(4,), normalize_obs=False, threads=1, **small
    )
    assert trainer.steps == env.steps
    assert np.isfinite(trainer.policy.parameters).all()
    assert action_space.contains(np.asarray(trainer.policy.act(env.last)))


@pytest.mark.parametrize(
    ("observation_space", "action_space", "name"),
    [
        (spaces.Text(4), ACTIONS[0], "Text"),
        (spaces.Dict(a=spaces.Sequence(spaces.Discrete(2))), ACTIONS[0], "Sequence"),
        (OBSERVATIONS[0], spaces.Tuple([spaces.Discrete(2)]), "Tuple"),
    ],
)
def test_other_spaces_are_refused_by_name(observation_space, action_space, name):
    with pytest.raises(TypeError, match=name):
        make_trainer(Sampler(observation_space, action_space))


def test_discrete_actions_keep_their_start_after_loading(tmp_path):
    env = Sampler(OBSERVATIONS[0], spaces.Discrete(3, start=-1))
    make_trainer(env, normalize_obs=False).train(32).policy.save(tmp_path / "policy.npz")
    assert set(env.actions) == {-1, 0, 1}
    env.actions.clear()
    pgcore.evaluate(pgcore.Policy.load(tmp_path / "policy.npz"), env, 20)
    assert set(env.actions) == {-1, 0, 1}


@pytest.mark.parametrize("route", ROUTES)
def test_an_environment_may_overwrite_its_observation(route):
    class Reuses(Counter):
        buffer = np.zeros(2, np.float32)

        def observe(self):
            self.buffer[:] = super().observe()
            return self.buffer

    batch = pgcore.rollout(make_policy(), as_route(route, [Reuses()]), episodes=2, num_envs=1)
    assert batch.obs[batch.valid][:, 0].tolist() == [0, 1, 2] * 2
    assert batch.final_obs[batch.terminated][:, 0].tolist() == [3, 3]


@pytest.mark.parametrize("route", ["factory", MODES[0]])
def test_an_environment_may_keep_and_overwrite_its_action(route):
    class Scribbles(Counter):
        action_space = spaces.Box(-1, 1, (2,))

        def step(self, action):
            action *= 2
            return super().step(action)

    env = Scribbles(0)
    batch = pgcore.rollout(make_policy(env), as_route(route, [env]), 20, num_envs=1, seed=0)
    assert np.abs(batch.actions).max() > 1
    np.testing.assert_array_equal(env.actions, 2 * batch.actions[:, 0].clip(-1, 1))


def test_the_type_and_layout_of_observations_do_not_matter():
    class Bits(Counter):
        observation_space = spaces.Box(0, 1, (2, 3))

        def __init__(self, convert):
            super().__init__(5)
            self.convert = convert

        def observe(self):
            return self.convert(self.np_random.integers(2, size=(2, 3)))

    conversions = [partial(np.array, dtype=dtype) for dtype in (bool, "u1", "f4", "f8", ">f4")]
    conversions += [np.asfortranarray, np.ndarray.tolist, lambda a: a.repeat(2, 1)[:, ::2]]
    first, *others = (
        make_trainer(Bits(convert)).train(32).policy.parameters for convert in conversions
    )
    for other in others:
        np.testing.assert_array_equal(other, first)


class OneLegal(Counter):
    """Only the action that its age names is legal, and none after the last step."""

    action_space = spaces.Discrete(5)

    def mask(self):
        return np.arange(5) == (self.age if self.age != self.length else -1)

    def step(self, action):
        assert self.mask()[action]
        return super().step(action)


class MaskInInfo(OneLegal):
    def info(self):
        return {"action_mask": self.mask().astype(np.int8)}


class MaskUntilTheEnd(OneLegal):
    def info(self):
        return {"action_mask": self.mask().tolist()} if self.mask().any() else {}


class MaskByMethod(OneLegal):
    action_masks = OneLegal.mask


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("cls", [MaskInInfo, MaskUntilTheEnd, MaskByMethod])
@pytest.mark.parametrize(("limit", "wrapped"), [(None, False), (3, False), (3, True)])
def test_masks_apply_in_training_and_evaluation(route, cls, limit, wrapped):
    def make():
        env = as_route(route, [gymnasium.Wrapper(cls(2)), gymnasium.Wrapper(cls(4, False, True))])
        return VectorWrapper(env) if wrapped and route != "factory" else env

    trainer = make_trainer(make(), num_envs=2, max_episode_steps=limit, normalize_obs=False)
    assert trainer.step()["entropy"] == pytest.approx(0, abs=1e-6)
    result = pgcore.evaluate(trainer.policy, make(), 4, True, num_envs=2, max_episode_steps=limit)
    assert result.returns.tolist() == [2, 2, limit or 4, limit or 4]


@pytest.mark.parametrize("cls", [MaskInInfo, MaskByMethod])
def test_masks_cross_from_worker_processes(cls):
    result = pgcore.evaluate(make_policy(cls), partial(cls, 4), 2, async_envs=True)
    assert result.mean == 4


def test_a_vector_wrapper_may_give_the_masks():
    class Masks(VectorWrapper):
        def action_masks(self):
            return np.stack(self.env.call("mask"))

    envs = VectorWrapper(Masks(as_route(MODES[0], [OneLegal(2), OneLegal(4)])))
    assert pgcore.evaluate(make_policy(OneLegal), envs, 4).mean == 3


@pytest.mark.parametrize("route", ROUTES)
def test_each_head_has_its_own_mask(route):
    class Heads(Counter):
        action_space = spaces.MultiDiscrete([2, 3])

        def info(self):
            return {"action_mask": (np.int8([0, 1]), np.int8([1, 0, 1]))}

    batch = pgcore.rollout(make_policy(Heads), as_route(route, [Heads()]), 60, num_envs=1, seed=0)
    assert set(map(tuple, batch.actions[batch.valid])) == {(1, 0), (1, 2)}
    np.testing.assert_allclose(batch.log_probs[batch.valid], np.log(0.5), atol=0.1)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("first", "later", "message"),
    [
        ([1, 1], [0, 0], "no .*action"),
        ([1, 1, 1], [1, 1, 1], r"mask must have shape \(2,\)"),
        ([1, 1], None, "mask is missing"),
        (None, [1, 1], r"reset\(\) must give it too"),
    ],
)
def test_a_bad_mask_is_an_error(route, first, later, message):
    class BadMask(Counter):
        def info(self):
            mask = later if self.age else first
            return {} if mask is None else {"action_mask": np.array(mask)}

    with pytest.raises(ValueError, match=f"BadMask.*{message}"):
        pgcore.rollout(make_policy(), as_route(route, [BadMask()]), 4, num_envs=1)


@pytest.mark.parametrize("route", ROUTES)
def test_the_first_mask_of_a_later_episode_is_checked_too(route):
    class Blocked(Counter):
        def action_masks(self):
            return [self.age > 0 or self.steps == 0] * 2

    with pytest.raises(ValueError, match=r"Blocked.*no .*action"):
        pgcore.rollout(make_policy(), as_route(route, [Blocked()]), 6, num_envs=1)


class BadlyScaled(gymnasium.Env):
    """Pays for the side that a tiny feature points to. A huge feature is noise."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Discrete(2)

    def __init__(self, prize=1.0, scales=(1.0, 1.0), offset=0.0):
        self.prize, self.scales, self.offset = prize, np.array(scales), offset

    def draw(self):
        self.features = self.np_random.normal(size=2)
        return self.features * self.scales + [0, self.offset]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.draw(), {}

    def step(self, action):
        self.age += 1
        reward = self.prize * (action == (self.features[0] > 0))
        return self.draw(), reward, self.age == 4, False, {}


@pytest.mark.parametrize("prize", [1e-3, 1e5])
def test_the_defaults_learn_whatever_the_units_and_report_raw_returns(prize):
    make = partial(BadlyScaled, prize, (0.01, 1e3), 1e5)
    trainer = pgcore.train(make, steps=6000, threads=1)
    assert 2 * prize < trainer.step()["episode_return"] <= 4 * prize
    assert pgcore.evaluate(trainer.policy, make, 100, True).mean > 3.5 * prize  # chance gives 2


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_every_algorithm_learns_a_python_environment(algo):
    searches = algo in ("genetic", "hill-climbing")
    tuned = {"population": 8, "deterministic": True} if searches else {"lr": 0.05, "num_steps": 32}
    trainer = pgcore.train(BadlyScaled, algo, steps=4000, hidden=(), threads=1, **tuned)
    assert pgcore.evaluate(trainer.policy, BadlyScaled, 100, True).mean > 3.2
