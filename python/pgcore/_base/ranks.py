"""This process's place among those that train one policy together."""

import atexit
import os
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgcore._base import mpi
from pgcore._base.checks import check_threads


@cache
def _abort_after_uncaught_error() -> None:
    """A rank that failed would wait in MPI_Finalize, and the others in their next all-reduce."""
    from mpi4py import MPI

    @atexit.register
    def abort() -> None:
        if hasattr(sys, "last_value") and not MPI.Is_finalized():
            mpi.abort(MPI.COMM_WORLD)


class Ranks:
    """`comm` is an mpi4py communicator, or None for a single process."""

    def __init__(self, comm: Any = None) -> None:
        self.comm = comm
        self.rank: int = 0 if comm is None else comm.Get_rank()
        self.size: int = 1 if comm is None else comm.Get_size()
        self.all_reduce: Callable[[NDArray[Any], bool], None] | None = None
        if self.size > 1:
            from mpi4py import MPI

            self.all_reduce = lambda values, maxima: comm.Allreduce(
                MPI.IN_PLACE, values, MPI.MAX if maxima else MPI.SUM
            )
            _abort_after_uncaught_error()

    def first(self, value: Any) -> Any:
        """Rank 0's value."""
        return value if self.size == 1 else self.comm.bcast(value)

    def all(self, value: Any) -> list[Any]:
        """Every rank's value."""
        return [value] if self.size == 1 else list(self.comm.allgather(value))

    def require_same(self, **values: Any) -> None:
        """Raises on every rank unless all gave equal values. Others would diverge, or hang."""
        gathered = self.all(values) if self.size > 1 else []
        for rank, theirs in enumerate(gathered):
            for name, value in theirs.items():
                if value != gathered[0].get(name):
                    raise ValueError(
                        f"every rank needs the same {name}, but rank 0 has "
                        f"{gathered[0].get(name)} and rank {rank} has {value}"
                    )

    def threads(self, threads: int | None) -> int:
        """`threads`, by default a fair share of the cores that ranks have in common."""
        if self.size == 1:
            return check_threads(threads)
        from mpi4py import MPI

        cores = os.sched_getaffinity(0) if sys.platform == "linux" else {0}
        machine = self.comm.Split_type(MPI.COMM_TYPE_SHARED)
        sharing = sum(bool(cores & theirs) for theirs in machine.allgather(cores))
        machine.Free()
        return check_threads(max(1, check_threads(None) // sharing) if threads is None else threads)

    def any(self, flag: bool) -> bool:
        """Whether the flag is set on some rank."""
        return self.total(flag)[0] > 0

    def share(self, num_envs: int) -> range:
        """The global indices of this rank's environments."""
        if num_envs < self.size:
            raise ValueError(
                f"{self.size} ranks need at least as many environments, not {num_envs}"
            )
        return range(self.rank * num_envs // self.size, (self.rank + 1) * num_envs // self.size)

    def total(self, *values: float) -> tuple[float, ...]:
        """Each value, summed over the ranks."""
        if self.all_reduce is None:
            return values
        sums = np.array(values, np.float64)
        self.all_reduce(sums, False)
        return tuple(sums.tolist())
