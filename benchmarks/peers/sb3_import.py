"""The time that importing Stable-Baselines3 takes."""

import subprocess
import sys

from benchmarks.peers.job import Job, Result, versions

_PROGRAM = """
import time
start = time.perf_counter()
import stable_baselines3
print(time.perf_counter() - start)
"""


def time_import(_job: Job) -> Result:
    """The statement alone, in fresh interpreters. The best of three has a warm file cache."""
    command = [sys.executable, "-c", _PROGRAM]
    seconds = min(float(subprocess.check_output(command)) for _ in range(3))
    return {"seconds": seconds, "versions": versions("stable-baselines3", "torch")}
