"""Takes a case to another process, with the registered ids that it may use."""

import copy
import importlib
import os
import pickle
import pkgutil
import socket
import sys
from contextlib import suppress
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from pgcore.analysis.comparison.copying import dumps
from pgcore.analysis.comparison.run import Run, train_and_score
from pgcore.analysis.comparison.study import Case
from pgcore.envs import NATIVE_ENVS, is_built_in


def _identity() -> tuple[str, int]:
    return socket.gethostname(), os.getpid()


def _pack_spec(spec: EnvSpec) -> bytes:
    entry: Any = spec.entry_point
    if isinstance(entry, str) and entry.startswith("__main__:"):
        spec = copy.copy(spec)
        spec.entry_point = pkgutil.resolve_name(entry)
    return dumps(spec)


class _Registry:
    """This process's calls of `gymnasium.register`, which a worker has not seen."""

    def __init__(self, case: Case) -> None:
        self._origin = _identity()
        # None removes an id, so that a worker never runs another environment under that name.
        self._specs: dict[str, bytes | None] = dict.fromkeys(NATIVE_ENVS)
        module, _, env_id = case.env.rpartition(":") if isinstance(case.env, str) else ("", "", "")
        modules = {module}
        built_in = is_built_in(case.env, case.config.env_kwargs)
        if built_in:
            self._specs = {env_id: None}
        for name, spec in list(gymnasium.registry.items()):
            if built_in and name != env_id:
                continue
            self._specs[name] = None
            try:
                self._specs[name] = _pack_spec(spec)
            except Exception:
                if name == env_id:
                    raise
            if isinstance(spec.entry_point, str):
                modules.add(spec.entry_point.partition(":")[0])
        self._modules = sorted(
            name for name in modules & sys.modules.keys() if not name.startswith("gymnasium.")
        )

    def install(self) -> None:
        if self._origin == _identity():
            return
        # An import may register ids, and must not undo these afterwards.
        for module in self._modules:
            with suppress(Exception):
                importlib.import_module(module)
        specs = {}
        for name, packed in self._specs.items():
            with suppress(Exception):  # most likely unrelated; if not, the run misses the id
                specs[name] = pickle.loads(packed) if packed else None
        for name in self._specs:
            if (spec := specs.get(name)) is None:
                gymnasium.registry.pop(name, None)
            else:
                gymnasium.registry[name] = spec


def pack(case: Case) -> bytes:
    return dumps((case, _Registry(case)))


def run_packed(packed: bytes, seed: int) -> Run:
    """Unpacking also gives each run its own copy of an environment object."""
    case, registry = pickle.loads(packed)
    registry.install()
    return train_and_score(case, seed)
