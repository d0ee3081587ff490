"""The settings of each algorithm. A setting has one name in Python, in TOML and as a flag."""

from collections.abc import Iterable, Iterator, Mapping
from numbers import Real
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from pgcore._checks import did_you_mean

Count = Annotated[int, Field(ge=1, lt=2**31)]
Widths = Annotated[tuple[Annotated[int, Field(ge=1, le=65536)], ...], Field(max_length=1024)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Objective = Literal["discounted", "start-value", "average-reward", "average-value"]
Activation = Literal["tanh", "relu"]

BATCH_SIZES = ("num_steps", "episodes", "min_steps")
PRIORS = ("init_std", "init_probs", "init_mean", "init_weights", "action_scale")
"""They shape a new policy, and nothing after that."""

FOREIGN_NAMES = {  # Stable-Baselines3's and CleanRL's
    "learning_rate": "lr",
    "total_timesteps": "steps",
    "clip_range": "clip",
    "clip_coef": "clip",
    "net_arch": "hidden",
    "policy_kwargs": "hidden",
    "activation_fn": "activation",
    "ent_coef": "entropy_coef",
    "vf_coef": "critic_lr",
    "n_envs": "num_envs",
    "n_epochs": "epochs",
    "update_epochs": "epochs",
    "batch_size": "minibatch_size",
    "normalize_advantage": "normalize_advantages",
    "norm_adv": "normalize_advantages",
    "norm_obs": "normalize_obs",
    "norm_reward": "scale_rewards",
    "anneal_lr": "lr_schedule",
    "log_std_init": "init_std",
    "use_sde": "noise_correlation",
}
_ROLLOUT_LENGTH = "n_steps is the n of n-step returns, and a rollout's length is num_steps"


def setting_hint(name: str, known: Iterable[str]) -> str:
    """What to append to a message about an unknown setting."""
    if name in FOREIGN_NAMES:
        return f"; pgcore has {FOREIGN_NAMES[name]!r} for that"
    return did_you_mean(name, known)


def _listed(value: Any) -> Any:
    return (value,) if isinstance(value, Real) else value


class Situation(NamedTuple):
    """What decides, besides the other settings, whether a setting has any effect."""

    continuous: bool
    """Whether actions are."""
    dense: bool
    """Whether observations have any feature that is not discrete."""
    native: bool
    advantage_fn: bool = False
    init: bool = False


Unused = Iterator[tuple[Iterable[str], str]]
"""Groups of settings that have no effect, each with the reason."""


class Config(BaseModel):
    """The settings that every algorithm has."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    algo: ClassVar[str]
    _suggested: frozenset[str] = frozenset()

    steps: Annotated[int, Field(ge=1, lt=2**63)] = 500_000
    """Environment steps to train for."""
    hidden: Widths = (64, 64)
    """Widths of the policy's hidden layers. With none it is linear, or a table."""
    activation: Activation = "tanh"
    """The hidden layers' nonlinearity."""
    score_actions: bool = False
    """Observations are (actions, features), and one shared network scores each action."""
    init_std: Annotated[float, Field(ge=1e-8, le=1e4)] = 1.0
    """Starting deviation of continuous actions, in units of `action_scale`."""
    action_scale: Annotated[tuple[Positive, ...] | None, BeforeValidator(_listed)] = None
    """The size of continuous actions, as one number or one each, if not half their range."""
    init_probs: tuple[Positive, ...] | None = None
    """Starting probabilities of discrete actions."""
    init_mean: tuple[float, ...] | None = None
    """Starting mean of continuous actions, in the environment's units."""
    init_weights: tuple[float, ...] | None = None
    """Starting weights of the network, flat, in the order of `policy.parameters`."""
    normalize_obs: bool = False
    """Scale observations by their running mean and deviation."""
    max_episode_steps: Count | None = None
    """Truncate episodes here, in place of the environment's own limit."""
    env_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the environment's id or factory."""
    async_envs: bool = False
    """Run each Python environment in a process of its own."""

    @classmethod
    def with_implied(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """`settings`, with what they imply for others that a default or a preset might set."""
        implied: dict[str, Any] = {}
        sized = any(settings.get(name) is not None for name in BATCH_SIZES)
        if sized and "num_steps" in cls.model_fields:
            implied |= dict.fromkeys(BATCH_SIZES)
        if {"gae_lambda", "n_steps"} <= settings.keys() and "returns" not in settings:
            raise ValueError(f"gae_lambda and n_steps exclude each other: {_ROLLOUT_LENGTH}")
        if "gae_lambda" in settings or "n_steps" in settings:
            implied["returns"] = "n-step" if "n_steps" in settings else "gae"
        return implied | dict(settings)

    @model_validator(mode="before")
    @classmethod
    def _known_settings(cls, settings: Any) -> Any:
        if not isinstance(settings, Mapping):
            return settings
        for name, value in settings.items():
            if name not in cls.model_fields:
                owners = [algo for algo, other in ALGORITHMS.items() if name in other.model_fields]
                hint = f"; it belongs to {', '.join(owners)}" if owners else ""
                hint = hint or setting_hint(str(name), cls.model_fields)
                raise ValueError(f"{cls.algo} has no setting {name!r}{hint}")
            items = value if isinstance(value, list | tuple) else [value]
            if bool in map(type, items) and cls.model_fields[name].annotation is not bool:
                raise ValueError(f"{name} cannot be {value}")
        return cls.with_implied(settings)

    @model_validator(mode="after")
    def _one_prior(self) -> Self:
        if self.init_weights is not None and (self.init_probs or self.init_mean):
            raise ValueError("init_weights leaves nothing for init_probs or init_mean to set")
        return self

    def replace(self, **settings: Any) -> Self:
        """A checked copy with some settings changed."""
        own = {name: getattr(self, name) for name in self.model_fields_set}
        changed = type(self)(**own | self.with_implied(settings))
        changed._suggested = self._suggested.difference(settings)
        return changed

    def as_saved(self) -> dict[str, Any]:
        """Every setting but those that followed from others, and should follow again."""
        fields = type(self).model_fields
        derived = {
            name
            for name in fields.keys() - self.model_fields_set
            if getattr(self, name) != fields[name].get_default(call_default_factory=True)
        }
        return self.model_dump(exclude=derived)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def suggesting(self, names: Iterable[str]) -> Self:
        """A copy in which these settings, like a preset's, apply only where they can."""
        copy = self.model_copy()
        copy._suggested = self._suggested.union(names)
        return copy

    def unused(self, situation: Situation) -> dict[str, str]:
        """The settings that would have no effect, each with the reason."""
        return {name: reason for names, reason in self._unused(situation) for name in names}

    def fitted(self, situation: Situation) -> Self:
        """The config that really runs. A setting with no effect is refused, unless suggested."""
        fields, dropped = type(self).model_fields, set()
        for name, reason in self.unused(situation).items():
            if name in self.model_fields_set and getattr(self, name) != fields[name].default:
                if name not in self._suggested:
                    raise ValueError(f"{name} would have no effect, because {reason}; leave it out")
                dropped.add(name)
        if not dropped:
            return self
        own = {name: getattr(self, name) for name in self.model_fields_set - dropped}
        return type(self)(**own).suggesting(self._suggested)

    @property
    def uses_critic(self) -> bool:
        return False

    def _unused(self, situation: Situation) -> Unused:
        if situation.init:
            yield PRIORS, "the policy comes from init"
        if situation.continuous:
            yield ["init_probs"], "the actions are continuous"
        else:
            yield ["init_std", "init_mean", "action_scale"], "the actions are discrete"
        if self.normalize_obs and not situation.dense:
            yield ["normalize_obs"], "the observations are discrete"
        if situation.native:
            yield ["async_envs"], "the environment runs in the core, on threads"
        if not self.hidden and not (self.uses_critic and getattr(self, "critic_hidden", None)):
            yield ["activation"], "there is no hidden layer"


class GradientConfig(Config):
    """The settings of the algorithms that estimate a policy gradient."""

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

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if sum(getattr(self, name) is not None for name in BATCH_SIZES) != 1:
            raise ValueError("give exactly one of num_steps, episodes and min_steps")
        if self.objective == "average-value" and self.gamma == 1:
            raise ValueError("the average-value objective needs gamma below 1")
        if self.objective.startswith("average") and self.num_steps is None:
            raise ValueError(f"the {self.objective} objective has no episodes: set num_steps")
        return self

    def _unused(self, situation: Situation) -> Unused:
        yield from super()._unused(situation)
        if not situation.continuous:
            yield ["noise_correlation"], "the actions are discrete"
        if not self.objective.startswith("average"):
            yield ["reward_rate_lr"], f"the {self.objective} objective has no reward rate"
        if self.objective == "average-reward" and not self.scale_rewards:
            yield ["gamma"], "the average reward is not discounted"
        if self.optimizer != "adam":
            yield ["adam_epsilon"], f"the optimizer is {self.optimizer}"
        if not self.uses_critic:
            yield ["critic_hidden", "critic_lr", "critic_epochs"], "there is no critic"
        elif self.critic_epochs == 0:
            yield ["critic_lr"], "critic_epochs is 0"


class Reinforce(GradientConfig):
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

    def _unused(self, situation: Situation) -> Unused:
        yield from super()._unused(situation)
        if situation.advantage_fn:
            names = ["returns"] if self.uses_critic else ["returns", "baseline"]
            yield names, "advantage_fn gives the advantages"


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
                    f"{_ROLLOUT_LENGTH}"
                )
            vars(self)["n_steps"] = self.num_steps
        return self

    @property
    def uses_critic(self) -> bool:
        return True

    def _unused(self, situation: Situation) -> Unused:
        yield from super()._unused(situation)
        if self.returns != "gae":
            yield ["gae_lambda"], f"returns is {self.returns!r}"
        if self.returns != "n-step":
            yield ["n_steps"], f"returns is {self.returns!r} ({_ROLLOUT_LENGTH})"


class ActorCritic(BootstrapConfig):
    """Advantage actor-critic: one gradient step for each batch."""

    algo = "actor-critic"

    num_steps: Count | None = 16
    """A batch is a window of this many steps from each environment."""
    critic: Literal["v", "q", "q-v"] = "v"
    """Weigh each step by return - v(s), by a learned q(s, a), or by q(s, a) - v(s)."""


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


class PPO(RobustConfig):
    """Proximal policy optimisation with the clipped objective (Schulman et al., 2017)."""

    algo = "ppo"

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

    def _unused(self, situation: Situation) -> Unused:
        yield from super()._unused(situation)
        if self.critic_lr is not None:
            yield ["lr"], "only the critic has a learning rate, and that is critic_lr"
        if self.critic_epochs == 0:
            names = "lr", "lr_schedule", "optimizer", "adam_epsilon", "max_grad_norm"
            yield [*names, "minibatch_size"], "it is the critic's alone, and critic_epochs is 0"


class SearchConfig(Config):
    """The settings of gradient-free search."""

    hidden: Widths = ()
    """Widths of the policy's hidden layers. With none it is linear, or a table."""
    population: Annotated[int, Field(ge=2, le=2**24)] = 32
    """Policies tried in each iteration."""
    episodes: Annotated[int, Field(ge=1, le=2**24)] = 8
    """Episodes that each of them plays."""
    mutation_std: Positive = 0.3
    """The deviation of the noise added to each weight."""
    deterministic: bool = False
    """Score each policy by its most likely actions."""
    gamma: Fraction = 1.0
    """The discount of the returns that are compared."""


class HillClimbing(SearchConfig):
    """Moves to the best of the current policy and random changes of it."""

    algo = "hill-climbing"


class Genetic(SearchConfig):
    """A genetic algorithm with truncation selection, uniform crossover and elitism."""

    algo = "genetic"

    elite_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """The share of the population that survives and breeds."""
    crossover: Fraction = 0.5
    """The share of children that mix two parents' weights."""


ALGORITHMS: dict[str, type[Config]] = {
    cls.algo: cls for cls in (Reinforce, ActorCritic, PPO, TRPO, HillClimbing, Genetic)
}
