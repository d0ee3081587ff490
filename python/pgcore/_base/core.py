"""Stands for whichever build of the extension suits this CPU. `core.pyi` lists its names."""

import sys

from pgcore._base.builds import import_build
from pgcore._base.machine import memory_limit

_extension = import_build()
_extension.set_memory_limit(memory_limit())
sys.modules[__name__] = _extension
