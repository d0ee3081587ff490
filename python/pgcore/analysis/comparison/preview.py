"""A look at an environment before any run."""

import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import gymnasium

from pgcore.envs import resolve
from pgcore.envs.gym.copying import dumps
from pgcore.envs.source import Source


def is_stateful(env: Any) -> bool:
    """Whether it is an object that two runs cannot share."""
    return isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv)


@contextmanager
def sample(
    env: Any, env_kwargs: Mapping[str, Any], async_envs: bool | None = False
) -> Iterator[Source]:
    """The environment as a run gets it, to look at without changing the user's objects."""
    own = env
    try:
        env, env_kwargs = pickle.loads(dumps((env, env_kwargs)))
    except Exception:
        if is_stateful(env):
            raise
    source = resolve(env, env_kwargs, async_envs)
    try:
        yield source
    finally:
        if source is not own:
            source.close()
