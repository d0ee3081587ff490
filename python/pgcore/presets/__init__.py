"""Tuned settings: a TOML file for each environment, with a table for each algorithm."""

import re
import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from pgcore._base.checks import did_you_mean
from pgcore.config import ALGORITHMS, Config
from pgcore.env_ids import is_stock

DEFAULT_ALGORITHM = "ppo"


@cache
def preset_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}


@cache
def presets_for(env_id: str) -> dict[str, dict[str, Any]]:
    """Each algorithm's preset for one environment."""
    path = preset_files().get(env_id)
    return tomllib.loads(path.read_text(encoding="utf-8")) if path else {}


def preset_for(env_id: str | None, algo: str) -> dict[str, Any]:
    """Nothing for an id that the user has registered anew: it is another task."""
    preset = presets_for(env_id).get(algo, {}) if env_id else {}
    return preset if env_id and preset and is_stock(env_id) else {}


def config_class(algo: str) -> type[Config]:
    """The class of "actor-critic", which may also be spelt "ActorCritic" or "actor_critic"."""
    letters = re.sub(r"[-_ ]", "", str(algo).lower())
    for name, cls in ALGORITHMS.items():
        if name.replace("-", "") == letters:
            return cls
    hint = did_you_mean(str(algo), ALGORITHMS) or f"; choose from {', '.join(ALGORITHMS)}"
    raise ValueError(f"unknown algorithm {algo!r}{hint}")


def require_config(config: object) -> None:
    if not isinstance(config, Config) or not hasattr(config, "algo"):
        raise TypeError(f"config must be an object such as pgcore.PPO(), not {config!r}")


def resolve_config(
    env: object, algo: str | Config | None, *layers: Mapping[str, Any], config: Config | None = None
) -> Config:
    """The one place where settings are resolved. Each layer overrides what comes before it.

    They start from a config object, in either argument. Without one, they start from the defaults
    of `algo`, and then its preset if `env` is an id that has one.
    """
    if isinstance(algo, Config):
        if config is not None:
            raise TypeError("there are two configs: give one, as algo or as config")
        algo, config = None, algo
    if config is None:
        cls = config_class(algo or DEFAULT_ALGORITHM)
        below = preset_for(env if isinstance(env, str) else None, cls.algo)
        settings, suggested = cls.with_implied(below), set(below)
    else:
        require_config(config)
        cls = type(config)
        if algo is not None and config_class(algo).algo != cls.algo:
            raise ValueError(f"algo is {algo!r}, but the config is for {cls.algo!r}")
        settings = {name: getattr(config, name) for name in config.model_fields_set}
        suggested = config.model_fields_set - config.stated
    for layer in layers:
        settings |= cls.with_implied(layer)
    return cls(**settings).suggesting(suggested.difference(*layers))
