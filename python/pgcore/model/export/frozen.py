"""What an exporter needs of a policy: its description and its arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from pgcore.model.spec import POLICY, Layer, ModelSpec
from pgcore.spaces import Codec


@dataclass(frozen=True)
class FrozenPolicy:
    spec: ModelSpec
    arrays: Mapping[str, NDArray[Any]]
    masked: bool

    @property
    def codec(self) -> Codec:
        return self.spec.codec

    def without_critic_keys(self) -> "FrozenPolicy":
        """The same policy, for observations that have only what it sees."""
        spec = self.spec
        if not spec.critic_only:
            return self
        features = spec.shown_columns[: spec.shown.obs.dense]
        arrays = {
            name: array[features] if name.startswith("obs_") and name != "obs_count" else array
            for name, array in self.arrays.items()
        }
        own = replace(spec, codec=spec.shown, critic_only=(), critics={})
        return FrozenPolicy(own, arrays, self.masked)

    def layers(self) -> list[Layer]:
        """Those behind the most likely action, for which the deviation does not matter."""
        matrices = self.spec.matrices(POLICY, self.arrays["parameters"])
        return [matrix.layer for matrix in matrices if matrix.target != "log_std"]

    @property
    def obs_scaling(self) -> tuple[NDArray[Any], NDArray[Any]] | None:
        """The shift and the scale, once there are statistics."""
        scaled = self.arrays["obs_count"].any()
        return (self.arrays["obs_shift"], self.arrays["obs_scale"]) if scaled else None

    @property
    def action_scaling(self) -> tuple[NDArray[Any], NDArray[Any]]:
        return self.arrays["action_centre"], self.arrays["action_scale"]
