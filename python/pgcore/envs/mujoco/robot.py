"""The user's own MJCF model, with a task in plain Python functions."""

import copy
import os
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from pgcore._base import core
from pgcore._base.checks import whole_number
from pgcore._base.files import PathLike
from pgcore.envs.compiled.functions import Function, compile_source, require_numba
from pgcore.envs.compiled.source import MAX_SIZE, CompiledEnv
from pgcore.envs.compiled.timing import first_steps
from pgcore.envs.mujoco.layout import MODEL, Layout
from pgcore.envs.mujoco.library import require_mujoco
from pgcore.envs.reports import BLEW_UP

_PICTURE = 480


class Camera:
    """Draws a row of a layout. OpenGL starts with the first picture."""

    def __init__(self, layout: Layout, name: str | None) -> None:
        self._model, self._name = layout.model, name
        self._parts = {
            field.removeprefix(MODEL): (layout.offsets[field], layout.fields[field].first_values)
            for field in layout.offsets
            if field.startswith(MODEL) and not field.startswith(f"{MODEL}opt.")
        }
        self._renderer: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_renderer": None}

    def _start(self, mujoco: Any) -> Any:
        model = copy.copy(self._model)
        size = model.vis.global_
        size.offwidth, size.offheight = max(size.offwidth, _PICTURE), max(size.offheight, _PICTURE)
        try:
            renderer = mujoco.Renderer(model, _PICTURE, _PICTURE)
        except Exception as error:  # each way to OpenGL fails in its own
            raise OSError(
                f"MuJoCo cannot draw without OpenGL ({error}); with no display, set MUJOCO_GL to "
                "egl or osmesa"
            ) from None
        weakref.finalize(self, renderer.close)  # while OpenGL is still loaded
        return renderer

    def __call__(self, row: Any) -> Any:
        mujoco = require_mujoco()
        self._renderer = renderer = self._renderer or self._start(mujoco)
        model, everything = renderer.model, mujoco.mjtState.mjSTATE_INTEGRATION
        for name, (offset, like) in self._parts.items():
            getattr(model, name)[...] = row[offset:][: like.size].reshape(like.shape)
        mujoco.mj_setConst(model, mujoco.MjData(model))
        data = mujoco.MjData(model)
        mujoco.mj_setState(model, data, row[: mujoco.mj_stateSize(model, everything)], everything)
        mujoco.mj_forward(model, data)
        renderer.update_scene(data, self._name or (0 if model.ncam else -1))
        return renderer.render()


class MujocoEnv(CompiledEnv):
    """What `mujoco_env` returns."""

    quick = False

    def _open(self, env: core.UserEnv) -> core.Env:
        layout: Layout = self.code.frame
        return layout.open(env, core.compiled_task(self._functions()))

    @property
    def steps_a_second(self) -> float:
        env = self.open(1)
        times = [env.get_state()["state"][0, 0] for _ in first_steps(env, self.codec, 2)]
        return float(1 / (times[1] - times[0])) if times[1] > times[0] else super().steps_a_second


def _load(model: Any) -> tuple[Any, str]:
    mujoco = require_mujoco()
    if isinstance(model, mujoco.MjModel):
        return copy.copy(model), "a MuJoCo model"
    if not isinstance(model, str | os.PathLike):
        raise TypeError(f"model must be an MJCF file or a mujoco.MjModel, not {model!r:.80}")
    path = Path(model).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"there is no model file {str(model)!r:.200}")
    try:
        return mujoco.MjModel.from_xml_path(str(path)), path.name
    except (ValueError, mujoco.FatalError) as error:
        raise ValueError(f"MuJoCo cannot load {path}: {error}") from None


def _controls(model: Any) -> spaces.Box:
    if not model.nu:
        raise ValueError("the model has no actuator, so give an action_space")
    ranges = np.where(
        model.actuator_ctrllimited[:, None], model.actuator_ctrlrange, [-np.inf, np.inf]
    )
    return spaces.Box(*ranges.astype(np.float32).T)


def mujoco_env(
    model: "PathLike | Any",
    reset: Function,
    step: Function,
    *,
    observation_space: spaces.Space[Any],
    action_space: spaces.Space[Any] | None = None,
    state_size: int = 0,
    params: ArrayLike = (),
    max_episode_steps: int | None = None,
    action_mask: Function | None = None,
    info: Mapping[str, Function] | None = None,
    camera: str | None = None,
    name: str | None = None,
) -> CompiledEnv:
    """An environment from an MJCF file or a `mujoco.MjModel`, and functions for Numba.

    They are those of `numba_env`, with `sim` for `state`. It has MjData's fields, `sim.model`,
    `sim.step(n)`, and `sim.state` for `state_size` numbers of your own. See docs/mujoco.md.
    `action_space` is by default the actuators' ranges. `camera` is the one that `--gif` uses.
    """
    loaded, default_name = _load(model)
    cameras = [loaded.camera(index).name for index in range(loaded.ncam)]
    if camera not in (None, *cameras):
        raise ValueError(f"the model has no camera {camera!r}, only {cameras}")
    require_numba()
    from pgcore.envs.mujoco.fields import Fields

    env = compile_source(
        MujocoEnv,
        Fields(loaded, whole_number("state_size", state_size, 0, MAX_SIZE)),
        reset,
        step,
        observation_space=observation_space,
        action_space=_controls(loaded) if action_space is None else action_space,
        params=params,
        max_episode_steps=max_episode_steps,
        action_mask=action_mask,
        info=info,
        last_keys=(BLEW_UP,),
        name=name or default_name,
    )
    if not env.code.frame.is_stepped:
        raise TypeError("step never calls sim.step(), so no time would pass")
    env.render = Camera(env.code.frame, camera)
    return env
