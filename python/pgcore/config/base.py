"""What every config has. A setting has one name in Python, in TOML and as a flag."""

import pkgutil
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from numbers import Real
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from pgcore._base.checks import did_you_mean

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

FUNCTIONS = ("advantage_fn", "loss_fn")
"""They are the user's code, so a file holds only their names, and those are never run."""
ALGORITHMS: "dict[str, type[Config]]" = {}
"""The package fills it."""

FOREIGN_NAMES = {  # Stable-Baselines3's and CleanRL's
    "learning_rate": "lr",
    "total_timesteps": "steps",
    "clip_range": "clip",
    "clip_coef": "clip",
    "net_arch": "hidden",
    "policy_kwargs": "hidden",
    "activation_fn": "activation",
    "ent_coef": "entropy_coef",
    "vf_coef": "value_coef",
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
ROLLOUT_LENGTH = "n_steps is the n of n-step returns, and a rollout's length is num_steps"


def setting_hint(name: str, known: Iterable[str]) -> str:
    """What to append to a message about an unknown setting."""
    if name in FOREIGN_NAMES:
        return f"; pgcore has {FOREIGN_NAMES[name]!r} for that"
    return did_you_mean(name, known)


def is_switch(annotation: Any) -> bool:
    return annotation in (bool, bool | None)


def _listed(value: Any) -> Any:
    return (value,) if isinstance(value, Real | str) else value


def _as_set(keys: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted(set(keys)))


def _function(value: Any) -> Any:
    named = isinstance(value, str) and re.fullmatch(r"[\w.]+:[\w.]+", value)
    if not (value is None or named or callable(value)):
        raise ValueError('should be a function, or "module:name"')
    return value


def label_of(function: Any) -> str:
    if isinstance(function, str):
        return function
    known = function if hasattr(function, "__qualname__") else type(function)
    return f"{known.__module__}:{known.__qualname__}"


Function = Annotated[Callable[..., Any] | str | None, BeforeValidator(_function)]
Numbers = Annotated[tuple[float, ...], BeforeValidator(_listed)]


class Situation(NamedTuple):
    """What decides, besides the other settings, whether a setting has any effect."""

    continuous: bool
    """Whether actions are."""
    dense: bool
    """Whether observations have any feature that is not discrete."""
    native: bool
    keyed: bool = False
    """Whether observations are a Dict."""
    init: bool = False
    loss_reads: frozenset[str] | None = None
    """The arguments that `loss_fn` uses, if that is known."""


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
    critic_only: Annotated[tuple[str, ...], BeforeValidator(_listed), AfterValidator(_as_set)] = ()
    """Keys of a Dict observation that a critic sees, and that the policy never sees or needs."""
    state_std: bool = False
    """The deviation of continuous actions is an output of the network, not a constant."""
    init_std: Annotated[float, Field(ge=1e-8, le=1e4)] = 1.0
    """Starting deviation of continuous actions, in units of `action_scale`."""
    action_scale: Annotated[tuple[Positive, ...] | None, BeforeValidator(_listed)] = None
    """The size of continuous actions, as one number or one each, if not half their range."""
    init_probs: tuple[Positive, ...] | None = None
    """Starting probabilities of discrete actions."""
    init_mean: tuple[float, ...] | None = None
    """Starting mean of continuous actions, in the environment's units."""
    init_weights: tuple[float, ...] | None = None
    """Starting weights, flat: `policy.parameters` without those of the log-std."""
    normalize_obs: bool = False
    """Scale observations by their running mean and deviation."""
    max_episode_steps: Count | None = None
    """Truncate episodes here, in place of the environment's own limit."""
    env_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the environment's id or factory."""
    async_envs: bool | None = None
    """Step Python environments in up to `threads` worker processes. By default, where it pays."""

    @classmethod
    def with_implied(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """`settings`, with what they imply for others that a default or a preset might set."""
        implied: dict[str, Any] = {}
        sized = any(settings.get(name) is not None for name in BATCH_SIZES)
        if sized and "num_steps" in cls.model_fields:
            implied |= dict.fromkeys(BATCH_SIZES)
        if {"gae_lambda", "n_steps"} <= settings.keys() and "returns" not in settings:
            raise ValueError(f"gae_lambda and n_steps exclude each other: {ROLLOUT_LENGTH}")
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
            if bool in map(type, items) and not is_switch(cls.model_fields[name].annotation):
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
        labels = {name: label_of(f) for name in FUNCTIONS if (f := getattr(self, name, None))}
        return self.model_dump(exclude=derived) | labels

    @property
    def stated(self) -> set[str]:
        """The settings that the user gave to this run."""
        return self.model_fields_set - self._suggested

    def function(self, name: str) -> Any:
        """One of FUNCTIONS, imported if it was given by name, or None."""
        given = getattr(self, name, None)
        if not isinstance(given, str):
            return given
        try:
            return pkgutil.resolve_name(given)
        except (ModuleNotFoundError, AttributeError) as error:
            raise ValueError(f"{name} is {given!r}, which cannot be found: {error}") from None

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

    @property
    def shares_trunk(self) -> bool:
        return False

    def critics(self) -> dict[str, tuple[int, ...]]:
        """The hidden widths of each critic."""
        return {}

    def _unused(self, situation: Situation) -> Unused:
        if situation.init:
            yield PRIORS, "the policy comes from init"
        if situation.continuous:
            yield ["init_probs"], "the actions are continuous"
        else:
            yield ["state_std", "init_std", "init_mean", "action_scale"], "the actions are discrete"
        if self.normalize_obs and not situation.dense:
            yield ["normalize_obs"], "the observations are discrete"
        if not situation.keyed:
            yield ["critic_only"], "the observations are no Dict"
        if situation.native and self.async_envs:
            yield ["async_envs"], "the environment runs in the core, on threads"
        if not self.hidden and not (self.uses_critic and getattr(self, "critic_hidden", None)):
            yield ["activation"], "there is no hidden layer"
