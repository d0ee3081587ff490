"""`pgcore envs`: what runs natively, and what has presets."""

from contextlib import closing
from typing import Any

import gymnasium
import tomli_w
from gymnasium import spaces

from pgcore._base.checks import did_you_mean
from pgcore.cli.errors import UsageError
from pgcore.cli.flags import Parser
from pgcore.env_ids import MUJOCO
from pgcore.envs import NATIVE_ENVS, resolve
from pgcore.presets import preset_files, presets_for


def main(argv: list[str]) -> None:
    parser = Parser("envs", "Lists the built-in environments, and others that have presets.")
    parser.add_argument("env", nargs="?", metavar="ID", help="show this one's presets, as TOML")
    env_id = parser.parse(argv).env
    if env_id is None:
        _list()
    elif presets_for(env_id):
        print(tomli_w.dumps(presets_for(env_id)), end="")
    elif env_id in NATIVE_ENVS or env_id in gymnasium.registry:
        print(f"# {env_id} has no preset, so each algorithm takes its defaults")
    else:
        hint = did_you_mean(env_id, [*NATIVE_ENVS, *gymnasium.registry])
        raise UsageError(f"unknown environment {env_id!r}{hint}")


def _list() -> None:
    rows = [("environment", "runs in", "observations", "actions", "time limit", "presets")]
    for env_id in dict.fromkeys([*NATIVE_ENVS, *MUJOCO, *preset_files()]):
        tuned = ", ".join(presets_for(env_id)) or "-"
        if env_id not in NATIVE_ENVS:  # making one would need its simulator
            rows.append(
                (env_id, "C++ and MuJoCo" if env_id in MUJOCO else "Gymnasium", "", "", "", tuned)
            )
            continue
        with closing(resolve(env_id)) as source:
            obs, actions = _brief(source.observation_space), _brief(source.action_space)
            rows.append((env_id, "C++", obs, actions, str(source.time_limit or "-"), tuned))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    print("\nAny other Gymnasium id, module:Env-v0 or compiled library trains too.")
    print("`pgcore envs ID` shows the values of its presets.")


def _brief(space: spaces.Space[Any]) -> str:
    if isinstance(space, spaces.Box):
        return f"Box({', '.join(map(str, space.shape))})"
    return str(space)
