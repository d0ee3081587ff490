"""A run's CSV files, which a resume cuts back to its checkpoint."""

import csv
import io
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter
from pathlib import Path

from pgcore._base.files import PathLike, atomic_write, lock
from pgcore.envs import reports
from pgcore.training.trainer import Trainer

_COUNTS = ("iteration", "steps", "episodes")
_UNTHINNED_ITERATIONS = 4096


def _is_reported(column: str) -> bool:
    return reports.is_reported(column.removeprefix("eval_"))


def _header(columns: Iterable[str]) -> bytes:
    csv.writer(line := io.StringIO(), lineterminator="\n").writerow(columns)
    return line.getvalue().encode()


class CsvLog:
    """A callback that appends a row for each call. Rows past the trainer's are dropped first.

    What episodes report gets a column when it first appears, with `nan` in the rows before.
    """

    def __init__(self, path: PathLike, trainer: Trainer) -> None:
        self._path = Path(path)
        self._file = self._path.open("a+b")
        self._names: Iterable[str] = ()
        self._next_flush = 0.0
        try:
            lock(self._file)
            header = self._cut_after(trainer.iterations).decode("utf-8-sig", "replace")
            self._columns = next(csv.reader([header]))
        except BaseException:
            self._file.close()
            raise

    def _cut_after(self, iteration: int) -> bytes:
        """Drops what was written after the checkpoint, half a row included. Returns the header."""
        self._file.seek(0)
        header = self._file.readline()
        if not header.endswith(b"\n"):
            header = b""
        kept, last = len(header), header
        for number, row in enumerate(self._file, start=2):
            first, comma, _ = row.partition(b",")
            # A row from before the checkpoint is whole, even if an editor has dropped its newline.
            ended = row.endswith(b"\n") or (comma and first.isdigit())
            blank_end = not (row.strip() or self._file.peek().strip())
            if not ended or blank_end or (first.isdigit() and int(first) > iteration):
                break
            if not first.isdigit():
                raise ValueError(f"line {number} of {self._file.name} starts with no iteration")
            kept, last = kept + len(row), row
        self._file.truncate(kept)
        self._file.seek(kept)
        if last and not last.endswith(b"\n"):
            self._file.write(b"\n")
        return header

    def __call__(self, trainer: Trainer, metrics: Mapping[str, float]) -> None:
        self._write(metrics)
        if trainer.seconds >= self._next_flush:
            self._next_flush = trainer.seconds + 1
            self._file.flush()

    def _write(self, row: Mapping[str, float]) -> None:
        if row.keys() != self._names:
            self._fit(row)
        self._file.write(self._template % self._values({**self._missing, **row}))

    def _fit(self, row: Mapping[str, float]) -> None:
        if not self._columns:
            self._columns = [*row]
            self._file.write(_header(row))
        self._missing = {name: math.nan for name in self._columns if name not in row}
        if not all(map(_is_reported, self._missing)):
            raise ValueError(f"{self._file.name} has other columns than this run writes")
        if new := [name for name in row if _is_reported(name) and name not in self._columns]:
            self._widen(new)
        self._names, self._values = set(row), itemgetter(*self._columns)
        self._template = (
            b",".join(b"%d" if c in _COUNTS else b"%.7g" for c in self._columns) + b"\n"
        )

    def _widen(self, new: Sequence[str]) -> None:
        self._file.seek(0)
        self._file.readline()
        with atomic_write(self._path) as wider:
            wider.write(_header([*self._columns, *new]))
            wider.writelines(row.rstrip(b"\r\n") + b",nan" * len(new) + b"\n" for row in self._file)
        self._columns += new
        self._file.close()
        self._file = self._path.open("a+b")
        lock(self._file)

    def sync(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()


class MetricsLog(CsvLog):
    """A row for each iteration at first. Later, rows grow apart as the run grows longer.

    A row has its last iteration's figures, but the means of all episodes since the row before.
    """

    def __init__(self, path: PathLike, trainer: Trainer) -> None:
        super().__init__(path, trainer)
        self._episodes: float = trainer.episodes
        self._ended = self._return_sum = self._length_sum = 0.0
        self._totals: reports.Totals = {}
        self._unwritten: Mapping[str, float] | None = None

    def __call__(self, trainer: Trainer, metrics: Mapping[str, float]) -> None:
        if ended := metrics["episodes"] - self._episodes:
            self._episodes += ended
            self._ended += ended
            self._return_sum += ended * metrics["episode_return"]
            self._length_sum += ended * metrics["episode_length"]
            if trainer.last_totals:
                self._totals = reports.added([self._totals, trainer.last_totals])
        self._unwritten = metrics
        stride = 1 << (trainer.iterations // _UNTHINNED_ITERATIONS).bit_length()
        if trainer.iterations % stride == 0:
            super().__call__(trainer, self._take_row(metrics))

    def _take_row(self, last: Mapping[str, float]) -> Mapping[str, float]:
        row = {**last, **reports.means(self._totals)}
        if self._ended:
            row["episode_return"] = self._return_sum / self._ended
            row["episode_length"] = self._length_sum / self._ended
        self._ended = self._return_sum = self._length_sum = 0.0
        self._totals, self._unwritten = {}, None
        return row

    def sync(self) -> None:
        if self._unwritten is not None:
            self._write(self._take_row(self._unwritten))
        super().sync()
