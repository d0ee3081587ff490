"""Each estimator's mean, through the code that trains, against the exact gradient."""

import json
import re

import gymnasium
import numpy as np
import pytest
from paths import ROOT
from tabular_cases import random_arrays, random_policy

import pgcore
from pgcore import ActorCritic, Reinforce, TabularMDP, exact, measure_estimator
from pgcore.cli import main

EPISODIC = TabularMDP(**random_arrays(3))
POLICY = random_policy(EPISODIC)
START_VALUE = {"objective": "start-value", "gamma": 0.8}
WRONG_V = [2.0, -1.0, 0.5, 0.0]


def measure(config, env=EPISODIC, estimates=300, policy=POLICY, **options):
    return measure_estimator(
        env, config=config, policy=policy, estimates=estimates, threads=1, **options
    )


def assert_matches(result, expected):
    """Within 4 standard errors, which are small enough to expose a bias of 5%."""
    assert np.all(np.abs(result.mean - expected) <= 4 * result.standard_error + 1e-6)
    largest = np.abs(expected).argmax()
    assert 4 * result.standard_error[largest] < 0.05 * abs(expected[largest])


def assert_unbiased(result):
    assert_matches(result, result.exact)


def assert_biased(result):
    assert np.any(np.abs(result.bias) > 8 * result.standard_error + 1e-6)


def continuing():
    """A task without end that starts from POLICY's stationary distribution."""
    arrays = random_arrays(3, episodic=False)
    shares = exact.stationary_distribution(POLICY, TabularMDP(**arrays))
    return TabularMDP(**arrays | {"start": shares})


@pytest.mark.parametrize("returns", ["total", "reward-to-go"])
@pytest.mark.parametrize("baseline", ["none", "leave-one-out", "running-mean", "value"])
@pytest.mark.parametrize("goal", [START_VALUE, {"gamma": 1.0, "max_episode_steps": 3}])
def test_whole_episodes_are_unbiased(returns, baseline, goal):
    config = Reinforce(episodes=512, num_envs=64, returns=returns, baseline=baseline, **goal)
    assert_unbiased(measure(config, values=WRONG_V if baseline == "value" else None))


@pytest.mark.parametrize("returns", ["total", "reward-to-go"])
def test_in_a_small_batch_the_mean_is_biased_and_leave_one_out_is_not(returns):
    config = Reinforce(episodes=3, returns=returns, **START_VALUE)
    assert_biased(measure(config.replace(baseline="mean"), estimates=10_000))
    assert_unbiased(measure(config.replace(baseline="leave-one-out"), estimates=30_000))


def theory_table(heading):
    """The rows of numbers in a section of the theory page."""
    page = (ROOT / "docs" / "theory.md").read_text(encoding="utf-8")
    section = page.split(f"### {heading}\n")[1].split("\n#")[0]
    rows = re.findall(r"^\| (\d.*) \|$", section, re.M)
    assert rows
    return [[json.loads(cell) for cell in row.split("|")] for row in rows]


def on_the_corridor(config, estimates, **options):
    """The mean estimate for the logit of right, and 4 standard errors."""
    config = config.replace(hidden=(), gamma=1.0)
    result = measure(config, "ShortCorridor-v0", estimates, policy=None, **options)
    right = result.estimates[:, 1::2].sum(axis=1, dtype=float)
    return right.mean(), 4 * right.std() / estimates**0.5


def exact_mean_with_min_steps(min_steps, num_envs):
    """Of reward-to-go with no baseline on the corridor, from the lengths of its episodes."""
    right, left = np.eye(4)[[1, 0, 3]], np.eye(4)[[0, 2, 1]]
    moves, scored = (right + left) / 2, (right - left) / 4
    # By state: the chance to be there, and that times the mean score sum and the mean estimate.
    chance, score, estimate = np.eye(4)[0], np.zeros(4), np.zeros(4)
    by_length = [(0, 0)]
    for _ in range(400):
        chance, score = chance[:3] @ moves, score[:3] @ moves + chance[:3] @ scored
        estimate = estimate[:3] @ moves - score
        by_length.append((chance[3], estimate[3]))
    lengths, estimates = np.transpose(by_length)
    # The same by one environment's steps so far, an episode at a time until it has its share.
    share = -(-min_steps // num_envs)
    chance, total, by_count = np.eye(share)[0], np.zeros(share), [(0, 0)]
    for _ in range(share):
        total = np.convolve(total[:share], lengths) + np.convolve(chance[:share], estimates)
        chance = np.convolve(chance[:share], lengths)
        by_count.append((chance[share:].sum(), total[share:].sum()))
    counts, totals = np.transpose(by_count)
    for _ in range(num_envs - 1):
        totals = np.convolve(totals, counts)
    return num_envs * (totals[1:] / np.arange(1, len(totals))).sum()


def test_the_theory_page_gives_the_bias_of_min_steps():
    for row, (min_steps, num_envs, bare, centred) in enumerate(theory_table("`min_steps`")):
        assert exact_mean_with_min_steps(min_steps, num_envs) == pytest.approx(bare, abs=0.005)
        for baseline, stated in (("none", bare), ("leave-one-out", centred)):
            config = Reinforce(min_steps=min_steps, num_envs=num_envs, baseline=baseline)
            estimates = 40_000 if row == 0 else 400_000 // (min_steps + 10 * num_envs)
            mean, margin = on_the_corridor(config, estimates)
            assert mean == pytest.approx(stated, abs=margin)
            assert row > 0 or mean > 2 + margin


def test_the_theory_page_gives_the_bias_of_windows():
    for num_steps, stated in theory_table("Windows"):
        config = Reinforce(num_steps=num_steps, num_envs=256, baseline="none")
        mean, margin = on_the_corridor(config, 100, burn_in=50)
        assert mean == pytest.approx(stated, abs=margin + 0.005)
    config = ActorCritic(num_steps=8, num_envs=256, returns="td", env_kwargs={"aliased": False})
    mean, margin = on_the_corridor(config, 100, burn_in=50, values="exact")
    assert mean == pytest.approx(2 / 12, abs=margin)


def test_bootstrapping_at_a_time_limit_is_biased_for_the_return_up_to_it():
    config = ActorCritic(episodes=512, num_envs=64, gamma=1.0, max_episode_steps=3)
    assert_biased(measure(config, values="exact"))


def test_an_mlp_with_masks_and_aliases_is_unbiased():
    masks = 1 - np.eye(4, 3)
    mdp = TabularMDP(**random_arrays(7, actions=3), action_masks=masks, observations=[0, 1, 0, 1])
    config = Reinforce(episodes=2048, num_envs=64, baseline="leave-one-out", **START_VALUE)
    assert_unbiased(measure(config, mdp, policy=random_policy(mdp, hidden=(3,))))


BOOTSTRAPPED = [
    {"returns": "td"},
    {"n_steps": 3},
    {"gae_lambda": 0.7},
    {"gae_lambda": 0.7, "scale_rewards": True},
    {"critic": "q"},
    {"critic": "q-v"},
]


@pytest.mark.parametrize("rule", BOOTSTRAPPED, ids=str)
def test_an_exact_critic_is_unbiased_for_the_start_value(rule):
    config = ActorCritic(episodes=512, num_envs=64, **START_VALUE, **rule)
    assert_unbiased(measure(config, values="exact"))


@pytest.mark.parametrize("rule", BOOTSTRAPPED, ids=str)
@pytest.mark.parametrize(
    "goal", [{"objective": "average-reward"}, {"objective": "average-value", "gamma": 0.8}], ids=str
)
def test_exact_differential_values_are_unbiased_from_a_stationary_start(goal, rule):
    config = ActorCritic(num_envs=256, num_steps=4, **goal, **rule)
    assert_unbiased(measure(config, continuing(), values="exact", burn_in=0))


def test_td_with_a_wrong_critic_is_biased():
    config = ActorCritic(episodes=64, returns="td", **START_VALUE)
    assert_biased(measure(config, values=WRONG_V))


def test_the_default_estimator_weighs_states_without_the_discount():
    result = measure(Reinforce(episodes=512, num_envs=64, baseline="none", gamma=0.8))
    assert_biased(result)
    discounted, plain = exact.solve(POLICY, EPISODIC, gamma=0.8), exact.solve(POLICY, EPISODIC)
    advantages = discounted.q - discounted.v[:, None]
    assert_matches(result, (plain.visits[:, None] * POLICY.probs(range(4)) * advantages).ravel())


@pytest.mark.parametrize("goal", [START_VALUE, {"objective": "average-reward"}], ids=str)
def test_windows_burn_in_to_the_states_that_training_meets(goal):
    arrays = random_arrays(3, episodic="gamma" in goal) | {"start": [1, 0, 0, 0]}
    config = ActorCritic(num_envs=256, num_steps=1, critic="q-v", **goal)
    assert_unbiased(measure(config, TabularMDP(**arrays), values="exact", burn_in=10))
    assert_biased(measure(config, TabularMDP(**arrays), values="exact", burn_in=0))


def test_a_running_mean_takes_the_variance_out_of_a_bandits_update():
    config = Reinforce(hidden=(), episodes=256, num_envs=64, env_kwargs={"mean": 4})
    bare, centred = (
        measure(config.replace(baseline=baseline), "Bandit-v0", 2000, policy=None)
        for baseline in ("none", "running-mean")
    )
    assert_unbiased(centred)
    assert np.all(np.abs(bare.bias) < 4 * bare.standard_error)
    assert bare.total_variance > 5 * centred.total_variance


def test_the_critics_and_the_reward_rate_are_learned():
    config = ActorCritic(steps=500_000, num_envs=64, lr=0, critic_lr=0.05, lr_schedule="linear")
    config = config.replace(critic="q-v", critic_hidden=())
    trainer = pgcore.train(EPISODIC, config=config, init=POLICY, gamma=0.8, threads=1)
    solution = exact.solve(POLICY, EPISODIC, gamma=0.8)
    np.testing.assert_allclose(trainer.critic(range(3)), solution.v[:3], atol=0.05)
    np.testing.assert_allclose(trainer.q_critic(*np.indices((3, 2))), solution.q[:3], atol=0.07)
    brought = measure(trainer.config.replace(episodes=256, **START_VALUE), policy=trainer)
    np.testing.assert_allclose(brought.mean, solution.gradient, atol=0.02)

    mdp = continuing()
    trainer = pgcore.train(mdp, config=config, init=POLICY, objective="average-reward", threads=1)
    solution = exact.solve(POLICY, mdp, objective="average-reward")
    assert trainer.method.estimator.reward_rate == pytest.approx(solution.J, abs=0.04)
    assert np.ptp(trainer.critic(range(4)) - solution.v) < 0.08


class Aim(gymnasium.Env):
    """One step, which pays -(action - observation)^2."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Box(-2, 2, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.target, {}

    def step(self, action):
        return self.target, -float((action[0] - self.target[0]) ** 2), True, False, {}


@pytest.mark.parametrize("critic", ["q", "q-v"])
def test_a_q_critic_trains_continuous_actions(critic):
    config = ActorCritic(steps=10_000, num_steps=4, hidden=(), critic_hidden=(32,), critic=critic)
    config = config.replace(lr=0.02, critic_epochs=8, init_std=0.3, lr_schedule="linear")
    policy = pgcore.train(Aim, config=config, threads=1).policy
    np.testing.assert_allclose(policy.act([[-0.7], [0.7]], True), [[-0.7], [0.7]], atol=0.25)


def test_scoring_actions_gives_the_feature_less_its_mean():
    policy = random_policy("ContextualBandit-v0", score_actions=True)
    features = np.random.default_rng(0).normal(size=(10, 4))
    weights = policy.layers()[0].weights[:, 0]
    probs = np.exp(features @ weights) / np.exp(features @ weights).sum()
    np.testing.assert_allclose(policy.probs(features), probs, atol=1e-6)
    for action in range(10):
        score = policy.layers(policy.grad_log_prob(features, action))[0].weights[:, 0]
        np.testing.assert_allclose(score, features[action] - probs @ features, atol=1e-5)


def test_a_shared_mlp_does_not_care_about_the_order_of_actions():
    policy = random_policy("ContextualBandit-v0", hidden=(8,), score_actions=True)
    features = np.random.default_rng(0).normal(size=(10, 4))
    np.testing.assert_allclose(policy.probs(features[::-1]), policy.probs(features)[::-1], 1e-4)


@pytest.mark.parametrize("hidden", [(), (16,)])
def test_priors_set_the_first_policy(hidden):
    def first(env, **prior):
        return pgcore.Trainer(env, Reinforce(hidden=hidden, **prior), threads=1).policy

    probs = first("FrozenLake-v1", init_probs=(0.1, 0.2, 0.3, 0.4)).probs(range(16))
    np.testing.assert_allclose(probs, np.tile([0.1, 0.2, 0.3, 0.4], (16, 1)), atol=0.01)
    mean = first("Pendulum-v1", init_mean=(1.5,)).act([1, 0, 0], deterministic=True)
    assert mean == pytest.approx([1.5], abs=0.05)
    weights = np.linspace(-1, 1, len(first("CartPole-v1").parameters), dtype=np.float32)
    given = first("CartPole-v1", init_weights=weights.tolist())
    np.testing.assert_array_equal(given.parameters, weights)


def test_a_measurement_is_repeatable_and_leaves_its_trainer_alone():
    def start():
        return pgcore.train("CartPole-v1", config=pgcore.PPO(steps=1, num_steps=8), threads=1)

    measured, untouched = start(), start()
    one, two = (
        measure_estimator(
            "CartPole-v1",
            config=measured.config,
            policy=measured,
            estimates=3,
            burn_in=5,
            threads=n,
        )
        for n in (1, 2)
    )
    np.testing.assert_array_equal(one.estimates, two.estimates)
    assert one.bias is None
    assert one.total_variance > 0
    measured.step()
    untouched.step()
    np.testing.assert_array_equal(measured.policy.parameters, untouched.policy.parameters)


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (EPISODIC, {"algo": "genetic"}, "no gradient"),
        (EPISODIC, {"estimates": 1}, "estimates"),
        (EPISODIC, {"values": "exact"}, "no critic"),
        (EPISODIC, {"values": "true", "baseline": "value"}, "'exact' or an array"),
        (EPISODIC, {"values": [1], "baseline": "value"}, "shape"),
        (EPISODIC, {"burn_in": 5}, "for windows"),
        (EPISODIC, {"objective": "average-reward", "num_steps": 50}, "continuing"),
        ("CartPole-v1", {"values": "exact", "baseline": "value"}, "Discrete"),
    ],
)
def test_bad_measurements_are_refused(env, options, message):
    with pytest.raises(ValueError, match=message):
        measure_estimator(env, threads=1, **options)


def test_the_command_prints_the_measurement(capsys, tmp_path):
    policy = pgcore.Policy.for_env("ShortCorridor-v0", hidden=(), init_probs=(0.25, 0.75))
    policy.save(tmp_path / "policy.npz")
    command = ["measure", "ShortCorridor-v0", "--episodes", "4", "--estimates", "50"]
    assert main([*command, "--policy", str(tmp_path / "policy.npz"), "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    same = measure_estimator("ShortCorridor-v0", policy=policy, episodes=4, estimates=50)
    assert printed["bias"] == same.bias.tolist()
    assert printed["exact"] == pytest.approx([14 / 3, -14 / 3], rel=1e-5)
    assert main([*command, "--baseline", "value", "--exact-values"]) == 0
    assert "standard error" in capsys.readouterr().out
    assert main(["measure", "CartPole-v1", "--estimates", "2"]) == 0
    assert "not a TabularMDP" in capsys.readouterr().out
