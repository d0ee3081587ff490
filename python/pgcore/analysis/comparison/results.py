"""The outcome of a comparison, as a table, CSV and a plot."""

import csv
import dataclasses
import io
import itertools
import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from rich import box
from rich.console import Console, ConsoleOptions, RenderResult
from rich.table import Table
from rich.text import Text

from pgcore._base.files import atomic_write
from pgcore.analysis.comparison import statistics
from pgcore.analysis.comparison.curves import COLUMNS, RETURNS, check_recorded, level_at_zero
from pgcore.analysis.comparison.folder import Entry, Folder
from pgcore.analysis.comparison.panels import Curves, Line, require_metric
from pgcore.analysis.comparison.plotting import plot_curves
from pgcore.analysis.comparison.run import Run
from pgcore.analysis.comparison.scoring import MEASURES, Scoring
from pgcore.envs.reports import SUCCESS_RATE, kept

_RETURN = MEASURES["start-value"]


@dataclass(frozen=True)
class Summary:
    """One environment with one config, over the seeds that finished. NaN is a missing value."""

    env: str
    config: str
    seeds: int
    failed: int
    mean: float = math.nan
    mean_low: float = math.nan
    mean_high: float = math.nan
    iqm: float = math.nan
    iqm_low: float = math.nan
    iqm_high: float = math.nan
    target: float | None = None
    reached: int = 0
    steps_to_target: float = math.nan
    """The median, in which a seed that never got there counts as infinitely late."""
    seconds_to_target: float = math.nan
    steps_per_second: float = math.nan
    """Of one run, on its one core."""
    measure: str = _RETURN
    """What the scores, the target and the curves are."""
    metrics: dict[str, tuple[float, float, float, int]] = field(default_factory=dict)
    """The mean, its interval and its number of seeds, of `success_rate` and each `info/<key>`."""


def _summarize(
    env: str, config: str, target: float | None, measure: str, runs: Sequence[Run]
) -> Summary:
    good = [run for run in runs if run.error is None]
    values: dict[str, Any] = {"target": target, "measure": measure}
    if good:
        scores = np.array([run.score for run in good])
        for name, statistic in statistics.STATISTICS.items():
            estimates = statistic(scores), *statistics.interval(scores, name)
            names = name, f"{name}_low", f"{name}_high"
            values |= zip(names, map(float, estimates), strict=True)
        values["steps_per_second"] = sum(r.steps for r in good) / sum(r.seconds for r in good)
        values["metrics"] = {}
        for name in kept(name for run in good for name in run.metrics):
            seeds = np.array([run.metrics[name] for run in good if name in run.metrics])
            estimates = seeds.mean(), *statistics.interval(seeds, "mean")
            values["metrics"][name] = (*map(float, estimates), len(seeds))
    if good and target is not None:
        values["reached"] = sum(run.steps_to_target is not None for run in good)
        for name in ("steps_to_target", "seconds_to_target"):
            values[name] = float(np.median([getattr(run, name) or math.inf for run in good]))
    return Summary(env, config, len(good), len(runs) - len(good), **values)


def _cell(value: Any) -> Any:
    if isinstance(value, str):  # a spreadsheet would run these as formulas
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    if isinstance(value, float):
        return None if math.isnan(value) else int(value) if value.is_integer() else value
    return value


def _write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    with atomic_write(path) as file:
        text = io.TextIOWrapper(file, encoding="utf-8", newline="", write_through=True)
        csv.writer(text).writerows(map(_cell, row) for row in itertools.chain([header], rows))
        text.detach()


def _write_items(
    path: Path, cls: Any, items: Sequence[Any], metrics: Sequence[str], endings: Sequence[str]
) -> None:
    """A column for each plain field, then one for each of the metrics with each ending."""
    plain = [f.name for f in dataclasses.fields(cls) if f.default_factory is dataclasses.MISSING]
    missing = [math.nan] * len(endings)
    rows = (
        [getattr(item, name) for name in plain]
        + [cell for name in metrics for cell in np.ravel(item.metrics.get(name, missing)).tolist()]
        for item in items
    )
    _write_csv(path, [*plain, *(name + ending for name in metrics for ending in endings)], rows)


def _short(number: float) -> str:
    if not math.isfinite(number):
        return "-"
    rounded = float(f"{number:.3g}")
    size, suffix = next(unit for unit in _UNITS if rounded >= unit[0] or unit[0] == 1)
    return f"{rounded / size:.3g}{suffix}"


_UNITS = ((1e9, "G"), (1e6, "M"), (1e3, "k"), (1, ""))


def _estimate(value: float, low: float, high: float, all_equal: bool = False) -> str:
    if math.isnan(value):
        return "-"
    decimals = sum(abs(value) < size for size in (100, 10, 1, 0.1))  # three digits, or so
    if math.isnan(low):
        return f"{value:.{decimals}f}" + " [all equal]" * all_equal
    while decimals < 9 and f"{low:.{decimals}f}" == f"{high:.{decimals}f}":
        decimals += 1  # rounding must not pass an interval off as a point
    interval = f" [{low:.{decimals}f}, {high:.{decimals}f}]"
    return f"{value:.{decimals}f}{interval}"


def _new_table(title: str) -> Table:
    table = Table(
        title=Text(title, "bold"),
        title_justify="left",
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        collapse_padding=True,
    )
    table.add_column("config", overflow="fold")
    return table


def _metrics_table(rows: Sequence[Summary]) -> Table:
    table = _new_table(f"{rows[0].env}, as its episodes report")
    table.add_column("metric", overflow="fold")
    for header in ("seeds", "mean [95%]"):
        table.add_column(Text(header), justify="right", overflow="fold")
    for name in kept(name for row in rows for name in row.metrics):
        for row in (row for row in rows if name in row.metrics):
            mean, low, high, seeds = row.metrics[name]
            table.add_row(*map(Text, (row.config, name, str(seeds), _estimate(mean, low, high))))
    return table


def _table(rows: Sequence[Summary]) -> Table:
    target = rows[0].target
    measure = "" if rows[0].measure == _RETURN else f", {rows[0].measure}"
    title = rows[0].env + measure + ("" if target is None else f" (target {target:g})")
    table = _new_table(title)
    to_target = () if target is None else ("reached", "steps to\ntarget", "secs to\ntarget")
    for header in ("seeds", "mean\n[95%]", "IQM\n[95%]", *to_target, "steps/s"):
        table.add_column(Text(header), justify="right", overflow="fold")
    for row in rows:
        cells = [
            row.config,
            f"{row.seeds}" + (f" ({row.failed} failed)" if row.failed else ""),
            _estimate(row.mean, row.mean_low, row.mean_high, all_equal=row.seeds > 1),
            _estimate(row.iqm, row.iqm_low, row.iqm_high),
        ]
        if to_target:
            cells += [str(row.reached), _short(row.steps_to_target), _short(row.seconds_to_target)]
        table.add_row(*map(Text, [*cells, _short(row.steps_per_second)]))
    return table


def _with_failures(runs: list[Run]) -> list[Run]:
    """Where some run has a success rate, one that never told of a success has a rate of 0."""
    tasks = {run.env for run in runs if SUCCESS_RATE in run.metrics}
    return [
        dataclasses.replace(
            run,
            metrics={SUCCESS_RATE: 0.0} | run.metrics,
            metric_curves={SUCCESS_RATE: level_at_zero(run.curve)} | run.metric_curves,
        )
        if run.env in tasks and run.error is None
        else run
        for run in runs
    ]


class Comparison:
    """What `compare` returns. Printing it shows the table."""

    def __init__(
        self,
        runs: Iterable[Run],
        targets: dict[str, float | None],
        cases: Sequence[Entry] = (),
        panels: str | None = None,
    ) -> None:
        self.runs = _with_failures(list(runs))
        self._targets = targets
        self._cases = cases
        self._panels = panels

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """The runs that have finished in a comparison's folder."""
        folder = Folder(Path(path))
        manifest = folder.manifest()
        cases, seeds = manifest["cases"], manifest["seeds"]
        runs = (folder.load(index, seed) for index in range(len(cases)) for seed in seeds)
        targets = {case["env"]: case["settings"]["target"] for case in cases}
        return cls(filter(None, runs), targets, cases)

    @property
    def failures(self) -> list[Run]:
        return [run for run in self.runs if run.error is not None]

    def _groups(self) -> dict[tuple[str, str], list[Run]]:
        groups: dict[tuple[str, str], list[Run]] = {}
        for run in self.runs:
            groups.setdefault((run.env, run.config), []).append(run)
        return groups

    @cached_property
    def summary(self) -> list[Summary]:
        """A row for each environment and config."""
        lines = self.curves
        return [
            _summarize(env, config, self._targets[env], lines[env, config].measure, runs)
            for (env, config), runs in self._groups().items()
        ]

    @property
    def curves(self) -> Curves:
        """Each seed's learning curve, by environment and config."""
        lines = {}
        for case in self._cases:
            applied = {k: v for k, v in case["settings"].items() if k not in case["passed_over"]}
            measure = Scoring(**case["scoring"]).measure
            lines[case["env"], case["config"]] = Line([], applied, measure)
        for run in self.runs:
            lines.setdefault((run.env, run.config), Line([], {}, _RETURN)).append(run.curve)
        return lines

    def curves_of(self, y: str | None) -> Curves:
        """The same of `success_rate` or an `info/<key>`, where a run has that."""
        check_recorded(y)
        if y is None or y in RETURNS:
            return self.curves
        lines = {key: Line([], line.settings, y) for key, line in self.curves.items()}
        for run in self.runs:
            if y in run.metric_curves:
                lines[run.env, run.config].append(run.metric_curves[y])
        return lines

    def plot(
        self,
        path: str | os.PathLike[str] | None = None,
        x: str = "steps",
        statistic: str = "mean",
        panels: str | None = None,
        y: str | None = None,
    ) -> Any:
        """The learning curves, against "steps" or "seconds", as a matplotlib Figure.

        `panels` names a setting that varies, each of whose values gets a panel of its own. `y` is
        `success_rate` or an `info/<key>`, to draw in place of the return.
        """
        curves = self.curves_of(y)
        require_metric(y, {name for run in self.runs for name in run.metric_curves})
        return plot_curves(curves, path, x, statistic, panels or self._panels)

    def write_csv(self, folder: str | os.PathLike[str]) -> None:
        """Writes summary.csv, runs.csv and curves.csv, and info_curves.csv if episodes report."""
        path = Path(folder)
        path.mkdir(parents=True, exist_ok=True)
        names = kept(name for run in self.runs for name in run.metrics)
        _write_items(path / "runs.csv", Run, self.runs, names, [""])
        _write_items(
            path / "summary.csv", Summary, self.summary, names, ["", "_low", "_high", "_seeds"]
        )
        points = ((r.env, r.config, r.seed, *p) for r in self.runs for p in r.curve.tolist())
        _write_csv(path / "curves.csv", ("env", "config", "seed", *COLUMNS), points)
        reported = [
            (run.env, run.config, run.seed, name, *point)
            for run in self.runs
            for name, curve in run.metric_curves.items()
            for point in curve.tolist()
        ]
        if reported:
            header = "env", "config", "seed", "metric", *COLUMNS[:-1], "value"
            _write_csv(path / "info_curves.csv", header, reported)

    def _failure_lines(self) -> Iterator[Text]:
        for (env, config), runs in self._groups().items():
            if bad := [run for run in runs if run.error is not None]:
                seeds = ", ".join(str(run.seed) for run in bad)
                yield Text(f"{config} on {env} failed with seeds {seeds}", "red")
                for error, count in Counter(run.error for run in bad).most_common(3):
                    yield Text(f"  {count} x {error}")
        if self.failures:
            yield Text(
                "Train a failed seed by itself to look into it. Repeating a comparison in its "
                "folder tries only the failed runs again."
            )

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for _, group in itertools.groupby(self.summary, lambda row: row.env):
            rows = list(group)
            table = _table(rows)
            if (
                console.measure(table, options=options.update_width(10_000)).maximum
                <= options.max_width
            ):
                yield table
                yield from [_metrics_table(rows)] * any(row.metrics for row in rows)
                continue
            # Long labels would be folded beyond reading, so they go in a key below the table.
            numbered = [dataclasses.replace(r, config=str(n)) for n, r in enumerate(rows, 1)]
            yield _table(numbered)
            yield from [_metrics_table(numbered)] * any(row.metrics for row in rows)
            yield from (Text(f"{n:>3}  {row.config}") for n, row in enumerate(rows, 1))
            yield Text()
        yield from self._failure_lines()

    def __repr__(self) -> str:
        text = io.StringIO()
        Console(file=text, width=200, color_system=None, force_jupyter=False).print(self)
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines()).rstrip()
