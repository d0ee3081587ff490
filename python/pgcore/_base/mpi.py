"""Running under `mpiexec`."""

import os
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pgcore._base.extras import require


def launched() -> bool:
    """Whether a launcher started this process as one of several ranks. MPI stays unloaded."""
    sizes = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
    return any(int(os.environ.get(name, 1)) > 1 for name in sizes)


def launcher_rank() -> int:
    """This process's rank by its launcher, or 0 without one."""
    return int(os.environ.get("PMI_RANK") or os.environ.get("OMPI_COMM_WORLD_RANK") or 0)


def abort(comm: Any) -> None:
    """Ends every rank, once the launcher has had time to pass on this one's last words."""
    sys.stdout.flush()
    sys.stderr.flush()
    time.sleep(0.5)
    comm.Abort(1)


@contextmanager
def world() -> Iterator[Any]:
    """Gives COMM_WORLD, and ends the whole job if an exception escapes on this rank.

    A rank that merely exited would leave the others waiting in their next all-reduce for ever.
    """
    comm = require("mpi4py.MPI", extra="mpi").COMM_WORLD
    try:
        yield comm
    except BaseException as error:
        if comm.Get_size() == 1 or (isinstance(error, SystemExit) and not error.code):
            raise
        if not isinstance(error, SystemExit):
            report = "".join(traceback.format_exception(error))
            print(f"rank {comm.Get_rank()} failed:\n{report}", file=sys.stderr)
        elif isinstance(error.code, str):
            print(error.code, file=sys.stderr)
        abort(comm)
        raise
