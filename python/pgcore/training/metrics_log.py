"""A run's CSV files, which a resume cuts back to its checkpoint."""

import os
from collections.abc import Mapping
from operator import itemgetter
from pathlib import Path

from pgcore._base.files import PathLike, lock
from pgcore.training.trainer import Trainer

_COUNTS = ("iteration", "steps", "episodes")
_UNTHINNED_ITERATIONS = 4096


class CsvLog:
    """A callback that appends a row for each call. Rows past the trainer's are dropped first."""

    def __init__(self, path: PathLike, trainer: Trainer) -> None:
        self._file = Path(path).open("a+b")  # noqa: SIM115
        self._template = b""
        self._next_flush = 0.0
        try:
            lock(self._file)
            self._header = self._cut_after(trainer.iterations)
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
        self._write(metrics)
        if trainer.seconds >= self._next_flush:
            self._next_flush = trainer.seconds + 1
            self._file.flush()

    def _write(self, row: Mapping[str, float]) -> None:
        if not self._template:
            self._start(row)
        self._file.write(self._template % self._values(row))

    def _start(self, row: Mapping[str, float]) -> None:
        columns = self._header.decode("utf-8-sig").strip().split(",") if self._header else [*row]
        if not set(columns) <= row.keys():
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


class MetricsLog(CsvLog):
    """A row for each iteration at first. Later, rows grow apart as the run grows longer.

    A row has its last iteration's figures, but the means of all episodes since the row before.
    """

    def __init__(self, path: PathLike, trainer: Trainer) -> None:
        super().__init__(path, trainer)
        self._episodes: float = trainer.episodes
        self._ended = self._return_sum = self._length_sum = 0.0
        self._unwritten: Mapping[str, float] | None = None

    def __call__(self, trainer: Trainer, metrics: Mapping[str, float]) -> None:
        if ended := metrics["episodes"] - self._episodes:
            self._episodes += ended
            self._ended += ended
            self._return_sum += ended * metrics["episode_return"]
            self._length_sum += ended * metrics["episode_length"]
        self._unwritten = metrics
        stride = 1 << (trainer.iterations // _UNTHINNED_ITERATIONS).bit_length()
        if trainer.iterations % stride == 0:
            super().__call__(trainer, self._take_row(metrics))

    def _take_row(self, last: Mapping[str, float]) -> Mapping[str, float]:
        row = dict(last)
        if self._ended:
            row["episode_return"] = self._return_sum / self._ended
            row["episode_length"] = self._length_sum / self._ended
        self._ended = self._return_sum = self._length_sum = 0.0
        self._unwritten = None
        return row

    def sync(self) -> None:
        if self._unwritten is not None:
            self._write(self._take_row(self._unwritten))
        super().sync()
