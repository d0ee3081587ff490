"""Tuned settings: a TOML file for each environment, with a table for each algorithm."""

import re
import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from pgcore._checks import did_you_mean
from pgcore.config import ALGORITHMS, Config
from pgcore.envs.registry import is_stock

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


def make_config(env_id: str | None, algo: str | None, *layers: Mapping[str, Any]) -> Config:
    """The class defaults, then the preset for `env_id` if there is one, then each layer."""
    cls = config_class(algo or DEFAULT_ALGORITHM)
    preset = preset_for(env_id, cls.algo)
    settings: dict[str, Any] = {}
    for layer in (preset, *layers):
        settings |= cls.with_implied(layer)
    return cls(**settings).suggesting(set(preset).difference(*layers))
