"""`async_envs`: each environment in a process of its own, through Gymnasium's AsyncVectorEnv."""

import pickle
import traceback
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, AutoresetMode

from pgcore._spaces import Codec, ObservationCodec
from pgcore.envs.adapters import Env, checked_step, encode_obs, named, unpack
from pgcore.envs.vector_adapter import VectorAdapter


class _Packed(Exception):
    """Carries a worker's exception, which Gymnasium would rebuild without its traceback."""


def _pack(error: BaseException, label: str) -> _Packed:
    error.add_note(f"In the process of {label}:\n{traceback.format_exc()}")
    # Unpickling an exception calls its constructor, which may want other arguments.
    for form in (error, (type(error), error.args, vars(error))):
        with suppress(Exception):
            packed = _Packed(pickle.dumps(form))
            if str(_unpack(packed)) == str(error):
                return packed
    return _pack(RuntimeError(repr(error)), label)


def _unpack(packed: BaseException) -> BaseException:
    while isinstance(packed.args[0], _Packed):
        packed = packed.args[0]
    form = pickle.loads(packed.args[0])
    if isinstance(form, BaseException):
        return form
    cls, args, attributes = form
    error: BaseException = cls.__new__(cls)
    error.args = args
    vars(error).update(attributes)
    return error


class _Checked(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Runs in a worker, where Gymnasium would reshape an observation of the wrong shape."""

    def __init__(self, make: Callable[[], Env], label: str) -> None:
        super().__init__(make())
        self._label = label
        self._codec = ObservationCodec(self.observation_space)

    def _call(self, method: Callable[[], Any], check: Callable[[Any], Any]) -> Any:
        try:
            result = named(self._label, check, method())
            named(self._label, encode_obs, self._codec, result[0])
        except (Exception, KeyboardInterrupt) as error:
            raise _pack(error, self._label) from None
        return result

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self._call(partial(self.env.reset, seed=seed), partial(unpack, "reset"))

    def step(self, action: Any) -> Any:
        return self._call(partial(self.env.step, action), checked_step)


class Workers:
    """The processes. An error or Ctrl-C ends Gymnasium's workers, so they can be started anew."""

    def __init__(self, name: str, make: Callable[[], Env], num_envs: int) -> None:
        self._makers = [
            partial(_Checked, make, f"{name} (environment {lane})") for lane in range(num_envs)
        ]
        self.start()

    def start(self) -> None:
        self.envs = AsyncVectorEnv(self._makers, copy=False, autoreset_mode=AutoresetMode.SAME_STEP)

    def close(self, force: bool = False) -> None:
        processes = self.envs.processes
        if force or not all(process.is_alive() for process in processes):
            # Gymnasium's own close would wait for answers that never come.
            self.envs.closed = True
            for process in processes:
                process.terminate()
                process.join()
        self.envs.close()


class WorkerAdapter(VectorAdapter):
    def __init__(self, name: str, codec: Codec, workers: Workers) -> None:
        self._workers = workers
        self._restart_seeds: list[int] | None = None
        self._guarded(super().__init__, name, codec, workers.envs)

    def _guarded(self, call: Callable[..., None], *args: Any) -> None:
        try:
            call(*args)
        except BaseException as error:
            self._workers.close(force=True)
            if isinstance(error, _Packed):
                raise _unpack(error) from None
            raise

    def _reset(self, seeds: list[int] | None) -> None:
        if self._workers.envs.closed:
            self._workers.start()
            self._envs = weakref.proxy(self._workers.envs)
            if seeds is None and self._restart_seeds:
                self.seed(self._restart_seeds[0], 0)
                seeds = self._seeds
        self._restart_seeds = seeds or self._restart_seeds
        self._guarded(super()._reset, seeds)

    def step(self, time_limit: int) -> None:
        self._guarded(super().step, time_limit)
