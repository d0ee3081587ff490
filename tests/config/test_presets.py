"""Presets are valid settings, and the classic ones reach their returns in Gymnasium's own tasks."""

from functools import cache

import gymnasium
import numpy as np
import pytest

import pgcore
from pgcore.config import ALGORITHMS
from pgcore.envs import NATIVE_ENVS
from pgcore.presets import preset_files, presets_for, resolve_config

TARGETS = {
    "CartPole-v0": 195,
    "CartPole-v1": 475,
    "Acrobot-v1": -90,
    "Pendulum-v1": -185,
    "MountainCar-v0": -115,
    "MountainCarContinuous-v0": 90,
}
CLASSIC_PRESETS = [(env_id, algo) for env_id in TARGETS for algo in presets_for(env_id)]
FIRST_SEED = 2000  # the presets were tuned on seeds below 1000
USUAL_SETTINGS = (
    "lr",
    "epochs",
    "minibatch_size",
    "num_envs",
    "num_steps",
    "gamma",
    "gae_lambda",
    "entropy_coef",
    "lr_schedule",
)

pytestmark = pytest.mark.filterwarnings("ignore:.*CartPole-v0 is out of date")


def gymnasium_return(policy, env_id, episodes=100):
    """The deterministic policy's mean return, with none of pgcore's environments or evaluation."""
    running = [gymnasium.make(env_id) for _ in range(episodes)]
    obs = [env.reset(seed=seed)[0] for seed, env in enumerate(running)]
    total = 0.0
    while running:
        actions = policy.act(np.stack(obs), deterministic=True)
        steps = [(env, *env.step(action)) for env, action in zip(running, actions, strict=True)]
        running, obs = [], []
        for env, next_obs, reward, terminated, truncated, _ in steps:
            total += reward
            if not (terminated or truncated):
                running.append(env)
                obs.append(next_obs)
    return total / episodes


def native_return(policy, env_id):
    return pgcore.evaluate(policy, env_id, episodes=500, deterministic=True).mean


@cache
def trained(env_id, algo, seed, **settings):
    return pgcore.train(env_id, algo, seed=seed, threads=1, **settings).policy


def assert_reaches_target(env_id, algo, score, passes, misses=1, **settings):
    """Trains seed after seed until `passes` have reached the target."""
    missed = {}
    seed = FIRST_SEED
    while seed - FIRST_SEED - len(missed) < passes:
        mean = score(trained(env_id, algo, seed, **settings), env_id)
        if not mean >= TARGETS[env_id]:
            missed[seed] = mean
        assert len(missed) <= misses, f"returns below {TARGETS[env_id]}, by seed: {missed}"
        seed += 1


@pytest.mark.parametrize("env_id", preset_files())
def test_every_preset_is_a_valid_config_for_a_known_environment(env_id):
    assert env_id in NATIVE_ENVS or env_id in gymnasium.registry
    assert presets_for(env_id)
    for algo, settings in presets_for(env_id).items():
        config = resolve_config(env_id, algo)
        assert type(config) is ALGORITHMS[algo]
        assert settings.items() <= config.model_dump(mode="json").items()


@pytest.mark.parametrize("env_id", preset_files())
def test_ppo_presets_leave_the_networks_and_the_critics_rate_alone(env_id):
    # A preset's critic_lr would hide the user's lr from the critic.
    names = {"hidden", "critic_hidden", "activation", "critic_lr"}
    assert not names & presets_for(env_id)["ppo"].keys()


@pytest.mark.parametrize("env_id", [name for name in preset_files() if name in NATIVE_ENVS])
def test_every_setting_of_a_preset_has_an_effect(env_id):
    situation = pgcore.envs.resolve(env_id).situation
    for algo, settings in presets_for(env_id).items():
        assert not settings.keys() & resolve_config(env_id, algo).unused(situation).keys(), algo


def test_every_classic_task_has_ppo_and_cartpole_has_every_algorithm():
    assert all("ppo" in presets_for(env_id) for env_id in TARGETS)
    assert presets_for("CartPole-v1").keys() == ALGORITHMS.keys()


@pytest.mark.parametrize(("env_id", "algo"), CLASSIC_PRESETS)
def test_a_classic_preset_holds_no_solution_and_leaves_the_task_alone(env_id, algo):
    priors = {"init_weights", "init_probs", "init_mean", "env_kwargs", "max_episode_steps"}
    assert not priors & presets_for(env_id)[algo].keys()
    untrained = pgcore.Trainer(env_id, resolve_config(env_id, algo), threads=1).policy
    assert native_return(untrained, env_id) < TARGETS[env_id]


@pytest.mark.parametrize(("env_id", "algo"), CLASSIC_PRESETS)
def test_a_classic_preset_reaches_its_target(env_id, algo):
    assert_reaches_target(env_id, algo, native_return, passes=1 if algo == "ppo" else 3)


@pytest.mark.slow
@pytest.mark.parametrize("env_id", TARGETS)
def test_ppo_reaches_the_target_on_several_seeds(env_id):
    assert_reaches_target(env_id, "ppo", native_return, passes=3)


@pytest.mark.parametrize("env_id", TARGETS)
def test_ppo_reaches_the_target_in_gymnasium(env_id):
    assert_reaches_target(env_id, "ppo", gymnasium_return, passes=1)


@pytest.mark.slow
@pytest.mark.parametrize(("env_id", "algo"), CLASSIC_PRESETS)
def test_a_classic_preset_reaches_its_target_in_gymnasium_on_several_seeds(env_id, algo):
    assert_reaches_target(env_id, algo, gymnasium_return, passes=3 if algo == "ppo" else 1)


def test_cartpole_is_solved_at_the_usual_learning_rate():
    trainer = pgcore.train("CartPole-v1", steps=100_000, lr=3e-4, seed=FIRST_SEED, threads=1)
    assert native_return(trainer.policy, "CartPole-v1") == 500
    assert pgcore.evaluate(trainer.policy, "CartPole-v1", episodes=100).mean >= 475


def changed_settings():
    quick = {("CartPole-v0", "lr"), ("CartPole-v0", "num_steps")}
    return [
        pytest.param(env_id, name, marks=[pytest.mark.slow] * ((env_id, name) not in quick))
        for env_id in TARGETS
        for name in USUAL_SETTINGS
        if getattr(resolve_config(env_id, "ppo"), name) != getattr(pgcore.PPO(), name)
    ]


@pytest.mark.parametrize(("env_id", "name"), changed_settings())
def test_ppo_reaches_the_target_with_one_setting_back_at_its_default(env_id, name):
    default = {name: getattr(pgcore.PPO(), name)}
    assert_reaches_target(env_id, "ppo", native_return, passes=1, **default)
