"""Makes and closes the environments of an id or a factory, in this process or in a worker."""

import os
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from pgcore.envs.gym.adapters import PROBE_SEED, Env
from pgcore.envs.gym.generators import Generators, make_seeded
from pgcore.envs.gym.list_adapter import ListAdapter
from pgcore.envs.gym.masks import takes_side_mask
from pgcore.spaces import Codec


def closer(owner: object, close: Callable[[], Any]) -> "weakref.finalize[Any, Any]":
    """Calls `close` once: when asked to, or when `owner` is collected, but never after a fork."""
    pid = os.getpid()
    return weakref.finalize(owner, lambda: os.getpid() == pid and close())


@dataclass(frozen=True)
class Factory:
    make: Callable[[], Env]
    name: str
    codec: Codec
    draws: bool
    """Whether `make` draws from the global generators, so that it must wait for the seeds."""

    def make_envs(self, seeds: Sequence[int], cleanup: ExitStack, spare: list[Env]) -> list[Env]:
        """Replaces the environments that `cleanup` closes. It uses up `spare` ones first."""
        cleanup.close()
        envs: list[Env] = []
        spaces = self.codec.obs.space, self.codec.actions.space

        def add(count: int = 1) -> None:
            for _ in range(count):
                envs.append(env := spare.pop() if spare else self.make())
                cleanup.callback(env.close)
                if (found := (env.observation_space, env.action_space)) != spaces:
                    raise ValueError(
                        f"every {self.name} must have the same spaces, but one has {found} and "
                        f"another {spaces}"
                    )

        if self.draws:
            for seed in seeds:
                make_seeded(add, seed)
        else:
            make_seeded(lambda: add(len(seeds)), PROBE_SEED)
        if len({id(env.unwrapped) for env in envs}) < len(envs):
            cleanup.pop_all()  # an object that the factory did not make is the user's to close
            raise ValueError(f"the factory must make a new {self.name} on each call")
        return envs

    def adapter(self, count: int, spare: list[Env]) -> ListAdapter:
        """It makes its environments now, and resets the first to look for a mask."""
        with ExitStack() as on_failure:
            cleanup = on_failure.enter_context(ExitStack())
            envs = self.make_envs([PROBE_SEED] * (1 if self.draws else count), cleanup, spare)
            adapter = ListAdapter(self.name, self.codec, range(count), envs)
            on_failure.pop_all()
        return self._owning(adapter, envs, cleanup, [])

    def late_adapter(self, lanes: range, has_side_mask: bool, spare: list[Env]) -> ListAdapter:
        """It makes its environments when it first needs them. A `spare` one has had its reset."""
        adapter = ListAdapter(self.name, self.codec, lanes, [], has_side_mask)
        return self._owning(adapter, [], ExitStack(), spare)

    def _owning(
        self, adapter: ListAdapter, envs: list[Env], cleanup: ExitStack, spare: list[Env]
    ) -> ListAdapter:
        has_first = 0 in adapter.lanes

        def remake(seeds: Sequence[int]) -> list[Env]:
            if self.draws or not envs:
                probes = has_first and not (self.draws or spare) and takes_side_mask(self.codec)
                made = self.make_envs(seeds, cleanup, spare)
                # As in `adapter`, for a wrapper that remembers: the run must be the same.
                if probes:
                    with Generators(PROBE_SEED):
                        made[0].reset(seed=PROBE_SEED)
                envs[:] = made
            return envs

        adapter.remake, adapter.release = remake, closer(adapter, cleanup.close)
        return adapter
