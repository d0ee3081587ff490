"""Gymnasium's v5 tasks in the core. Its own class gives the model, the spaces and the defaults."""

import inspect
import math
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import gymnasium
import numpy as np

from pgcore._base import core
from pgcore._base.checks import numbers, whole_number
from pgcore.env_ids import is_stock
from pgcore.envs.compiled.timing import TimedSource
from pgcore.envs.mujoco.layout import Layout
from pgcore.envs.mujoco.library import why_unusable
from pgcore.envs.reports import BLEW_UP
from pgcore.envs.source import Source
from pgcore.envs.vector import NativeVectorEnv

_TRIAL_STEPS = 3


class NotNative(Exception):
    """Why Gymnasium's own class has to run."""


class _Settings:
    """Answers a task's questions, and so learns which arguments it follows."""

    def __init__(self, env: Any, kwargs: Mapping[str, Any]) -> None:
        self._model = model = env.model
        parameters = inspect.signature(type(env)).parameters
        self._values = {name: parameter.default for name, parameter in parameters.items()}
        self._values |= {**kwargs, "timestep": model.opt.timestep, "body_mass": model.body_mass}
        self._values["obs_size"] = math.prod(env.observation_space.shape)
        self.followed = {"xml_file", *(["render_mode"] * (kwargs.get("render_mode") is None))}

    def numbers(self, name: str) -> list[float]:
        self.followed.add(name)
        value = self.body(self._values[name]) if name == "main_body" else self._values[name]
        return [float(number) for number in numbers(name, value).flat]

    def body(self, name: str | int) -> int:
        return int(self._model.body(name).id)


def _patched(env: Any) -> Iterator[str]:
    """The functions of its classes and their modules that are no longer those of their files."""
    for cls in type(env).__mro__:
        if not cls.__module__.startswith("gymnasium.envs.mujoco."):
            continue
        module = sys.modules[cls.__module__]
        for indent, name in re.findall(r"^( {4}|)def (\w+)", inspect.getsource(module), re.M):
            found = getattr(type(env) if indent else module, name, None)
            function = getattr(found, "fget", found)
            if not str(getattr(function, "__module__", "")).startswith("gymnasium."):
                yield name


class StockEnv(TimedSource):
    quick = False
    _reports_always = True

    def __init__(self, env_id: str, kwargs: Mapping[str, Any]) -> None:
        self._arguments = env_id, dict(kwargs)
        kwargs = dict(kwargs)
        limit = kwargs.pop("max_episode_steps", None)
        limit = gymnasium.spec(env_id).max_episode_steps if limit is None else limit
        whole_number("frame_skip", kwargs.get("frame_skip", 1), 1, 10**6)
        kwargs.pop("disable_env_checker", None)
        with closing(gymnasium.make(env_id, disable_env_checker=True, **kwargs).unwrapped) as env:
            if patched := next(_patched(env), None):
                raise NotNative(f"its {patched} has been replaced")
            spaces = env.observation_space, env.action_space
            super().__init__(env_id, *spaces, whole_number("max_episode_steps", limit))
            try:
                self._follow(env, kwargs)
                self._try_beside(env)
            except (ValueError, TypeError, KeyError, RuntimeError) as error:
                raise NotNative(f"a trial of pgcore's version failed ({error})") from None
        self.route = f"natively, on MuJoCo {self._layout.mujoco.__version__}"

    def _follow(self, env: Any, kwargs: Mapping[str, Any]) -> None:
        self._layout = layout = Layout(env.model)
        settings = _Settings(env, kwargs)

        def field(name: str) -> tuple[int, int]:
            return layout.field(name).number, layout.field(name).first_values.size

        self._task = core.StockTask(
            self.name, field=field, numbers=settings.numbers, body=settings.body
        )
        if others := sorted(kwargs.keys() - settings.followed):
            raise NotNative(f"only that takes {', '.join(others)}")
        layout.own_size = len(self._task.terms)
        self.info_keys = (*self._task.places, *self._task.terms, BLEW_UP)

    def _try_beside(self, env: Any) -> None:
        """Another release of Gymnasium may have changed the task."""
        ours = NativeVectorEnv(self, 1, 0, None)
        env.reset(seed=0)
        ours.reset()
        state = np.array(ours.state)
        for name in ("qpos", "qvel"):
            self._layout.values(state[0], name)[:] = getattr(env.data, name)
        ours.state = state
        actions = np.linspace(env.action_space.low, env.action_space.high, _TRIAL_STEPS + 2)[1:-1]
        for action in actions:
            *results, cut, _ = ours.step([action])
            if cut[0]:  # by the time limit or a blow-up, which Gymnasium's class knows nothing of
                return
            for (own,), their in zip(results, env.step(action), strict=False):
                if np.shape(own) != np.shape(their) or not np.allclose(own, their, 1e-4, 1e-4):
                    raise NotNative("it plays differently from pgcore's version")
            if results[2][0]:
                return

    def _open(self, env: core.UserEnv) -> core.Env:
        return self._layout.open(env, self._task)

    def __reduce__(self) -> tuple[Any, ...]:
        return StockEnv, self._arguments


def stock_source(env_id: str, kwargs: Mapping[str, Any], async_envs: bool | None) -> Source | str:
    """The native task, or else the reason for Gymnasium's own class."""
    if async_envs:
        return "async_envs asks for that"
    if not is_stock(env_id):
        return "the id has been registered anew"
    if find_spec("mujoco") is None:
        return "mujoco is not installed"
    try:
        return why_unusable(import_module("mujoco")) or StockEnv(env_id, kwargs)
    except NotNative as reason:
        return str(reason)
