"""The variance and bias of a gradient estimator, measured through the code that trains."""

import os
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from pgcore._base import core
from pgcore._base.checks import finite_floats, whole_number
from pgcore.analysis import exact
from pgcore.config import Config, GradientConfig
from pgcore.envs import EnvLike
from pgcore.envs.builtin.tabular import Doubles
from pgcore.envs.source import Source
from pgcore.model.policy import Policy
from pgcore.model.spec import CRITIC, Q_CRITIC, Floats
from pgcore.presets import resolve_config
from pgcore.training.methods.gradient import GradientMethod
from pgcore.training.trainer import Init, Trainer

_PRIMING_BATCHES = 100
_BURN_IN = 200
_UPDATE_SETTINGS = {
    *("steps", "optimizer", "lr", "critic_lr", "lr_schedule", "adam_epsilon", "max_grad_norm"),
    *("epochs", "critic_epochs", "minibatch_size", "clip", "value_coef"),
    *("max_kl", "cg_iterations", "cg_damping", "line_search_steps"),
}


@dataclass(frozen=True)
class Measurement:
    """Each array has an entry for each of `policy.parameters`."""

    estimates: Floats
    """One row for each independent batch."""
    exact: Doubles | None
    """What an unbiased estimator averages to, or None where that is not known."""
    why_not_exact: str | None
    """The reason, where `exact` is None."""
    steps_per_estimate: float

    @cached_property
    def mean(self) -> Doubles:
        return np.asarray(self.estimates.mean(axis=0, dtype=np.float64))

    @cached_property
    def variance(self) -> Doubles:
        """Of one batch's estimate."""
        return np.asarray(self.estimates.var(axis=0, ddof=1, dtype=np.float64))

    @property
    def total_variance(self) -> float:
        """The trace of the covariance."""
        return float(self.variance.sum())

    @property
    def standard_error(self) -> Doubles:
        """Of the mean, and so of the bias."""
        return np.sqrt(self.variance / len(self.estimates))

    @property
    def bias(self) -> Doubles | None:
        return None if self.exact is None else self.mean - self.exact

    def __repr__(self) -> str:
        count = len(self.estimates)
        return f"Measurement(estimates={count}, total_variance={self.total_variance:.6g})"


def measure_estimator(
    env: EnvLike,
    algo: str | Config | None = None,
    *,
    config: Config | None = None,
    policy: "Init | None" = None,
    values: Any = None,
    estimates: int = 1000,
    burn_in: int | None = None,
    seed: int | None = 0,
    threads: int | None = None,
    **settings: Any,
) -> Measurement:
    """Draws independent gradient estimates, one batch each, while nothing learns.

    `algo` (by default `reinforce`), `config` and `settings` choose the estimator as in `train`.
    `policy` is a Policy, a Trainer or a file; the last two bring their critics. Without it, the
    policy is the one that training would start from. `values` replaces the critic by a table: v
    for each discrete observation, or "exact" for the true v, q and reward rate.

    Each window starts anew and first runs for between `burn_in` and twice as many steps, so that
    it meets the states that training does. The default is the time limit, or 200.
    """
    estimates = whole_number("estimates", estimates, 2)
    if values is not None:
        settings["critic_hidden"] = ()
        policy = _without_critics(policy)
    require_no_update_settings(settings)
    config = resolve_config(env, algo or (None if config else "reinforce"), settings, config=config)
    if not isinstance(config, GradientConfig):
        raise ValueError(f"{config.algo} has no gradient estimator to measure")
    if values is not None and not config.uses_critic:
        raise ValueError("this estimator has no critic for values; set baseline='value'")
    if values is not None and config.shares_trunk:
        if "shared_trunk" in config.stated:
            raise ValueError("values replaces the critic by a table; leave shared_trunk out")
        config = config.replace(shared_trunk=False)
    if burn_in is not None and config.num_steps is None:
        raise ValueError("burn_in is for windows (num_steps), not for whole episodes")
    with closing(Trainer(env, config, seed=seed, threads=threads, init=policy)) as trainer:
        size = trainer.policy.size
        core.require_room(12.0 * estimates * size)  # float32, and float64 for the variance
        trainer.method.expect(estimates * config.num_envs * (config.num_steps or 1))
        draws = _Draws(trainer, burn_in)
        draws.prime()
        if values is not None:
            _set_values(draws.method, trainer.source, values)
        try:
            target, reason = _exact_gradient(draws.method, trainer.source), None
        except exact.NoExactAnswer as error:
            target, reason = None, str(error)
        rows = np.empty((estimates, size), np.float32)
        steps = 0
        for row in rows:
            steps += draws.batch(learn=False)
            row[:] = draws.method.learner.gradient()
        if not config.normalize_advantages:  # which leaves them no units
            rows /= draws.method.estimator.reward_scale
    return Measurement(rows, target, reason, steps / estimates)


def require_no_update_settings(names: Iterable[str]) -> None:
    if idle := sorted(_UPDATE_SETTINGS.intersection(names)):
        raise ValueError(f"{idle[0]} would have no effect, because nothing learns; leave it out")


def _without_critics(init: "Init | None") -> "Init | None":
    if isinstance(init, str | os.PathLike):
        return Policy.load(init)
    return init.policy if isinstance(init, Trainer) else init


class _Draws:
    """Independent batches from a trainer whose weights never change."""

    def __init__(self, trainer: Trainer, burn_in: int | None) -> None:
        assert isinstance(trainer.method, GradientMethod)
        self.method = method = trainer.method
        if burn_in is None:
            burn_in = method.limit.steps or _BURN_IN
        self._burn_in = whole_number("burn_in", burn_in, 0, 2**30)
        self._rng = np.random.default_rng([trainer.seed, 4])

    def prime(self) -> None:
        """Gives the running statistics the values that they would reach at this policy."""
        method, config = self.method, self.method.config
        method.warm_up()
        running = getattr(config, "baseline", None) == "running-mean"
        unscaled = config.scale_rewards and method.estimator.reward_scale == 1
        if running or unscaled or config.continuing:
            scale = method.estimator.reward_scale
            for _ in range(_PRIMING_BATCHES):
                self.batch(learn=True)
            for critic in method.setup.critics.values():
                critic.scale_outputs(method.estimator.reward_scale / scale)

    def batch(self, learn: bool) -> int:
        method = self.method
        if method.config.num_steps is not None:
            self._restart()
        tally = method.collect()
        method.limit.report(tally)
        method.estimate(learn)
        return tally.steps

    def _restart(self) -> None:
        method = self.method
        method.collector.seed(int(self._rng.integers(2**63)), 0)
        if self._burn_in:
            # A random length, or episodes of equal length would all be met at the same step.
            steps = int(self._rng.integers(self._burn_in, 2 * self._burn_in))
            plan = core.Plan(
                steps=steps,
                time_limit=method.limit.steps,
                noise_correlation=method.config.noise_correlation,
                keep_steps=False,
            )
            method.collector.collect(method.policy.native, plan)


def _solve(method: GradientMethod, source: Source, **changes: Any) -> exact.Solution:
    problem = method.config.model_dump(include={"objective", "gamma", "max_episode_steps"})
    problem |= changes
    if problem["objective"] == "average-reward":
        del problem["gamma"]
    return exact.solve(method.policy, source, **problem)


def _exact_gradient(method: GradientMethod, source: Source) -> Doubles | None:
    """grad J, in the estimator's units."""
    gradient = _solve(method, source).gradient
    if method.config.num_steps is None or method.config.continuing:
        return gradient
    # A window is divided by its steps, not by its episodes.
    mean_length = _solve(method, source, gamma=1.0).visits.sum()
    return np.asarray(gradient / mean_length)


def _set_values(method: GradientMethod, source: Source, values: Any) -> None:
    space = source.observation_space
    critics = method.setup.critics
    if not isinstance(space, spaces.Discrete):
        raise ValueError(f"values need Discrete observations, not {space}")
    scale = method.estimator.reward_scale
    if not isinstance(values, str):
        if Q_CRITIC in critics:
            raise ValueError("a q critic needs values='exact', or a trainer as the policy")
        critics[CRITIC].parameters = scale * finite_floats("values", values, (int(space.n),))
        return
    if values != "exact":
        raise ValueError(f"values must be 'exact' or an array, not {values!r}")
    if method.config.continuing:  # both train on differential values
        solution = _solve(method, source, objective="average-reward")
        method.estimator.reward_rate = solution.J
    else:
        solution = _solve(method, source)
    # States that look alike share the mean of their values, weighted by visits.
    seen = exact.table_of(source).observations
    visits = np.zeros(int(space.n))
    np.add.at(visits, seen, solution.visits)
    shares = (solution.visits / np.where(visits > 0, visits, 1)[seen])[:, None]
    for name, critic in critics.items():
        by_state = solution.q if name == Q_CRITIC else solution.v[:, None]
        table = np.zeros((len(visits), by_state.shape[1]))
        np.add.at(table, seen, shares * np.nan_to_num(by_state))
        critic.parameters = scale * table.ravel()
