"""Train every environment with every config and seed, and report a table, CSV files and a plot."""

import argparse
import importlib.util
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.console import Console

from pgcore._base import mpi
from pgcore.analysis.comparison import compare
from pgcore.analysis.comparison.curves import check_recorded
from pgcore.analysis.comparison.folder import MANIFEST, Folder
from pgcore.analysis.comparison.plotting import check_plot
from pgcore.cli.errors import UsageError
from pgcore.cli.flags import SETTING_TYPES, Parser, add_settings, given_settings, parse_setting
from pgcore.cli.plot import add_plot_flags
from pgcore.config import FUNCTIONS, setting_hint
from pgcore.env_ids import names_code
from pgcore.training import runs

_OPTIONS = ("seeds", "target", "eval_episodes", "eval_deterministic", "preset")
_KINDS = {
    "env": (str, list),
    "algo": (str, list),
    "configs": (dict, list),
    "grid": (dict,),
    "seeds": (int, list),
    "target": (int, float, dict),
    "eval_episodes": (int,),
    "eval_deterministic": (bool,),
    "preset": (bool,),
    "panels": (str,),
}
_EPILOG = "Every setting of `pgcore train` is a flag here too, and applies wherever it can."
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^\[(]*[\])])")


def _parser() -> Parser:
    parser = Parser("compare", __doc__, epilog=_EPILOG)
    add = parser.add_argument
    switch = argparse.BooleanOptionalAction
    add(
        "env",
        nargs="*",
        help="ids or module:function, or one TOML file that describes the comparison",
    )
    add("--config", metavar="FILE", help="the TOML file; flags override it")
    add("--algo", nargs="+", action="extend", help="algorithms to compare [ppo]")
    add("--grid", nargs="+", action="extend", metavar="NAME=A,B", help="try every combination")
    add("--seeds", type=int, metavar="N", help="run seeds 0 to N - 1 [30]")
    add("--target", type=float, metavar="RETURN", help="time the way to this [Gymnasium's]")
    add("--eval-episodes", type=int, metavar="N", help="episodes that score each run [32]")
    add("--eval-deterministic", action=switch, help="score the most likely actions [no]")
    add("--preset", action=switch, help="start from each environment's tuned settings [yes]")
    add("--workers", type=int, metavar="N", help="runs at a time [one for each core]")
    add("--out", type=Path, metavar="FOLDER", help="where to write, or resume [runs/compare-N]")
    add("--plot", type=Path, metavar="FILE", help="a .png, .pdf or .svg [FOLDER/curves.png]")
    add("--quiet", action="store_true", help="show no progress bar")
    add_plot_flags(parser)
    add_settings(parser)
    return parser


def _read_study(path: str) -> dict[str, Any]:
    study = runs.read_toml(path)
    if "envs" in study:
        study["env"] = study.pop("envs")
    for key, value in study.items():
        if key not in _KINDS and key not in SETTING_TYPES:
            hint = setting_hint(key, [*_KINDS, *SETTING_TYPES])
            raise ValueError(f"{path}: unknown key {key!r}{hint}")
        if key in _KINDS and type(value) not in _KINDS[key]:
            kinds = " or ".join(kind.__name__ for kind in _KINDS[key])
            raise ValueError(f"{path}: {key} must be of type {kinds}, not {value!r:.80}")
    study = {key: _cleared(key, value) for key, value in study.items()}
    if name := next(_functions_in(study), None):
        raise UsageError(
            f"{path} has a {name}, and pgcore runs no code that a file names: give it on the "
            f"command line, as in --grid {name}=none,module:function"
        )
    return study


def _functions_in(value: Any) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _functions_in(item)
    for name, item in value.items() if isinstance(value, dict) else ():
        if name in FUNCTIONS and item is not None:
            yield name
        if name != "env_kwargs":
            yield from _functions_in(item)


def _cleared(name: str, value: Any) -> Any:
    """TOML has no null, so the word "none" clears an optional setting, at any depth."""
    if isinstance(value, dict) and name != "env_kwargs":
        return {key: _cleared(key, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_cleared(name, item) for item in value]
    return parse_setting(name, value) if value == "none" and name in SETTING_TYPES else value


def _parse_grid(words: list[str]) -> dict[str, list[Any]]:
    grid: dict[str, list[Any]] = {}
    for word in words:
        name, equals, text = word.partition("=")
        name = name.replace("-", "_")
        if not equals or not text:
            raise UsageError(f"--grid takes NAME=A,B,..., not {word!r}")
        if name not in SETTING_TYPES and name != "algo":
            raise UsageError(f"--grid: no setting {name!r}{setting_hint(name, SETTING_TYPES)}")
        values = _COMMA_OUTSIDE_BRACKETS.split(text)
        grid.setdefault(name, []).extend(parse_setting(name, value) for value in values)
    return grid


def _arguments(args: argparse.Namespace) -> dict[str, Any]:
    """The arguments of `compare`, from the file and then the flags."""
    files = [word for word in args.env if word.endswith(".toml")] + [args.config] * bool(
        args.config
    )
    if len(files) > 1:
        raise UsageError(f"give one TOML file, not {' and '.join(files)}")
    study = _read_study(files[0]) if files else {}
    in_file = study.pop("env", [])
    in_file = [in_file] if isinstance(in_file, str) else in_file
    envs = [word for word in args.env if word not in files] or in_file
    if not envs:
        raise UsageError("name an environment or a TOML file (see pgcore compare --help)")
    for env in in_file if envs is in_file else ():
        if not isinstance(env, str):
            raise ValueError(f"{files[0]}: an environment must be an id in quotes, not {env!r:.80}")
        if names_code(env):
            raise UsageError(
                f"{files[0]} is for {env!r}, and pgcore runs no code that a file names: give the "
                "environments again, on the command line"
            )
    flags, flag_grid = given_settings(args), _parse_grid(args.grid or [])
    if both := flags.keys() & flag_grid.keys():
        raise UsageError(f"{both.pop()} is given both as a flag and in --grid")
    # The grid is the last layer, so a flag overrides the file as a grid of one value.
    grid = study.pop("grid", {}) | {name: [value] for name, value in flags.items()} | flag_grid
    algos = args.algo or study.get("algo")
    study.pop("algo", None)
    if args.algo:
        grid.pop("algo", None)
    if algos and (args.algo or isinstance(algos, list)):
        grid = {"algo": algos} | grid
    elif algos:
        study["algo"] = algos
    options = {name: value for name in _OPTIONS if (value := getattr(args, name)) is not None}
    return study | options | {"envs": envs, "grid": grid}


def main(argv: list[str]) -> int:
    args = _parser().parse(argv)
    arguments = _arguments(args)
    in_file = arguments.pop("panels", None)
    # A flag may have fixed the setting that the file makes panels by.
    fixed = in_file in given_settings(args)
    panels = args.panels or (None if fixed else in_file)
    if args.plot:
        check_plot(args.plot)
    check_recorded(args.y)
    folder = Folder(args.out)
    try:
        result = compare(
            **arguments, out=folder, panels=panels, workers=args.workers, progress=not args.quiet
        )
    except KeyboardInterrupt:
        if (folder.path / MANIFEST).exists():
            print(f"To resume, repeat the command with --out {folder.path}", file=sys.stderr)
        raise
    out = folder.path
    if mpi.launcher_rank() > 0:
        return 0
    console = Console()
    if console.is_terminal:
        console.print(result)
    else:
        print(result)
    print(f"Wrote {', '.join(sorted(path.name for path in out.glob('*.csv')))} to {out}")
    if not importlib.util.find_spec("matplotlib"):
        print(f'For a plot, run pip install ".[plot]" and then pgcore plot {out}')
    elif any(len(run.curve) for run in result.runs):
        path = args.plot or out / "curves.png"
        result.plot(path, args.x, args.statistic, y=args.y)
        print(f"Wrote {path}")
    return 1 if result.failures else 0
