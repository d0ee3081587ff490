"""Tuned settings: a TOML file for each environment, with a table for each algorithm."""

import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from pgcore._checks import did_you_mean
from pgcore.config import ALGORITHMS, Config

DEFAULT_ALGORITHM = "ppo"


@cache
def preset_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}


@cache
def presets_for(env_id: str) -> dict[str, dict[str, Any]]:
    """Each algorithm's preset for one environment."""
    path = preset_files().get(env_id)
    return tomllib.loads(path.read_text(encoding="utf-8")) if path else {}


def config_class(algo: str) -> type[Config]:
    if algo not in ALGORITHMS:
        hint = did_you_mean(str(algo), ALGORITHMS) or f"; choose from {', '.join(ALGORITHMS)}"
        raise ValueError(f"unknown algorithm {algo!r}{hint}")
    return ALGORITHMS[algo]


def make_config(env_id: str | None, algo: str | None, *layers: Mapping[str, Any]) -> Config:
    """The class defaults, then the preset for `env_id` if there is one, then each layer."""
    cls = config_class(algo or DEFAULT_ALGORITHM)
    preset = presets_for(env_id).get(cls.algo, {}) if env_id else {}
    settings: dict[str, Any] = {}
    for layer in (preset, *layers):
        settings |= cls.with_implied(layer)
    return cls(**settings)
