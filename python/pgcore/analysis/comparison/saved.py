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
from pgcore.envs.reports import SUCCESS_RATE, is_reported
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


def _columns(path: Path) -> list[str]:
    with path.open(encoding="utf-8-sig") as file:
        return next(csv.reader([file.readline()]))


def _read_curve(folder: Path, scoring: Scoring, metric: str | None) -> Values:
    """Empty if the run lacks the metric. But a success rate is 0 until the first success."""
    path, per_step = folder / runs.METRICS, None if metric else scoring.per_step
    names = [*COLUMNS, "reward_rate" if per_step else "episodes"]
    rows = list(_rows(path, [*names, metric] if metric in _columns(path) and metric else names))
    recorder = CurveRecorder(max((row["steps"] for row in rows), default=1), None, per_step, metric)
    for row in rows:
        if metric is None or math.isfinite(row.get(metric, math.nan)):
            recorder(None, row)
        elif metric == SUCCESS_RATE:
            recorder(None, row | {metric: 0})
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
    reporting = set()
    for folder in folders:
        recipe = runs.read_config(folder / runs.CONFIG)
        if y is None or y in _columns(folder / runs.METRICS):
            reporting.add(recipe.env or "")
        settings = {"algo": recipe.algo or "run", **recipe.settings}
        groups = by_env.setdefault(recipe.env or "", [])
        seeds = next((seeds for other, seeds in groups if other == settings), None)
        if seeds is None:
            groups.append((settings, seeds := {}))
        curve = _read_curve(folder, _scoring(settings), y)
        if recipe.seed in seeds:  # counting it as a sample would narrow the band
            warnings.warn(f"{folder} repeats another run's seed, and is left out", stacklevel=2)
        else:
            seeds[recipe.seed] = curve
    for env, groups in ((env, groups) for env, groups in by_env.items() if env in reporting):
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
    known = known.union(*(_columns(folder / runs.METRICS) for folder in trainings))
    require_metric(y, known)
    return curves
