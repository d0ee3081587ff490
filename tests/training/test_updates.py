"""Whole training iterations against an independent NumPy version that sees the same batches."""

import itertools

import gymnasium
import numpy as np
import pytest
import reference
from gymnasium import spaces
from reference import assert_close

import pgcore
from pgcore import PPO, ActorCritic, Reinforce
from pgcore._base import core
from pgcore.sampling.rollout import read_batch

pytestmark = pytest.mark.core

SEED = 3


class Shadow:
    """Starts from a trainer's weights, and from then on keeps its own."""

    def __init__(self, trainer, env):
        self.config = config = trainer.config
        self.space = trainer.policy.observation_space
        self.block_size = trainer.method.env.block_size
        self.model = reference.like_policy(trainer.policy)
        self.actor = reference.Optimizer(trainer.policy.parameters, config)
        hidden = config.hidden if config.critic_hidden is None else config.critic_hidden
        self.critics = {
            name: (
                reference.Value(trainer.policy, hidden, name == "q_critic"),
                reference.Optimizer(critic.parameters, config),
            )
            for name in ("critic", "q_critic")
            if (critic := getattr(trainer, name)) is not None
        }
        self.steps = self.passes = 0
        self.seen_obs, self.seen_returns, self.seen_signals, self.mean_rewards = [], [], [], []
        self.running_return, self.ages = np.zeros((2, config.num_envs))
        self.reward_rate = 0.0
        if config.normalize_obs:
            warm_up = pgcore.rollout(
                trainer.policy,
                env,
                max(16, 256 // config.num_envs),
                num_envs=config.num_envs,
                max_episode_steps=config.max_episode_steps,
                seed=SEED,
            )
            self.seen_obs.append(warm_up.obs[warm_up.valid].astype(float))

    def inputs(self, obs):
        x = reference.features(self.space, obs)
        if not self.seen_obs:
            return x
        seen = np.concatenate(self.seen_obs)
        return ((x - seen.mean(axis=0)) / np.sqrt(seen.var(axis=0) + 1e-8)).clip(-10, 10)

    def value(self, name, obs, batch):
        if name not in self.critics:
            return np.zeros(batch.valid.shape)
        model, optimizer = self.critics[name]
        actions = batch.actions.reshape(-1, *batch.actions.shape[2:])
        return model(optimizer.theta, self.inputs(obs), actions).reshape(batch.valid.shape)

    def follow_episodes(self, batch):
        """Each step's place in its episode. It also feeds the reward scale."""
        ages = np.zeros(batch.valid.shape)
        for t, valid in enumerate(batch.valid):
            ages[t] = self.ages
            self.running_return = self.config.gamma * self.running_return + batch.rewards[t]
            self.seen_returns.extend(self.running_return[valid])
            goes_on = valid & ~(batch.terminated[t] | batch.truncated[t])
            self.running_return *= goes_on
            self.ages = (self.ages + 1) * goes_on
        return ages

    def targets(self, batch, values, last_obs):
        config, ends = self.config, (batch.terminated, batch.truncated)
        rewards, gamma = batch.rewards.astype(float), config.gamma
        if config.objective.startswith("average"):
            self.mean_rewards.append(rewards.mean())
            share = max(config.reward_rate_lr, 1 / len(self.mean_rewards))
            self.reward_rate += share * (rewards.mean() - self.reward_rate)
            rewards, gamma = rewards - self.reward_rate, 1
        if config.scale_rewards:
            rewards /= np.std(self.seen_returns)
        if isinstance(config, Reinforce):
            return reference.gae(rewards, 0 * rewards, 0 * rewards, *ends, gamma, 1)
        following = self.value("critic", np.concatenate([batch.obs[1:], [last_obs]]), batch)
        next_values = np.where(ends[1], self.value("critic", batch.final_obs, batch), following)
        if config.returns == "gae":
            lam = config.gae_lambda
            return values + reference.gae(rewards, values, next_values, *ends, gamma, lam)
        n = config.n_steps if config.returns == "n-step" else 1
        return reference.n_step_returns(rewards, next_values, *ends, gamma, n)

    def reinforce_advantages(self, batch, returns, values):
        ended = batch.terminated | batch.truncated
        numbers = (ended.cumsum(axis=0) - ended) * ended.shape[1] + np.arange(ended.shape[1])
        episodes = [batch.valid & (numbers == n) for n in np.unique(numbers[batch.valid])]
        total = self.config.returns == "total"
        signals = [returns[steps][:1] if total else returns[steps] for steps in episodes]
        advantages = np.zeros(returns.shape)
        for index, steps in enumerate(episodes):
            pool = {
                "mean": signals,
                "leave-one-out": signals[:index] + signals[index + 1 :],
                "running-mean": self.seen_signals or signals,
            }.get(self.config.baseline)
            baseline = np.concatenate(pool).mean() if pool else values[steps]
            advantages[steps] = signals[index] - baseline
        self.seen_signals += signals
        return advantages

    def weights(self, batch, targets, values, ages):
        config = self.config
        if isinstance(config, Reinforce):
            weights = self.reinforce_advantages(batch, targets, values)
        elif "q_critic" in self.critics:
            weights = self.value("q_critic", batch.obs, batch) - values * (config.critic == "q-v")
        else:
            weights = targets - values
        if config.normalize_advantages:
            weights = (weights - weights[batch.valid].mean()) / weights[batch.valid].std()
        if config.objective == "start-value" and config.returns != "total":
            weights = weights * config.gamma**ages
        return weights

    def minibatches(self, batch):
        """Flat indices. The learner shuffles samples listed by block, then step, then lane."""
        steps, envs = np.nonzero(batch.valid)
        order = np.flatnonzero(batch.valid)[np.lexsort((envs, steps, envs // self.block_size))]
        count = -(-len(order) // getattr(self.config, "minibatch_size", len(order)))
        order = order[core.shuffled(len(order), SEED, self.passes)]
        self.passes += 1
        cuts = [i * len(order) // count for i in range(count + 1)]
        return [order[begin:end] for begin, end in itertools.pairwise(cuts)]

    def update(self, batch, last_obs):
        config, valid = self.config, batch.valid
        ages = self.follow_episodes(batch)
        values = self.value("critic", batch.obs, batch)
        targets = self.targets(batch, values, last_obs)
        weights = self.weights(batch, targets, values, ages)
        metrics = self.learn(batch, weights.ravel(), targets.ravel())
        if self.critics:
            unexplained = (targets - values)[valid].var() / targets[valid].var()
            metrics["explained_variance"] = 1 - unexplained
        if config.normalize_obs:
            self.seen_obs.append(batch.obs[valid].astype(float))
        self.steps += valid.sum()
        return metrics | {"steps": self.steps}

    def learn(self, batch, weights, targets):
        config, steps = self.config, batch.valid.sum()
        x, actions = self.inputs(batch.obs), batch.actions.reshape(-1, *batch.actions.shape[2:])
        masks = None if batch.masks is None else batch.masks.reshape(len(x), -1)
        old = self.model.log_prob(self.actor.theta, x, actions, masks)
        decay = 1 - self.steps / config.steps if config.lr_schedule == "linear" else 1
        critic_lr = config.lr if config.critic_lr is None else config.critic_lr
        epochs = getattr(config, "epochs", 1)
        critic_epochs = epochs if config.critic_epochs is None else config.critic_epochs
        divisor = steps if config.num_steps else (batch.terminated | batch.truncated).sum()
        divisor *= 1 - config.gamma if config.objective == "average-value" else 1
        metrics = {"lr": decay * config.lr}
        for epoch in range(max(epochs, critic_epochs)):
            minibatches = self.minibatches(batch)
            reports = {}
            for rows in minibatches:
                report = {}
                if epoch < epochs:
                    mask = None if masks is None else masks[rows]
                    data = x[rows], actions[rows], mask, old[rows], weights[rows]
                    gradient, report = self.policy_gradient(*data)
                    gradient *= len(minibatches) / divisor
                    self.actor.step(gradient, decay * config.lr)
                    report["grad_norm"] = [np.linalg.norm(gradient)]
                for name, (model, optimizer) in self.critics.items():
                    if epoch < critic_epochs:
                        errors = targets[rows] - model(optimizer.theta, x[rows], actions[rows])
                        gradient = model.gradient(optimizer.theta, x[rows], actions[rows], errors)
                        optimizer.step(gradient * len(minibatches) / steps, decay * critic_lr)
                        report |= {"value_loss": errors**2} if name == "critic" else {}
                for name, samples in report.items():
                    reports.setdefault(name, []).extend(samples)
            metrics |= {name: np.mean(samples) for name, samples in reports.items()}
        return metrics

    def policy_gradient(self, x, actions, mask, old, weights):
        theta, config = self.actor.theta, self.config
        report = {"entropy": self.model.entropy(theta, x, mask)}
        if isinstance(config, PPO):
            ratio = np.exp(self.model.log_prob(theta, x, actions, mask) - old)
            clipped = ratio.clip(1 - config.clip, 1 + config.clip)
            weights = np.where(ratio * weights <= clipped * weights, ratio * weights, 0)
            report |= {"kl": ratio - 1 - np.log(ratio), "clip_fraction": ratio != clipped}
        return self.model.gradient(theta, x, actions, weights, config.entropy_coef, mask), report


def follow(env, config, iterations=3):
    """Checks each iteration's weights and metrics, and returns the metrics."""
    trainer, ahead = (
        pgcore.Trainer(env() if callable(env) else env, config, seed=SEED, threads=1)
        for _ in range(2)
    )
    shadow = Shadow(trainer, env)
    networks = [(trainer.policy, shadow.actor)]
    networks += [(getattr(trainer, name), pair[1]) for name, pair in shadow.critics.items()]
    starts = [network.parameters for network, _ in networks]
    # A window's last observation is the next one's first, which a twin trainer fetches.
    ahead.step()
    history = []
    for _ in range(iterations):
        history.append(trainer.step())
        ahead.step()
        batch = read_batch(trainer.method.collector, trainer.policy.codec)
        last_obs = read_batch(ahead.method.collector, ahead.policy.codec).obs[0]
        for name, expected in shadow.update(batch, last_obs).items():
            assert history[-1][name] == pytest.approx(expected, rel=1e-3, abs=2e-5), name
        for (network, optimizer), start in zip(networks, starts, strict=True):
            moved = np.abs(optimizer.theta - start).max()
            assert moved > 0 or (config.critic_epochs == 0 and network is trainer.critic)
            assert np.abs(network.parameters - optimizer.theta).max() <= 5e-4 * moved + 5e-7
    return history


# The warm-up's steps end on an episode boundary, so that both sides start with new episodes.
PPO_CASES = {
    "discrete": ("CartPole-v1", {"max_episode_steps": 17, "normalize_obs": False}),
    "normalised": ("Acrobot-v1", {"max_episode_steps": 17, "hidden": (17,), "activation": "relu"}),
    "continuous": ("Pendulum-v1", {"max_episode_steps": 17, "critic_hidden": (33,)}),
    "state-std": ("Pendulum-v1", {"max_episode_steps": 17, "state_std": True}),
    "many-blocks": ("Pendulum-v1", {"max_episode_steps": 8, "num_envs": 37, "num_steps": 5}),
    "whole-episodes": ("CartPole-v1", {"episodes": 11, "normalize_obs": False}),
    "more-critic": ("Pendulum-v1", {"max_episode_steps": 17, "critic_epochs": 5, "n_steps": 4}),
    "frozen-critic": ("Pendulum-v1", {"max_episode_steps": 17, "critic_epochs": 0}),
    "table": ("FrozenLake-v1", {"normalize_obs": False, "scale_rewards": False}),
    "masks": ("Taxi-v4", {"max_episode_steps": 17, "normalize_obs": False}),
}


@pytest.mark.parametrize("case", PPO_CASES)
def test_ppo(case):
    env, settings = PPO_CASES[case]
    config = PPO(
        steps=1500,
        num_envs=5,
        num_steps=31,
        minibatch_size=70,
        epochs=3,
        hidden=(9, 7),
        clip=0.05,
        lr=0.01,
        critic_lr=0.004,
        lr_schedule="linear",
        adam_epsilon=1e-3,
        entropy_coef=0.02,
        max_grad_norm=0.3,
        gamma=0.9,
        gae_lambda=0.8,
    )
    history = follow(env, config.suggesting(dict(config)).replace(**settings), iterations=4)
    assert max(metrics["clip_fraction"] for metrics in history) > 0.01


SGD = {"optimizer": "sgd", "hidden": (5,), "gamma": 0.9, "num_envs": 5, "entropy_coef": 0.05}


@pytest.mark.parametrize("objective", ["discounted", "start-value"])
@pytest.mark.parametrize("returns", ["reward-to-go", "total"])
@pytest.mark.parametrize("baseline", ["none", "mean", "leave-one-out", "running-mean", "value"])
def test_reinforce(baseline, returns, objective):
    config = Reinforce(
        **SGD, lr=0.02, episodes=13, baseline=baseline, returns=returns, objective=objective
    )
    follow("CartPole-v1", config.replace(max_episode_steps=25))


@pytest.mark.parametrize(
    "settings",
    [
        {"min_steps": 150},
        {"num_steps": 13},
        {"num_steps": 13, "returns": "total"},
        {"num_steps": 13, "objective": "start-value", "baseline": "value"},
        {"normalize_obs": True, "normalize_advantages": True, "scale_rewards": True},
        {"optimizer": "adam", "adam_epsilon": 1e-3, "hidden": ()},
        {"episodes": 150, "num_envs": 131},
    ],
    ids=str,
)
def test_reinforce_with_other_batches_and_options(settings):
    follow("CartPole-v1", Reinforce(**SGD | {"lr": 0.02} | settings))


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
@pytest.mark.parametrize(
    "settings",
    [
        {"returns": "td"},
        {"n_steps": 3},
        {"n_steps": 11},
        {"gae_lambda": 0.7},
        {"gae_lambda": 0.7, "objective": "start-value", "critic_epochs": 3},
        {"returns": "td", "critic": "q"},
        {"critic": "q", "hidden": (), "critic_hidden": (17, 3), "activation": "relu"},
        {"critic": "q-v"},
        {"n_steps": 4, "episodes": 7},
    ],
    ids=str,
)
def test_actor_critic(env, settings):
    config = ActorCritic(**SGD, lr=0.003, num_steps=11, max_episode_steps=15)
    follow(env, config.replace(**settings))


class Noise(gymnasium.Env):
    """For the action spaces that no native environment has."""

    observation_space = spaces.Box(-np.inf, np.inf, (19,))

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.standard_normal(19, np.float32), {}

    def step(self, action):
        terminated, truncated = self.np_random.random(2) < 0.15
        return self.reset()[0], float(np.sin(np.sum(action))), terminated, truncated, {}


@pytest.mark.parametrize(
    "action_space",
    [spaces.MultiDiscrete([3, 2, 5]), spaces.Box(np.float32([0, -4, 1]), np.float32([1, 2, 9]))],
    ids=["heads", "box"],
)
@pytest.mark.parametrize(
    "config",
    [
        ActorCritic(**SGD, lr=0.05, critic="q-v", n_steps=3),
        PPO(**SGD, lr=0.05, num_steps=16, minibatch_size=30, epochs=2, normalize_obs=False),
        Reinforce(**SGD, lr=0.05, episodes=9, baseline="leave-one-out", objective="start-value"),
    ],
    ids=lambda config: config.algo,
)
def test_several_actions_and_batches_with_gaps(config, action_space):
    def make_envs():  # each of its resets takes a step, which is no transition
        return gymnasium.vector.SyncVectorEnv([lambda: Noise(action_space)] * 5)

    follow(make_envs, config)


def test_scored_actions_share_their_observation_statistics():
    seen = []

    def record(batch, values):
        seen.append(batch.obs.astype(float))
        return batch.rewards

    env, config = "ContextualBandit-v0", ActorCritic(score_actions=True, normalize_obs=True)
    trainer = pgcore.Trainer(env, config, seed=SEED, advantage_fn=record)
    seen.append(pgcore.rollout(trainer.policy, env, 32, seed=SEED).obs)
    policy, obs = trainer.train(300).policy, np.concatenate(seen)
    x = (obs[0] - obs.mean(axis=(0, 1, 2))) / obs.std(axis=(0, 1, 2))
    policy.parameters *= 10
    expected = reference.like_policy(policy).probs(policy.parameters, x.reshape(len(x), -1))
    assert_close(policy.probs(obs[0]), expected)


@pytest.mark.parametrize("cls", [Reinforce, ActorCritic])
@pytest.mark.parametrize("objective", ["average-reward", "average-value"])
def test_average_objectives(cls, objective):
    config = cls(**SGD, lr=1e-3, num_steps=11, objective=objective, reward_rate_lr=0.4)
    config = config.suggesting(SGD)
    follow("Pendulum-v1", config, iterations=4)


def test_the_users_advantages_weigh_the_scores():
    calls = []

    def advantage_fn(batch, values):
        advantages = np.cos(np.arange(values.size)).reshape(values.shape)
        policy, ended = trainer.policy, batch.terminated | batch.truncated
        assert_close(values, trainer.critic(batch.obs))
        following = np.where(ended[:-1], 0, values[1:])
        following += (
            batch.truncated[:-1] * ~batch.terminated[:-1] * trainer.critic(batch.final_obs[:-1])
        )
        assert_close(batch.next_values[:-1], following)
        calls.append(
            policy.parameters
            + 0.1 * policy.grad_log_prob(batch.obs, batch.actions, advantages) / values.size
        )
        return advantages

    config = ActorCritic(optimizer="sgd", lr=0.1, hidden=(5,), num_envs=19, max_episode_steps=14)
    trainer = pgcore.Trainer("CartPole-v1", config, advantage_fn=advantage_fn)
    for iteration in range(3):
        trainer.step()
        assert len(calls) == iteration + 1
        assert_close(trainer.policy.parameters, calls[-1], 1e-6)


def test_gae_as_the_users_function_trains_as_the_built_in_one_does():
    def advantage_fn(batch, values):
        ends = batch.terminated, batch.truncated
        return pgcore.returns.gae(
            batch.rewards, values, batch.next_values, *ends, gamma=0.99, lam=0.95
        )

    config = ActorCritic(**SGD | {"gamma": 0.99}, lr=0.05, scale_rewards=True, steps=400)
    own, built_in = (
        pgcore.train("CartPole-v1", config=config, advantage_fn=function).policy.parameters
        for function in (advantage_fn, None)
    )
    assert_close(own, built_in, 1e-6)


@pytest.mark.parametrize("count", [0, 1, 2, 77, 1000])
def test_a_pass_takes_every_sample_once(count):
    assert sorted(core.shuffled(count, 0, 0)) == list(range(count))


def test_passes_mix_samples_evenly():
    places = np.array([core.shuffled(6, 0, number) for number in range(3000)])
    shares = (places[..., None] == np.arange(6)).mean(axis=0)
    assert np.abs(shares - 1 / 6).max() < 0.035
