"""How an evaluation is sized and printed."""

from collections.abc import Mapping

from pgcore.envs.source import Source
from pgcore.sampling.evaluation import Evaluation


def default_episodes(source: Source) -> int:
    return 100 if source.quick else 20


def score_lines(
    result: Evaluation,
    means: Mapping[str, float],
    deterministic: bool,
    objective: str = "start-value",
    gamma: float = 1.0,
) -> str:
    """The return, then each of the `means` that episodes reported."""
    name = "return" if gamma == 1 else "discounted return"
    if objective.startswith("average"):
        name = objective.replace("-", " ")
    low, high = result.ci
    spread = "all equal" if result.all_equal else f"95% interval {low:.5g} to {high:.5g}"
    reported = "".join(f"\n  {metric} {mean:.5g}" for metric, mean in means.items())
    return (
        f"{name} {result.mean:.5g} ({spread}) over "
        f"{len(result.returns)} episodes, {'most likely' if deterministic else 'sampled'} actions"
        f"{reported}"
    )
