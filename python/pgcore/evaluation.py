"""The Monte Carlo estimate of a policy's objective."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from pgcore import _core
from pgcore._checks import check_seed, did_you_mean, switch, whole_number
from pgcore.config import Objective
from pgcore.envs import EnvLike, borrowed
from pgcore.envs.source import TimeLimit
from pgcore.policy import Policy, require_policy

# Past every training index, so that one seed never evaluates on the episodes it trained on.
EVALUATION_STREAMS = 2**32
_NATIVE_ENVS = 1024
_PYTHON_ENVS = 8


def _t_quantile(degrees: int) -> float:
    """The 97.5% point of Student's t, to 0.1%, by the Cornish-Fisher expansion."""
    if degrees < 4:
        return (math.inf, 12.7062, 4.3027, 3.1824)[degrees]
    return sum(c / degrees**k for k, c in enumerate((1.95996, 2.37227, 2.82250, 2.55585, 1.58953)))


@dataclass(frozen=True)
class Evaluation:
    returns: NDArray[np.float64]
    """Each episode's value of the objective."""
    lengths: NDArray[np.int64]

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def ci(self) -> tuple[float, float]:
        """Student's 95% interval for the mean. One episode gives an infinite one."""
        count = len(self.returns)
        spread = float(self.returns.std(ddof=1)) if count > 1 else math.inf
        half = _t_quantile(count - 1) * spread / math.sqrt(count)
        return self.mean - half, self.mean + half

    def __repr__(self) -> str:
        low, high = self.ci
        count = len(self.returns)
        return f"Evaluation(mean={self.mean:.6g}, ci=({low:.6g}, {high:.6g}), episodes={count})"


def check_objective(objective: Objective, gamma: float) -> None:
    if objective not in get_args(Objective):
        hint = did_you_mean(str(objective), get_args(Objective))
        raise ValueError(f"unknown objective {objective!r}{hint}")
    if not 0 <= gamma <= 1 or (gamma == 1 and objective == "average-value"):
        raise ValueError("gamma must be between 0 and 1, and below 1 for the average value")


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
    async_envs: bool = False,
) -> Evaluation:
    """Plays whole episodes, an equal share in each environment, and reports their returns.

    By default these are the environment's own, undiscounted. `average-reward` is each episode's
    reward per step, and `average-value` is that over 1 - gamma.
    """
    require_policy(policy)
    episodes = whole_number("episodes", episodes, 1, 10**8)
    check_objective(objective, gamma)
    per_step = objective.startswith("average")
    with borrowed(env, env_kwargs, async_envs) as source:
        policy.codec.require_same(source.codec)
        count = source.count(
            num_envs, min(episodes, _NATIVE_ENVS if source.native else _PYTHON_ENVS)
        )
        limit = TimeLimit(source, max_episode_steps, whole_episodes=True)
        collector = _core.Collector(source.open(count))
        collector.seed(check_seed(seed), EVALUATION_STREAMS)
        plan = _core.Plan(
            episodes=episodes,
            time_limit=limit.steps,
            deterministic=switch("deterministic", deterministic),
            discount=1.0 if per_step else gamma,
            keep_steps=False,
            keep_log_probs=False,
            keep_final=0,
            keep_episodes=True,
        )
        tally = collector.collect(policy.native, plan)
        returns, lengths = collector.episodes()
    if per_step:
        returns /= lengths * (1 - gamma if objective == "average-value" else 1)
    else:
        limit.report(tally)
    return Evaluation(returns, lengths)
