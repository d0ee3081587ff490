"""Ids, factories, instances and workers: making, seeding, failing and closing."""

import gc
import sys
import traceback
import weakref
from functools import partial

import gymnasium
import numpy as np
import pytest
from gym_envs import MODES, ROUTES, Counter, as_route, make_policy, make_trainer
from gymnasium.wrappers import TransformReward
from gymnasium.wrappers import vector as vector_wrappers

import pgcore
from pgcore import cli
from pgcore.envs import resolve

cartpole = partial(gymnasium.make, "CartPole-v1")


def recording(made, cls=Counter):
    def make(**kwargs):
        made.append(cls(**kwargs))
        return made[-1]

    return make


def test_an_id_may_name_a_module_and_take_arguments(tmp_path, monkeypatch):
    (tmp_path / "my_counters.py").write_text(
        "import gymnasium\ngymnasium.register('Mine-v2', 'gym_envs:Counter')\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    trainer = make_trainer("my_counters:Mine-v2", env_kwargs={"length": 5})
    try:
        assert trainer.step()["episode_return"] == 5
        assert (trainer.env, trainer.source.name) == ("my_counters:Mine-v2", "Mine-v2")
        assert resolve("Mine").name == "Mine-v2"
    finally:
        del gymnasium.registry["Mine-v2"], sys.modules["my_counters"]


def test_arguments_that_only_gymnasium_knows_send_a_native_id_there():
    trainer = make_trainer("CartPole-v1", env_kwargs={"sutton_barto_reward": True}, num_steps=64)
    assert not trainer.source.native
    assert trainer.step()["episode_return"] == -1


@pytest.mark.parametrize(
    ("env", "settings", "error", "message"),
    [
        ("LunarLandr-v3", {}, ValueError, "did you mean 'LunarLander-v3'"),
        ("cartpole-v1", {}, ValueError, "did you mean 'CartPole-v1'"),
        ("zzzzzz", {}, ValueError, "unknown environment 'zzzzzz'.*module:Env-v0"),
        ("", {}, ValueError, "unknown environment"),
        ("no_such_module:Env-v0", {}, ModuleNotFoundError, "no_such_module"),
        (3, {}, TypeError, "not int"),
        (lambda: None, {}, TypeError, "factory must return.*NoneType"),
        (gymnasium.Env(), {}, TypeError, "Env has no observation_space"),
        (Counter(), {"num_envs": 2}, ValueError, "factory"),
        (Counter(), {"async_envs": True}, ValueError, "async_envs needs an id or a factory"),
        (Counter(), {"env_kwargs": {"length": 1}}, ValueError, "env_kwargs needs"),
        (lambda env=Counter(): env, {}, ValueError, "a new Counter on each call"),  # noqa: B008
    ],
)
def test_what_cannot_be_opened_gets_a_clear_error(env, settings, error, message):
    with pytest.raises(error, match=message):
        make_trainer(env, **settings)


def test_a_factory_must_keep_to_its_spaces():
    envs = [Counter(), Counter()]
    envs[1].action_space = gymnasium.spaces.Discrete(3)
    with pytest.raises(ValueError, match="same spaces"):
        make_trainer(as_route("factory", envs), num_envs=2)
    assert [env.closes for env in envs] == [1, 1]


def test_a_wrapped_cartpole_is_never_swapped_for_the_native_one():
    metrics = make_trainer(TransformReward(cartpole(), lambda reward: -2), num_steps=200).step()
    assert metrics["episode_return"] == -2 * metrics["episode_length"]


def test_vector_wrappers_apply():
    envs = vector_wrappers.TransformReward(gymnasium.make_vec("CartPole-v1", 2), lambda r: 3 * r)
    envs = vector_wrappers.DictInfoToList(vector_wrappers.NormalizeObservation(envs))
    result = pgcore.evaluate(pgcore.Policy.for_env(envs, seed=0), envs, 6, max_episode_steps=5)
    assert result.returns.tolist() == [15] * 6


def test_a_factory_may_make_a_vector_environment():
    envs = [Counter(), Counter(), Counter()]
    trainer = make_trainer(lambda: as_route(MODES[1], envs))
    assert trainer.step()["steps"] == 3 * 16
    trainer.close()
    assert [env.closes for env in envs] == [1, 1, 1]
    assert make_trainer(lambda: pgcore.make_vec("CartPole-v1", 3)).source.native


@pytest.mark.parametrize("route", ["factory", MODES[0]])
def test_no_stream_is_shared_between_environments_seeds_or_evaluation(route):
    def seeds(use):
        envs = [Counter() for _ in range(8)]
        use(as_route(route, envs))
        return [[seed for seed in env.seeds if seed is not None][-1] for env in envs]

    def training(seed):
        return seeds(lambda env: make_trainer(env, seed, normalize_obs=False).step())

    evaluation = seeds(lambda env: pgcore.evaluate(make_policy(), env, 8, seed=0))
    assert training(0) == training(0)
    assert len({*training(0), *training(1), *training(2**64 - 1), *evaluation}) == 32


def test_one_seed_gives_one_run_with_workers_threads_or_evaluations():
    def run(seed=0, threads=1, callbacks=(), **settings):
        config = pgcore.PPO(steps=200, num_envs=2, num_steps=50, max_episode_steps=15, **settings)
        trainer = pgcore.Trainer(cartpole, config, seed=seed, threads=threads)
        return trainer.train(callbacks=callbacks).policy.parameters.tolist()

    def evaluate(trainer, metrics):
        pgcore.evaluate(trainer.policy, cartpole, 2)

    assert run() == run(threads=2) == run(async_envs=True) == run(callbacks=[evaluate]) != run(1)


def test_make_vec_gives_gymnasiums_own_environments_seeded():
    ours = pgcore.make_vec(cartpole, 3, seed=5)
    theirs = gymnasium.make_vec("CartPole-v1", 3, vectorization_mode="sync")
    first = ours.reset()[0]
    np.testing.assert_array_equal(first, theirs.reset(seed=5)[0])
    assert not np.array_equal(first, ours.reset()[0])
    assert pgcore.make_vec(theirs, 3) is theirs
    with pytest.raises(ValueError, match="VectorEnv already"):
        pgcore.make_vec(theirs, 3, seed=1)


def test_the_seed_of_make_vec_seeds_a_rollout():
    policy = pgcore.Policy.for_env("CartPole-v1", seed=0)
    one, same, other = (
        pgcore.rollout(policy, pgcore.make_vec(cartpole, 2, seed=seed), 9).obs.tolist()
        for seed in (3, 3, 4)
    )
    assert one == same != other


@pytest.mark.parametrize("how", ["close", "drop", "evaluate", "spaces", "make_vec"])
def test_what_pgcore_made_is_closed_once(how):
    made = []
    if how in ("close", "drop"):
        trainer = make_trainer(recording(made), num_envs=3)
        trainer.step()
        assert [env.closes for env in made] == [0, 0, 0]
        if how == "close":
            trainer.close()
            trainer.close()
            assert [env.closes for env in made] == [1, 1, 1]
            with pytest.raises(RuntimeError, match="Counter has been closed"):
                trainer.step()
        del trainer
    elif how == "evaluate":
        pgcore.evaluate(make_policy(), recording(made), 3)
    elif how == "spaces":
        pgcore.Policy.for_env(recording(made))
    else:
        envs = pgcore.make_vec(recording(made), 3)
        assert [env.closes for env in made] == [0, 0, 0]
        envs.close()
    assert {env.closes for env in made} == {1}


def test_the_users_own_objects_are_never_closed():
    instance, lane = Counter(), Counter()
    vector = as_route(MODES[0], [lane])
    for env in (instance, vector):
        make_trainer(env).train(1).close()
        pgcore.evaluate(make_policy(), env, 1)
    pgcore.make_vec(instance).close()
    assert instance.closes == lane.closes == 0


def test_a_rollout_does_not_keep_a_vector_environment_alive():
    envs = as_route(MODES[0], [Counter()])
    pgcore.rollout(make_policy(), envs, 2)
    reference = weakref.ref(envs)
    del envs
    gc.collect()
    assert reference() is None


class Returns(Counter):
    def __init__(self, result):
        super().__init__()
        self.result = result

    def step(self, action):
        return self.result


OBS = np.zeros(2, np.float32)


@pytest.mark.parametrize(
    ("result", "error", "message"),
    [
        ((np.zeros(1), 0.0, False, False, {}), ValueError, r"obs must have shape \(2,\)"),
        ((np.zeros((2, 2)), 0.0, False, False, {}), ValueError, r"obs must .* not \(2, 2\)"),
        ((np.array(["1", "2"]), 0.0, False, False, {}), TypeError, "obs must be real numbers"),
        ((None, 0.0, False, False, {}), TypeError, "obs must be real numbers"),
        ((OBS, None, False, False, {}), TypeError, "reward must be real numbers"),
        ((OBS, "1", False, False, {}), TypeError, "reward must be real numbers"),
        ((OBS, OBS, False, False, {}), ValueError, "reward must be one number"),
        ((OBS, 0.0, None, False, {}), TypeError, "terminated"),
        ((OBS, 0.0, False, False, None), TypeError, "info"),
        ((OBS, 0.0, False, {}), TypeError, r"step\(\) must return .* not 4 values"),
        (None, TypeError, "not NoneType"),
        ((OBS, np.nan, False, False, {}), pgcore.NumericalError, "reward"),
        ((OBS + np.inf, 0.0, False, False, {}), pgcore.NumericalError, "observation"),
    ],
)
def test_a_wrong_result_names_the_environment(result, error, message):
    with pytest.raises(error, match=rf"Returns \(environment 0\).*{message}"):
        make_trainer(Returns(result)).step()


def test_a_reset_without_info_is_named():
    env = Counter()
    env.reset = lambda **options: OBS
    with pytest.raises(TypeError, match=r"Counter.*reset\(\) must return \(obs, info\)"):
        make_trainer(env)


def test_results_of_loose_types_are_accepted():
    env = Returns([[0, 1], np.array([2.5]), 1, np.array(False), {}])
    assert pgcore.evaluate(make_policy(), env, 2).returns.tolist() == [2.5, 2.5]


class SimulatorError(Exception):
    def __init__(self, code, text):
        super().__init__(f"{code}: {text}")


class Fails(Counter):
    def __init__(self, trigger, error):
        super().__init__()
        self.trigger, self.error = trigger, error

    def step(self, action):
        assert sys.float_info.min / 2 > 0
        if self.trigger.exists():
            self.deep_in_the_simulator()
        return super().step(action)

    def deep_in_the_simulator(self):
        raise self.error()


@pytest.mark.parametrize("route", [*ROUTES, "workers"])
@pytest.mark.parametrize(
    "error", [partial(ValueError, "boom"), partial(SimulatorError, 7, "boom"), KeyboardInterrupt]
)
def test_a_users_exception_keeps_its_traceback_and_the_trainer_goes_on(route, error, tmp_path):
    make = partial(Fails, tmp_path / "fail", error)
    env = make if route == "workers" else as_route(route, [make(), make()])
    trainer = make_trainer(env, num_envs=2, async_envs=route == "workers", normalize_obs=False)
    trainer.step()
    (tmp_path / "fail").touch()
    with pytest.raises(type(error())) as caught:
        trainer.step()
    assert str(caught.value) == str(error())
    assert "deep_in_the_simulator" in "".join(traceback.format_exception(caught.value))
    trainer.save(tmp_path / "run.npz")
    saved = pgcore.Policy.load(tmp_path / "run.npz")
    np.testing.assert_array_equal(saved.parameters, trainer.policy.parameters)
    (tmp_path / "fail").unlink()
    assert trainer.step()["episode_return"] == 3
    trainer.close()


def test_a_wrong_shape_in_a_worker_is_not_broadcast():
    make = partial(Returns, (np.zeros(1), 0.0, False, False, {}))
    with pytest.raises(ValueError, match=r"Returns \(environment 0\): obs must have shape"):
        make_trainer(make, num_envs=1, async_envs=True).step()


@pytest.mark.parametrize("shared_memory", [True, False])
@pytest.mark.parametrize("mode", MODES)
def test_the_users_own_async_vector_environment(mode, shared_memory):
    makers = [partial(Counter, 2), partial(Counter, 0)]
    envs = gymnasium.vector.AsyncVectorEnv(makers, shared_memory, autoreset_mode=mode)
    for episodes in (1, 4):  # the second starts just after an ending
        result = pgcore.evaluate(make_policy(), envs, episodes, max_episode_steps=3)
    envs.close()
    assert result.lengths.tolist() == [2, 2, 3, 3]


@pytest.mark.parametrize(
    ("env_id", "algo", "module"),
    [
        ("LunarLander-v3", "ppo", "Box2D"),
        ("InvertedPendulum-v5", "ppo", "mujoco"),
        ("InvertedPendulum-v5", "reinforce", "mujoco"),
        ("Hopper-v5", "ppo", "mujoco"),
    ],
)
def test_the_presets_run(env_id, algo, module):
    pytest.importorskip(module)
    assert algo in pgcore.presets.presets_for(env_id)
    trainer = pgcore.train(env_id, algo, steps=1, num_envs=2, num_steps=8, threads=1)
    assert trainer.steps == 16
    assert np.isfinite(trainer.policy.parameters).all()


def test_the_command_line_takes_a_module_id_and_its_arguments(tmp_path, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Counted-v0", "gym_envs:Counter")
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    monkeypatch.chdir(tmp_path)
    flags = "--env-kwargs length=7 --steps 1 --num-steps 16 --threads 1"
    assert not cli.main(["train", "gym_envs:Counted-v0", *flags.split()])
    (metrics,) = tmp_path.rglob("metrics.csv")
    assert np.genfromtxt(metrics, delimiter=",", names=True)["episode_return"] == 7
