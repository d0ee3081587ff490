"""The user's own loss: a plain function of one sample, which Numba compiles into the update."""

from collections.abc import Callable
from typing import Any

from pgcore._base import core
from pgcore.envs.compiled.functions import plain_function, require_numba

ARGUMENTS = ("log_prob", "old_log_prob", "advantage", "entropy", "value", "value_target", "coefs")


class OwnLoss:
    def __init__(self, function: Callable[..., Any]) -> None:
        names = plain_function("loss_fn", function, ARGUMENTS).__code__.co_varnames
        for ours, theirs in zip(ARGUMENTS, names, strict=False):
            if theirs != ours and theirs in ARGUMENTS:
                raise TypeError(
                    f"loss_fn takes ({', '.join(ARGUMENTS)}), but has {theirs} for {ours}"
                )
        require_numba()
        from pgcore.training.loss_entry_point import compile_loss

        self._code, self.reads = compile_loss(function, ARGUMENTS)

    def native(self, coefs: tuple[float, ...], has_critic: bool) -> core.Loss:
        """It is valid while this object lives. Without `value`, the critic keeps its own loss."""
        return core.compiled_loss(
            address=self._code.address,
            coefs=coefs,
            uses_entropy="entropy" in self.reads,
            uses_value=has_critic and "value" in self.reads,
        )
