"""Actor-critic, with v, q or both."""

from typing import Literal

from pgcore.config.base import Count
from pgcore.config.gradient import BootstrapConfig, Settings, SingleLoss


class ActorCritic(BootstrapConfig, SingleLoss):
    """Advantage actor-critic: one gradient step for each batch."""

    algo = "actor-critic"

    num_steps: Count | None = 16
    """A batch is a window of this many steps from each environment."""
    critic: Literal["v", "q", "q-v"] = "v"
    """Weigh each step by return - v(s), by a learned q(s, a), or by q(s, a) - v(s)."""

    def _critic_names(self) -> tuple[str, ...]:
        return ("critic",) if self.critic == "v" else ("critic", "q_critic")

    def estimator(self) -> Settings:
        baseline = "none" if self.critic == "q" else "value"
        return super().estimator() | self.bootstrapped_return() | {"baseline": baseline}
