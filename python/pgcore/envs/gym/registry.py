"""Takes the ids that this process has registered to another."""

import importlib
import os
import pickle
import socket
import sys
from contextlib import suppress

import gymnasium

from pgcore.env_ids import BUILT_IN
from pgcore.envs.gym.copying import dumps


def _identity() -> tuple[str, int]:
    return socket.gethostname(), os.getpid()


class Registry:
    """This process's calls of `gymnasium.register`, which a worker has not seen.

    `env` is what the worker will run. If it is `built_in`, no other id matters.
    """

    def __init__(self, env: object, built_in: bool = False) -> None:
        self._origin = _identity()
        # None removes an id, so that a worker never runs another environment under that name.
        self._specs: dict[str, bytes | None] = dict.fromkeys(BUILT_IN)
        module, _, env_id = env.rpartition(":") if isinstance(env, str) else ("", "", "")
        modules = {module}
        if built_in:
            self._specs = {env_id: None}
        for name, spec in list(gymnasium.registry.items()):
            if built_in and name != env_id:
                continue
            self._specs[name] = None
            try:
                self._specs[name] = dumps(spec)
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
