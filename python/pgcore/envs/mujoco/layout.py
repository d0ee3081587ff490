"""Where a simulation's fields lie in the row of numbers that the core keeps for it.

A row is MuJoCo's state (time, qpos, qvel and the rest), two numbers that watch for a blow-up, the
task's own, the model's fields that the task uses, and last the outputs that it reads. The order
of the last two is that of their names, so an edit to a task's code leaves its checkpoints valid.
"""

import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pgcore._base import core
from pgcore.envs.mujoco.library import address_of, require_mujoco

MODEL = "model."
"""The prefix of a model's fields."""
_WATCH = 2
# The outputs that mj_step leaves out, by the function that computes them.
_AFTERWARDS = {
    "mj_rnePostConstraint": {"cacc", "cfrc_ext", "cfrc_int"},
    "mj_subtreeVel": {"subtree_angmom", "subtree_linvel"},
}
_TOO_SMALL = "the model's memory is too small for its contacts: raise it with <size memory=...>"
_WARNINGS_THAT_ARE_ERRORS = {"mjWARN_CONTACTFULL": _TOO_SMALL, "mjWARN_CNSTRFULL": _TOO_SMALL}
# MuJoCo refuses less in a file, but would simulate it.
_LEAST = {"opt.timestep": 1e-12} | dict.fromkeys(
    ("body_mass", "body_inertia", "dof_armature", "geom_size", "geom_friction"), 0.0
)


class Field(NamedTuple):
    number: int
    """Its place in the table of offsets, which the core hands to the task."""
    first_values: Any
    writable: bool
    in_state: int | None = None
    """Its offset, if it is part of MuJoCo's state."""


class Layout:
    """It grows as a task asks for fields, until `world` is first read."""

    def __init__(self, model: Any, own_size: int = 0) -> None:
        self.mujoco = require_mujoco()
        self.model = model
        self.own_size = own_size
        self.fields: dict[str, Field] = {}
        self._batch = self.mujoco.batch.Batch(model, 1, 1)
        self.own_offset: int = self._batch.nstate + _WATCH
        self._first_state = self._batch.state[0].copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model, self.own_size)

    def field(self, name: str) -> Field:
        if name not in self.fields:
            self.fields[name] = self._find(name, len(self.fields))
        return self.fields[name]

    def _find(self, name: str, number: int) -> Field:
        if name.startswith(MODEL):
            name = name.removeprefix(MODEL)
            return Field(number, self._batch.expand(name)[0].copy(), not self._is_derived(name))
        view = self._batch.bind(name)
        if view.flags.writeable:
            start = (view.ctypes.data - self._batch.state.ctypes.data) // view.itemsize
            return Field(number, view[0].copy(), True, start if view.size else 0)
        if view.dtype not in (np.float64, np.int32) or not self._is_computed(name):
            raise ValueError(f"{name} is no result of a step, so it cannot be read here")
        return Field(number, np.zeros_like(view[0]), False)

    def _is_derived(self, name: str) -> bool:
        """Whether MuJoCo computes this field of the model from others, undoing any change."""
        original = getattr(self.model, name, None)
        if original is None or not original.size:
            return False
        changed = getattr(model := copy.copy(self.model), name)
        changed += 1e-3
        try:
            self.mujoco.mj_setConst(model, self.mujoco.MjData(model))
        except self.mujoco.FatalError:
            return False
        return bool(np.allclose(changed, original, rtol=0, atol=1e-9))

    def _is_computed(self, name: str) -> bool:
        """Any other would hold what another environment has left there."""
        mujoco = self.mujoco
        values = getattr(data := mujoco.MjData(self.model), name)
        if not isinstance(values, np.ndarray):
            return True
        if values.dtype.kind != "f":
            return False
        values[...] = np.nan
        mujoco.mj_forward(self.model, data)
        for function in _AFTERWARDS:
            getattr(mujoco, function)(self.model, data)
        return not np.isnan(values).any()

    @cached_property
    def offsets(self) -> dict[str, int]:
        offsets, end = {}, self.own_offset + self.own_size
        for name in ("qpos", "qvel"):
            self.field(name)
        for name in sorted(self.fields, key=lambda name: (not name.startswith(MODEL), name)):
            field = self.fields[name]
            offsets[name] = end if field.in_state is None else field.in_state
            end += field.first_values.size * (field.in_state is None)
        return offsets

    def values(self, row: Any, name: str) -> Any:
        """A view of one field of a row."""
        like = self.fields[name].first_values
        return row[self.offsets[name] :][: like.size].reshape(like.shape)

    def _part(self, name: str) -> core.MujocoPart:
        values, bare = self.fields[name].first_values, name.removeprefix(MODEL)
        part = core.MujocoPart(bare, self.offsets[name], values.size)
        part.least = values.min(initial=_LEAST[bare]) if bare in _LEAST else -np.inf
        return part

    @cached_property
    def world(self) -> core.MujocoWorld:
        added = [name for name in self.offsets if self.fields[name].in_state is None]
        first_values = [self.fields[name].first_values.ravel() for name in added]
        filled = [name for name in added if self.fields[name].first_values.size]
        kinds = list(self.mujoco.mjtWarning.__members__.items())
        physics, stages = len(self._first_state), self.mujoco.mjtStage
        warnings = [
            _WARNINGS_THAT_ARE_ERRORS.get(name, "")
            for name, kind in sorted(kinds, key=lambda item: int(item[1]))
            if name.startswith("mjWARN_")
        ]
        row = np.concatenate([self._first_state, np.zeros(_WATCH + self.own_size), *first_values])
        return core.MujocoWorld(
            model=self.model._address,
            model_bytes=self.model.nbuffer,
            first_row=row.tolist(),
            physics=core.MujocoPart("", 0, physics),
            positions=self._part("qpos"),
            velocities=self._part("qvel"),
            watch=core.MujocoPart("", physics, _WATCH),
            own=core.MujocoPart("", self.own_offset, self.own_size),
            model_fields=[self._part(name) for name in filled if name.startswith(MODEL)],
            outputs=[self._part(name) for name in filled if not name.startswith(MODEL)],
            offsets=[self.offsets[name] for name in self.fields],
            afterwards=[function for function, names in _AFTERWARDS.items() if names & {*added}],
            warnings=warnings,
            warning_ints=self._batch.warning.nbytes // len(warnings) // 4,
            timestep=self.model.opt.timestep,
            no_stage=int(stages.mjSTAGE_NONE),
            all_stages=int(stages.mjSTAGE_ACC),
        )

    def open(self, env: core.UserEnv, task: core.MujocoTask) -> core.Env:
        # This refuses callbacks in Python, which could not run on the core's threads.
        self._batch.forward(stage=self.mujoco.mjtStage.mjSTAGE_NONE)
        return core.mujoco_env(env, address_of, self.world, task, self.model)
