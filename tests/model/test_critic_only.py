"""`critic_only`: keys that the critic sees, and the policy never does."""

import ctypes
import pickle
import subprocess
from collections import OrderedDict
from contextlib import closing

import gymnasium
import maze
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import pgcore

PARTS = {
    "truth": spaces.Box(-9, 9, (3,)),
    "cell": spaces.Discrete(4, start=1),
    "seen": spaces.Box(-9, 9, (2,)),
    "level": spaces.MultiDiscrete([2, 3]),
    "more": spaces.Dict(a=spaces.Box(-9, 9, (9,)), b=spaces.Discrete(2)),
}
WHOLE = spaces.Dict(OrderedDict(PARTS))
SMALL = {"num_envs": 3, "num_steps": 40, "hidden": (17,)}


class Secret(gymnasium.Env):
    """One step, which pays a number that only `truth` shows."""

    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, without=()):
        self.observation_space = spaces.Dict(
            OrderedDict((key, part) for key, part in PARTS.items() if key not in without)
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        draw = self.np_random
        self.obs = {"truth": draw.uniform(-9, 9, 3), "cell": draw.integers(1, 5)}
        self.obs |= {"seen": draw.normal(5, 0.1, 2), "level": draw.integers([2, 3])}
        self.obs["more"] = {"a": draw.normal(size=9), "b": draw.integers(2)}
        return self.obs, {}

    def step(self, action):
        return self.obs, self.obs["truth"][0] + action[0], True, False, {}


def observations(count=70):
    return pgcore.rollout(pgcore.Policy.for_env(Secret), Secret, count, num_envs=1, seed=0).obs


@settings(max_examples=20)
@given(st.sets(st.sampled_from(list(PARTS)), min_size=1, max_size=4), st.sampled_from([(), (19,)]))
def test_the_policy_is_that_of_the_other_keys(private, hidden):
    hiding = pgcore.Policy.for_env(Secret, hidden=hidden, critic_only=sorted(private))
    plain = pgcore.Policy.for_env(lambda: Secret(private), hidden=hidden)
    np.testing.assert_array_equal(hiding.parameters, plain.parameters)
    hiding.parameters = plain.parameters = np.random.default_rng(0).normal(0, 0.1, plain.size)
    obs = observations()
    shown = {key: value for key, value in obs.items() if key not in private}
    actions = plain.act(shown, deterministic=True)
    for given_obs in (obs, shown, shown | dict.fromkeys(private)):
        np.testing.assert_array_equal(hiding.act(given_obs, deterministic=True), actions)
    gradients = [policy.grad_log_prob(shown, actions + 0.1) for policy in (hiding, plain)]
    np.testing.assert_array_equal(*gradients)


@pytest.fixture(scope="module")
def trainer():
    return pgcore.train(Secret, critic_only=["truth", "level"], steps=6000, lr=3e-3, **SMALL)


def test_the_critic_learns_what_only_it_sees(trainer):
    assert trainer.step()["explained_variance"] > 0.9
    blind = pgcore.train(lambda: Secret(["truth"]), steps=6000, lr=3e-3, **SMALL)
    assert blind.step()["explained_variance"] < 0.1
    with pytest.raises(ValueError, match=r"has no obs\['truth'\]"):
        trainer.critic({key: value for key, value in observations().items() if key != "truth"})


def test_the_policy_plays_alike_where_the_keys_are_gone(trainer):
    policy = pickle.loads(pickle.dumps(trainer.policy))
    whole = pgcore.evaluate(trainer.policy, Secret)
    bare = pgcore.evaluate(policy, lambda: Secret(["truth", "level"]))
    np.testing.assert_array_equal(whole.returns, bare.returns)


def test_the_exports_do_not_ask_for_them(trainer, tmp_path):
    obs = {key: observations(5)[key] for key in ("cell", "seen", "more")}
    expected = trainer.policy.act(obs, deterministic=True)[:, 0]
    parts = {"['cell']": obs["cell"], "['seen']": obs["seen"]}
    parts |= {f"['more']['{key}']": obs["more"][key] for key in "ab"}
    trainer.policy.export(tmp_path / "p.onnx")
    inputs = {f"obs{name}": value[:, 0] for name, value in parts.items()}
    (actions,) = onnxruntime.InferenceSession(tmp_path / "p.onnx").run(None, inputs)
    np.testing.assert_allclose(actions, expected, atol=1e-5)
    trainer.policy.export(tmp_path / "p.h")
    source = '#include "p.h"\nint f(const float* o, float* a) { return p(o, a); }'
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", "p.so", "-lm"]
    subprocess.run(command, input=source, text=True, cwd=tmp_path, check=True)
    row = np.float32(np.concatenate([np.ravel(value[0]) for value in parts.values()]))
    ctypes.CDLL(str(tmp_path / "p.so")).f(row.ctypes, (action := np.zeros(2, np.float32)).ctypes)
    np.testing.assert_allclose(action, expected[0], atol=1e-5)


@pytest.mark.parametrize(
    "config",
    [
        pgcore.PPO(**SMALL),
        pgcore.TRPO(**SMALL),
        pgcore.ActorCritic(**SMALL, critic="q-v", state_std=True),
        pgcore.Reinforce(**SMALL, baseline="value"),
        pgcore.Genetic(population=5, normalize_obs=True),
    ],
    ids=lambda config: config.algo,
)
def test_every_algorithm_in_workers_and_from_a_file(config, tmp_path):
    def trained(async_envs):
        own = config.replace(critic_only="truth", async_envs=async_envs)
        with closing(pgcore.Trainer(Secret, own, threads=2)) as trainer:
            return trainer.train(200)

    np.testing.assert_array_equal(trained(True).policy.parameters, trained(False).policy.parameters)
    trained(False).save(tmp_path / "run.npz")
    assert pgcore.Trainer.load(tmp_path / "run.npz", env=Secret).step()["steps"] > 200
    tuned = pgcore.train(Secret, init=tmp_path / "run.npz", steps=1)
    assert tuned.policy.critic_only == ("truth",)


def test_a_feature_that_wakes_late_is_found_among_those_shown():
    policy = pgcore.Policy(WHOLE, Secret.action_space, hidden=(3,), critic_only=["truth"])
    before = policy.layers()[0].weights.copy()
    policy.scale_inputs([1, 4], 0)  # truth[1] and seen[1]
    changed = (policy.layers()[0].weights != before).any(axis=1)
    assert np.flatnonzero(changed).tolist() == [4 + 2 + 3 + 2 + 1]


def test_the_command_line_and_a_masked_numba_environment(pg):
    pg("train maze:make --critic-only more --steps 1 --out run")
    pg("train --config run/config.toml --env maze:make --out again")
    policy = pgcore.Policy.load("again/checkpoint.npz")
    assert policy.act({"cell": 0, "action_mask": [0, 1, 0]}) == 1
    with pytest.raises(ValueError, match="cannot have the action mask"):
        pgcore.train(maze.make, critic_only=["action_mask"])


@pytest.mark.parametrize(
    ("env", "settings", "cause"),
    [
        (Secret, {"critic_only": ["thruth"]}, "has 'thruth', but the keys are"),
        (Secret, {"critic_only": list(PARTS)}, "nothing to see"),
        (Secret, {"critic_only": ["truth"], "shared_trunk": True}, "other inputs than the policy"),
        ("CartPole-v1", {"critic_only": ["truth"]}, "the observations are no Dict"),
    ],
)
def test_what_is_refused(env, settings, cause):
    with pytest.raises(ValueError, match=cause):
        pgcore.train(env, **settings)
