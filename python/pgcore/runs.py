"""Run folders, and the TOML files that describe a run."""

import itertools
import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import Any, Self, get_args

import tomli_w

from pgcore import checkpoint
from pgcore._checks import check_seed, did_you_mean
from pgcore._files import PathLike, atomic_write, claim_folder, lock
from pgcore.config import ALGORITHMS, Config
from pgcore.envs import LIBRARY_SUFFIXES
from pgcore.trainer import Trainer

CONFIG = "config.toml"
METRICS = "metrics.csv"
CHECKPOINT = "checkpoint.npz"
BEST = "best.npz"
EVALUATIONS = "evaluations.csv"
OPTIONS = "options.toml"

MAX_TOML_BYTES = 2**22
_COUNTS = ("iteration", "steps", "episodes")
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
    """What a config file asks for. `settings` is a layer for `presets.make_config`."""

    env: str | None = None
    algo: str | None = None
    seed: int | None = None
    preset: bool = True
    settings: dict[str, Any] = field(default_factory=dict)


def read_config(path: PathLike) -> Recipe:
    """Reads a user's config file, or a run's. The word "none" clears an optional setting."""
    table = read_toml(path)
    own = {}
    kinds = {"env": str, "algo": str, "seed": int, "preset": bool}
    wanted = {str: "a name in quotes", int: "a whole number", bool: "true or false"}
    for key in kinds.keys() & table.keys():
        own[key] = table.pop(key)
        if type(own[key]) is not kinds[key]:
            raise ValueError(f"{path}: {key} must be {wanted[kinds[key]]}, not {own[key]!r:.80}")
    known = {*kinds, *(name for cls in ALGORITHMS.values() for name in cls.model_fields)}
    for key, value in table.items():
        if key not in known:
            problem = f"there is no setting {key!r}{did_you_mean(key, known)}"
            if isinstance(value, dict):
                problem = f"settings go at the top, and [env_kwargs] is the only table, not [{key}]"
            raise ValueError(f"{path}: {problem}")
    check_seed(own.get("seed", 0))
    cleared = {name: None for name in _OPTIONAL_SETTINGS if table.get(name) == "none"}
    return Recipe(**own, settings=table | cleared)


def write_config(path: PathLike, env: str, config: Config, seed: int) -> None:
    """Writes every setting, so that `pgcore train --config` repeats the run."""
    settings = config.model_dump(exclude_none=True)
    # An argument that TOML cannot hold, such as None, becomes a comment.
    unfit = [key for key, value in config.env_kwargs.items() if not _fits_toml(value)]
    for key in unfit:
        del settings["env_kwargs"][key]
    top = {"env": env, "algo": config.algo, "seed": seed, "preset": False}
    notes = "".join(f"# {key!r} = {config.env_kwargs[key]!r}\n" for key in unfit)
    with atomic_write(path) as file:
        file.write((tomli_w.dumps(top | settings) + notes).encode())


def _fits_toml(value: Any) -> bool:
    try:
        tomli_w.dumps({"value": value})
    except TypeError:
        return False
    return True


def names_code(env: str) -> bool:
    """Whether opening `env` imports a module or loads a library, which no file may ask for."""
    return ":" in env or env.endswith(LIBRARY_SUFFIXES)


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
        raise FileNotFoundError(f"{path} has no {file.name}: {reason}")
    return file


class MetricsLog:
    """A callback that appends a CSV row for each call. Rows past `iteration` are dropped first."""

    def __init__(self, path: PathLike, iteration: int = 0) -> None:
        self._file = Path(path).open("a+b")  # noqa: SIM115
        self._template = b""
        self._next_flush = 0.0
        try:
            lock(self._file)
            self._header = self._cut_after(iteration)
        except BaseException:
            self._file.close()
            raise

    def _cut_after(self, iteration: int) -> bytes:
        """Drops what was written after the checkpoint, half a row included. Returns the header."""
        self._file.seek(0)
        header = self._file.readline()
        if not header.endswith(b"\n"):
            header = b""
        kept = len(header)
        for number, row in enumerate(self._file, start=2):
            first = row.partition(b",")[0]
            if not row.endswith(b"\n") or (first.isdigit() and int(first) > iteration):
                break
            if not first.isdigit():
                raise ValueError(f"line {number} of {self._file.name} starts with no iteration")
            kept += len(row)
        self._file.truncate(kept)
        self._file.seek(kept)
        return header

    def __call__(self, trainer: Trainer, metrics: Mapping[str, float]) -> None:
        if not self._template:
            self._start(metrics)
        self._file.write(self._template % self._values(metrics))
        if trainer.seconds >= self._next_flush:
            self._next_flush = trainer.seconds + 1
            self._file.flush()

    def _start(self, metrics: Mapping[str, float]) -> None:
        columns = (
            self._header.decode("utf-8-sig").strip().split(",") if self._header else [*metrics]
        )
        if not set(columns) <= metrics.keys():
            raise ValueError(f"{self._file.name} has other columns than this run writes")
        if not self._header:
            self._file.write(",".join(columns).encode() + b"\n")
        self._values = itemgetter(*columns)
        self._template = b",".join(b"%d" if c in _COUNTS else b"%.7g" for c in columns) + b"\n"

    def sync(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()


def new_folder(env: str, algo: str, path: PathLike | None = None) -> Path:
    """Claims an empty folder: `path`, or runs/ENV-ALGO-N with the first free N."""
    if path is not None:
        folder = Path(path)
        if not _claim(folder):
            raise FileExistsError(
                f"{folder} is not empty: choose another folder, or go on with --resume {folder}"
            )
        return folder
    stem = re.sub(r"[^\w.-]+", "_", re.split(r"[:/\\]", env)[-1])
    return next(filter(_claim, (Path("runs", f"{stem}-{algo}-{n}") for n in itertools.count(1))))


def _claim(folder: Path) -> bool:
    return claim_folder(folder, METRICS)


class Run:
    """Keeps a trainer's folder: its config, its logs and its checkpoint, always in step.

    Every rank of an MPI job makes one and calls `save`. Rank 0 alone writes.
    """

    def __init__(self, folder: PathLike, trainer: Trainer, env: str) -> None:
        self.folder = Path(folder)
        self.writes = trainer.ranks.rank == 0
        self.trainer = trainer
        self.env = env
        self._written_config: Config | None = None
        self._logs: list[MetricsLog] = []

    def log(self, name: str = METRICS) -> MetricsLog:
        """Opens a CSV file of the run, cut back to where the trainer stands."""
        self._logs.append(MetricsLog(self.folder / name, self.trainer.iterations))
        return self._logs[-1]

    def save(self) -> None:
        trainer = self.trainer
        if self.writes and self._written_config is None:
            for draft in self.folder.glob(".*.npz.*.tmp"):  # of a save that was killed
                draft.unlink()
        if self.writes and trainer.config is not self._written_config:
            write_config(self.folder / CONFIG, self.env, trainer.config, trainer.seed)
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
