"""`async_envs`: each environment in a process of its own, through Gymnasium's AsyncVectorEnv."""

import pickle
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode

from pgcore._base import core
from pgcore.envs.gym.adapters import (
    PROBE_SEED,
    Env,
    checked_step,
    encode_obs,
    named,
    stream_seed,
    unpack,
)
from pgcore.envs.gym.generators import make_seeded
from pgcore.envs.gym.masks import side_mask, takes_side_mask
from pgcore.envs.gym.vector_adapter import VectorAdapter, explain_death
from pgcore.spaces import MASK_KEY, Codec, ObservationCodec

_ERROR_KEY = "error"


def _pack(error: BaseException, label: str) -> bytes:
    error.add_note(f"In the process of {label}:\n{traceback.format_exc()}")
    # Unpickling an exception calls its constructor, which may want other arguments.
    for form in (error, (type(error), error.args, vars(error))):
        with suppress(Exception):
            packed = pickle.dumps(form)
            if str(_unpack(packed)) == str(error):
                return packed
    return _pack(RuntimeError(repr(error)), label)


def _unpack(packed: bytes) -> BaseException:
    form = pickle.loads(packed)
    if isinstance(form, BaseException):
        return form
    cls, args, attributes = form
    error: BaseException = cls.__new__(cls)
    error.args = args
    vars(error).update(attributes)
    return error


def _rows(codec: Codec) -> gymnasium.spaces.Box:
    return gymnasium.spaces.Box(-np.inf, np.inf, (codec.obs.width,))


class _Lane(gymnasium.Env[Any, Any]):
    """Runs in a worker. Only encoded rows and masks leave it, so Gymnasium converts nothing.

    An exception travels in `info`, because Gymnasium would print it and drop its traceback.
    """

    def __init__(self, make: Callable[[], Env], codec: Codec, label: str) -> None:
        self.observation_space, self.action_space = _rows(codec), codec.actions.space
        self._make, self._codec, self._label = make, codec, label
        self._env: Any = None
        self._constructor_draws = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        try:
            if seed is not None and (self._env is None or self._constructor_draws):
                self.close()
                self._env, self._constructor_draws = make_seeded(self._make, seed)
            result = self._env.reset() if seed is None else self._env.reset(seed=seed)
            obs, info = named(self._label, unpack, "reset", result)
            return self._row(obs, False), self._mask(info)
        except (Exception, KeyboardInterrupt) as error:
            return self._row(None, True), {_ERROR_KEY: _pack(error, self._label)}

    def step(self, action: Any) -> Any:
        try:
            result = named(self._label, checked_step, self._env.step(action))
            obs, reward, terminated, truncated, info = result
            mask = {} if terminated or truncated else self._mask(info)
            return self._row(obs, terminated), reward, terminated, truncated, mask
        except (Exception, KeyboardInterrupt) as error:
            return self._row(None, True), 0.0, False, False, {_ERROR_KEY: _pack(error, self._label)}

    def _row(self, obs: Any, terminated: bool) -> Any:
        # A copy, because the reset that follows an ending may overwrite the environment's array.
        return named(self._label, encode_obs, self._codec.obs, obs, terminated).copy()

    def _mask(self, info: Any) -> dict[str, Any]:
        if not takes_side_mask(self._codec) or (mask := side_mask(self._env, info)) is None:
            return {}
        return {MASK_KEY: named(self._label, self._codec.actions.encode_mask, mask, ())[0]}

    def close(self) -> None:
        env, self._env = self._env, None
        if env is not None:
            env.close()


class _Processes(AsyncVectorEnv):
    """Raises the exceptions that its lanes send."""

    def __init__(self, name: str, makers: list[Callable[[], Env]]) -> None:
        self._name = name
        try:
            super().__init__(makers, copy=False, autoreset_mode=AutoresetMode.SAME_STEP)
        except (EOFError, ConnectionError):
            try:
                explain_death(name, self)
            finally:
                self.terminate()
            raise

    def reset_wait(self, timeout: Any = None) -> Any:
        return self._raise_sent_error(super().reset_wait(timeout))

    def step_wait(self, timeout: Any = None) -> Any:
        return self._raise_sent_error(super().step_wait(timeout))

    def _raise_sent_error(self, result: Any) -> Any:
        for lane, packed in enumerate(result[-1].get(_ERROR_KEY, ())):
            if packed is not None:
                error = _unpack(packed)
                raise error from core.EnvFailure(
                    f"{self._name} (environment {lane}) raised {error!r} in its process; run "
                    "without async_envs to debug it"
                )
        return result

    def terminate(self) -> None:
        """Gymnasium's own close would wait for answers that never come."""
        self.closed = True
        for process in self.processes:
            process.terminate()
            process.join()


class Workers:
    """The processes. An error or Ctrl-C ends them, so they can be started anew."""

    def __init__(self, name: str, codec: Codec, make: Callable[[], Env], num_envs: int) -> None:
        self._name = name
        self._makers: list[Callable[[], Env]] = [
            partial(_Lane, make, codec, f"{name} (environment {lane})") for lane in range(num_envs)
        ]
        self.start()

    def start(self) -> None:
        self.envs = _Processes(self._name, self._makers)

    def close(self) -> None:
        if not all(process.is_alive() for process in self.envs.processes):
            self.envs.terminate()
        self.envs.close()


class WorkerAdapter(VectorAdapter):
    def __init__(self, name: str, codec: Codec, workers: Workers) -> None:
        self._workers = workers
        self._last_seed = PROBE_SEED
        self._guarded(super().__init__, name, codec, workers.envs)

    def _observations(self, codec: Codec) -> ObservationCodec:
        return ObservationCodec(_rows(codec))

    def _guarded(self, call: Callable[..., None], *args: Any) -> None:
        try:
            call(*args)
        except BaseException as error:
            if isinstance(error.__cause__, core.EnvFailure):  # every worker has answered
                self._workers.close()
            else:
                self._workers.envs.terminate()
            raise

    def reset(self) -> None:
        if self._workers.envs.closed and not self.closed:
            self._workers.start()
            self._attach(self._workers.envs)
            self._seeds = self._seeds or [
                stream_seed(self._last_seed, i) for i in range(self.num_envs)
            ]
        if self._seeds:
            self._last_seed = self._seeds[0]
        self._guarded(super().reset)

    def step(self) -> None:
        self._guarded(super().step)
