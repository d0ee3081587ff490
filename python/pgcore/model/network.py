"""One network's share of a model's parameters: what a policy and a critic have in common."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pgcore._base import core
from pgcore._base.attributes import fixed, snapshot
from pgcore._base.checks import finite_floats
from pgcore.model.first_weights import random_weights
from pgcore.model.spec import Q_CRITIC, Floats, Layer, ModelSpec


@fixed("spec", "native", "codec", "hidden", "activation", advice="make another")
class Network:
    def __init__(self, spec: ModelSpec, native: core.Model, name: str) -> None:
        self.spec = spec
        self.native = native
        self.codec = spec.codec
        self.hidden = spec.critics.get(name, spec.hidden)
        self.activation = spec.activation
        self.size = spec.size(name)
        self._name = name

    @property
    def parameters(self) -> Floats:
        """A flat, read-only float32 copy, in the gradient's order. It can be assigned whole."""
        return snapshot(self.native.get_parameters(self._name))

    @parameters.setter
    def parameters(self, values: Any) -> None:
        self.native.set_parameters(self._name, finite_floats("parameters", values, (self.size,)))

    def layers(self, flat: Floats | None = None) -> list[Layer]:
        """Views, layer by layer, of the read-only parameters or of any vector like them."""
        flat = np.asarray(self.parameters if flat is None else flat)
        return [matrix.layer for matrix in self.spec.matrices(self._name, flat)]

    def scale_inputs(self, features: Sequence[int], factor: float) -> None:
        """`features` count within a group of those that share their statistics."""
        flat, obs = np.array(self.parameters), self.spec.seen_by(self._name)
        width = self.spec.group_width
        if obs is not self.codec.obs:
            width, columns = obs.dense, self.spec.shown_columns
            features = np.flatnonzero(np.isin(columns, features)).tolist()
        for matrix in self.spec.matrices(self._name, flat):
            if matrix.reads_observation and features:
                rows = matrix.layer.weights[sum(obs.tables) :][: obs.dense]
                rows.reshape(-1, width, rows.shape[1])[:, features] *= factor
        self.parameters = flat


class Critic(Network):
    """v(s), or q(s, a), in the units of the rewards. On a shared trunk it owns only its head."""

    def __init__(self, policy: Network, name: str, seed: int) -> None:
        super().__init__(policy.spec, policy.native, name)
        self.reward_scale: Callable[[], float] = lambda: 1.0
        """What the rewards that it learns from are multiplied by."""
        self.parameters = random_weights(self.spec, name, seed)

    def __call__(self, obs: Any, actions: Any = None) -> Floats:
        if (actions is not None) != (self._name == Q_CRITIC):
            raise ValueError("q takes actions, and v does not")
        rows, batch = self.codec.rows(obs)
        taken = None if actions is None else self.codec.actions.encode(actions, batch)
        return self.native.values(rows, taken).reshape(batch) / self.reward_scale()

    def scale_outputs(self, factor: float) -> None:
        flat = np.array(self.parameters)
        for array in self.layers(flat)[-1]:
            if array is not None:
                array *= factor
        self.parameters = flat
