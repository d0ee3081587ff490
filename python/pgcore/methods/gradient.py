"""Policy gradients: an algorithm is a choice of return, baseline and update rule."""

import math
from collections.abc import Callable
from typing import Any

from pgcore import _core
from pgcore._checks import finite_floats
from pgcore._network import Floats
from pgcore._ranks import Ranks
from pgcore.batch import Batch, read_batch
from pgcore.config import PPO, TRPO, ActorCritic, BootstrapConfig, Config, GradientConfig, Reinforce
from pgcore.envs.source import Source, TimeLimit
from pgcore.methods.base import Method, Metrics, Stateful
from pgcore.policy import Critic, Policy

AdvantageFunction = Callable[[Batch, Floats], Any]


def _return_and_baseline(config: GradientConfig) -> dict[str, Any]:
    if isinstance(config, Reinforce):
        return {"whole_return": config.returns == "total", "baseline": config.baseline}
    assert isinstance(config, BootstrapConfig)
    return {
        "bootstrap": True,
        "gae_lambda": config.gae_lambda if config.returns == "gae" else 0.0,
        "n_steps": config.n_steps if config.returns == "n-step" else 0,
        "baseline": "none" if isinstance(config, ActorCritic) and config.critic == "q" else "value",
    }


class GradientMethod(Method):
    config: GradientConfig

    def __init__(
        self,
        config: GradientConfig,
        policy: Policy,
        source: Source,
        seed: int,
        ranks: Ranks,
        advantage_fn: AdvantageFunction | None = None,
    ) -> None:
        self.policy = policy
        self._name = source.name
        self._seed = seed
        self._advantage_fn = advantage_fn
        self._continuing = config.objective.startswith("average")
        self._own = own = ranks.share(config.num_envs)
        self.first_env = own.start
        self.env = source.open(len(own))
        self.collector = _core.Collector(self.env)
        self.collector.reserve(config.num_steps or 0)
        self.collector.seed(seed, own.start)
        self.limit = TimeLimit(source, config.max_episode_steps, config.num_steps is None)
        self.estimator = self._make_estimator(config, ranks)
        self.learner = _core.Learner(self.estimator, adam=config.optimizer == "adam")
        self.configure(config)

    def configure(self, config: Config) -> None:
        assert isinstance(config, GradientConfig)
        self.config = config
        self._plan = self._make_plan(self._own)
        self._critic_lr = config.lr if config.critic_lr is None else config.critic_lr
        self.estimator.configure(
            gamma=config.gamma,
            discount_steps=config.objective == "start-value",
            differential=self._continuing,
            reward_rate_lr=config.reward_rate_lr,
            objective_scale=1 / (1 - config.gamma) if config.objective == "average-value" else 1,
            scale_rewards=config.scale_rewards,
            normalize=config.normalize_advantages,
            **_return_and_baseline(config),
        )
        epochs = config.epochs if isinstance(config, PPO) else 1
        self.learner.configure(
            epochs=0 if isinstance(config, TRPO) else epochs,
            critic_epochs=epochs if config.critic_epochs is None else config.critic_epochs,
            minibatch_size=config.minibatch_size if isinstance(config, PPO | TRPO) else 0,
            clip=config.clip if isinstance(config, PPO) else 0,
            entropy_coef=config.entropy_coef,
            adam_epsilon=config.adam_epsilon,
            max_grad_norm=config.max_grad_norm,
            seed=self._seed,
        )

    def _make_plan(self, own: range) -> _core.Plan:
        config = self.config
        each, extra = divmod(config.episodes or 0, config.num_envs)
        user_reads = self._advantage_fn is not None
        return _core.Plan(
            steps=config.num_steps or 0,
            episodes=each * len(own) + len(range(own.start, min(own.stop, extra))),
            min_steps=math.ceil((config.min_steps or 0) / config.num_envs),
            time_limit=self.limit.steps,
            noise_correlation=config.noise_correlation,
            keep_log_probs=user_reads or isinstance(config, PPO),
            keep_final=user_reads * _core.TERMINATED
            | (user_reads or config.uses_critic) * _core.TRUNCATED,
            keep_episodes=user_reads,
        )

    def _make_estimator(self, config: GradientConfig, ranks: Ranks) -> _core.Estimator:
        hidden = config.hidden if config.critic_hidden is None else config.critic_hidden
        if config.uses_critic:
            self.critic = Critic(self.policy, hidden, of_actions=False, seed=self._seed)
        if isinstance(config, ActorCritic) and config.critic != "v":
            self.q_critic = Critic(self.policy, hidden, of_actions=True, seed=self._seed)
        estimator = _core.Estimator(
            self.policy.native,
            self.collector,
            self.critic.native if self.critic else None,
            self.q_critic.native if self.q_critic else None,
            ranks.all_reduce,
        )
        for critic in filter(None, (self.critic, self.q_critic)):
            critic.reward_scale = lambda: estimator.reward_scale
        return estimator

    def parts(self) -> dict[str, Stateful]:
        return super().parts() | {"learner": self.learner}

    def collect(self, iteration: int = 0) -> _core.Tally:
        tally = self.collector.collect(self.policy.native, self._plan)
        if self._continuing and tally.terminations:
            raise ValueError(
                f"the {self.config.objective} objective is for continuing tasks, but an episode "
                f"of {self._name} terminated"
            )
        return tally

    def estimate(self, learn: bool) -> None:
        """Gives each collected sample its weight. Without `learn`, no running average moves."""
        self.estimator.estimate(learn)
        if self._advantage_fn is not None:
            batch = read_batch(self.collector, self.policy.codec)
            values, batch.next_values = self.estimator.values()
            advantages = self._advantage_fn(batch, values)
            self.estimator.set_advantages(finite_floats("advantages", advantages, values.shape))
        self.estimator.weigh()

    def update(self, decay: float) -> Metrics:
        self.estimate(learn=True)
        metrics = self.improve(decay)
        if self.critic is not None:
            metrics["explained_variance"] = self.estimator.explained_variance
        if self._continuing:
            metrics["reward_rate"] = self.estimator.reward_rate
        if self.config.normalize_obs:
            self.observe()
        return metrics

    def improve(self, decay: float) -> Metrics:
        lr = decay * self.config.lr
        entropy, kl, clipped, norm, value_loss = self.learner.update(lr, decay * self._critic_lr)
        metrics = {"lr": lr, "entropy": entropy, "grad_norm": norm}
        if isinstance(self.config, PPO):
            metrics["kl"] = kl
            metrics["clip_fraction"] = clipped
        if self.critic is not None:
            metrics["value_loss"] = value_loss
        return metrics
