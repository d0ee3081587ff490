"""Changing any setting changes the run, or is refused. A new setting joins by itself."""

import functools
import typing

import numpy as np
import pytest

import pgcore
from pgcore.config import ALGORITHMS, GradientConfig
from pgcore.training.trainer import LIVE_SETTINGS

# Far from the bases' values, so that a limit such as `clip` comes into play.
OTHER_VALUES = {
    "async_envs": True,
    "critic_only": ("hidden",),
    "steps": 10,
    "hidden": (2, 2),
    "critic_hidden": (2, 2),
    "init_std": 0.3,
    "action_scale": 0.25,
    "init_probs": (0.9, 0.1),
    "init_mean": (0.5,),
    "init_weights": (0.5,) * 4,
    "max_episode_steps": 3,
    "env_kwargs": {"g": 2.0},
    "num_envs": 1,
    "num_steps": 9,
    "episodes": 5,
    "min_steps": 70,
    "gamma": 0.5,
    "reward_rate_lr": 0.9,
    "lr": 0.07,
    "critic_lr": 0.2,
    "adam_epsilon": 0.5,
    "max_grad_norm": 1e-4,
    "entropy_coef": 0.5,
    "noise_correlation": 0.5,
    "critic_epochs": 3,
    "gae_lambda": 0.3,
    "n_steps": 2,
    "minibatch_size": 5,
    "epochs": 3,
    "clip": 1e-4,
    "max_kl": 1e-4,
    "cg_iterations": 1,
    "cg_damping": 5.0,
    "line_search_steps": 1,
    "population": 9,
    "mutation_std": 0.01,
    "elite_fraction": 0.7,
    "crossover": 0.0,
    "value_coef": 3.0,
    "loss_coefs": (2.0,),
    "advantage_fn": lambda batch, values: np.cos(values + batch.log_probs),
    "loss_fn": lambda now, old, advantage, entropy, value, target, coefs: now * now,
}


def with_value(log_prob, old_log_prob, advantage, entropy, value, value_target, coefs):
    return coefs[0] * (value - value_target) ** 2 - advantage * log_prob


ENVS = ("CartPole-v1", "Pendulum-v1", "FrozenLake-v1")
BASES = {
    "reinforce": [
        {"episodes": 4},
        {"episodes": 4, "baseline": "value", "optimizer": "sgd", "hidden": ()},
        {"num_steps": 12, "objective": "average-reward"},
    ],
    "actor-critic": [{"num_steps": 12}, {"num_steps": 12, "returns": "td", "critic_epochs": 0}],
    "ppo": [
        {"num_steps": 12, "epochs": 2, "lr": 0.01},
        {"episodes": 2, "n_steps": 3, "lr": 0.01},
        {"num_steps": 12, "epochs": 2, "lr": 0.01, "shared_trunk": True},
        {"num_steps": 12, "epochs": 2, "lr": 0.01, "loss_fn": with_value, "loss_coefs": (0.5,)},
    ],
    # So large a step that the line search has to shorten it.
    "trpo": [
        {"num_steps": 12, "max_kl": 3.0, "cg_damping": 1e-4},
        {"num_steps": 12, "max_kl": 3.0, "cg_damping": 1e-4, "critic_lr": 0.1},
    ],
    "hill-climbing": [{"population": 4, "episodes": 2, "mutation_std": 2.0}],
    "genetic": [{"population": 8, "episodes": 2, "mutation_std": 2.0, "elite_fraction": 0.4}],
}
CASES = [
    (algo, index, env)
    for algo in ALGORITHMS
    for index, base in enumerate(BASES[algo])
    for env in ENVS
    if env == "Pendulum-v1" or "objective" not in base
]
REFUSALS = (ValueError, TypeError)


def other_values(config, name):
    annotation, value = type(config).model_fields[name].annotation, getattr(config, name)
    if annotation is bool:
        return [not value]
    if typing.get_origin(annotation) is typing.Literal:
        return [option for option in typing.get_args(annotation) if option != value]
    return [OTHER_VALUES[name]] if OTHER_VALUES[name] != value else []


def base_config(algo, index, env):
    common = {"hidden": (3,), "max_episode_steps": 12, "steps": 10**4}
    if env == "FrozenLake-v1":  # so small that even these short runs find the goal
        common["env_kwargs"] = {"desc": ["SG", "FF"]}
    if issubclass(ALGORITHMS[algo], GradientConfig):
        common["num_envs"] = 2
    return ALGORITHMS[algo](**common | BASES[algo][index])


def outcome(env, config, midway=None):
    """All that a few iterations leave behind. `midway` is a config to change to."""
    trainer = pgcore.Trainer(env, config, threads=1)
    metrics = [trainer.step()]
    trainer.config = midway or trainer.config
    trainer.train(callbacks=[lambda _, row: metrics.append(row) or len(metrics) == 8])
    networks = filter(None, (trainer.policy, trainer.critic, trainer.q_critic))
    figures = [value for row in metrics for key, value in row.items() if "second" not in key]
    return np.concatenate([figures, *(network.parameters for network in networks)]).tobytes()


@pytest.mark.filterwarnings("ignore:steps is a total")
@pytest.mark.parametrize("midway", [False, True], ids=["at the start", "midway"])
@pytest.mark.parametrize(("algo", "index", "env"), CASES)
def test_every_setting_changes_the_run_or_is_refused(algo, index, env, midway):
    base = base_config(algo, index, env)
    unchanged, ignored, refused = outcome(env, base), [], set()
    run = functools.partial(outcome, env, *[base] * midway)
    for name in type(base).model_fields:
        for value in other_values(base, name):
            try:
                config = base.replace(**{name: value})
                # What the base sets may have no effect beside the new value.
                if run(config.suggesting(base.model_fields_set - {name})) == unchanged:
                    ignored.append((name, value))
            except REFUSALS:
                refused.add(name)
    assert ignored == []
    assert "max_episode_steps" in refused if midway else "max_episode_steps" not in refused
    needless = set(base.unused(pgcore.envs.resolve(env).situation))
    assert not (refused - needless) & set(LIVE_SETTINGS) - {"gamma", "returns", "gae_lambda"}
