"""When `async_envs=None` uses workers, and what reaches environments wherever they run."""

import os
import warnings
from contextlib import closing, nullcontext

import gymnasium
import pytest
import worker_envs
from gym_envs import Counter, make_policy, make_trainer
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from worker_envs import GlobalDraws, Plain

import pgcore
from pgcore.envs import resolve
from pgcore.envs.gym.costs import Costs, Work

SLOW = "worker_envs:workers/Slow-v0"


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr("pgcore.sampling.python.local.default_threads", lambda: 2)


def moves(env, threads=2, **settings):
    """Whether a long run steps it in another process."""
    with closing(make_trainer(env, threads=threads, num_envs=2, **settings)) as trainer:
        return os.getpid() not in trainer.call_envs("pid")


def test_a_modules_slow_environment_moves_unasked():
    assert moves(SLOW)
    assert moves("worker_envs:make", env_kwargs={"seconds": 0.001})


def test_what_stays_in_this_process():
    assert not moves(SLOW, async_envs=False)
    assert not moves(SLOW, threads=1)
    assert not moves(SLOW, steps=1)
    assert not moves(SLOW, env_kwargs={"notes": []})  # the caller may read it afterwards
    assert not moves("workers/Slow-v0")  # neither installed nor named by its module
    assert not moves(lambda: Plain(0.001))


def test_an_installed_packages_id_may_move():
    assert resolve("Blackjack-v1").unobserved


def test_a_short_train_of_the_default_budget_stays():
    with closing(make_trainer(SLOW, threads=2, num_envs=2)) as trainer:
        assert trainer.train(1).reported["info/pid"] == os.getpid()


def test_an_environment_that_the_script_has_patched_stays(monkeypatch):
    monkeypatch.setattr(Plain, "pay", lambda self: 7.0)
    with pytest.warns(UserWarning, match="may play differently"):
        assert make_trainer(SLOW, threads=2, num_envs=2).step()["episode_return"] == 21


def test_module_and_class_variables_follow_into_workers(monkeypatch):
    monkeypatch.setattr(worker_envs, "PAY", 2.0)
    with closing(make_trainer(SLOW, threads=2, num_envs=2)) as trainer:
        assert trainer.step()["episode_return"] == 6
        monkeypatch.setattr(Plain, "level", 1)
        monkeypatch.setitem(worker_envs.SETTINGS, "bonus", 0.5)
        metrics = [trainer.step() for _ in range(2)][-1]
    assert metrics["episode_return"] == 2.5
    assert metrics["info/pid"] != os.getpid()


def test_evaluations_move_once_they_add_up(monkeypatch):
    monkeypatch.setattr(Costs, "start_seconds", 0.1)
    policy = pgcore.Policy(Plain.observation_space, Plain.action_space, threads=2)
    with closing(resolve(SLOW, async_envs=None)) as source:
        pids = (pgcore.evaluate(policy, source, 16).metrics["info/pid"] for _ in range(40))
        assert any(pid != os.getpid() for pid in pids)
    assert pgcore.evaluate(policy, SLOW, 200).metrics["info/pid"] != os.getpid()
    assert pgcore.evaluate(policy, SLOW, 1).metrics["info/pid"] == os.getpid()


@pytest.mark.parametrize(
    ("step_seconds", "work", "pays"),
    [
        (50e-6, Work(8, 2, 1e6, 2048), True),
        (50e-6, Work(8, 2, 4096, 2048), False),  # over before they have started
        (2e-6, Work(8, 2, 1e9, 40), False),  # a hand-off takes longer than the window
        (1.0, Work(8, 1, 1e6, 2048), False),
    ],
)
def test_the_estimate(step_seconds, work, pays):
    assert Costs(step_seconds=step_seconds).pays(work) == pays


@pytest.mark.parametrize(
    ("async_envs", "threads", "times"), [(None, 2, 1), (None, 1, 0), (False, 2, 0)]
)
def test_a_slow_factory_is_advised_once(monkeypatch, async_envs, threads, times):
    monkeypatch.setattr("pgcore.sampling.python.local._WATCHED_SECONDS", 0.01)
    options = {"threads": threads, "num_envs": 2, "async_envs": async_envs}
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        make_trainer(lambda: Plain(0.001), **options).train(96).train(96 + 1)
        assert not said  # too short to matter
        make_trainer(lambda: Plain(0.001), steps=10**6, **options).train(160)
    assert ["async_envs=True" in str(warning.message) for warning in said] == [True] * times


def wrapped():
    return gymnasium.Wrapper(gymnasium.wrappers.TimeLimit(Plain(), 50))


@pytest.mark.parametrize("route", ["factory", "workers", "instance", SyncVectorEnv, AsyncVectorEnv])
def test_call_envs_reaches_through_wrappers(route):
    count = 1 if route == "instance" else 3
    env = wrapped if route in ("factory", "workers") else wrapped()
    env = route([wrapped] * 3) if isinstance(route, type) else env
    trainer = make_trainer(env, threads=2, num_envs=count, async_envs=route == "workers")
    with closing(trainer), closing(env) if isinstance(route, type) else nullcontext():
        assert trainer.call_envs("set_level", 2, times=2) == [3] * count
        assert trainer.step()["episode_length"] == 4
        with pytest.raises(AttributeError, match="has no method 'set_levle'"):
            trainer.call_envs("set_levle", 1)
        assert trainer.call_envs("level") == [4] * count
        assert trainer.step()["episode_length"] == 4


def test_call_envs_answers_in_order_from_the_environments_that_will_run():
    def drifts(async_envs):
        with closing(make_trainer(GlobalDraws, threads=2, num_envs=5, async_envs=async_envs)) as t:
            return t.call_envs("drift"), t.train(1).call_envs("drift"), t.call_envs("noise")

    before, after, _ = alone = drifts(False)
    assert before == after
    assert len(set(before)) == 5
    assert drifts(True) == alone


def test_call_envs_is_refused_where_it_cannot_work():
    with pytest.raises(TypeError, match="CartPole-v1 runs in the core"):
        make_trainer("CartPole-v1").call_envs("reset")
    with closing(make_trainer(Counter, async_envs=True)) as trainer:
        with pytest.raises(TypeError, match="arguments of reset cannot go to a worker"):
            trainer.call_envs("reset", (i for i in ()))
        assert trainer.step()["episode_return"] == 3


def test_async_envs_is_a_switch():
    with pytest.raises((TypeError, ValueError), match="async_envs"):
        pgcore.evaluate(make_policy(), Counter, async_envs="no")
    assert make_trainer("CartPole-v1", async_envs=False).step()["steps"] > 0
