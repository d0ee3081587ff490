"""Environments written as plain Python functions."""

import dis
import inspect
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from gymnasium import spaces
from numpy.typing import ArrayLike

from pgcore._base.checks import whole_number
from pgcore._base.extras import require
from pgcore.envs.compiled.source import MAX_SIZE, CompiledEnv, checked_keys, checked_params
from pgcore.envs.gym.masks import refuse_unfit_key, takes_side_mask
from pgcore.spaces import MASK_KEY, Codec

if TYPE_CHECKING:
    from pgcore.envs.compiled.entry_points import Frame

Function = Callable[..., Any]

_ARGUMENTS = {
    "reset": ("obs", "params", "rng"),
    "step": ("action", "obs", "params", "rng"),
    "action_mask": ("mask", "params"),
}
"""Those after the first."""
_OUTPUTS = ("state", "obs", "mask")


def _assignments(function: Function) -> Iterator[tuple[str, bool]]:
    """Each local name that is assigned to, and whether by an operator such as +=."""
    for before, instruction in pairwise(dis.get_instructions(function)):
        if instruction.opname.startswith(("STORE_FAST", "STORE_DEREF")):
            # Python 3.13 fuses a store with the store or the load that follows it.
            stored = instruction.argval
            stored = stored if isinstance(stored, tuple) else (stored,)
            in_place = before.opname == "BINARY_OP" and before.argrepr.endswith("=")
            yield from zip(
                stored[: instruction.opname.count("STORE")], (in_place, False), strict=False
            )


def plain_function(role: str, function: Function, expected: tuple[str, ...]) -> Function:
    """The Python function behind `function`, if it can play this role."""
    plain = getattr(function, "py_func", function)
    wanted = f"{role} must be a plain function of ({', '.join(expected)})"
    if not inspect.isfunction(plain):
        raise TypeError(f"{wanted}, not {function!r}")
    signature = inspect.signature(plain, follow_wrapped=False)
    names = list(signature.parameters)
    if len(names) != len(expected) or (set(names) == set(expected) and tuple(names) != expected):
        raise TypeError(f"{wanted}, not of {signature}")
    return plain


def require_numba() -> None:
    if require("numba", extra="numba").config.DISABLE_JIT:
        raise RuntimeError("NUMBA_DISABLE_JIT is set, so Numba cannot compile anything")


def _check(role: str, function: Function, first: str) -> None:
    plain = plain_function(role, function, expected := (first, *_ARGUMENTS[role]))
    assignments = set(_assignments(plain))
    for name, meaning in zip(plain.__code__.co_varnames, expected, strict=False):
        if meaning == "params" and (name, True) in assignments:
            raise TypeError(f"{role} changes `{name}` in place, but params are read-only")
        if meaning in _OUTPUTS and (name, False) in assignments:
            raise TypeError(
                f"{role} has `{name} = ...`, which leaves pgcore's array as it was; write "
                f"`{name}[:] = ...` or `{name}[i] = ...`, and give any other value its own name"
            )


def numba_env(
    reset: Function,
    step: Function,
    *,
    state_size: int,
    observation_space: spaces.Space[Any],
    action_space: spaces.Space[Any],
    params: ArrayLike = (),
    max_episode_steps: int | None = None,
    action_mask: Function | None = None,
    info: Mapping[str, Function] | None = None,
    render: Callable[[Any], Any] | None = None,
    name: str | None = None,
) -> CompiledEnv:
    """Compiles the functions of one environment, and the helpers they call, with bounds checks.

    `reset(state, obs, params, rng)` fills `state` and `obs`, which start as zeros.
    `step(state, action, obs, params, rng)` updates both, and returns `(reward, terminated)` or
    `(reward, terminated, truncated)`. `action_mask(state, mask, params)` sets to 0 the entries
    of illegal actions. `rng` has `uniform`, `normal`, `integers` and `random`, as in NumPy.

    `info` gives names to functions of `(state, params)`, each for a number that an episode reports
    at its end. `render(state)` is not compiled, and returns an RGB array for `--gif`.
    """
    state_size = whole_number("state_size", state_size, 0, MAX_SIZE)
    try:
        inspect.signature(render or id).bind(None)
    except TypeError:
        raise TypeError(f"render must be a function of (state), not {render!r}") from None
    require_numba()
    from pgcore.envs.compiled.entry_points import PlainState

    env = compile_source(
        CompiledEnv,
        PlainState(state_size),
        reset,
        step,
        observation_space=observation_space,
        action_space=action_space,
        params=params,
        max_episode_steps=max_episode_steps,
        action_mask=action_mask,
        info=info,
        name=name or f"{getattr(step, '__module__', None)} (Numba)",
    )
    env.render = render
    return env


def compile_source(
    cls: type[CompiledEnv],
    frame: "Frame",
    reset: Function,
    step: Function,
    *,
    observation_space: spaces.Space[Any],
    action_space: spaces.Space[Any],
    params: ArrayLike,
    max_episode_steps: int | None,
    action_mask: Function | None,
    info: Mapping[str, Function] | None,
    name: str,
    last_keys: tuple[str, ...] = (),
) -> CompiledEnv:
    """`last_keys` name the numbers that the core adds to those of `info`."""
    from pgcore.envs.compiled.entry_points import compile_env
    from pgcore.envs.compiled.snapshot import Reader

    params = checked_params(params)
    if max_episode_steps is not None:
        max_episode_steps = whole_number("max_episode_steps", max_episode_steps)
    codec = Codec(observation_space, action_space)
    if action_mask is None and takes_side_mask(codec):
        refuse_unfit_key(name, codec)
    if action_mask is not None:
        if not codec.actions.categories:
            raise ValueError("only discrete actions can be masked")
        if codec.mask_leaves:
            raise ValueError(f"the observation's {MASK_KEY} key is the mask: leave action_mask out")
        _check("action_mask", action_mask, frame.name)
    if not isinstance(info := {} if info is None else info, Mapping):
        raise TypeError(f"info must be a dict of functions of ({frame.name}, params), not {info!r}")
    info_keys = checked_keys([*info, *last_keys])
    for key, function in info.items():
        plain_function(f"info[{key!r}]", function, (frame.name, "params"))
    _check("reset", reset, frame.name)
    _check("step", step, frame.name)

    read = Reader().read
    functions = read(reset), read(step), None if action_mask is None else read(action_mask)
    reporters = {key: read(function) for key, function in info.items()}
    both_spaces = observation_space, action_space
    return cls(
        name,
        *both_spaces,
        max_episode_steps,
        state_size=frame.cleared,
        params=params,
        masked=action_mask is not None or bool(codec.mask_leaves),
        code=compile_env(*functions, reporters, both_spaces, frame, params.shape),
        info_keys=info_keys,
    )
