"""A comparison on disk: its settings, and a small file for each finished run."""

import dataclasses
import itertools
import json
import os
import sys
import warnings
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from pgcore._base.files import atomic_write, claim_folder, lock
from pgcore.analysis.comparison import fingerprint
from pgcore.analysis.comparison.curves import COLUMNS
from pgcore.analysis.comparison.run import Run
from pgcore.analysis.comparison.scoring import Scoring
from pgcore.analysis.comparison.study import Case
from pgcore.config import ALGORITHMS
from pgcore.env_ids import is_stock
from pgcore.envs import NATIVE_ENVS

MANIFEST = "comparison.json"
_LOCK = ".lock"
_FORMAT = 2

Entry = dict[str, Any]
"""A case, as the manifest holds it."""

_locks: weakref.WeakSet[BinaryIO] = weakref.WeakSet()


def _drop_locks() -> None:
    """A forked worker would share the lock, and may outlive the comparison."""
    for file in _locks:
        file.close()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_drop_locks)


def _write(path: Path, content: Any) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps(content, default=fingerprint.plain).encode())


def _curve(rows: Any) -> Any:
    return np.array(rows, np.float64).reshape(-1, len(COLUMNS))


def describe(case: Case) -> Entry:
    """All that a table or a plot needs to know of a case."""
    settings = {
        "id": case.env if isinstance(case.env, str) else None,
        "algo": case.config.algo,
        **dict(case.config),
        "target": case.target,
        "eval_episodes": case.eval_episodes,
        "eval_deterministic": case.eval_deterministic,
    }
    return {
        "env": case.env_name,
        "config": case.label,
        "settings": json.loads(json.dumps(settings, default=fingerprint.plain)),
        "passed_over": sorted(case.passed_over),
        "scoring": dataclasses.asdict(case.scoring),
    }


def _entries(cases: Sequence[Case]) -> list[Entry]:
    behaviours: dict[tuple[str, str], list[float] | None] = {}
    entries = []
    for case in cases:
        key = case.env_name, fingerprint.digest(case)
        if key not in behaviours:
            behaviours[key] = fingerprint.behaviour(case)
        replaced = isinstance(case.env, str) and case.env in NATIVE_ENVS and not is_stock(case.env)
        marks = {"replaced": replaced, "digest": key[1], "behaviour": behaviours[key]}
        entries.append(describe(case) | marks)
    return entries


def _upgrade(entries: list[Entry]) -> None:
    """Format 1 scored each config's return under its own limit, and probed only the first."""
    probed = set()
    for entry in entries:
        scoring = Scoring(max_episode_steps=entry["settings"]["max_episode_steps"])
        entry |= {"passed_over": [], "scoring": dataclasses.asdict(scoring)}
        entry |= {"replaced": False, "digest": None}
        if entry["env"] in probed:
            entry["behaviour"] = None
        probed.add(entry["env"])


def _difference(old: list[Entry], new: list[Entry]) -> str | None:
    names = [[f"{case['config']} on {case['env']}" for case in cases] for cases in (old, new)]
    if names[0] != names[1]:
        return f"it compares {'; '.join(names[0])}"
    for name, before, now in zip(names[0], old, new, strict=True):
        fields = ALGORITHMS[now["settings"]["algo"]].model_fields
        for key, value in now["settings"].items():
            # A setting that is newer than the folder had its default there.
            was = before["settings"].get(key, fields[key].default if key in fields else None)
            was = list(was) if isinstance(was, tuple) else was
            if was != value and key not in (*now["passed_over"], "async_envs"):  # only a speed
                return f"for {name}, {key} was {was} and is now {value}"
        if before["replaced"] != now["replaced"]:
            return f"{now['env']} was registered differently"
        if before["digest"] not in (None, now["digest"]):
            return f"for {name}, an object in env_kwargs, a function or the task's numbers changed"
        sums = zip(before["behaviour"] or (), now["behaviour"] or (), strict=False)
        if not all(np.isclose(*pair, rtol=1e-4) for pair in sums):
            return f"for {name}, the environment behaved differently"
    return None


class Folder:
    """With no `path`, `claim` takes runs/compare-N with the first free N."""

    def __init__(self, path: Path | None = None) -> None:
        self.named = path is not None
        self.path = path or Path("runs")

    def manifest(self) -> dict[str, Any]:
        path = self.path / MANIFEST
        try:
            manifest: dict[str, Any] = json.loads(path.read_bytes())
            if manifest["format"] == 1:
                _upgrade(manifest["cases"])
            elif manifest["format"] != _FORMAT:
                raise ValueError(f"its format is {manifest['format']}, not {_FORMAT}")
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is not a readable comparison: {error}") from error
        return manifest

    @contextmanager
    def claim(self, cases: Sequence[Case], seeds: Sequence[int]) -> Iterator[list[int]]:
        """Starts a comparison here, or checks that the one here is the same but for its seeds.

        Gives all the folder's seeds, and keeps other comparisons out until the block ends.
        """
        entries = _entries(cases)
        with self._open_lock() as file:
            _locks.add(file)
            try:
                lock(file)
            except OSError:
                raise OSError(
                    f"another comparison is still running in {self.path}: wait for it to end, or "
                    "use another folder"
                ) from None
            seeds = list(seeds)
            if (self.path / MANIFEST).exists():
                manifest = self.manifest()
                self._go_on(manifest["cases"], entries)
                seeds = list(dict.fromkeys([*manifest["seeds"], *seeds]))
            _write(self.path / MANIFEST, {"format": _FORMAT, "seeds": seeds, "cases": entries})
            (self.path / "runs").mkdir(exist_ok=True)
            yield seeds

    def _open_lock(self) -> BinaryIO:
        if not self.named:
            numbered = (self.path / f"compare-{n}" for n in itertools.count(1))
            self.path = next(path for path in numbered if claim_folder(path, _LOCK))
            self.named = True
        self.path.mkdir(parents=True, exist_ok=True)
        names = [path.name for path in self.path.iterdir() if not path.name.startswith(".")]
        if names and MANIFEST not in names:
            raise ValueError(
                f"{self.path} is not empty and holds no comparison. Use another folder"
            )
        return (self.path / _LOCK).open("ab", buffering=0)

    def _go_on(self, old: list[Entry], new: list[Entry]) -> None:
        if difference := _difference(old, new):
            raise ValueError(
                f"{self.path} was made with other settings: {difference}. Use another folder"
            )
        stale = [
            path
            for index, (before, now) in enumerate(zip(old, new, strict=True))
            if before["scoring"] != now["scoring"]
            for path in (self.path / "runs").glob(f"{index}-seed-*.json")
        ]
        for path in stale:
            path.replace(path.with_suffix(".superseded"))
        if stale:
            warnings.warn(
                f"{len(stale)} runs in {self.path} were scored by another objective or time limit. "
                "They are now runs/*.superseded, and the seeds asked for are trained again",
                stacklevel=2,
            )

    def _run_path(self, case_index: int, seed: int) -> Path:
        return self.path / "runs" / f"{case_index:d}-seed-{seed:d}.json"

    def save(self, case_index: int, run: Run) -> None:
        _write(self._run_path(case_index, run.seed), dataclasses.asdict(run))

    def load(self, case_index: int, seed: int) -> Run | None:
        """The run, or None if it is missing or damaged, and so has to be made again."""
        try:
            fields = json.loads(self._run_path(case_index, seed).read_bytes())
            others = {name: _curve(rows) for name, rows in fields.get("metric_curves", {}).items()}
            return Run(**fields | {"curve": _curve(fields["curve"]), "metric_curves": others})
        except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            return None
