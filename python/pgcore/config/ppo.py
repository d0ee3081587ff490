"""Proximal policy optimisation (Schulman et al., 2017), from top to bottom. In each iteration:

1. `num_envs` environments each take `num_steps` steps, and the actions' log-probabilities are kept.
2. Rewards are scaled. The critic values each observation, and so gives each step its lambda-return,
   which is the critic's target, and its advantage: the return less the value (GAE).
3. The advantages are normalised over the batch.
4. For `epochs` passes, the batch is shuffled and cut into minibatches. On each, Adam steps up the
   clipped objective for the policy, and down the squared error for the critic.
5. The observation statistics take the batch in.
"""

from typing import Annotated

from pydantic import Field

from pgcore._base import core
from pgcore.config.base import Count, NonNegative
from pgcore.config.gradient import RobustConfig, Settings, SingleLoss


class PPO(RobustConfig, SingleLoss):
    """Proximal policy optimisation with the clipped objective (Schulman et al., 2017)."""

    algo = "ppo"
    reported = ("kl", "clip_fraction")

    epochs: Count = 10
    """The policy's passes over each batch."""
    clip: Annotated[float, Field(ge=1e-6)] = 0.2
    """How far the probability ratio may move from 1 and still gain."""
    lr: NonNegative = 3e-4
    """The learning rate."""
    adam_epsilon: Annotated[float, Field(ge=1e-18)] = 1e-5
    """Added to the root of Adam's second moment."""
    max_grad_norm: NonNegative = 0.5
    """Clip each network's gradient to this norm; 0 does not clip."""

    def estimator(self) -> Settings:
        """A = G - v(s), where G = r + gamma ((1 - lambda) v(s') + lambda G')."""
        return super().estimator() | self.bootstrapped_return() | {"baseline": "value"}

    def loss(self) -> core.Loss:
        """min(r A, clamp(r, 1 - clip, 1 + clip) A) + entropy_coef H, where r = pi / pi_old."""
        return core.clipped_loss(clip=self.clip, entropy_coef=self.entropy_coef)

    def update(self) -> Settings:
        return self.passes(self.epochs, self.minibatch_size)
