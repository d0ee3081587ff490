"""What a file says about its run, and how much of that may be acted on."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium

from pgcore._base.files import PathLike
from pgcore.checkpoint.archive import Archive, CheckpointError, blaming
from pgcore.checkpoint.header import TrainerRecord
from pgcore.config import FUNCTIONS, Config
from pgcore.env_ids import BUILT_IN, MUJOCO, is_stock, names_code
from pgcore.presets import config_class

ARRAY_SETTINGS = ("init_probs", "init_mean", "init_weights", "action_scale")
MAX_KWARG_BYTES = 2**16
MAX_PYTHON_ENVS = 4096
_WORD = re.compile(r"[\w -]*")  # with no dot, colon or slash, it is no path and no import


@dataclass(frozen=True)
class Info:
    """A summary of a file. A policy's file has only a seed."""

    path: str
    seed: int
    steps: int = 0
    config: Config | None = None
    env_name: str | None = None
    env_id: str | None = None
    """The environment's id, if it is safe to open by name."""
    withheld_kwargs: tuple[str, ...] = ()
    """The env_kwargs that `config` leaves out, because they could not be saved or trusted."""
    functions: Mapping[str, str] = field(default_factory=dict)
    """The names of the user's own functions, which `config` leaves out too."""

    def environment(
        self, env: Any = None, env_kwargs: Mapping[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """The run's environment and its arguments. What the caller gives overrides the file."""
        if env is None and self.env_id is None:
            origin = f"was trained on {self.env_name!r}" if self.env_name else "holds only a policy"
            raise CheckpointError(
                f"{self.path} {origin}, and loading runs no code that a file names: give the "
                "environment again, with env= or --env"
            )
        chosen = self.env_id if env is None else env
        assert chosen is not None
        given = dict(env_kwargs or {})
        if self.config is None or not (isinstance(chosen, str | os.PathLike) or callable(chosen)):
            return chosen, given  # an object has had its arguments already
        if missing := [name for name in self.withheld_kwargs if name not in given]:
            raise CheckpointError(
                f"{self.path} was trained with the env_kwargs {missing}, which are objects or "
                "could name code or files: give them again, with env_kwargs="
            )
        return chosen, self.config.env_kwargs | given


def survives_json(value: Any) -> bool:
    """False for a tuple too, which would come back as a list that no longer equals it."""
    try:
        text = json.dumps(value)
        return len(text) <= MAX_KWARG_BYTES and bool(json.loads(text) == value)
    except (TypeError, ValueError):
        return False


def _harmless(value: Any) -> bool:
    if isinstance(value, dict):
        return _harmless([*value, *value.values()])
    if isinstance(value, list):
        return all(map(_harmless, value))
    return not isinstance(value, str) or bool(_WORD.fullmatch(value))


def _safe_id(record: TrainerRecord, config: Config) -> str | None:
    env_id = record.env.id
    if env_id is None or names_code(env_id):
        return None
    if record.env.stock not in (None, is_stock(env_id)):
        return None  # the id means another environment here than it did there
    if record.env.native:
        return env_id if env_id in BUILT_IN or env_id in MUJOCO else None
    known = env_id in gymnasium.registry
    return env_id if known and getattr(config, "num_envs", 1) <= MAX_PYTHON_ENVS else None


def summarize(archive: Archive) -> Info:
    record = archive.header.trainer
    if record is None:
        return Info(archive.name, archive.header.policy.seed)
    with blaming(archive.name):
        kwargs = {key: value for key, value in record.env.kwargs.items() if _harmless({key: value})}
        long = {name: archive.arrays.get(f"settings/{name}") for name in ARRAY_SETTINGS}
        settings = record.settings | {
            name: None if array is None else array.tolist() for name, array in long.items()
        }
        if named := settings.keys() & FUNCTIONS:
            raise ValueError(f"its settings name code, as {named.pop()}")
        config = config_class(record.algo)(**settings, env_kwargs=kwargs)
        config = config.suggesting(settings)
    return Info(
        path=archive.name,
        seed=record.seed,
        steps=record.progress.steps,
        config=config,
        env_name=record.env.name,
        env_id=_safe_id(record, config),
        functions={str(name): label for name, label in record.functions.items()},
        withheld_kwargs=(*record.env.unsaved_kwargs, *sorted(record.env.kwargs.keys() - kwargs)),
    )


def read_info(path: PathLike) -> Info:
    """Checks the file's checksums and header, and opens no environment."""
    return summarize(Archive.load(path))
