"""An iteration of any policy gradient. The config gives its batch, estimator, loss and update."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pgcore._base import core
from pgcore._base.checks import finite_floats
from pgcore.config import GradientConfig
from pgcore.envs.source import TimeLimit
from pgcore.model.spec import Floats
from pgcore.sampling.opening import open_collector
from pgcore.sampling.rollout import Batch, read_batch
from pgcore.training.methods.base import Method, Metrics, Setup, Stateful
from pgcore.training.own_loss import OwnLoss

AdvantageFunction = Callable[[Batch, Floats], Any]


class GradientMethod(Method):
    config: GradientConfig

    def __init__(self, config: GradientConfig, setup: Setup, own_loss: OwnLoss | None) -> None:
        self._own_envs = own = setup.ranks.share(config.num_envs)
        self._own_loss = own_loss
        self._advantage_fn: AdvantageFunction | None = config.function("advantage_fn")
        self._continuing = config.continuing
        limit = TimeLimit(setup.source, config.max_episode_steps, config.num_steps is None)
        collector = open_collector(setup.source, len(own), setup.policy)
        super().__init__(setup, collector, limit, own.start)
        self.collector.reserve(config.num_steps or 0)
        self.learner = core.Learner(
            self.estimator, adam=config.optimizer == "adam", seed=setup.seed
        )
        self.configure(config)

    def configure(self, config: GradientConfig) -> None:
        if self._own_loss is None:
            loss, reported = config.loss(), config.reported
        else:
            loss = self._own_loss.native(dict(config)["loss_coefs"], config.uses_critic)
            reported = ("kl",)
        self.estimator.configure(core.EstimatorSettings(**config.estimator()))
        self.learner.configure(core.UpdateSettings(**config.update()), loss)
        user_reads = self._advantage_fn is not None
        self._plan = core.Plan(
            **config.plan(self._own_envs),
            time_limit=self.limit.steps,
            keep_log_probs=user_reads or loss.uses_ratio,
            keep_final=core.DONE if user_reads else core.TRUNCATED if config.uses_critic else 0,
            keep_episodes=user_reads,
        )
        self._critic_lr = config.critic_rate
        self._reported = (*reported, "value_loss") if config.uses_critic else reported
        self.config = config

    def parts(self) -> dict[str, Stateful]:
        return super().parts() | {"learner": self.learner}

    def expect(self, steps: float) -> None:
        self.collector.expect(self._plan, steps)

    def collect(self, iteration: int = 0) -> core.Tally:
        tally = self.collector.collect(self.policy.native, self._plan)
        if self._continuing and tally.terminations:
            raise ValueError(
                f"the {self.config.objective} objective is for continuing tasks, but an episode "
                f"of {self.setup.source.name} terminated"
            )
        return tally

    def estimate(self, learn: bool) -> None:
        """Gives each collected sample its weight. Without `learn`, no running average moves."""
        self.estimator.estimate(learn)
        if self._advantage_fn is not None:
            self._ask_for_advantages(self._advantage_fn)
        self.estimator.weigh()

    def _ask_for_advantages(self, advantage_fn: AdvantageFunction) -> None:
        columns, scale = self.collector.batch(), np.float32(self.estimator.reward_scale)
        batch = read_batch(self.collector, self.policy.codec, columns)
        following = np.where(batch.truncated, columns["final_values"], columns["next_values"])
        batch.next_values = np.where(batch.terminated, 0, following) * (1 / scale)
        answer = advantage_fn(batch, columns["values"] * (1 / scale))
        given = {"advantages": answer}
        if isinstance(answer, tuple) and len(answer) == 2 and np.ndim(answer[0]) == 2:
            if not self.config.uses_critic:
                raise ValueError("advantage_fn returned targets, but there is no critic for them")
            given = {"advantages": answer[0], "targets": answer[1]}
        for name, values in given.items():
            checked = finite_floats(name, values, batch.valid.shape)
            self.collector.write_column(name, scale * checked)

    def update(self, decay: float) -> Metrics:
        self.estimate(learn=True)
        metrics = self.improve(decay)
        if self.setup.critics:
            metrics["explained_variance"] = self.estimator.explained_variance
        if self._continuing:
            metrics["reward_rate"] = self.estimator.reward_rate
        if self.config.normalize_obs:
            self.observe()
        return metrics

    def improve(self, decay: float) -> Metrics:
        lr = decay * self.config.lr
        report = self.learner.update(lr=lr, critic_lr=decay * self._critic_lr)
        metrics = {"lr": lr, "entropy": report.entropy, "grad_norm": report.grad_norm}
        for name in self._reported:
            metrics[name] = getattr(report, name)
        if self._own_loss is not None:
            metrics["loss"] = -report.objective
        return metrics
