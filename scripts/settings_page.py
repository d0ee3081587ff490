"""Prints docs/settings.md from the configs."""

import typing
from collections import defaultdict

from pgcore import config
from pgcore.cli.flags import attribute_docs

INTRODUCTION = """\
# Settings

A setting has the same name as a keyword, in a config object, in TOML and (with dashes) as a flag.
Its value comes from the default below, then the preset for the environment and algorithm, then a
TOML file, then keywords or flags. A config object, or `--no-preset`, leaves the preset out.
`trainer.config` is the result. A setting of yours that would have no effect, such as `init_std`
with discrete actions, is refused. A preset's, or one in an earlier run's config, is passed over.

Giving one of `num_steps`, `episodes` and `min_steps` clears the other two. Giving `gae_lambda` or
`n_steps` selects that kind of `returns`, so they exclude each other. `scripts/settings_page.py`
writes this page.

| Setting | Default | Meaning |
|---|---|---|"""


def main() -> None:
    rows: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for algo, cls in config.ALGORITHMS.items():
        texts = attribute_docs(cls)
        for name, field in cls.model_fields.items():
            text = texts[name]
            if typing.get_origin(field.annotation) is typing.Literal:
                text += f" One of {', '.join(f'`{c}`' for c in typing.get_args(field.annotation))}."
            rows[name, text][repr(field.get_default(call_default_factory=True))].append(algo)
    groups = {
        ", ".join(config.ALGORITHMS): "",
        "reinforce, actor-critic, ppo, trpo": " (gradient methods)",
        "hill-climbing, genetic": " (search)",
    }
    print(INTRODUCTION)
    for (name, text), defaults in rows.items():
        owners = {value: ", ".join(algos) for value, algos in defaults.items()}
        shown = [f"`{value}`{groups.get(algos, f' ({algos})')}" for value, algos in owners.items()]
        print(f"| `{name}` | {'; '.join(shown)} | {text} |")


if __name__ == "__main__":
    main()
