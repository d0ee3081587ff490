"""Where settings come from, and what wrong ones are told."""

import pytest

import pgcore
from pgcore import PPO, ActorCritic, Reinforce
from pgcore._base import core, machine
from pgcore._base.machine import memory_limit
from pgcore.config import ALGORITHMS
from pgcore.presets import preset_files, presets_for, resolve_config

CARTPOLE = "CartPole-v1"


@pytest.fixture
def preset(monkeypatch):
    settings = {"lr": 0.5, "gamma": 0.5, "epochs": 2, "num_steps": 9, "n_steps": 3, "steps": 1}
    monkeypatch.setattr(pgcore.presets, "presets_for", lambda env_id: {"ppo": settings})


def test_defaults_then_preset_then_each_layer(preset):
    config = resolve_config(CARTPOLE, None, {"gamma": 0.6, "epochs": 3}, {"epochs": 4})
    assert (config.clip, config.lr, config.gamma, config.epochs) == (PPO().clip, 0.5, 0.6, 4)


def test_keywords_change_the_preset_and_a_config_object_leaves_it_out(preset):
    assert pgcore.Trainer(CARTPOLE).config.lr == 0.5
    config = pgcore.train(CARTPOLE, gamma=0.7).config
    assert (config.lr, config.gamma) == (0.5, 0.7)
    assert pgcore.Trainer(CARTPOLE, PPO()).config == PPO()
    assert pgcore.train(CARTPOLE, config=PPO(epochs=1), steps=1).config == PPO(epochs=1, steps=1)


def test_a_later_layer_replaces_the_kind_of_batch_and_of_return(preset):
    assert resolve_config(CARTPOLE, "ppo").returns == "n-step"
    config = resolve_config(CARTPOLE, "ppo", {"min_steps": 7}, {"episodes": 5, "gae_lambda": 0.5})
    assert (config.num_steps, config.min_steps, config.episodes) == (None, None, 5)
    assert config.returns == "gae"


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_a_config_survives_its_own_dump(algo):
    config = resolve_config(CARTPOLE, algo)
    assert type(config)(**config.model_dump()).model_dump() == config.model_dump()


def test_every_preset_is_valid():
    pairs = [(env_id, algo) for env_id in preset_files() for algo in presets_for(env_id)]
    assert pairs
    for env_id, algo in pairs:
        assert resolve_config(env_id, algo).algo == algo


def test_reinforce_is_plain_by_default():
    config = Reinforce()
    assert config.episodes and not config.num_steps
    assert not (config.normalize_advantages or config.scale_rewards or config.max_grad_norm)


def test_configs_are_frozen_and_replace_checks():
    config = PPO(lr=0.1)
    with pytest.raises(ValueError, match="frozen"):
        config.lr = 1
    with pytest.raises(ValueError, match="gamma"):
        config.replace(gamma=2)
    assert config.replace(gamma=0.5) == PPO(lr=0.1, gamma=0.5)


def test_training_goes_on_to_a_total():
    config = ActorCritic(hidden=(), num_envs=2, num_steps=5, steps=40, lr=1, lr_schedule="linear")
    trainer, rates = pgcore.Trainer(CARTPOLE, config), []
    assert trainer.train(15).steps == 20
    with pytest.warns(UserWarning, match="steps is a total"):
        assert trainer.train(15).steps == 20
    trainer.train(callbacks=[lambda _, metrics: rates.append(metrics["lr"])])
    assert (trainer.steps, rates) == (40, [0.5, 0.25])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"env": "Cartpole-v1"}, "did you mean 'CartPole-v1'"),
        ({"env": "ShortCoridor-v0"}, "did you mean 'ShortCorridor-v0'"),
        ({"algo": "pppo"}, "did you mean 'ppo'"),
        ({"algo": "actor_critc"}, "did you mean 'actor-critic'"),
        ({"algo": "dqn"}, "choose from reinforce"),
        ({"gama": 0.9}, "did you mean 'gamma'"),
        ({"num_env": 4}, "did you mean 'num_envs'"),
        ({"algo": "reinforce", "clip": 0.1}, "no setting 'clip'; it belongs to ppo"),
        ({"algo": "trpo", "config": PPO()}, "the config is for 'ppo'"),
        ({"gamma": 1.01}, "gamma"),
        ({"lr": -1}, "lr"),
        ({"lr": float("nan")}, "lr"),
        ({"epochs": True}, "epochs"),
        ({"epochs": 2.5}, "epochs"),
        ({"hidden": 64}, "hidden"),
        ({"hidden": (64, 0)}, "hidden"),
        ({"activation": "gelu"}, "'tanh' or 'relu'"),
        ({"num_envs": 0}, "num_envs"),
        ({"num_steps": 8, "episodes": 8}, "exactly one of"),
        ({"algo": "reinforce", "episodes": 1, "baseline": "leave-one-out"}, "at least two"),
        ({"objective": "average-value", "gamma": 1}, "gamma below 1"),
        ({"init_probs": (0.5, 0.6)}, "sum to 1"),
        ({"init_probs": (0.2, 0.3, 0.5)}, "init_probs"),
        ({"init_mean": (0.5,)}, "init_mean"),
        ({"score_actions": True}, r"\(actions, features\)"),
        ({"seed": -1}, "seed"),
        ({"threads": 0}, "threads"),
    ],
    ids=str,
)
def test_a_wrong_setting_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        pgcore.train(**{"env": CARTPOLE, "steps": 1} | arguments)


@pytest.mark.parametrize("config", [PPO, "ppo", {"lr": 0.1}, pgcore.Config()], ids=repr)
def test_a_config_must_be_an_algorithms_object(config):
    with pytest.raises(TypeError, match=r"pgcore\.PPO\(\)"):
        pgcore.Trainer(CARTPOLE, config)


@pytest.fixture
def small_machine():
    core.set_memory_limit(core.memory_in_use() + 32 * 2**20)
    yield
    core.set_memory_limit(machine.memory_limit())


@pytest.mark.parametrize(
    "settings",
    [
        {"hidden": (65536,) * 1000},
        {"critic_hidden": (65536, 65536)},
        {"num_envs": 2**24},
        {"num_steps": 2**31 - 1, "num_envs": 1000},
        {"algo": "reinforce", "episodes": 2**31 - 1},
        {"algo": "reinforce", "min_steps": 2**31 - 1},
        {"algo": "genetic", "population": 2**24, "hidden": (64, 64)},
        {"env": "Pendulum-v1", "algo": "reinforce", "hidden": (), "max_episode_steps": 10**9},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_sizes_that_cannot_fit_are_refused(settings, small_machine):
    with pytest.raises(MemoryError, match=r"not enough memory: \d+ MiB"):
        pgcore.train(**{"env": CARTPOLE, "steps": 1} | settings)


def test_environments_go_on_after_a_refused_rollout(small_machine):
    envs = pgcore.make_vec(CARTPOLE, 4)
    policy = pgcore.Policy.for_env(envs)
    with pytest.raises(MemoryError):
        pgcore.rollout(policy, envs, 10**8)
    assert pgcore.rollout(policy, envs, 3).rewards.sum() == 12


def test_activations_do_not_grow_with_the_batch():
    def bytes_used(num_steps):
        before = core.memory_in_use()
        config = Reinforce(hidden=(96,), num_envs=64, num_steps=num_steps, baseline="value")
        trainer = pgcore.Trainer(CARTPOLE, config, threads=1)
        trainer.step()
        return core.memory_in_use() - before

    floats_per_step = (bytes_used(400) - bytes_used(200)) / (200 * 64 * 4)
    assert 4 < floats_per_step < 24


def test_reinforce_is_unbiased_by_default_wherever_it_has_whole_episodes():
    assert pgcore.Reinforce().baseline == "leave-one-out"
    assert pgcore.Reinforce(episodes=1).baseline == "running-mean"
    assert pgcore.Reinforce().replace(num_steps=8).baseline == "mean"
    assert pgcore.Reinforce(num_steps=8, baseline="none").baseline == "none"


def test_a_network_that_fits_only_without_its_optimiser_is_refused():
    width = min(65536, int((memory_limit() / 16) ** 0.5))
    with pytest.raises(MemoryError, match="not enough memory"):
        pgcore.Trainer(
            "CartPole-v1", pgcore.PPO(hidden=(width, width) * (1 + 63 * (width == 65536)))
        )
