"""TRPO's settings. Its step is in training/methods/trust_region.py."""

from pgcore.config.base import Count, NonNegative, Positive, Situation, Unused
from pgcore.config.gradient import RobustConfig, Settings


class TRPO(RobustConfig):
    """Trust region policy optimisation (Schulman et al., 2015). `lr` is the critic's alone."""

    algo = "trpo"

    max_kl: Positive = 0.01
    """The largest mean KL divergence of one update."""
    cg_iterations: Count = 10
    """Conjugate gradient iterations for the natural gradient."""
    cg_damping: NonNegative = 0.1
    """Added to the Fisher matrix's diagonal."""
    line_search_steps: Count = 10
    """How many step sizes to try, each 0.7 of the last."""

    def estimator(self) -> Settings:
        return super().estimator() | self.bootstrapped_return() | {"baseline": "value"}

    def update(self) -> Settings:
        """The critic's alone."""
        return self.passes(1, self.minibatch_size) | {"epochs": 0}

    def _unused(self, situation: Situation) -> Unused:
        yield from super()._unused(situation)
        if self.critic_lr is not None:
            yield ["lr"], "only the critic has a learning rate, and that is critic_lr"
        if self.critic_epochs == 0:
            names = "lr", "lr_schedule", "optimizer", "adam_epsilon", "max_grad_norm"
            yield [*names, "minibatch_size"], "it is the critic's alone, and critic_epochs is 0"
