"""What an exporter needs of a policy: its description and its arrays."""

from collections.abc import Mapping
from dataclasses import dataclass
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
