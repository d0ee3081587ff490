"""One description of a model, for the core, for its first weights, for files and for exports."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgcore._base import core
from pgcore._base.checks import switch, whole_number
from pgcore.spaces import Codec, ObservationCodec

Floats = NDArray[np.float32]

ARCHITECTURE = ("hidden", "activation", "score_actions", "state_std", "critic_only")
"""The settings that give a policy its shape."""
POLICY, CRITIC, Q_CRITIC = "policy", "critic", "q_critic"
# The inputs of cpp/model/model.h that hold features, each with that of the indices beside it.
_INDICES = dict.fromkeys(("dense", "dense_and_actions", "group"), "indices")
_INDICES["shown_dense"] = "shown_indices"
_OBSERVATION = {*_INDICES, *_INDICES.values()}


class LayerSpec(NamedTuple):
    """A layer of cpp/nn/layers/, which reads the arrays `sources` and writes `target`."""

    kind: str
    sources: tuple[str, ...]
    target: str
    width: int
    rows: int = 0
    """Of its matrix of weights, without the bias."""
    activation: str = "identity"
    bias: bool = False
    inner: "tuple[LayerSpec, ...]" = ()

    def native(self, network: str) -> core.LayerSpec:
        fields = self._asdict()
        del fields["rows"], fields["inner"]
        inner = [layer.native(network) for layer in self.inner]
        return core.LayerSpec(network=network, inner=inner, **fields)


class Layer(NamedTuple):
    """outputs = inputs @ weights + bias. The first layer's rows for discrete values come first."""

    weights: Floats
    bias: Floats | None


class Matrix(NamedTuple):
    """All the weights that write one array."""

    layer: Layer
    target: str
    reads_observation: bool
    is_head: bool


@dataclass(frozen=True)
class ModelSpec:
    codec: Codec
    hidden: tuple[int, ...]
    activation: str
    score_actions: bool
    state_std: bool
    critic_only: tuple[str, ...] = ()
    critics: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """The hidden widths of each critic."""
    shared_trunk: bool = False
    """Whether v is only a head on the policy's hidden layers."""

    def __post_init__(self) -> None:
        actions = self.codec.actions
        if self.activation not in ("tanh", "relu"):
            raise ValueError(f"activation must be 'tanh' or 'relu', not {self.activation!r}")
        if switch("score_actions", self.score_actions) and (
            len(actions.categories) != 1
            or self.codec.obs.tables
            or (self.codec.obs.space.shape or ())[:1] != (actions.logits,)
        ):
            raise ValueError(
                "score_actions needs Discrete actions, and observations of shape "
                "(actions, features)"
            )
        if switch("state_std", self.state_std) and actions.categories:
            raise ValueError("state_std is for continuous actions")
        if self.shared_trunk and (self.score_actions or self.critic_only or not self.hidden):
            raise ValueError(
                "shared_trunk needs hidden layers, and no score_actions or critic_only"
            )

    @cached_property
    def shown(self) -> Codec:
        """The spaces as the policy sees them."""
        return self.codec.without(self.critic_only) if self.critic_only else self.codec

    @cached_property
    def shown_columns(self) -> NDArray[np.intp]:
        """Where the numbers of such an observation are in a whole one."""
        leaves = [
            leaf for leaf in self.codec.obs.leaves if not set(leaf.path[:1]) & {*self.critic_only}
        ]
        return np.array(np.r_[(*(leaf.columns for leaf in leaves),)], np.intp)

    def seen_by(self, network: str) -> ObservationCodec:
        return (self.shown if network == POLICY else self.codec).obs

    @property
    def group_width(self) -> int:
        """Dense features come in groups of this many, which share their statistics."""
        return self.codec.obs.dense // (self.codec.actions.logits if self.score_actions else 1)

    def _affine(
        self, source: str, inputs: int, target: str, width: int, activation: str = "identity"
    ) -> Iterator[LayerSpec]:
        seen = self.shown if source == "shown_dense" else self.codec
        if source in _INDICES and (tables := seen.obs.tables):
            yield LayerSpec("lookup", (_INDICES[source],), target, width, sum(tables))
        # A bias would add nothing to a pure table, or to scores that go through one softmax.
        bias = inputs > 0 and target != "score"
        if inputs or activation != "identity":
            yield LayerSpec("dense", (source,), target, width, inputs, activation, bias)

    def _mlp(
        self, name: str, source: str, inputs: int, hidden: Sequence[int], heads: Mapping[str, int]
    ) -> Iterator[LayerSpec]:
        for index, width in enumerate(hidden):
            yield from self._affine(source, inputs, f"{name}/{index}", width, self.activation)
            source, inputs = f"{name}/{index}", width
        for target, width in heads.items():
            yield from self._affine(source, inputs, target, width)

    def _policy(self) -> Iterator[LayerSpec]:
        dense, logits, width = self.shown.obs.dense, self.codec.actions.logits, self._continuous
        source = "shown_dense" if self.critic_only else "dense"
        if self.score_actions:
            scorer = self._mlp(POLICY, "group", self.group_width, self.hidden, {"score": 1})
            yield LayerSpec("per-action", ("dense",), "logits", logits, inner=tuple(scorer))
        elif logits:
            yield from self._mlp(POLICY, source, dense, self.hidden, {"logits": logits})
        elif self.state_std:
            heads = {"mean": width, "log_std": width}
            yield from self._mlp(POLICY, source, dense, self.hidden, heads)
        else:
            yield from self._mlp(POLICY, source, dense, self.hidden, {"mean": width})
            yield LayerSpec("constant", (), "log_std", width, rows=1)

    def _critic(self) -> Iterator[LayerSpec]:
        if self.shared_trunk:
            return self._affine(f"{POLICY}/{len(self.hidden) - 1}", self.hidden[-1], "value", 1)
        return self._mlp(CRITIC, "dense", self.codec.obs.dense, self.critics[CRITIC], {"value": 1})

    def _q_critic(self) -> Iterator[LayerSpec]:
        """Continuous actions are inputs. Discrete ones are outputs, so a linear q is a table."""
        dense, hidden = self.codec.obs.dense, self.critics[Q_CRITIC]
        if self._continuous:
            inputs = dense + self._continuous
            yield from self._mlp(Q_CRITIC, "dense_and_actions", inputs, hidden, {"q": 1})
        else:
            heads = {"q_by_action": self.codec.actions.logits}
            yield from self._mlp(Q_CRITIC, "dense", dense, hidden, heads)
            yield LayerSpec("choose", ("q_by_action", "choices"), "q", 1)

    @property
    def _continuous(self) -> int:
        return len(self.codec.actions.low)

    def layers(self, network: str) -> Iterator[LayerSpec]:
        return {POLICY: self._policy, CRITIC: self._critic, Q_CRITIC: self._q_critic}[network]()

    def _weighted(self, network: str) -> list[LayerSpec]:
        """In the order of their parameters."""
        return [each for layer in self.layers(network) for each in layer.inner or [layer]]

    def size(self, network: str) -> int:
        return sum((layer.rows + layer.bias) * layer.width for layer in self._weighted(network))

    def matrices(self, network: str, flat: Floats) -> list[Matrix]:
        """Views of a vector like the network's parameters. A constant log-std comes after them."""
        found = []
        layers = (each for each in self._weighted(network) if each.kind in ("lookup", "dense"))
        for target, group in groupby(layers, lambda layer: layer.target):
            parts = list(group)
            last = parts[-1]
            size = sum(part.rows for part in parts) * last.width
            end = size + last.bias * last.width
            layer = Layer(
                flat[:size].reshape(-1, last.width), flat[size:end] if last.bias else None
            )
            is_head = last.activation == "identity"
            found.append(Matrix(layer, target, last.sources[0] in _OBSERVATION, is_head))
            flat = flat[end:]
        return found

    def build(self, context: core.Context) -> core.Model:
        """The core's model, with every weight zero."""
        networks = [POLICY, *(name for name in (CRITIC, Q_CRITIC) if name in self.critics)]
        dense, shown = self.codec.obs.dense, self.shown_columns.tolist() if self.critic_only else []
        return core.Model(
            context,
            spaces=self.codec.native,
            layers=[layer.native(name) for name in networks for layer in self.layers(name)],
            group_width=self.group_width,
            shown_dense=[column for column in shown if column < dense],
            shown_tables=[column - dense for column in shown if column >= dense],
        )


def check_widths(hidden: Sequence[int]) -> tuple[int, ...]:
    if not isinstance(hidden, Sequence):
        raise TypeError(f"hidden must be a sequence of widths, such as (64, 64), not {hidden!r}")
    whole_number("the number of hidden layers", len(hidden), 0, 1024)
    return tuple(whole_number("a hidden width", width, 1, 65536) for width in hidden)


def check_keys(keys: Sequence[str]) -> tuple[str, ...]:
    listed = (keys,) if isinstance(keys, str) else keys
    if not (isinstance(listed, Sequence) and all(isinstance(key, str) for key in listed)):
        raise TypeError(f"critic_only must be a sequence of keys, not {keys!r}")
    return tuple(sorted(set(listed)))
