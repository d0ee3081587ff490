"""Timing a JAX function with its compilation left out."""

import time
from collections.abc import Callable
from typing import Any

import jax


def time_compiled(function: Callable[..., Any], *args: Any) -> tuple[Any, float]:
    """Compile `function` whole, run it once, and return its result and the seconds of that run."""
    compiled = jax.jit(function).lower(*jax.block_until_ready(args)).compile()
    start = time.perf_counter()
    result = jax.block_until_ready(compiled(*args))
    return result, time.perf_counter() - start
