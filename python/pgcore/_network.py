"""What a policy and a critic share: flat parameters, their layers, and their first values."""

from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from pgcore import _core
from pgcore._attributes import fixed, snapshot
from pgcore._checks import finite_floats, whole_number
from pgcore._spaces import Codec

Floats = NDArray[np.float32]
Native = TypeVar("Native", _core.Policy, _core.Critic)


class Layer(NamedTuple):
    """outputs = inputs @ weights + bias. The first layer's rows for discrete values come first."""

    weights: Floats
    bias: Floats | None


def check_widths(hidden: Sequence[int]) -> tuple[int, ...]:
    if not isinstance(hidden, Sequence):
        raise TypeError(f"hidden must be a sequence of widths, such as (64, 64), not {hidden!r}")
    return tuple(whole_number("a hidden width", width, 1, 65536) for width in hidden)


@fixed("native", "codec", "hidden", "activation", advice="make another")
class Network(Generic[Native]):
    native: Native
    codec: Codec
    hidden: tuple[int, ...]
    activation: str
    group_width: int

    @property
    def parameters(self) -> Floats:
        """A flat, read-only float32 copy, in the gradient's order. It can be assigned whole."""
        return snapshot(self.native.parameters)

    @parameters.setter
    def parameters(self, values: Any) -> None:
        self.native.parameters = finite_floats("parameters", values, (self.native.size,))

    def layers(self, flat: Floats | None = None) -> list[Layer]:
        """Views, layer by layer, of the read-only parameters or of any vector like them."""
        flat = np.asarray(self.parameters if flat is None else flat)
        layers = []
        for inputs, outputs, has_bias in self.native.layers:
            size = inputs * outputs
            bias = flat[size : size + outputs] if has_bias else None
            layers.append(Layer(flat[:size].reshape(inputs, outputs), bias))
            flat = flat[size + outputs * has_bias :]
        return layers

    def scale_outputs(self, factor: float) -> None:
        flat = self.native.parameters
        for array in self.layers(flat)[-1]:
            if array is not None:
                array *= factor
        self.parameters = flat

    def scale_inputs(self, features: Sequence[int], factor: float) -> None:
        """`features` count within a group of those that share their statistics."""
        flat, obs = self.native.parameters, self.codec.obs
        rows = self.layers(flat)[0].weights[sum(obs.tables) :][: obs.dense]
        rows.reshape(-1, self.group_width, rows.shape[1])[:, features] *= factor
        self.parameters = flat

    def _random_parameters(self, rng: np.random.Generator, output_gain: float) -> Floats:
        """Gaussian weights, scaled so that each unit's have a fixed norm. Linear maps are zero."""
        _core.require_room(3 * 4.0 * self.native.size)
        flat = np.zeros(self.native.size, np.float32)
        if not self.hidden:
            return flat
        layers = self.layers(flat)
        tables = self.codec.obs.tables
        for index, (weights, _) in enumerate(layers):
            rng.standard_normal(dtype=np.float32, out=weights)
            gain = 2**0.5 if self.activation == "relu" else 1.0
            gain = output_gain if index == len(layers) - 1 else gain
            if index == 0 and tables:  # only one row of each table is in use at a time
                weights *= gain / (len(weights) - sum(tables) + len(tables)) ** 0.5
            else:
                weights *= gain / np.sqrt(np.square(weights).sum(axis=0))
        return flat
