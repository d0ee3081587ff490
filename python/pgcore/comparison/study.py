"""What a comparison runs: each environment with each config."""

import itertools
import math
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from numbers import Real
from typing import Any, TypeAlias

import gymnasium

from pgcore._checks import did_you_mean, whole_number
from pgcore.config import ALGORITHMS, Config
from pgcore.envs import LIBRARY_SUFFIXES, NATIVE_ENVS, resolve
from pgcore.envs.vector import NativeVectorEnv
from pgcore.presets import DEFAULT_ALGORITHM, make_config

ConfigLike: TypeAlias = str | Config | Mapping[str, Any]
Configs: TypeAlias = ConfigLike | Sequence[ConfigLike] | Mapping[str, ConfigLike]
Grid: TypeAlias = Mapping[str, Sequence[Any]]

MAX_RUNS = 1_000_000


@dataclass(frozen=True)
class Case:
    """One environment with one config: a row of the table and a line of the plot."""

    env_name: str
    label: str
    env: Any
    config: Config
    target: float | None
    eval_episodes: int
    eval_deterministic: bool


@dataclass(frozen=True)
class _Variant:
    name: str | None
    base: Config | None
    layers: tuple[Mapping[str, Any], ...]

    def stated(self) -> dict[str, Any]:
        """The settings that the user gave, which are those that a label may name."""
        own = self.base.model_dump(exclude_unset=True) if self.base else {}
        return own | {name: value for layer in self.layers for name, value in layer.items()}

    def build(self, env_id: str | None) -> Config:
        algo = self.stated()["algo"]
        layers = [{k: v for k, v in layer.items() if k != "algo"} for layer in self.layers]
        if self.base is None:
            return make_config(env_id, algo, *layers)
        if algo != self.base.algo:
            raise ValueError(f"algo is {algo!r}, but the config is for {self.base.algo!r}")
        return reduce(lambda config, layer: config.replace(**layer), layers, self.base)


def check_seeds(seeds: int | Iterable[int], cases: int) -> list[int]:
    most = MAX_RUNS // cases
    if not isinstance(seeds, Iterable):
        return list(range(whole_number("seeds", seeds, 1, most)))
    listed = [whole_number("a seed", s, 0, 2**64 - 1) for s in itertools.islice(seeds, most + 1)]
    whole_number("the number of seeds", len(listed), 1, most)
    _require_distinct("seed", listed)
    return listed


def _require_distinct(what: str, items: Iterable[Any], advice: str = "") -> None:
    for item, count in Counter(items).items():
        if count > 1:
            raise ValueError(f"the {what} {item!r} is given {count} times{advice}")


def _env_name(env: Any) -> str:
    if isinstance(env, str | os.PathLike):
        return str(env)
    if isinstance(env, NativeVectorEnv):
        return env.source.name
    spec = getattr(env, "spec", None)
    name = getattr(spec, "id", None) or getattr(env, "name", None) or getattr(env, "__name__", None)
    return str(name or type(env).__name__).replace("<lambda>", "environment")


def _named_envs(envs: Any) -> dict[str, Any]:
    if isinstance(envs, Mapping):
        named = [(str(name), env) for name, env in envs.items()]
    else:
        named = [(_env_name(e), e) for e in (envs if isinstance(envs, list | tuple) else [envs])]
    if not named:
        raise ValueError("there is no environment to compare on")
    _require_distinct("environment", (name for name, _ in named), "; name each one in a dict")
    for _, env in named:
        known = not isinstance(env, str) or env in NATIVE_ENVS or env in gymnasium.registry
        if not known and not env.endswith(LIBRARY_SUFFIXES):
            resolve(env).close()  # a misspelt id is refused before any work is done
    # A native vector environment only serves as a pattern, which is easier to copy than it is.
    return {name: resolve(e) if isinstance(e, NativeVectorEnv) else e for name, e in named}


def _variant(name: str | None, config: ConfigLike, shared: Mapping[str, Any]) -> _Variant:
    if isinstance(config, Config):
        return _Variant(name, config, ({"algo": config.algo}, shared))
    if isinstance(config, str):
        config = {"algo": config}
    if not isinstance(config, Mapping):
        raise TypeError(
            "a config is an algorithm's name, an object such as pgcore.PPO() or a dict of "
            f"settings, not {config!r}"
        )
    return _Variant(name, None, ({"algo": DEFAULT_ALGORITHM}, shared, config))


def _variants(configs: Configs | None, shared: Mapping[str, Any]) -> list[_Variant]:
    if isinstance(configs, Mapping):
        # A dict names its configs, unless it is itself one config's settings.
        settings = {"algo"}.union(*(cls.model_fields for cls in ALGORITHMS.values()))
        if not configs.keys() <= settings or any(isinstance(c, Config) for c in configs.values()):
            return [_variant(str(name), config, shared) for name, config in configs.items()]
    listed: Any = configs if isinstance(configs, list | tuple) else [configs or {}]
    if not listed:
        raise ValueError("there is no config to compare")
    return [_variant(None, config, shared) for config in listed]


def _grid_points(grid: Grid) -> list[dict[str, Any]]:
    for name, values in grid.items():
        if isinstance(values, str | Mapping) or not hasattr(values, "__len__") or not len(values):
            raise ValueError(f"the grid needs a list of values for {name!r}, not {values!r}")
    whole_number("the grid's size", math.prod(map(len, grid.values())), 1, MAX_RUNS)
    return [dict(zip(grid, point, strict=True)) for point in itertools.product(*grid.values())]


def _show(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_show, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _describe(settings: Mapping[str, Any]) -> list[str]:
    return [v if name == "algo" else f"{name}={_show(v)}" for name, v in settings.items()]


def label_differences(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """A label for each set of settings, naming only what tells it from the others."""
    several_algorithms = len({own.get("algo") for own in settings}) > 1
    labels = []
    for own in settings:
        peers = [other for other in settings if other.get("algo") == own.get("algo")]
        differing = {
            name: value
            for name, value in own.items()
            if value is not None and any(other.get(name) != value for other in peers)
        }
        words = _describe(differing)
        if several_algorithms or not words:
            words.insert(0, own.get("algo", "run"))
        labels.append(", ".join(words))
    return labels


def _target(target: Any, name: str, env: Any) -> float | None:
    value = target.get(name) if isinstance(target, Mapping) else target
    if value is None:
        spec = gymnasium.registry.get(env) if isinstance(env, str) else None
        return None if spec is None else spec.reward_threshold
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(f"target must be a finite number, not {value!r}")
    return float(value)


def make_cases(
    envs: Any,
    configs: Configs | None,
    *,
    grid: Grid,
    shared: Mapping[str, Any],
    preset: bool,
    target: float | Mapping[str, float] | None,
    eval_episodes: int,
    eval_deterministic: bool,
) -> list[Case]:
    """Every setting is checked here, so a mistake costs no training."""
    named_envs = _named_envs(envs)
    for name in target if isinstance(target, Mapping) else ():
        if name not in named_envs:
            hint = did_you_mean(str(name), named_envs)
            raise ValueError(f"there is a target for {name!r}, which is not compared{hint}")
    points = _grid_points(grid)
    bases = _variants(configs, shared)
    varied = [name for name, values in grid.items() if len(values) > 1]
    # The grid overrides the configs, so what it sets no longer tells them apart.
    stated = [base.stated() | points[0] for base in bases]
    variants, labels = [], []
    for base, automatic in zip(bases, label_differences(stated), strict=True):
        prefix = [base.name or automatic] if base.name or len(bases) > 1 or not varied else []
        for point in points:
            variants.append(_Variant(None, base.base, (*base.layers, point)))
            labels.append(", ".join(prefix + _describe({name: point[name] for name in varied})))
    _require_distinct("config", labels)
    eval_episodes = whole_number("eval_episodes", eval_episodes, 1, 10**8)
    return [
        Case(
            name,
            label,
            env,
            variant.build(env if preset and isinstance(env, str) else None),
            _target(target, name, env),
            eval_episodes,
            bool(eval_deterministic),
        )
        for name, env in named_envs.items()
        for label, variant in zip(labels, variants, strict=True)
    ]
