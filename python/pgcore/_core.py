"""Stands for whichever build of the extension suits this CPU. `_core.pyi` lists its names."""

import sys

from pgcore._builds import import_build
from pgcore._machine import memory_limit

_extension = import_build()
_extension.set_memory_limit(memory_limit())
sys.modules[__name__] = _extension
