"""Stands for whichever build of the extension suits this CPU. `_core.pyi` lists its names."""

import sys
from importlib import import_module

from pgcore._builds import chosen_build
from pgcore._machine import memory_limit

_build = chosen_build()
_extension = import_module(f"pgcore._core_{_build}")
_extension.BUILD = _build
_extension.set_memory_limit(memory_limit())
sys.modules[__name__] = _extension
