"""What happens around training: checkpoints, evaluations and logs. A resumed run keeps these."""

import argparse
from pathlib import Path

import tomli_w
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pgcore._base.extras import require
from pgcore._base.files import atomic_write
from pgcore.cli import flags
from pgcore.cli.errors import UsageError, describe
from pgcore.training import runs
from pgcore.training.callbacks import RETURN, Criterion


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)

    checkpoint_seconds: float = Field(60, ge=0, description="save this often [60]")
    checkpoint_every: int | None = Field(
        None, ge=1, lt=2**63, description="also save every so many steps"
    )
    eval_every: int | None = Field(
        None, ge=1, lt=2**63, description="evaluate every so many steps, into evaluations.csv"
    )
    eval_episodes: int | None = Field(
        None,
        ge=0,
        le=10**8,
        description="episodes in an evaluation; 0 skips the last [100, or 20 in Python or MuJoCo]",
    )
    eval_deterministic: bool = Field(
        False, description="take the most likely actions in periodic evaluations"
    )
    keep_best: bool = Field(False, description="save the best evaluated policy as best.npz")
    stop_at_return: float | None = Field(None, description="stop when an evaluation reaches this")
    metric: str = Field(
        RETURN, description="what those two go by: return, success_rate or info/KEY [return]"
    )
    minimize: bool = Field(False, description="less of that is better")
    tensorboard: bool = Field(False, description="log to the run's tensorboard/ folder")

    @property
    def evaluates(self) -> bool:
        return self.eval_every is not None or self.keep_best or self.stop_at_return is not None


def add_flags(parser: flags.Parser) -> None:
    group = parser.add_argument_group(
        "checkpoints and callbacks", argument_default=argparse.SUPPRESS
    )
    for name, field in Options.model_fields.items():
        flag = flags.flag_of(name)
        if field.annotation is bool:
            group.add_argument(flag, action=argparse.BooleanOptionalAction, help=field.description)
        elif field.annotation is str:
            group.add_argument(flag, metavar="KEY", help=field.description)
        else:
            group.add_argument(flag, type=_number, metavar="X", help=field.description)


def _number(text: str) -> object:
    return None if text.lower() == "none" else flags.parse_value(text)


def choose(args: argparse.Namespace, resumed: str | None) -> Options:
    """The flags, on top of what a resumed run had."""
    chosen = {name: value for name, value in vars(args).items() if name in Options.model_fields}
    if resumed and (path := Path(resumed, runs.OPTIONS)).exists():
        try:
            chosen = dict(Options(**runs.read_toml(path))) | chosen
        except ValidationError as error:
            raise ValueError(f"{path}: {describe(error)}") from None
    options = Options(**chosen)
    if options.evaluates and options.eval_episodes == 0:
        raise UsageError(
            "--eval-every, --keep-best and --stop-at-return need --eval-episodes above 0"
        )
    if getattr(args, "eval_deterministic", False) and not options.evaluates:
        raise UsageError("--eval-deterministic is for periodic evaluations: add --eval-every")
    try:
        Criterion(options.metric, options.minimize)  # before a run folder is made
    except ValueError as error:
        raise UsageError(f"--{error}") from None
    judges = options.keep_best or options.stop_at_return is not None
    if not judges and ("metric" in vars(args) or getattr(args, "minimize", False)):
        raise UsageError("--metric and --minimize are for --keep-best and --stop-at-return")
    if options.tensorboard:
        require("tensorboardX", extra="tensorboard")
    return options


def remember(options: Options, folder: Path) -> None:
    path = folder / runs.OPTIONS
    changed = options.model_dump(exclude_defaults=True)
    if changed or path.exists():
        with atomic_write(path) as file:
            tomli_w.dump(changed, file)
