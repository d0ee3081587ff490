"""Learning curves read back from run folders and comparison folders."""

import csv
import math
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pgcore.analysis.comparison.curves import COLUMNS, RETURNS, CurveRecorder
from pgcore.analysis.comparison.folder import MANIFEST
from pgcore.analysis.comparison.panels import Curves, Line, require_metric
from pgcore.analysis.comparison.results import Comparison
from pgcore.analysis.comparison.scoring import Scoring
from pgcore.analysis.comparison.statistics import Values
from pgcore.analysis.comparison.study import label_differences
from pgcore.envs.reports import is_reported
from pgcore.sampling.evaluation import reported_objective
from pgcore.training import runs


def _rows(path: Path, names: Iterable[str]) -> Iterator[dict[str, float]]:
    with path.open(encoding="utf-8-sig") as file:
        # A run that is still going, or was killed, may end in half a row.
        reader = csv.DictReader(line for line in file if line.endswith("\n"))
        try:
            for row in reader:
                yield {name: float(row[name] or "nan") for name in names}
        except KeyError as error:
            raise ValueError(f"{path} has no column {error}") from None
        except (ValueError, csv.Error) as error:
            raise ValueError(f"{path} is damaged at line {reader.line_num}: {error}") from None


def _read_run(folder: Path, scoring: Scoring) -> Values:
    path = folder / runs.METRICS
    names = [*COLUMNS, "reward_rate" if scoring.per_step else "episodes"]
    total_steps = max((row["steps"] for row in _rows(path, names)), default=1)
    recorder = CurveRecorder(total_steps, per_step=scoring.per_step)
    for row in _rows(path, names):
        recorder(None, row)
    return recorder.curve


def _columns(path: Path) -> list[str]:
    with path.open(encoding="utf-8-sig") as file:
        return next(csv.reader([file.readline()]))


def _read_metric(folder: Path, metric: str) -> Values:
    """Empty if the run has not recorded it."""
    path = folder / runs.METRICS
    rows = _rows(path, ["steps", "seconds", "episodes", metric]) if metric in _columns(path) else ()
    given = [row for row in rows if math.isfinite(row[metric])]
    recorder = CurveRecorder(given[-1]["steps"] if given else 1, metric=metric)
    for row in given:
        recorder(None, row)
    return recorder.curve


def _scoring(settings: dict[str, Any]) -> Scoring:
    """Only a run that learns its reward rate has recorded it."""
    recorded: Any = settings if settings.get("reward_rate_lr", True) else {}
    return Scoring(**reported_objective(recorded))


def _find(paths: Iterable[Path]) -> list[Path]:
    found: dict[Path, Path] = {}
    for path in paths:
        if not path.is_dir():
            raise FileNotFoundError(f"{path} is not a folder")
        inside = sorted(f.parent for name in (MANIFEST, runs.METRICS) for f in path.rglob(name))
        if not inside:
            raise ValueError(f"{path} holds no run and no comparison")
        found |= {folder.resolve(): folder for folder in inside}
    return list(found.values())


def _training_curves(folders: Iterable[Path], y: str | None) -> Iterator[tuple[str, str, Line]]:
    """Runs that differ only in their seed share a line."""
    by_env: dict[str, list[tuple[dict[str, Any], dict[int | None, Values]]]] = {}
    for folder in folders:
        recipe = runs.read_config(folder / runs.CONFIG)
        settings = {"algo": recipe.algo or "run", **recipe.settings}
        groups = by_env.setdefault(recipe.env or "", [])
        seeds = next((seeds for other, seeds in groups if other == settings), None)
        if seeds is None:
            groups.append((settings, seeds := {}))
        curve = _read_metric(folder, y) if y else _read_run(folder, _scoring(settings))
        if recipe.seed in seeds:  # counting it as a sample would narrow the band
            warnings.warn(f"{folder} repeats another run's seed, and is left out", stacklevel=2)
        else:
            seeds[recipe.seed] = curve
    for env, groups in by_env.items():
        labels = label_differences([settings for settings, _ in groups])
        for label, (settings, seeds) in zip(labels, groups, strict=True):
            yield env, label, Line(seeds.values(), settings, y or _scoring(settings).measure)


def read_curves(paths: Iterable[Path], y: str | None = None) -> Curves:
    """The curves of every run and comparison in or under `paths`: of the return, or of `y`."""
    y = None if y in RETURNS else y
    folders = _find(paths)
    comparisons = {f: Comparison.load(f) for f in folders if (f / MANIFEST).exists()}
    trainings = [folder for folder in folders if folder not in comparisons]
    lines = [
        (env, label, seeds, str(folder))
        for folder, comparison in comparisons.items()
        if y is None or is_reported(y)
        for (env, label), seeds in comparison.curves_of(y).items()
    ]
    lines += [(*line, "runs") for line in _training_curves(trainings, y)]
    uses = Counter(line[:2] for line in lines)
    curves = {
        (env, label if uses[env, label] == 1 else f"{label} ({origin})"): seeds
        for env, label, seeds, origin in lines
    }
    known = {name for own in comparisons.values() for r in own.runs for name in r.metric_curves}
    require_metric(curves, y, known.union(*(_columns(f / runs.METRICS) for f in trainings)))
    return curves
