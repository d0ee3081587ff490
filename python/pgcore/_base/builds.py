"""Which build of the extension to import."""

import os
import warnings
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from pgcore._base import _cpu


def installed_builds() -> dict[str, bool]:
    """Each installed build, best first, and whether this CPU can run it."""
    runs = {"v4": _cpu.v4, "v3": _cpu.v3, "v2": _cpu.v2, "neon": _cpu.neon, "emulated": True}
    return {name: can for name, can in runs.items() if find_spec(f"pgcore._base._core_{name}")}


def usable_builds() -> list[str]:
    return [name for name, can in installed_builds().items() if can]


def import_build() -> Any:
    """The best build that passes its own check of known answers, or the one in PGCORE_BUILD."""
    builds = usable_builds()
    if not builds:
        raise ImportError("pgcore needs an x86-64 CPU with SSE4.2, or a 64-bit Arm CPU")
    if forced := os.environ.get("PGCORE_BUILD"):
        if forced not in builds:
            raise ImportError(f"PGCORE_BUILD={forced}, but the builds that run here are {builds}")
        builds = [forced]
    while True:
        build = builds.pop(0)
        try:
            extension: Any = import_module(f"pgcore._base._core_{build}")
        except ImportError as error:
            failure = f"pgcore's {build} build cannot be used: {error}"
            if not builds:
                raise ImportError(failure) from error
            warnings.warn(f"{failure}; the {builds[0]} build takes its place", stacklevel=1)
        else:
            extension.BUILD = build
            return extension
