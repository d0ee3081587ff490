"""Other libraries on pgcore's benchmarks. Importing this package imports none of them."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

_ROOT = Path(__file__).resolve().parents[2]


def run_peer(peer: str, job: str, python: str = sys.executable, **options: Any) -> dict[str, Any]:
    """Run one job in a process of its own, under the interpreter `python`, and return its result.

    `options` are the flags of `python -m benchmarks.peers`: cores, seed, steps and env.
    Raises RuntimeError, with the process's error output, if it fails.
    """
    flags = [f"--{name}={value}" for name, value in options.items() if value is not None]
    command = [python, "-m", "benchmarks.peers", peer, job, *flags]
    process = subprocess.run(command, cwd=_ROOT, capture_output=True, text=True, check=False)
    if process.returncode != 0:
        raise RuntimeError(f"{peer} {job} exited with {process.returncode}:\n{process.stderr}")
    result: dict[str, Any] = json.loads(process.stdout.splitlines()[-1])
    return result
