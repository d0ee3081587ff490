"""`pgcore envs`: what runs natively, and what has presets."""

from contextlib import closing
from typing import Any

from gymnasium import spaces

from pgcore.cli.flags import Parser
from pgcore.envs import NATIVE_ENVS, resolve
from pgcore.presets import preset_files, presets_for


def main(argv: list[str]) -> None:
    Parser("envs", "Lists the built-in environments, and others that have presets.").parse(argv)
    rows = [("environment", "runs in", "observations", "actions", "time limit", "presets")]
    for env_id in [*NATIVE_ENVS, *(name for name in preset_files() if name not in NATIVE_ENVS)]:
        tuned = ", ".join(presets_for(env_id)) or "-"
        if env_id not in NATIVE_ENVS:  # making one would need its simulator
            rows.append((env_id, "Gymnasium", "", "", "", tuned))
            continue
        with closing(resolve(env_id)) as source:
            obs, actions = _brief(source.observation_space), _brief(source.action_space)
            rows.append((env_id, "C++", obs, actions, str(source.time_limit or "-"), tuned))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    print("\nAny other Gymnasium id, module:Env-v0 or compiled library trains too.")


def _brief(space: spaces.Space[Any]) -> str:
    if isinstance(space, spaces.Box):
        return f"Box({', '.join(map(str, space.shape))})"
    return str(space)
