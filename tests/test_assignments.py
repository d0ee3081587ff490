"""What a user states or assigns takes effect, or is refused by name."""

import copy
import pickle

import numpy as np
import pytest
from small_envs import aim

import pgcore
from pgcore import PPO, Reinforce

CARTPOLE = "CartPole-v1"
SMALL = {"hidden": (4,), "num_envs": 2, "num_steps": 16, "epochs": 1}


def test_a_rollouts_length_under_the_name_n_steps_is_refused():
    for settings in ({"n_steps": 128, "gae_lambda": 0.95}, {"n_steps": 2048}):
        with pytest.raises(ValueError, match="num_steps"):
            PPO(**settings)
        with pytest.raises(ValueError, match="num_steps"):
            pgcore.train(CARTPOLE, **settings)


@pytest.mark.parametrize(
    ("algo", "setting"),
    [
        ("ppo", {"init_std": 0.5}),
        ("ppo", {"noise_correlation": 0.5}),
        ("ppo", {"async_envs": True}),
        ("reinforce", {"critic_lr": 0.1}),
    ],
)
def test_a_setting_with_no_effect_is_refused(algo, setting):
    with pytest.raises(ValueError, match=f"{next(iter(setting))} would have no effect, because"):
        pgcore.train(CARTPOLE, algo, steps=1, **setting)


def test_other_calls_refuse_what_has_no_effect():
    policy = pgcore.Policy.for_env(CARTPOLE)
    calls = {
        "init_std": lambda: pgcore.Policy.for_env(CARTPOLE, init_std=0.5),
        "async_envs": lambda: pgcore.evaluate(policy, CARTPOLE, async_envs=True),
        "gamma": lambda: pgcore.evaluate(policy, CARTPOLE, objective="average-reward", gamma=0.9),
        "lr": lambda: pgcore.measure_estimator(CARTPOLE, lr=0.1, estimates=2),
        "baseline": lambda: pgcore.Trainer(CARTPOLE, Reinforce(baseline="none"), advantage_fn=max),
    }
    for name, call in calls.items():
        with pytest.raises(ValueError, match=name):
            call()


def test_a_presets_or_an_earlier_runs_settings_apply_where_they_can():
    trainer = pgcore.train("CliffWalking-v1", "reinforce", baseline="none", steps=1)
    assert trainer.config.critic_lr is None
    config = pgcore.Trainer("Pendulum-v1", PPO(init_std=0.5, **SMALL)).config
    assert pgcore.Trainer(CARTPOLE, config).config == PPO(**SMALL)
    with pytest.raises(ValueError, match="init_std"):
        pgcore.Trainer(CARTPOLE, config.replace(init_std=0.4))


def test_a_new_config_applies_from_the_next_iteration_as_it_would_after_loading(tmp_path):
    trainer = pgcore.Trainer(CARTPOLE, PPO(lr_schedule="linear", steps=100, **SMALL)).train(64)
    changes = {"lr": 0.1, "lr_schedule": "constant", "gamma": 0.5, "clip": 0.01, "epochs": 3}
    trainer.config = trainer.config.replace(**changes)
    trainer.save(tmp_path / "run.npz")
    loaded = pgcore.Trainer.load(tmp_path / "run.npz")
    assert trainer.step()["lr"] == loaded.step()["lr"] == 0.1
    np.testing.assert_array_equal(trainer.policy.parameters, loaded.policy.parameters)
    for wrong in (trainer.config.replace(num_envs=4, lr=1), Reinforce()):
        with pytest.raises(ValueError, match=r"num_envs cannot change|cannot take a config"):
            trainer.config = wrong
    assert trainer.config.lr == 0.1


def test_a_callback_can_change_the_budget():
    def lengthen(trainer, _):
        trainer.config = trainer.config.replace(steps=128)

    assert pgcore.train(CARTPOLE, PPO(steps=32, **SMALL), callbacks=[lengthen]).steps == 128


def test_attributes_that_nothing_would_read_again_cannot_be_replaced():
    trainer, envs = pgcore.Trainer(CARTPOLE, PPO(**SMALL)), pgcore.make_vec(CARTPOLE)
    owners = [
        (trainer, "policy critic q_critic advantage_fn env source seed"),
        (trainer.policy, "hidden activation score_actions observation_space action_space"),
        (trainer.critic, "hidden activation"),
        (envs, "num_envs time_limit"),
        (trainer.source, "time_limit action_space"),
        (pgcore.TabularMDP([[[1]]], [[0]], [1]), "start reward_std action_masks observations"),
    ]
    for owner, names in owners:
        for name in names.split():
            with pytest.raises(AttributeError, match=name):
                setattr(owner, name, getattr(owner, name))


def test_copies_of_the_cores_arrays_cannot_be_changed_in_place():
    trainer, envs = pgcore.Trainer(CARTPOLE, PPO(**SMALL)), pgcore.make_vec(CARTPOLE)
    policy, mdp = trainer.policy, pgcore.TabularMDP([[[1]]], [[0]], [1])
    arrays = policy.parameters, trainer.critic.parameters, policy.layers()[0].weights, envs.state
    for array in (*arrays, policy.parameters[:2], mdp.start, mdp.outcomes.rewards):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1


def test_arithmetic_on_the_parameters_takes_effect():
    policy = pgcore.Policy.for_env(CARTPOLE, hidden=())
    before = policy.parameters
    policy.parameters += 3
    policy.parameters *= 4
    policy.parameters -= np.full(10, 2.0)
    policy.parameters /= 5
    assert policy.parameters.tolist() == [2] * 10 and not before.any()
    assert type(before + 1) is np.ndarray and type(before.sum()) is np.float32
    for own in (before.copy(), copy.deepcopy(before), pickle.loads(pickle.dumps(before))):
        alias = own
        own[0] = 1
        own += 1
        assert alias[0] == 2


def test_replacing_the_batch_size_chooses_the_baseline_anew():
    assert Reinforce(num_steps=8).replace(episodes=4) == Reinforce(episodes=4)
    assert Reinforce(episodes=1).replace(num_steps=8).baseline == "mean"
    assert Reinforce(num_steps=8, baseline="mean").replace(episodes=4).baseline == "mean"


@pytest.mark.parametrize(
    ("answer", "iterations"), [(37, 3), ("row", 3), (1, 3), (None, 3), (True, 1), (np.True_, 1)]
)
def test_only_true_stops_training(answer, iterations):
    trainer = pgcore.train(CARTPOLE, config=PPO(steps=96, **SMALL), callbacks=[lambda *_: answer])
    assert trainer.iterations == iterations


def test_ordinary_spellings_are_accepted():
    trainer = pgcore.train(CARTPOLE, PPO(steps=32, **SMALL))
    assert trainer.train(1e2).steps == 128
    for algo in ("PPO", "ActorCritic", "actor_critic", "Hill-Climbing"):
        assert pgcore.train(CARTPOLE, algo, steps=1).config.algo[:3] == algo[:3].lower()
    one, three = (pgcore.evaluate(trainer.policy, CARTPOLE, threads=n).returns for n in (1, 3))
    np.testing.assert_array_equal(one, three)
    assert pgcore.Trainer(aim(0, 9, 1), PPO(action_scale=np.float32(2))).config.action_scale == (2,)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("learning_rate", "lr"),
        ("total_timesteps", "steps"),
        ("clip_range", "clip"),
        ("net_arch", "hidden"),
        ("ent_coef", "entropy_coef"),
    ],
)
def test_another_librarys_name_for_a_setting_gets_ours(theirs, ours, tmp_path, capsys):
    from pgcore import cli

    with pytest.raises(ValueError, match=f"pgcore has '{ours}'"):
        pgcore.train(CARTPOLE, **{theirs: 1})
    (tmp_path / "my.toml").write_text(f"{theirs} = 1")
    for flags in ([f"--{theirs}", "1"], ["--config", str(tmp_path / "my.toml")]):
        assert cli.main(["train", CARTPOLE, *flags]) != 0
        assert ours in capsys.readouterr().err.partition("pgcore has")[2].replace("-", "_")


def test_settings_that_followed_from_others_do_so_again_after_saving(tmp_path):
    def reloaded(config):
        pgcore.Trainer(CARTPOLE, config).save(tmp_path / "run.npz")
        return pgcore.Trainer.load(tmp_path / "run.npz").config

    assert reloaded(Reinforce(num_steps=8)).replace(episodes=8) == Reinforce(episodes=8)
    short = reloaded(PPO(returns="n-step", num_steps=4))
    assert (short.n_steps, short.replace(num_steps=9).n_steps) == (4, 5)


def test_a_setting_outlasts_a_spell_with_no_effect():
    trainer = pgcore.Trainer(CARTPOLE, PPO(critic_lr=0.01, **SMALL))
    for epochs in (0, None):
        trainer.config = trainer.config.replace(critic_epochs=epochs)
    assert trainer.config.critic_lr == 0.01
