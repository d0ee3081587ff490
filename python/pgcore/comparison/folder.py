"""A comparison on disk: its settings, and a small file for each finished run."""

import copy
import dataclasses
import json
import re
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from pgcore import _core
from pgcore._files import atomic_write
from pgcore.comparison.curves import COLUMNS
from pgcore.comparison.run import Run, is_built_in
from pgcore.comparison.study import Case
from pgcore.envs import resolve
from pgcore.policy import Policy

MANIFEST = "comparison.json"
_FORMAT = 1
_PROBE_STEPS = 32


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return getattr(value, "__qualname__", None) or re.sub(r" at 0x\w+", "", repr(value))


def _write(path: Path, content: Any) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps(content, default=_plain).encode())


def _probe(case: Case) -> list[float]:
    """Sums over a few seeded steps."""
    stateful = isinstance(case.env, gymnasium.Env | gymnasium.vector.VectorEnv)
    env = copy.deepcopy(case.env) if stateful else case.env
    with closing(resolve(env, case.config.env_kwargs)) as source:
        policy = Policy(source.observation_space, source.action_space, hidden=(), seed=0, threads=1)
        collector = _core.Collector(source.open(source.count(None, 1)))
        collector.seed(0, 0)
        collector.collect(policy.native, _core.Plan(steps=_PROBE_STEPS))
        arrays = collector.batch()
        sums = [np.abs(arrays[name][arrays["valid"]]).sum() for name in ("obs", "rewards")]
        return [source.time_limit or 0, *map(float, sums)]


def _behaviour(case: Case) -> list[float] | None:
    """What shows that an environment changed under its name. None if it is not repeatable."""
    if is_built_in(case):
        return None
    try:
        first = _probe(case)
        return first if first == _probe(case) else None
    except Exception:  # the runs will report it
        return None


def _settings(case: Case) -> dict[str, Any]:
    settings = {
        "id": case.env if isinstance(case.env, str) else None,
        "algo": case.config.algo,
        **dict(case.config),
        "target": case.target,
        "eval_episodes": case.eval_episodes,
        "eval_deterministic": case.eval_deterministic,
    }
    plain = json.loads(json.dumps(settings, default=_plain))
    return {"env": case.env_name, "config": case.label, "settings": plain}


def _difference(old: list[dict[str, Any]], new: list[dict[str, Any]]) -> str | None:
    names = [[f"{case['config']} on {case['env']}" for case in cases] for cases in (old, new)]
    if names[0] != names[1]:
        return f"it compares {'; '.join(names[0])}"
    for name, before, now in zip(names[0], old, new, strict=True):
        for key, value in now["settings"].items():
            if before["settings"].get(key) != value:
                return f"for {name}, {key} was {before['settings'].get(key)} and is now {value}"
        behaviours = before["behaviour"], now["behaviour"]
        if all(behaviours) and not np.allclose(*behaviours, rtol=1e-4):
            return f"{now['env']} behaved differently"
    return None


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def manifest(self) -> dict[str, Any]:
        path = self.path / MANIFEST
        try:
            manifest: dict[str, Any] = json.loads(path.read_bytes())
            if manifest["format"] != _FORMAT:
                raise ValueError(f"its format is {manifest['format']}, not {_FORMAT}")
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is not a readable comparison: {error}") from error
        return manifest

    def claim(self, cases: Sequence[Case], seeds: Sequence[int]) -> None:
        """Starts a comparison here, or checks that the one here is the same but for its seeds."""
        first_cases = {case.env_name: case for case in reversed(cases)}
        behaviours = {name: _behaviour(case) for name, case in first_cases.items()}
        described = [_settings(case) | {"behaviour": behaviours[case.env_name]} for case in cases]
        if (self.path / MANIFEST).exists():
            manifest = self.manifest()
            if difference := _difference(manifest["cases"], described):
                raise ValueError(
                    f"{self.path} was made with other settings: {difference}. Use another folder"
                )
            seeds = list(dict.fromkeys([*manifest["seeds"], *seeds]))
        elif self.path.is_dir() and any(not p.name.startswith(".") for p in self.path.iterdir()):
            raise ValueError(
                f"{self.path} is not empty and holds no comparison. Use another folder"
            )
        self.path.mkdir(parents=True, exist_ok=True)
        _write(self.path / MANIFEST, {"format": _FORMAT, "seeds": seeds, "cases": described})
        (self.path / "runs").mkdir(exist_ok=True)

    def _run_path(self, case_index: int, seed: int) -> Path:
        return self.path / "runs" / f"{case_index:d}-seed-{seed:d}.json"

    def save(self, case_index: int, run: Run) -> None:
        _write(self._run_path(case_index, run.seed), dataclasses.asdict(run))

    def load(self, case_index: int, seed: int) -> Run | None:
        """The run, or None if it is missing or damaged, and so has to be made again."""
        try:
            fields = json.loads(self._run_path(case_index, seed).read_bytes())
            curve = np.array(fields["curve"], np.float64).reshape(-1, len(COLUMNS))
            return Run(**fields | {"curve": curve})
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None
