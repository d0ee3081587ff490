"""Run folders, and the TOML files that describe a run."""

import itertools
import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, get_args

import tomli_w

from pgcore import checkpoint
from pgcore._base.checks import check_seed
from pgcore._base.files import PathLike, atomic_write, claim_folder
from pgcore.checkpoint.format_1 import migrate_settings
from pgcore.config import ALGORITHMS, Config, setting_hint
from pgcore.training.metrics_log import CsvLog, MetricsLog
from pgcore.training.trainer import Trainer

CONFIG = "config.toml"
METRICS = "metrics.csv"
CHECKPOINT = "checkpoint.npz"
BEST = "best.npz"
EVALUATIONS = "evaluations.csv"
OPTIONS = "options.toml"

MAX_TOML_BYTES = 2**22
_FORMAT = 2
# A run's own file from before there was a `format` has all of these, and `preset = false`.
_FORMAT_1_KEYS = {"steps", "hidden", "score_actions", "init_std", "env_kwargs", "async_envs"}
_OPTIONAL_SETTINGS = {
    name
    for cls in ALGORITHMS.values()
    for name, setting in cls.model_fields.items()
    if type(None) in get_args(setting.annotation)
}


def read_toml(path: PathLike) -> dict[str, Any]:
    """A UTF-8 TOML file of at most 4 MiB. Errors name the file and the line."""
    with Path(path).open("rb") as file:
        data = file.read(MAX_TOML_BYTES + 1)
    if len(data) > MAX_TOML_BYTES:
        raise ValueError(f"{path} is over the limit of {MAX_TOML_BYTES >> 20} MiB for a TOML file")
    try:
        text = data.decode("utf-8-sig")
        return tomllib.loads(text)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path} is not UTF-8 text (at line {line}): save it as UTF-8") from None
    except RecursionError:
        raise ValueError(f"{path} is nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        lines = text.split("\n")
        place = re.search(r"at line (\d+)", str(error))
        line = int(place[1]) if place else len(lines)
        message = str(error).replace("at end", f"at line {line}, the end")
        raise ValueError(f"{path} is not valid TOML: {message}: {lines[line - 1]!r:.80}") from None


@dataclass(frozen=True)
class Recipe:
    """What a config file asks for. `settings` is a layer for `presets.resolve_config`."""

    env: str | None = None
    algo: str | None = None
    seed: int | None = None
    preset: bool = True
    init: str | None = None
    """What the run began from. It is only a record: the file may have changed since."""
    format: int | None = None
    """Set in a run's own file."""
    settings: dict[str, Any] = field(default_factory=dict)


def read_config(path: PathLike) -> Recipe:
    """Reads a user's config file, or a run's. The word "none" clears an optional setting."""
    table = read_toml(path)
    own: dict[str, Any] = {}
    kinds = {"env": str, "algo": str, "seed": int, "preset": bool, "init": str, "format": int}
    wanted = {str: "a name in quotes", int: "a whole number", bool: "true or false"}
    for key in kinds.keys() & table.keys():
        own[key] = table.pop(key)
        if type(own[key]) is not kinds[key]:
            raise ValueError(f"{path}: {key} must be {wanted[kinds[key]]}, not {own[key]!r:.80}")
    known = {*kinds, *(name for cls in ALGORITHMS.values() for name in cls.model_fields)}
    for key, value in table.items():
        if key not in known:
            problem = f"there is no setting {key!r}{setting_hint(key, known)}"
            if isinstance(value, dict):
                problem = f"settings go at the top, and [env_kwargs] is the only table, not [{key}]"
            raise ValueError(f"{path}: {problem}")
    check_seed(own.get("seed", 0))
    cleared = {name: None for name in _OPTIONAL_SETTINGS if table.get(name) == "none"}
    version = own.get("format")
    if version not in (None, _FORMAT):
        raise ValueError(f"{path} has format {version}, and this pgcore reads {_FORMAT}")
    if version is None and own.get("preset") is False and table.keys() >= _FORMAT_1_KEYS:
        table, own["format"] = migrate_settings(table), 1
    return Recipe(**own, settings=table | cleared)


def write_config(path: PathLike, env: str, config: Config, seed: int, init: str | None) -> None:
    """Writes every setting, so that `pgcore train --config` repeats the run."""
    settings = {name: value for name, value in config.as_saved().items() if value is not None}
    # An argument that TOML cannot hold, such as None, becomes a comment.
    unfit = [key for key, value in config.env_kwargs.items() if not _fits_toml(value)]
    for key in unfit:
        del settings["env_kwargs"][key]
    top = {"format": _FORMAT, "env": env, "algo": config.algo, "seed": seed, "preset": False}
    if init is not None:
        top["init"] = init
    notes = "".join(f"# {key!r} = {config.env_kwargs[key]!r}\n" for key in unfit)
    with atomic_write(path) as file:
        file.write((tomli_w.dumps(top | settings) + notes).encode())


def _fits_toml(value: Any) -> bool:
    try:
        tomli_w.dumps({"value": value})
    except TypeError:
        return False
    return True


def read_info(path: Path) -> checkpoint.Info:
    """What a saved file says about its run. For a run's best policy, the checkpoint tells."""
    beside = path.with_name(CHECKPOINT)
    return checkpoint.read_info(beside if path.name == BEST and beside.exists() else path)


def saved_file(path: PathLike, best: bool = False) -> Path:
    """The file itself, or a run folder's checkpoint or best policy."""
    path = Path(path)
    if not path.is_dir():
        if best and path.exists():
            raise ValueError(f"the best policy is found by its run folder, and {path} is a file")
        return path
    file = path / (BEST if best else CHECKPOINT)
    if not file.exists():
        reason = "it was trained without --keep-best" if best else "it is not a run folder"
        if not best and (path / METRICS).exists():
            reason = "its run ended before the first save, so start that again in an empty folder"
        raise FileNotFoundError(f"{path} has no {file.name}: {reason}")
    return file


def new_folder(env: str, algo: str, path: PathLike | None = None) -> Path:
    """Claims an empty folder: `path`, or runs/ENV-ALGO-N with the first free N."""
    if path is not None:
        folder = Path(path)
        if not _claim(folder):
            way_on = "empty it"
            if (folder / CHECKPOINT).exists():
                way_on = f"go on with --resume {folder}"
            raise FileExistsError(f"{folder} is not empty: choose another folder, or {way_on}")
        return folder
    stem = re.sub(r"[^\w.-]+", "_", re.split(r"[:/\\]", env)[-1])
    return next(filter(_claim, (Path("runs", f"{stem}-{algo}-{n}") for n in itertools.count(1))))


def _claim(folder: Path) -> bool:
    return claim_folder(folder, METRICS)


class Run:
    """Keeps a trainer's folder: its config, its logs and its checkpoint, always in step.

    Every rank of an MPI job makes one and calls `save`. Rank 0 alone writes.
    """

    def __init__(self, folder: PathLike, trainer: Trainer, env: str, init: str | None) -> None:
        self.folder = Path(folder)
        self.writes = trainer.ranks.rank == 0
        self.trainer = trainer
        self.env = env
        self._init = init
        self._written_config: Config | None = None
        self._logs: list[CsvLog] = []

    def metrics_log(self) -> CsvLog:
        self._logs.append(MetricsLog(self.folder / METRICS, self.trainer))
        return self._logs[-1]

    def evaluations_log(self) -> CsvLog:
        self._logs.append(CsvLog(self.folder / EVALUATIONS, self.trainer))
        return self._logs[-1]

    def save(self) -> None:
        trainer = self.trainer
        if self.writes and self._written_config is None:
            for draft in self.folder.glob(".*.npz.*.tmp"):  # of a save that was killed
                draft.unlink()
        if self.writes and trainer.config is not self._written_config:
            write_config(self.folder / CONFIG, self.env, trainer.config, trainer.seed, self._init)
            self._written_config = trainer.config
        # Rows first: a resume can drop those past the checkpoint, but cannot make up lost ones.
        for log in self._logs:
            log.sync()
        trainer.save(self.folder / CHECKPOINT)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for log in self._logs:
            log.close()
        if self.writes and not (self.folder / CHECKPOINT).exists():
            # Nothing was trained, so the same command can have the folder again.
            for name in (CONFIG, OPTIONS, EVALUATIONS, METRICS):
                (self.folder / name).unlink(missing_ok=True)
