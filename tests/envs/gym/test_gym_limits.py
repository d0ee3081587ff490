"""An object's own time limit, and the limits on the number of Python environments."""

import gymnasium
import pytest
from gym_envs import MODES, ROUTES, Counter, as_route, collect, make_policy, make_trainer
from gymnasium.envs.registration import EnvSpec, WrapperSpec
from gymnasium.wrappers import TimeLimit

import pgcore

pytestmark = pytest.mark.filterwarnings("error")


class TwoForOne(gymnasium.Wrapper):
    """Pays for a step of its own before each inner one."""

    def reset(self, **arguments):
        self.waits = False
        return super().reset(**arguments)

    def step(self, action):
        self.waits = not self.waits
        if self.waits:
            return self.unwrapped.observe(), 1.0, False, False, {}
        return self.env.step(action)


def doubled():
    return TwoForOne(TimeLimit(Counter(0), 5))


@pytest.mark.parametrize("route", [*ROUTES, "workers", "make_vec"])
def test_an_objects_own_wrapper_decides_when_it_truncates(route):
    assert collect(route, doubled, episodes=2).episode_returns.tolist() == [10, 10]
    assert collect(route, doubled, num_steps=12).episode_returns.tolist() == [10, 10]


def test_so_does_that_of_an_instance_or_of_an_id_with_wrappers(monkeypatch):
    wrappers = (WrapperSpec("TwoForOne", f"{__name__}:TwoForOne", {}),)
    spec = EnvSpec("Two-v0", lambda: Counter(0), max_episode_steps=5, additional_wrappers=wrappers)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    for env in (doubled(), spec.id):
        assert make_trainer(env).step()["episode_return"] == 10
    longer = pgcore.evaluate(make_policy(), spec.id, 1, env_kwargs={"max_episode_steps": 7})
    assert longer.mean == 14


def test_an_episode_that_outlives_its_own_limit_is_still_bounded():
    class Deaf(gymnasium.Wrapper):
        def step(self, action):
            return *self.env.step(action)[:3], False, {}

    with pytest.warns(UserWarning, match="did not end at its own limit of 5.*10000"):
        assert pgcore.evaluate(make_policy(), Deaf(TimeLimit(Counter(0), 5)), 1).mean == 10_000


def limited():
    return TimeLimit(Counter(0), 5)


@pytest.mark.parametrize(
    "use",
    [
        lambda: make_trainer(limited, max_episode_steps=6),
        lambda: make_trainer(TimeLimit(limited(), 9), max_episode_steps=6),
        lambda: make_trainer(as_route(MODES[0], [limited()]), max_episode_steps=6),
        lambda: make_trainer(
            gymnasium.make_vec("CartPole-v1", 2, max_episode_steps=5), max_episode_steps=6
        ),
        lambda: pgcore.evaluate(make_policy(), limited(), 1, max_episode_steps=6),
        lambda: pgcore.make_vec(limited, max_episode_steps=6),
    ],
)
def test_a_setting_that_cannot_lengthen_episodes_says_so(use):
    with pytest.warns(UserWarning, match="max_episode_steps is 6, but .* own limit of 5"):
        use()


@pytest.mark.parametrize(
    ("use", "limit"),
    [
        (lambda make: make_trainer(make, num_envs=2**24), "16384 environments"),
        (lambda make: make_trainer(make, num_envs=16_385, async_envs=True), "16384 environments"),
        (lambda make: pgcore.evaluate(make_policy(), make, num_envs=16385), "16384 environments"),
        (lambda make: pgcore.make_vec(make, 16385), "16384 environments"),
    ],
)
def test_too_many_python_environments_are_refused_before_any_is_made(use, limit, monkeypatch):
    monkeypatch.setattr("multiprocessing.process.BaseProcess.start", None)
    with pytest.raises(ValueError, match=f"Counter runs in Python, where the limit is {limit}"):
        use(as_route("factory", [Counter()]))
