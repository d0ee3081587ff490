"""Every place that a mask may come from, on every route."""

import gymnasium
import numpy as np
import pytest
from gym_envs import MODES, ROUTES, Counter, as_route, collect, make_policy
from gymnasium import spaces
from gymnasium.vector import VectorWrapper

import pgcore
from pgcore.cli import gif

EVERY_ROUTE = [*ROUTES, "workers"]


class Strict(Counter):
    """Only the action that its age names is legal, and none after the last step."""

    action_space = spaces.Discrete(3)

    def legal(self):
        return np.arange(3) == self.age

    def step(self, action):
        assert self.legal()[action]
        return super().step(action)


class InObservation(Strict):
    observation_space = spaces.Dict(action_mask=spaces.MultiBinary(3), age=spaces.Discrete(4))

    def observe(self):
        return {"action_mask": self.legal().astype(np.int8), "age": self.age}


class InAttribute(Strict):
    def observe(self):
        self.action_masks = self.legal().tolist()
        return super().observe()


class InProperty(Strict):
    @property
    def action_masks(self):
        return self.legal()[None].astype(float)


class InReusedInfo(Strict):
    action_masks = None

    def __init__(self):
        super().__init__()
        self.reused = {"action_mask": np.zeros(3)}

    def info(self):
        self.reused["action_mask"][:] = self.legal() if self.age < 3 else np.nan
        return self.reused


CLASSES = [InObservation, InAttribute, InProperty, InReusedInfo]


@pytest.mark.parametrize("route", EVERY_ROUTE)
@pytest.mark.parametrize("cls", CLASSES)
@pytest.mark.parametrize("limit", [None, 2])
def test_only_legal_actions_are_taken(route, cls, limit):
    batch = collect(route, lambda: gymnasium.Wrapper(cls()), episodes=4, max_episode_steps=limit)
    assert batch.episode_returns.tolist() == [limit or 3] * 4
    np.testing.assert_array_equal(batch.masks[batch.valid], np.eye(3)[batch.actions[batch.valid]])


@pytest.mark.parametrize("cls", CLASSES)
def test_a_gif_plays_under_the_same_masks(cls, monkeypatch, tmp_path):
    pytest.importorskip("PIL.Image")
    pytest.importorskip("pygame")

    class Drawn(cls):
        metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

        def __init__(self, render_mode):
            super().__init__()
            self.render_mode = render_mode

        def render(self):
            return np.full((2, 2, 3), self.age, np.uint8)

    spec = gymnasium.envs.registration.EnvSpec("Bandit-v0", Drawn)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    assert gif.record(make_policy(cls), spec.id, {}, tmp_path / "a.gif", True, 0, None) == 4


def test_a_vector_environment_may_hold_an_array_for_each_choice():
    class Heads(Counter):
        action_space = spaces.MultiDiscrete([2, 3])

    envs = VectorWrapper(as_route(MODES[0], [Heads(), Heads()]))
    envs.action_masks = np.eye(2), np.eye(3)[[2, 0]]
    batch = pgcore.rollout(make_policy(Heads), envs, 3, seed=0)
    assert batch.actions.tolist() == [[[0, 2], [1, 0]]] * 3
    envs.action_masks = np.ones(5)
    with pytest.raises(ValueError, match=r"Heads: the action masks must have shape \(2, 5\)"):
        pgcore.rollout(make_policy(Heads), envs, 3)


@pytest.mark.parametrize("route", EVERY_ROUTE)
def test_a_key_that_fits_no_mask_is_refused(route):
    class Unfit(InObservation):
        action_space = spaces.Discrete(2)

    with pytest.raises(ValueError, match=r"Unfit: obs\['action_mask'\] .* has 2 flags"):
        collect(route, Unfit, num_steps=1)


class LateAttribute(Counter):
    def step(self, action):
        self.action_masks = [1, 0]
        return super().step(action)


class LateAnswer(Counter):
    def action_masks(self):
        return [1, 0] if self.age == 2 else None


class LateReset(Counter):
    def info(self):
        return {"action_mask": [1, 0]} if self.steps and not self.age else {}


@pytest.mark.parametrize("route", EVERY_ROUTE)
@pytest.mark.parametrize("cls", [LateAttribute, LateAnswer, LateReset])
def test_a_mask_that_appears_late_is_never_dropped(route, cls):
    with pytest.raises(ValueError, match=r"Late.*first reset\(\) must give it too"):
        collect(route, cls, num_steps=5)


@pytest.mark.parametrize("route", EVERY_ROUTE)
def test_a_broken_property_does_not_pass_for_no_mask(route):
    class Broken(Counter):
        action_masks = property(lambda self: self.misspelt)

    with pytest.raises(AttributeError, match="misspelt"):
        collect(route, Broken, num_steps=1)
