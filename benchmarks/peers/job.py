"""What a peer's job is given, and what it hands back."""

from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

Result = dict[str, Any]


@dataclass(frozen=True)
class Job:
    """One measurement, as asked for on the command line."""

    name: str
    cores: int
    seed: int
    steps: int | None  # None is the job's own budget
    env: str | None


def throughput(steps: int, seconds: float) -> Result:
    """The keys that every job which steps environments reports."""
    return {"steps": steps, "seconds": seconds, "steps_per_second": steps / seconds}


def versions(*distributions: str) -> dict[str, str]:
    """The installed version of each distribution."""
    return {name: version(name) for name in distributions}
