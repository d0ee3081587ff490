"""The user's own loss: a plain function of one sample, which Numba compiles into the update."""

import dis
from collections.abc import Callable
from typing import Any

from pgcore._base import core
from pgcore.envs.compiled.functions import plain_function, require_numba

ARGUMENTS = ("log_prob", "old_log_prob", "advantage", "entropy", "value", "value_target", "coefs")


def _mentioned(function: Callable[..., Any]) -> set[str]:
    names: set[str] = set()
    for instruction in dis.get_instructions(function):
        if instruction.opcode in (*dis.haslocal, *dis.hasfree):
            # Python 3.13 fuses two loads into one.
            fused = isinstance(instruction.argval, tuple)
            names.update(instruction.argval if fused else [instruction.argval])
    return names


class OwnLoss:
    def __init__(self, function: Callable[..., Any]) -> None:
        plain = plain_function("loss_fn", function, ARGUMENTS)
        mentioned, names = _mentioned(plain), plain.__code__.co_varnames
        self.reads = frozenset(
            ours for ours, theirs in zip(ARGUMENTS, names, strict=False) if theirs in mentioned
        )
        """The arguments that it uses. Without `value` among them, the critic keeps its own loss."""
        require_numba()
        from pgcore.training.loss_entry_point import compile_loss

        self._code = compile_loss(function, "entropy" in self.reads, "value" in self.reads)

    def native(self, coefs: tuple[float, ...], has_critic: bool) -> core.Loss:
        """It is valid while this object lives."""
        return core.compiled_loss(
            address=self._code.address,
            coefs=coefs,
            uses_entropy="entropy" in self.reads,
            uses_value=has_critic and "value" in self.reads,
        )
