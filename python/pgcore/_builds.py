"""Which build of the extension to import."""

import os
from importlib.util import find_spec

from pgcore import _cpu


def usable_builds() -> list[str]:
    """The installed builds that this CPU can run, best first."""
    runs = {"v4": _cpu.v4, "v3": _cpu.v3, "v2": _cpu.v2, "neon": _cpu.neon, "emulated": True}
    return [name for name, can in runs.items() if can and find_spec(f"pgcore._core_{name}")]


def chosen_build() -> str:
    """The best build, or the one that PGCORE_BUILD names."""
    usable = usable_builds()
    if not usable:
        raise ImportError("pgcore needs an x86-64 CPU with SSE4.2, or a 64-bit Arm CPU")
    build = os.environ.get("PGCORE_BUILD") or usable[0]
    if build not in usable:
        raise ImportError(f"PGCORE_BUILD={build}, but the builds that run here are {usable}")
    return build
