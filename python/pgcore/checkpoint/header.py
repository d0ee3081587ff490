"""The JSON header of a file: everything that is not an array."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from pgcore.config.base import Activation, Fraction, NonNegative, Widths

FORMAT = "pgcore"
VERSION = 2

Counter = Annotated[int, Field(ge=0, lt=2**63, strict=True)]
Seed = Annotated[int, Field(ge=0, lt=2**64, strict=True)]
Name = Annotated[str, Field(max_length=4096)]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class PolicyRecord(Record):
    observation_space: dict[str, Any]
    action_space: dict[str, Any]
    hidden: Widths
    activation: Activation
    score_actions: bool
    state_std: bool
    critic_only: tuple[Name, ...] = ()
    masked: bool
    seed: Seed
    draws: Counter


class EnvRecord(Record):
    name: Name
    id: Name | None
    native: bool
    stock: bool | None
    """Whether the id meant what it does in Gymnasium or pgcore, if that is known."""
    kwargs: dict[str, Any]
    unsaved_kwargs: list[Name]


class Progress(Record):
    """The trainer's attributes of the same names. A mean is None until an episode has ended."""

    steps: Counter
    iterations: Counter
    episodes: Counter
    seconds: NonNegative
    episode_return: float | None
    episode_length: float | None
    last_decay: Fraction
    reported: dict[Name, float] = {}


class TrainerRecord(Record):
    algo: Name
    settings: dict[str, Any]
    seed: Seed
    env: EnvRecord
    functions: dict[Literal["advantage_fn", "loss_fn"], Name]
    critics: dict[Literal["critic", "q_critic"], Widths]
    shared_trunk: bool
    progress: Progress


class Header(Record):
    policy: PolicyRecord
    trainer: TrainerRecord | None = None
