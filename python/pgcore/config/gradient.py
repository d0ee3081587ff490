"""What the algorithms that estimate a policy gradient have in common."""

import math
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from pgcore._base import core
from pgcore.config.base import (
    BATCH_SIZES,
    ROLLOUT_LENGTH,
    Config,
    Count,
    Fraction,
    Function,
    NonNegative,
    Numbers,
    Objective,
    Situation,
    Unused,
    Widths,
)

Settings = dict[str, Any]
"""The fields of one of the core's structs."""


class GradientConfig(Config):
    """The settings of the algorithms that estimate a policy gradient.

    An iteration collects by `plan`, weighs the samples by `estimator`, and follows the gradient of
    `loss` by `update`. Each algorithm gives its own of these.
    """

    reported: ClassVar[tuple[str, ...]] = ()
    """What its loss adds to the metrics."""

    num_envs: Annotated[int, Field(ge=1, le=2**24)] = 8
    """Environments stepped side by side. A batch of fewer `episodes` opens only that many."""
    num_steps: Count | None = None
    """A batch is a window of this many steps from each environment."""
    episodes: Count | None = None
    """A batch is this many whole episodes."""
    min_steps: Count | None = None
    """A batch is whole episodes, until it has at least this many steps."""
    objective: Objective = "discounted"
    """What to maximise. `discounted` is the usual estimator, which leaves out gamma^t."""
    gamma: Fraction = 0.99
    """The discount."""
    reward_rate_lr: Fraction = 0.1
    """How far the average objectives' reward rate moves towards each batch's mean reward."""
    optimizer: Literal["adam", "sgd"] = "adam"
    """The update rule for the weights."""
    lr: NonNegative = 1e-3
    """The learning rate."""
    lr_schedule: Literal["constant", "linear"] = "constant"
    """`linear` takes the learning rates down to zero at `steps`."""
    adam_epsilon: Annotated[float, Field(ge=1e-18)] = 1e-8
    """Added to the root of Adam's second moment."""
    max_grad_norm: NonNegative = 0.0
    """Clip each network's gradient to this norm; 0 does not clip."""
    entropy_coef: NonNegative = 0.0
    """The weight of the entropy bonus."""
    normalize_advantages: bool = False
    """Give each batch's advantages mean 0 and deviation 1."""
    scale_rewards: bool = False
    """Divide rewards by the deviation of their running discounted sum."""
    noise_correlation: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Correlation of continuous actions' noise between steps. It biases the gradient."""
    critic_hidden: Widths | None = None
    """Widths of the critic's hidden layers, if not the policy's."""
    critic_lr: NonNegative | None = None
    """The critic's learning rate, if not `lr`."""
    critic_epochs: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    """The critic's passes over each batch, if not the policy's. 0 freezes it."""
    advantage_fn: Function = None
    """Your own advantages, and perhaps the critic's targets: a function, or "module:name"."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if sum(getattr(self, name) is not None for name in BATCH_SIZES) != 1:
            raise ValueError("give exactly one of num_steps, episodes and min_steps")
        if self.objective == "average-value" and self.gamma == 1:
            raise ValueError("the average-value objective needs gamma below 1")
        if self.continuing and self.num_steps is None:
            raise ValueError(f"the {self.objective} objective has no episodes: set num_steps")
        return self

    @property
    def continuing(self) -> bool:
        return self.objective.startswith("average")

    def _critic_names(self) -> tuple[str, ...]:
        return ("critic",) if self.uses_critic else ()

    def critics(self) -> dict[str, tuple[int, ...]]:
        own = self.critic_hidden is not None and not self.shares_trunk
        return dict.fromkeys(
            self._critic_names(), (self.critic_hidden or ()) if own else self.hidden
        )

    def plan(self, own: range) -> Settings:
        """The batch, or the share of it that the environments `own` collect."""
        each, extra = divmod(self.episodes or 0, self.num_envs)
        return {
            "steps": self.num_steps or 0,
            "episodes": each * len(own) + len(range(own.start, min(own.stop, extra))),
            "min_steps": math.ceil((self.min_steps or 0) / self.num_envs),
            "noise_correlation": self.noise_correlation,
        }

    def estimator(self) -> Settings:
        """What follows from the objective. An algorithm adds its return and its baseline."""
        return {
            "gamma": self.gamma,
            "discount_steps": self.objective == "start-value",
            "differential": self.continuing,
            "reward_rate_lr": self.reward_rate_lr,
            "objective_scale": 1 / (1 - self.gamma) if self.objective == "average-value" else 1,
            "scale_rewards": self.scale_rewards,
            "normalize": self.normalize_advantages,
        }

    def loss(self) -> core.Loss:
        return core.score_loss(entropy_coef=self.entropy_coef)

    def update(self) -> Settings:
        """One step on the whole batch."""
        return self.passes(1)

    @property
    def critic_rate(self) -> float:
        return self.lr if self.critic_lr is None or self.shares_trunk else self.critic_lr

    def passes(self, epochs: int, minibatch_size: int = 0) -> Settings:
        return {
            "epochs": epochs,
            "critic_epochs": epochs if self.critic_epochs is None else self.critic_epochs,
            "minibatch_size": minibatch_size,
            "adam_epsilon": self.adam_epsilon,
            "max_grad_norm": self.max_grad_norm,
        }

    def _unused(self, situation: Situation) -> Unused:
        yield from super()._unused(situation)
        if not situation.continuous:
            yield ["noise_correlation"], "the actions are discrete"
        if not self.continuing:
            yield ["reward_rate_lr"], f"the {self.objective} objective has no reward rate"
        if self.objective == "average-reward" and not self.scale_rewards:
            yield ["gamma"], "the average reward is not discounted"
        if self.optimizer != "adam":
            yield ["adam_epsilon"], f"the optimizer is {self.optimizer}"
        if not self.uses_critic:
            yield ["critic_hidden", "critic_lr", "critic_epochs"], "there is no critic"
        elif self.critic_epochs == 0:
            yield ["critic_lr"], "critic_epochs is 0"


class BootstrapConfig(GradientConfig):
    """The settings of the algorithms whose returns lean on a critic."""

    returns: Literal["gae", "n-step", "td"] = "gae"
    """The lambda-return of GAE, the n-step return, or one-step TD."""
    gae_lambda: Fraction = 0.95
    """The lambda of `gae`."""
    n_steps: Count = 5
    """The n of `n-step`."""

    @model_validator(mode="after")
    def _within_the_window(self) -> Self:
        if self.returns == "n-step" and self.n_steps > (self.num_steps or self.n_steps):
            if "n_steps" in self.model_fields_set:
                raise ValueError(
                    f"n_steps is {self.n_steps}, but a window has {self.num_steps} steps: "
                    f"{ROLLOUT_LENGTH}"
                )
            vars(self)["n_steps"] = self.num_steps
        return self

    @property
    def uses_critic(self) -> bool:
        return True

    def bootstrapped_return(self) -> Settings:
        return {
            "bootstrap": True,
            "gae_lambda": self.gae_lambda if self.returns == "gae" else 0.0,
            "n_steps": self.n_steps if self.returns == "n-step" else 0,
        }

    def _unused(self, situation: Situation) -> Unused:
        yield from super()._unused(situation)
        if self.returns != "gae":
            yield ["gae_lambda"], f"returns is {self.returns!r}"
        if self.returns != "n-step":
            yield ["n_steps"], f"returns is {self.returns!r} ({ROLLOUT_LENGTH})"


class RobustConfig(BootstrapConfig):
    """Defaults that let an unseen environment learn, whatever its units."""

    num_steps: Count | None = 256
    """A batch is a window of this many steps from each environment."""
    minibatch_size: Count = 64
    """The most samples in one gradient step. A batch is cut into equal minibatches."""
    normalize_obs: bool = True
    """Scale observations by their running mean and deviation."""
    normalize_advantages: bool = True
    """Give each batch's advantages mean 0 and deviation 1."""
    scale_rewards: bool = True
    """Divide rewards by the deviation of their running discounted sum."""


class SingleLoss(GradientConfig):
    """The settings of the algorithms whose update descends one loss, as TRPO's does not."""

    shared_trunk: bool = False
    """Actor and critic share all but their heads. It turns `scale_rewards` on, unless given."""
    value_coef: NonNegative = 0.5
    """With `shared_trunk`, the weight of the critic's squared error in the loss."""
    loss_fn: Function = None
    """Your own loss for one sample, in place of the algorithm's: a function, or "module:name"."""
    loss_coefs: Numbers = ()
    """The numbers that `loss_fn` gets as `coefs`."""

    @model_validator(mode="after")
    def _balanced_heads(self) -> Self:
        # The squared error of raw returns would swamp the policy's share of the trunk's gradient.
        if self.shares_trunk and "scale_rewards" not in self.model_fields_set:
            vars(self)["scale_rewards"] = True
        return self

    @property
    def shares_trunk(self) -> bool:
        return self.shared_trunk and not self._why_not_shared()

    def _why_not_shared(self) -> str | None:
        if not self.uses_critic:
            return "there is no critic"
        if "q_critic" in self._critic_names():
            return "a q critic takes the action, and so needs layers of its own"
        if self.critic_only:
            return "with critic_only, the critic has other inputs than the policy"
        if self.score_actions:
            return "with score_actions, the policy's layers see one action's features"
        return None if self.hidden else "there is no hidden layer"

    def passes(self, epochs: int, minibatch_size: int = 0) -> Settings:
        shared = {"critic_epochs": epochs, "value_coef": self.value_coef}
        return super().passes(epochs, minibatch_size) | (shared if self.shares_trunk else {})

    def _unused(self, situation: Situation) -> Unused:
        yield from super()._unused(situation)
        if reason := self._why_not_shared():
            yield ["shared_trunk"], reason
        if self.shares_trunk:
            yield ["critic_hidden", "critic_lr", "critic_epochs"], "the trunk is shared"
        else:
            yield ["value_coef"], "the trunk is not shared, so the critic has a loss of its own"
        if self.loss_fn is None:
            yield ["loss_coefs"], "there is no loss_fn"
            return
        yield {"entropy_coef", "clip"} & vars(self).keys(), "loss_fn is the loss (see loss_coefs)"
        if situation.loss_reads is not None and "value" in situation.loss_reads:
            yield ["value_coef"], "loss_fn has its own term for the value"
        if situation.loss_reads is not None and "coefs" not in situation.loss_reads:
            yield ["loss_coefs"], "loss_fn does not use its coefs"
