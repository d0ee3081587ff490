"""The `pgcore` command. Each subcommand is a module with `main(argv)`, imported on use."""

import gc
import os
import re
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from pgcore._base.checks import did_you_mean
from pgcore.cli.errors import UsageError, report, show_warning

COMMANDS = {
    "train": "train a policy and write a run folder",
    "eval": "measure a saved policy's return, or record it as a GIF",
    "compare": "train many configs over many seeds",
    "plot": "draw learning curves from run folders",
    "measure": "measure a gradient estimator's variance and bias",
    "export": "write a saved policy as ONNX or as a C header",
    "envs": "list the built-in environments and the presets",
}
_MODULE_ID = re.compile(r"(\S*[=,])?[\w.]+:\w\S*")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status."""
    if argv is None:
        # What has been imported lives as long as the process. Leaving it out of every garbage
        # collection, the one at exit above all, saves about a tenth of a short run.
        gc.freeze()
    with warnings.catch_warnings():
        warnings.showwarning = show_warning
        try:
            status = _dispatch(list(sys.argv[1:] if argv is None else argv))
            sys.stdout.flush()
            return status or 0
        except KeyboardInterrupt:
            print("pgcore: interrupted", file=sys.stderr)
            return 128 + signal.SIGINT
        except Exception as error:
            if isinstance(error, BrokenPipeError) and _output_is_closed():
                return 1
            return report(error)


def _dispatch(argv: list[str]) -> int | None:
    command, *rest = argv or ["--help"]
    if command in ("-h", "--help", "help"):
        print("usage: pgcore COMMAND [--help] ...\n")
        print("\n".join(f"  {name:9}{summary}" for name, summary in COMMANDS.items()))
        return 0
    if command == "--version":
        from importlib.metadata import version

        print("pgcore", version("pgcore-rl"))
        return 0
    if command not in COMMANDS:
        hint = did_you_mean(command, COMMANDS) or f"; choose from {', '.join(COMMANDS)}"
        raise UsageError(f"unknown command {command!r}{hint}")
    # Last, so that `my_envs:Env-v0` finds ./my_envs.py and yet no file here shadows a package.
    if any(map(_MODULE_ID.fullmatch, rest)) and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    status: int | None = import_module(f"pgcore.cli.{command}").main(rest)
    return status


def _output_is_closed() -> bool:
    """Whether a reader such as `head` has gone. If so, the flush at exit is silenced too."""
    try:
        print(flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return True
    return False
