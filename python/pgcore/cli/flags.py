"""The argument parser, and a flag for each setting of the configs."""

import argparse
import ast
import inspect
import itertools
import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NoReturn, get_args, get_origin

from pgcore._base.checks import did_you_mean
from pgcore.cli.errors import UsageError
from pgcore.config import ALGORITHMS, FOREIGN_NAMES, Config
from pgcore.config.base import is_switch

SETTING_TYPES: dict[str, Any] = {
    name: field.annotation
    for cls in ALGORITHMS.values()
    for name, field in cls.model_fields.items()
}
_WORDS = {"true": True, "false": False}


class Parser(argparse.ArgumentParser):
    """Raises UsageError, suggests the nearest flag, and takes `--num_envs` for `--num-envs`."""

    def __init__(self, command: str, description: str | None, **options: Any) -> None:
        super().__init__(
            f"pgcore {command}", description=description, allow_abbrev=False, **options
        )
        # Before Python 3.14, argparse takes -1e3 for a flag.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")

    def parse(self, argv: Sequence[str]) -> argparse.Namespace:
        words = [re.sub(r"^--[\w-]+", lambda flag: flag[0].replace("_", "-"), w) for w in argv]
        for flag in (word.partition("=")[0] for word in words if word.startswith("--")):
            if flag != "--" and flag not in self._option_string_actions:
                hint = did_you_mean(flag, self._option_string_actions)
                if ours := FOREIGN_NAMES.get(flag[2:].replace("-", "_")):
                    hint = f"; pgcore has {flag_of(ours)} for that"
                self.error(f"unknown flag {flag}{hint}")
        return self.parse_args(words)


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def add_settings(parser: Parser, names: Iterable[str] = SETTING_TYPES) -> None:
    """Adds the settings of all algorithms, unlisted: `settings_help` lists one algorithm's."""
    for name in names:
        options: dict[str, Any] = {}
        if is_switch(SETTING_TYPES[name]):
            options = {"action": argparse.BooleanOptionalAction}
        elif name == "env_kwargs":
            options = {"action": "extend", "nargs": "+"}
        elif _is_list(name):
            options = {"nargs": "*"}
        parser.add_argument(
            flag_of(name), default=argparse.SUPPRESS, help=argparse.SUPPRESS, **options
        )


def given_settings(args: argparse.Namespace) -> dict[str, Any]:
    """The settings that were given as flags: a layer for `presets.resolve_config`."""
    given = vars(args).items()
    return {name: parse_setting(name, text) for name, text in given if name in SETTING_TYPES}


def parse_setting(name: str, given: str | list[str] | bool) -> Any:
    """One setting's value from the words of the command line. The config checks it."""
    if isinstance(given, bool):
        return given
    words = [given] if isinstance(given, str) else given
    if name == "env_kwargs":
        return parse_keywords(words)
    if [word.lower() for word in words] == ["none"]:
        return None if type(None) in get_args(SETTING_TYPES.get(name)) else "none"
    values = [parse_value(word) for word in words]
    if not _is_list(name):
        return values[0]
    return [v for value in values for v in (value if isinstance(value, list | tuple) else [value])]


def parse_keywords(words: Iterable[str]) -> dict[str, Any]:
    keywords = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not equals or not key.isidentifier():
            raise UsageError(f"--env-kwargs takes KEY=VALUE, not {word!r}")
        keywords[key] = parse_value(text)
    return keywords


def parse_value(text: str) -> Any:
    """A Python literal, true or false, or else the text itself."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return _WORDS.get(text.lower(), text)


def settings_help(config: Config) -> str:
    """Each setting of one algorithm, with its value in `config` and its docstring."""
    docs = attribute_docs(type(config))
    lines = [f"settings of {config.algo} (--algo NAME --help lists another's):"]
    for name, field in type(config).model_fields.items():
        flag, value = flag_of(name), getattr(config, name)
        if is_switch(field.annotation):
            usage = f"{flag}, --no-{flag[2:]}"
        elif get_origin(field.annotation) is Literal:
            usage = f"{flag} {'|'.join(get_args(field.annotation))}"
        else:
            usage = f"{flag} {'KEY=VALUE' if name == 'env_kwargs' else 'X'}"
            usage += " ..." * (_is_list(name) or name == "env_kwargs")
        shown = " ".join(map(str, value)) if isinstance(value, tuple) else str(value).lower()
        text = f"{docs.get(name, '')} [{shown}]"
        lines += [
            f"  {usage}",
            *textwrap.wrap(text, 100, initial_indent=" " * 6, subsequent_indent=" " * 6),
        ]
    return "\n".join(lines)


def _is_list(name: str) -> bool:
    def holds_tuple(kind: Any) -> bool:
        return get_origin(kind) is tuple or any(map(holds_tuple, get_args(kind)))

    return holds_tuple(SETTING_TYPES.get(name))


def attribute_docs(cls: type[Config]) -> dict[str, str]:
    docs = {}
    for base in reversed([base for base in cls.__mro__ if issubclass(base, Config)]):
        [definition] = ast.parse(inspect.getsource(base)).body
        for pair in itertools.pairwise(ast.iter_child_nodes(definition)):
            match pair:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(ast.Constant(str(doc))):
                    docs[name] = doc
    return docs
