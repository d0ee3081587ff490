"""The cores and memory that this process may really use."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


def _limits(*files: str) -> Iterator[list[int]]:
    """The numbers in `files`, for this process's control group and each one above it."""
    own = Path()
    with suppress(OSError):
        own = Path(OWN_CGROUPS.read_text().rpartition("::/")[2].partition("\n")[0])
    for group in (own, *own.parents):
        # A missing file, or the word "max", means that there is no limit.
        with suppress(OSError, ValueError):
            text = " ".join((CGROUP_ROOT / group / file).read_text() for file in files)
            yield [int(word) for word in text.split()]


def default_threads() -> int:
    """The cores that the process may run on, or fewer under a container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    quotas = [*_limits("cpu.max"), *_limits("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")]
    return min([cores, *(math.ceil(quota / period) for quota, period in quotas if quota > 0)])


def memory_limit() -> int:
    """Bytes of physical memory, or fewer under a container's limit."""
    if sys.platform == "win32":  # it refuses what it cannot back
        return sys.maxsize
    limits = [*_limits("memory.max"), *_limits("memory/memory.limit_in_bytes")]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *(n for (n,) in limits)])


def library_threads(threads: int) -> dict[str, str]:
    """The variables that hold a new process's numerical libraries to that many threads."""
    names = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"
    return dict.fromkeys(names, str(threads))
