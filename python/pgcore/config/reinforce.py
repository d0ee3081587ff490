"""REINFORCE."""

from typing import Literal, Self

from pydantic import model_validator

from pgcore.config.base import Count, NonNegative, Situation, Unused
from pgcore.config.gradient import Settings, SingleLoss


class Reinforce(SingleLoss):
    """Monte Carlo policy gradient (Williams, 1992): one gradient step for each batch."""

    algo = "reinforce"

    episodes: Count | None = 16
    """A batch is this many whole episodes."""
    lr: NonNegative = 3e-3
    """The learning rate."""
    returns: Literal["reward-to-go", "total"] = "reward-to-go"
    """Weigh each step by the rewards that follow it, or by its whole episode's return."""
    baseline: Literal["none", "mean", "leave-one-out", "running-mean", "value"] = "leave-one-out"
    """What to subtract. Unless given, windows take `mean` and single episodes `running-mean`."""

    @model_validator(mode="after")
    def _enough_episodes(self) -> Self:
        # Not marked as set, so that `replace` chooses anew.
        if "baseline" not in self.model_fields_set and (self.num_steps or self.episodes == 1):
            vars(self)["baseline"] = "mean" if self.num_steps else "running-mean"
        if self.baseline == "leave-one-out" and (self.num_steps or self.episodes == 1):
            raise ValueError("the leave-one-out baseline needs at least two whole episodes")
        if self.baseline == "mean" and self.returns == "total" and self.episodes == 1:
            raise ValueError("one episode less its own mean is zero: use baseline='running-mean'")
        return self

    @property
    def uses_critic(self) -> bool:
        return self.baseline == "value"

    def estimator(self) -> Settings:
        own = {"whole_return": self.returns == "total", "baseline": self.baseline}
        return super().estimator() | own

    def _unused(self, situation: Situation) -> Unused:
        yield from super()._unused(situation)
        if self.advantage_fn is not None:
            names = ["returns"] if self.uses_critic else ["returns", "baseline"]
            yield names, "advantage_fn gives the advantages"
