"""Copies of the user's environments that behave as the originals do."""

import copy
import io
import pickle
import pkgutil
from contextlib import closing
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils import EzPickle
from gymnasium.utils.env_checker import data_equivalence

_TRIAL_STEPS = 64


def _can_pickle(value: Any) -> bool:
    try:
        cloudpickle.dumps(value)
    except Exception:
        return False
    return True


def _construct(cls: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return cls(*args, **kwargs)


def _set_attributes(instance: Any, attributes: dict[str, Any]) -> None:
    vars(instance).update(attributes)


def _play(env: gymnasium.Env[Any, Any]) -> tuple[Any, ...]:
    actions = copy.deepcopy(env.action_space)
    actions.seed(0)
    seen: list[Any] = [copy.deepcopy(env.reset(seed=0)[0])]
    for _ in range(_TRIAL_STEPS):
        seen.append(copy.deepcopy(env.step(actions.sample())[:4]))
        if any(seen[-1][2:]):
            break
    return tuple(seen)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """EzPickle keeps only a constructor's arguments. This adds the attributes as they are now."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.incomplete: list[Any] = []
        """Those with an attribute, such as a Box2D world, that only the constructor can make."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, EnvSpec) and str(value.entry_point).startswith("__main__:"):
            # Another process has another main module.
            found = {"entry_point": pkgutil.resolve_name(str(value.entry_point))}
            return object.__new__, (type(value),), vars(value) | found
        if getattr(type(value), "__getstate__", None) is not EzPickle.__getstate__:
            return super().reducer_override(value)
        attributes = {name: item for name, item in vars(value).items() if _can_pickle(item)}
        if len(attributes) < len(vars(value)):
            self.incomplete.append(value)
        recipe = type(value), value._ezpickle_args, value._ezpickle_kwargs
        return _construct, recipe, attributes, None, None, _set_attributes


def _dump(value: Any) -> tuple[bytes, list[Any]]:
    pickler = _Pickler(file := io.BytesIO())
    pickler.dump(value)
    return file.getvalue(), pickler.incomplete


def _copy_plays_alike(original: Any) -> bool:
    if not isinstance(original, gymnasium.Env):
        return False
    with closing(pickle.loads(_dump(original)[0])) as twin:
        return data_equivalence(_play(twin), _play(original), exact=True)


def dumps(value: Any) -> bytes:
    """Pickles lambdas and a notebook's classes too. Raises if a copy would behave otherwise."""
    content, incomplete = _dump(value)
    for original in incomplete:
        if not _copy_plays_alike(original):
            raise TypeError(f"a copy of this {type(original).__name__} plays differently")
    return content
