"""The built-in tabular problems and bandits, by id."""

from collections.abc import Callable

from pgcore.envs.source import Source

TOY_ENVS: dict[str, Callable[..., Source]] = {}
