"""This process's place among those that train one policy together."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Ranks:
    """`comm` is an mpi4py communicator, or None for a single process."""

    def __init__(self, comm: Any = None) -> None:
        self.comm = comm
        self.rank: int = 0 if comm is None else comm.Get_rank()
        self.size: int = 1 if comm is None else comm.Get_size()
        self.all_reduce: Callable[[NDArray[Any]], None] | None = None
        if self.size > 1:
            from mpi4py import MPI

            self.all_reduce = lambda values: comm.Allreduce(MPI.IN_PLACE, values)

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
        self.all_reduce(sums)
        return tuple(sums.tolist())
