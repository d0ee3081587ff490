"""Keeps the plain data of some modules and classes the same in another process.

Each container keeps its identity there, so that whoever holds one sees what they would see here.
"""

import importlib
import pickle
import sys
import warnings
from argparse import Namespace
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import is_dataclass
from enum import Enum
from functools import reduce
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from pgcore._base.code import in_library, is_installed

Owner = tuple[str, str]
"""A module, and a class in it or ""."""

MAX_ITEMS = 1024
_MAX_BYTES = 2**16
_MAX_DEPTH = 8
_ATOMS = (int, float, complex, np.number, np.bool_, Enum, PurePath)
_DICTS = (dict, OrderedDict, defaultdict)
_SEQUENCES = (list, set, deque)


class _Tuple(NamedTuple):
    kind: Any
    items: list[Any]


class _Reference(NamedTuple):
    key: int


class _Opaque:
    """Stands for what is no plain data. The other side keeps its own."""


Nodes = dict[int | Owner, bytes]
"""What each owner, and each container by its id here, holds."""


def find_owner(module: str, cls: str) -> Any:
    return reduce(getattr, filter(None, cls.split(".")), importlib.import_module(module))


def _is_importable(kind: type) -> bool:
    return (
        kind.__module__ != "__main__"
        and getattr(sys.modules.get(kind.__module__), kind.__name__, None) is kind
    )


def _is_atom(value: Any) -> bool:
    kind = type(value)
    if kind in (str, bytes):
        return len(value) <= _MAX_BYTES
    return value is None or (issubclass(kind, _ATOMS) and _is_importable(kind))


def _arguments(container: Any) -> tuple[Any, ...]:
    """Those that make an empty one like it."""
    if isinstance(container, defaultdict):
        return (container.default_factory,)
    return ((), container.maxlen) if isinstance(container, deque) else ()


def _is_record(value: Any) -> bool:
    """Whether it is an object of settings: a dataclass, a namespace, or of a user's class."""
    home = type(value).__module__
    users = not (in_library(home) or is_installed(home))
    plain = users or is_dataclass(value) or type(value) in (SimpleNamespace, Namespace)
    return plain and home != "__main__" and type(getattr(value, "__dict__", None)) is dict


class Reader:
    def __init__(self, owners: Iterable[Owner], private: bool = False) -> None:
        self._owners = {owner: find_owner(*owner) for owner in owners}
        self._hidden = "__" if private else "_"
        self.objects: dict[int, Any] = {}
        """All that it has read, kept so that no id comes to mean another."""

    def read(self) -> Nodes:
        self._nodes: Nodes = {}
        for owner, found in self._owners.items():
            names = {k: v for k, v in vars(found).items() if not k.startswith(self._hidden)}
            self._nodes[owner] = pickle.dumps((None, (), self._entries(names, 0)))
        return self._nodes

    def _entries(self, mapping: Mapping[Any, Any], depth: int) -> dict[Any, Any]:
        return {key: self._value(value, depth) for key, value in list(mapping.items())}

    def _value(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if _is_atom(value):
            return value
        if id(value) in self._nodes:
            return _Reference(id(value))
        if depth == _MAX_DEPTH or callable(value):
            return _Opaque
        known = id(value) in self.objects  # one that has grown is still followed
        if kind in (tuple, *_SEQUENCES, *_DICTS) and len(value) > MAX_ITEMS and not known:
            return _Opaque
        if kind is tuple or (
            isinstance(value, tuple) and hasattr(kind, "_make") and _is_importable(kind)
        ):
            items = [self._value(item, depth + 1) for item in value]
            return _Opaque if any(item is _Opaque for item in items) else _Tuple(kind, items)
        self._nodes[id(value)] = b""  # it may hold itself
        try:
            content = self._content(value, depth + 1)
            self._nodes[id(value)] = pickle.dumps((kind, _arguments(value), content))
        except (TypeError, AttributeError, pickle.PicklingError):
            del self._nodes[id(value)]
            return _Opaque
        self.objects[id(value)] = value
        return _Reference(id(value))

    def _content(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is np.ndarray and value.size <= MAX_ITEMS and not value.dtype.hasobject:
            return value
        if kind in _SEQUENCES:
            items = [self._value(item, depth) for item in value]
            if not any(item is _Opaque for item in items):
                return items
        elif kind in _DICTS or _is_record(value):
            entries = self._entries(value if kind in _DICTS else vars(value), depth)
            # An object that holds more, such as a connection, belongs to its process.
            if kind in _DICTS or not any(entry is _Opaque for entry in entries.values()):
                return entries
        raise TypeError("it is no plain data")


def changes(before: Nodes, now: Nodes) -> Nodes:
    return dict(now.items() - before.items())


class Writer:
    """Applies what a Reader has read. `objects` are that Reader's, if it is in this process."""

    def __init__(self, objects: Mapping[int, Any] | None = None) -> None:
        self._objects = dict(objects or {})
        self._last: dict[int | Owner, dict[Any, Any]] = {}
        self._adopts = objects is None

    def write(self, nodes: Nodes) -> None:
        self._pending = {key: pickle.loads(node) for key, node in nodes.items()}
        for key in nodes:
            if isinstance(key, tuple):
                owner = find_owner(*key)
                self._write_entries(key, owner, self._pending.pop(key)[2])
        for key in list(self._pending):
            if key in self._objects:
                self._resolve(_Reference(key), None)
        self._adopts = False

    def _resolve(self, value: Any, old: Any) -> Any:
        if isinstance(value, _Tuple):
            olds = [*(old if isinstance(old, tuple) else ()), *[None] * len(value.items)]
            return getattr(value.kind, "_make", tuple)(map(self._resolve, value.items, olds))
        if not isinstance(value, _Reference):
            return value
        if value.key in self._pending:
            kind, arguments, content = self._pending.pop(value.key)
            if value.key not in self._objects:
                self._objects[value.key] = self._stand_in(kind, arguments, content, old)
            self._fill(value.key, self._objects[value.key], content)
        return self._objects[value.key]

    def _stand_in(self, kind: Any, arguments: Any, content: Any, old: Any) -> Any:
        """At first it is what the import put in that place, which others may hold already."""
        free = (
            self._adopts and type(old) is kind and all(old is not o for o in self._objects.values())
        )
        if kind is np.ndarray:
            fits = free and old.flags.writeable and old.dtype == content.dtype
            return old if fits and old.shape == content.shape else content
        return old if free else kind(*arguments) if arguments else kind.__new__(kind)

    def _fill(self, key: int, target: Any, content: Any) -> None:
        if isinstance(target, np.ndarray):
            if target.flags.writeable:
                target[...] = content
        elif isinstance(content, dict):
            entries = target if isinstance(target, dict) else vars(target)
            for name in entries.keys() - content.keys():
                del entries[name]
            self._write_entries(key, entries, content)
            for name in content if list(entries) != list(content) else ():
                if name in entries:
                    entries[name] = entries.pop(name)  # in the same order
        else:
            olds = [*target, *[None] * len(content)]
            items = list(map(self._resolve, content, olds))
            target.clear()
            (target.update if isinstance(target, set) else target.extend)(items)

    def _write_entries(self, key: int | Owner, target: Any, content: dict[Any, Any]) -> None:
        """Only those that have changed, so that the others keep what this side has written."""
        last, self._last[key] = self._last.get(key, {}), content
        entries = target if isinstance(target, dict) else vars(target)
        for name in last.keys() - content.keys() if isinstance(key, tuple) else ():
            delattr(target, name)
        for name, value in content.items():
            if value is _Opaque and last.get(name, _Opaque) is not _Opaque:
                warnings.warn(
                    f"{name} is now too large, or no plain data, so workers keep its old value; "
                    "use call_envs, or async_envs=False",
                    stacklevel=1,
                )
            if value is _Opaque or (name in last and repr(last[name]) == repr(value)):
                continue
            resolved = self._resolve(value, entries.get(name))
            if isinstance(target, dict):
                target[name] = resolved
            elif entries.get(name, _Opaque) is not resolved:
                setattr(target, name, resolved)
