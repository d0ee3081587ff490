"""The Monte Carlo estimate of a policy's objective."""

import math
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from pgcore._base import core
from pgcore._base.checks import check_seed, check_threads, did_you_mean, switch, whole_number
from pgcore.config import Config, Objective
from pgcore.envs import EnvLike, borrowed, reports
from pgcore.envs.source import TimeLimit
from pgcore.model.policy import Policy, require_policy
from pgcore.sampling.opening import open_collector

# Past every training index, so that one seed never evaluates on the episodes it trained on.
EVALUATION_STREAMS = 2**32
_NATIVE_ENVS = 1024
_PYTHON_ENVS = 8


def t_quantile(degrees: int) -> float:
    """The 97.5% point of Student's t, to 0.1%, by the Cornish-Fisher expansion."""
    if degrees < 4:
        return (math.inf, 12.7062, 4.3027, 3.1824)[degrees]
    return sum(c / degrees**k for k, c in enumerate((1.95996, 2.37227, 2.82250, 2.55585, 1.58953)))


@dataclass(frozen=True)
class Evaluation:
    returns: NDArray[np.float64]
    """Each episode's value of the objective."""
    lengths: NDArray[np.int64]
    info: reports.Columns = field(default_factory=dict)
    """Each episode's `success_rate`, 0 or 1, and its `info/<key>`s, NaN where it gave none."""

    @property
    def metrics(self) -> dict[str, float]:
        """The means of `info`."""
        return reports.means(reports.totals(self.info))

    @property
    def success_rate(self) -> float:
        """NaN if no episode gave `is_success`."""
        return self.metrics.get(reports.SUCCESS_RATE, math.nan)

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def all_equal(self) -> bool:
        return bool((self.returns == self.returns[0]).all())

    @property
    def ci(self) -> tuple[float, float]:
        """Student's 95% interval for the mean. It is infinite if no two returns differ: they say
        nothing of how far off a rare one might be."""
        count = len(self.returns)
        spread = math.inf if self.all_equal else float(self.returns.std(ddof=1))
        half = t_quantile(count - 1) * spread / math.sqrt(count)
        return self.mean - half, self.mean + half

    def __repr__(self) -> str:
        low, high = self.ci
        spread = "all returns equal" if self.all_equal else f"ci=({low:.6g}, {high:.6g})"
        if reports.SUCCESS_RATE in self.info:
            spread += f", success_rate={self.success_rate:.4g}"
        return f"Evaluation(mean={self.mean:.6g}, {spread}, episodes={len(self.returns)})"


def check_objective(objective: Objective, gamma: float) -> None:
    if objective not in get_args(Objective):
        hint = did_you_mean(str(objective), get_args(Objective))
        raise ValueError(f"unknown objective {objective!r}{hint}")
    if not 0 <= gamma <= 1 or (gamma == 1 and objective == "average-value"):
        raise ValueError("gamma must be between 0 and 1, and below 1 for the average value")
    if objective == "average-reward" and gamma != 1:
        raise ValueError("the average reward has no discount: leave gamma out")


def reported_objective(config: Config) -> dict[str, Any]:
    """The arguments of `evaluate` for a run: the plain return, unless the task never ends."""
    settings = dict(config)
    if settings.get("objective") == "average-value":
        return {"objective": "average-value", "gamma": settings["gamma"]}
    return {"objective": "average-reward"} if settings.get("objective") == "average-reward" else {}


def evaluate(
    policy: Policy,
    env: EnvLike,
    episodes: int = 100,
    deterministic: bool = False,
    seed: int | None = 0,
    *,
    objective: Objective = "start-value",
    gamma: float = 1.0,
    max_episode_steps: int | None = None,
    num_envs: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    async_envs: bool | None = None,
    threads: int | None = None,
) -> Evaluation:
    """Plays whole episodes, an equal share in each environment, and reports their returns.

    By default these are the environment's own, undiscounted. `average-reward` is each episode's
    reward per step, and `average-value` is that over 1 - gamma. `threads` is by default the
    policy's own number, and `async_envs` is the setting of that name.
    """
    require_policy(policy)
    episodes = whole_number("episodes", episodes, 1, 10**8)
    check_objective(objective, gamma)
    async_envs = None if async_envs is None else switch("async_envs", async_envs)
    per_step = objective.startswith("average")
    if threads is not None and check_threads(threads) != policy.context.threads:
        policy = Policy.from_archive(policy.archive(), threads)
    with borrowed(env, env_kwargs, async_envs) as source:
        if async_envs and source.native:
            raise ValueError(f"async_envs would have no effect: {source.name} runs in the core")
        policy = policy.fitted_to(source.codec)
        count = source.count(
            num_envs, min(episodes, _NATIVE_ENVS if source.native else _PYTHON_ENVS)
        )
        limit = TimeLimit(source, max_episode_steps, whole_episodes=True)
        plan = core.Plan(
            episodes=episodes,
            time_limit=limit.steps,
            deterministic=switch("deterministic", deterministic),
            discount=1.0 if per_step else gamma,
            keep_steps=False,
            keep_log_probs=False,
            keep_final=0,
            keep_episodes=True,
        )
        with closing(open_collector(source, count, policy)) as collector:
            policy.require_masks_from(source.name, collector.masked)
            collector.seed(check_seed(seed), EVALUATION_STREAMS)
            collector.expect(plan)
            tally = collector.collect(policy.native, plan)
            (_, returns, lengths), info = collector.ended(), collector.reports()
    if reports.SUCCESS_RATE in info:
        np.nan_to_num(info[reports.SUCCESS_RATE], copy=False)
    if per_step:
        returns /= lengths * (1 - gamma if objective == "average-value" else 1)
    else:
        limit.report(tally)
    return Evaluation(returns, lengths, info)
