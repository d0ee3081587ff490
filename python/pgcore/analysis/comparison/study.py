"""What a comparison runs: each environment with each config."""

import itertools
import math
import os
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import gymnasium

from pgcore._base.checks import did_you_mean, switch, whole_number
from pgcore.analysis.comparison.preview import is_stateful, sample
from pgcore.analysis.comparison.scoring import Scoring, Task, shared_scoring
from pgcore.config import ALGORITHMS, Config
from pgcore.env_ids import LIBRARY_SUFFIXES
from pgcore.envs import NATIVE_ENVS, resolve
from pgcore.envs.source import Source
from pgcore.envs.vector import NativeVectorEnv
from pgcore.presets import DEFAULT_ALGORITHM, config_class, resolve_config
from pgcore.training.own_loss import OwnLoss

ConfigLike: TypeAlias = str | Config | Mapping[str, Any]
Configs: TypeAlias = ConfigLike | Sequence[ConfigLike] | Mapping[str, ConfigLike]
Grid: TypeAlias = Mapping[str, Sequence[Any]]

MAX_RUNS = 1_000_000
ALL_SETTINGS = {"algo"}.union(*(cls.model_fields for cls in ALGORITHMS.values()))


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
    scoring: Scoring
    passed_over: Mapping[str, str]
    """The settings that do not apply here, each with the reason."""


class _Environment:
    def __init__(self, name: str, env: Any, preset: bool) -> None:
        self.name = name
        self.env = env
        self.preset_id = env if preset and isinstance(env, str) else None
        self._tasks: dict[Any, Task] = {}

    def task(self, config: Config) -> Task:
        key = config.async_envs, *((name, id(value)) for name, value in config.env_kwargs.items())
        if key not in self._tasks:
            try:
                with sample(self.env, config.env_kwargs, config.async_envs) as source:
                    self._tasks[key] = Task.of(source)
            except (Exception, SystemExit):  # the runs will report it
                self._tasks[key] = Task()
        return self._tasks[key]

    def refuse_if_misspelt(self, config: Config) -> None:
        env = self.env
        known = not isinstance(env, str) or env in NATIVE_ENVS or env in gymnasium.registry
        if not known and not env.endswith(LIBRARY_SUFFIXES):
            resolve(env, config.env_kwargs).close()

    def rules_out(self, name: str, value: Any) -> bool:
        """Whether it is an object, made in a way that the setting can no longer change."""
        env = self.env
        if name == "num_envs":
            own = getattr(env, "num_envs", 1) if is_stateful(env) else None
            fixed = env.fixed_num_envs if isinstance(env, Source) else own
            return fixed not in (None, value)
        is_object = is_stateful(env) or isinstance(env, Source)
        return is_object and name in ("env_kwargs", "async_envs") and bool(value)


class _Fitted(NamedTuple):
    config: Config
    task: Task
    passed_over: dict[str, str]
    harmless: set[str]
    """Those of `passed_over` that a single run would accept: defaults, and a preset's."""


@dataclass(frozen=True)
class _Variant:
    """One of the user's configs."""

    name: str | None
    base: Config | None
    own: Mapping[str, Any]
    shared: Mapping[str, Any]

    def stated(self) -> dict[str, Any]:
        """The settings that the user gave, which are those that a label may name."""
        if self.base:
            return {**self.own, "algo": self.base.algo, **self.shared}
        return {"algo": DEFAULT_ALGORITHM, **self.shared, **self.own}

    def _build(self, env_id: str | None, point: Mapping[str, Any], skip: Container[str]) -> Config:
        cls = config_class((self.stated() | dict(point))["algo"])
        shared, own, point = (
            {name: value for name, value in layer.items() if name != "algo" and name not in skip}
            for layer in (self.shared, self.own, point)
        )
        above = [shared, point] if self.base else [point]
        layers = [own, *above] if self.base else [shared, own, *above]
        # A gae_lambda or n_steps for all configs does not choose `returns` for one that has chosen.
        chosen = [layer["returns"] for layer in above if "returns" in layer]
        if returns := chosen[-1] if chosen else cls.with_implied(own).get("returns"):
            layers = [layer | {"returns": returns} for layer in layers]
        if self.base is None:
            return resolve_config(env_id, cls.algo, *layers)
        base = type(self.base)(**own).suggesting(own.keys() - self.base.stated)
        return resolve_config(None, cls.algo, *layers[1:], config=base)

    def fit(self, env: _Environment, point: Mapping[str, Any]) -> _Fitted:
        """The config for one environment and grid point, less the settings that do not apply."""
        stated = self.stated() | dict(point)
        cls = config_class(stated.pop("algo"))
        passed = {}
        for name, value in stated.items():
            if name in ALL_SETTINGS and name not in cls.model_fields:
                passed[name] = f"{cls.algo} has no setting {name!r}"
            elif env.rules_out(name, value):
                passed[name] = f"{env.name} is an object; pass a function that makes it"
        config = self._build(env.preset_id, point, passed)
        task = env.task(config)
        if task.situation is None:
            return _Fitted(config.suggesting(stated), task, passed, set())
        loss_fn = config.function("loss_fn")  # compiled here, so that a mistake costs no training
        situation = task.situation._replace(loss_reads=loss_fn and OwnLoss(loss_fn).reads)
        unused = config.unused(situation)
        defaults = {k for k in unused if getattr(config, k) == cls.model_fields[k].default}
        fitted = config.suggesting(stated).fitted(situation)
        return _Fitted(
            fitted, task, passed | unused, defaults | (config.model_fields_set - config.stated)
        )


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
    # A native vector environment only serves as a pattern, which is easier to copy than it is.
    return {name: resolve(e) if isinstance(e, NativeVectorEnv) else e for name, e in named}


def _own_names(config: Config) -> list[str]:
    return [name for name in type(config).model_fields if name in config.model_fields_set]


def _variant(name: str | None, config: ConfigLike, shared: Mapping[str, Any]) -> _Variant:
    if isinstance(config, Config):
        return _Variant(name, config, {k: getattr(config, k) for k in _own_names(config)}, shared)
    if isinstance(config, str):
        config = {"algo": config}
    if not isinstance(config, Mapping):
        raise TypeError(
            "a config is an algorithm's name, an object such as pgcore.PPO() or a dict of "
            f"settings, not {config!r}"
        )
    return _Variant(name, None, config, shared)


def _variants(configs: Configs | None, shared: Mapping[str, Any]) -> list[_Variant]:
    if isinstance(configs, Mapping):
        # A dict names its configs, unless it is itself one config's settings.
        objects = any(isinstance(config, Config) for config in configs.values())
        if objects or not configs.keys() <= ALL_SETTINGS:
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
    if callable(value):
        return str(getattr(value, "__name__", type(value).__name__))
    return str(value).lower() if isinstance(value, bool) else str(value)


def describe_setting(name: str, value: Any) -> str:
    return str(value) if name == "algo" else f"{name}={_show(value)}"


def _describe(settings: Mapping[str, Any]) -> list[str]:
    return list(itertools.starmap(describe_setting, settings.items()))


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


def _target(target: Any, name: str, env: Any, scoring: Scoring) -> float | None:
    value = target.get(name) if isinstance(target, Mapping) else target
    if value is None:
        spec = gymnasium.registry.get(env) if isinstance(env, str) else None
        # Gymnasium's threshold is a return.
        return None if spec is None or scoring.per_step else spec.reward_threshold
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(f"target must be a finite number, not {value!r}")
    return float(value)


def _pass_over_alike(setting: str, fits: Sequence[_Fitted], rest: Sequence[str]) -> None:
    """Where one of a grid's values is passed over, so are the others, such as a switch's false.

    `rest` is each fit's label without the setting.
    """
    pairs = list(zip(rest, (fit.passed_over for fit in fits), strict=True))
    reasons = {key: passed[setting] for key, passed in pairs if setting in passed}
    for key, passed in pairs:
        if key in reasons:
            passed[setting] = reasons[key]


def _require_effect(names: Iterable[str], fits: Sequence[_Fitted], where: str) -> None:
    for name in names:
        idle = all(name in fit.passed_over for fit in fits)
        if idle and not all(name in fit.harmless for fit in fits):
            reasons = dict.fromkeys(fit.passed_over[name] for fit in fits)
            raise ValueError(f"{name} has no effect in {where}: {'; '.join(reasons)}")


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
    eval_episodes = whole_number("eval_episodes", eval_episodes, 1, 10**8)
    points = _grid_points(grid)
    variants = _variants(configs, shared)
    varied = [name for name, values in grid.items() if len(values) > 1]
    # The grid overrides the configs, so what it sets no longer tells them apart.
    automatic = label_differences([variant.stated() | points[0] for variant in variants])
    names = [variant.name or label for variant, label in zip(variants, automatic, strict=True)]

    def label(index: int, point: Mapping[str, Any], without: Container[str] = ()) -> str:
        words = _describe({name: point[name] for name in varied if name not in without})
        named = variants[index].name or len(variants) > 1 or not words
        return ", ".join([names[index], *words] if named else words)

    combinations = list(itertools.product(range(len(variants)), points))
    _require_distinct("config", itertools.starmap(label, combinations))
    cases = []
    fits: list[list[_Fitted]] = [[] for _ in variants]
    for name, env in named_envs.items():
        environment = _Environment(name, env, preset)
        own = [variants[index].fit(environment, point) for index, point in combinations]
        environment.refuse_if_misspelt(own[0].config)
        for setting in varied:
            rest = [label(index, point, without=[setting]) for index, point in combinations]
            _pass_over_alike(setting, own, rest)
        # Grid points that differ only in what was passed over share a label, and are run once.
        rows: dict[str, _Fitted] = {}
        for (index, point), fit in zip(combinations, own, strict=True):
            fits[index].append(fit)
            rows.setdefault(label(index, point, fit.passed_over), fit)
        fitted, tasks, *_ = zip(*rows.values(), strict=True)
        for (text, fit), scoring in zip(rows.items(), shared_scoring(fitted, tasks), strict=True):
            goal = _target(target, name, env, scoring)
            evaluation = eval_episodes, switch("eval_deterministic", eval_deterministic), scoring
            cases.append(Case(name, text, env, fit.config, goal, *evaluation, fit.passed_over))
    _require_effect([*shared, *grid], [fit for own in fits for fit in own], "this comparison")
    for variant, name, own in zip(variants, names, fits, strict=True):
        _require_effect(variant.own, own, f"the config {name!r}")
    return cases
