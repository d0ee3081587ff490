"""A policy as an ONNX graph of plain operators, with a batch dimension first."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from pgcore._base import core
from pgcore._base.extras import require
from pgcore.model.export.frozen import FrozenPolicy
from pgcore.spaces import Leaf, Shape

OPSET = 13
IR_VERSION = 7
MAX_PARAMETERS = 500_000_000  # a protocol buffer holds 2 GiB


class _Graph:
    """Values are known by their names. Any other operand becomes a constant."""

    def __init__(self) -> None:
        self.onnx = require("onnx", extra="onnx")
        self.nodes: list[Any] = []
        self.inputs: list[Any] = []
        self.constants: list[Any] = []

    def declare(self, name: str, dtype: DTypeLike, shape: tuple[str | int, ...]) -> Any:
        kind = self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.onnx.helper.make_tensor_value_info(name, kind, shape)

    def constant(self, value: Any, name: str | None = None) -> str:
        name = name or f"constant_{len(self.constants)}"
        array = np.asarray(value)
        dtype = {"f": np.float32, "b": np.bool_}.get(array.dtype.kind, np.int64)
        self.constants.append(self.onnx.numpy_helper.from_array(array.astype(dtype), name))
        return name

    def __call__(
        self, op: str, *operands: Any, output: str | None = None, **attributes: Any
    ) -> str:
        names = [x if isinstance(x, str) else self.constant(x) for x in operands]
        output = output or f"{op.lower()}_{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(op, names, [output], **attributes))
        return output

    def rows(self, leaves: list[Leaf], dtype: DTypeLike) -> str:
        """An input for each leaf, flattened and side by side."""
        self.inputs += [self.declare(leaf.name, dtype, ("batch", *leaf.shape)) for leaf in leaves]
        flat = [self("Flatten", leaf.name, axis=1) for leaf in leaves]
        return flat[0] if len(flat) == 1 else self("Concat", *flat, axis=1)


def _dense_inputs(graph: _Graph, policy: FrozenPolicy, leaves: list[Leaf], features: int) -> str:
    x = graph.rows(leaves, np.float32)
    if policy.spec.score_actions:  # each action's features become a sample of their own
        x = graph("Reshape", x, [-1, features])
    if scaling := policy.obs_scaling:
        clip = core.OBS_CLIP
        x = graph("Clip", graph("Mul", graph("Sub", x, scaling[0]), scaling[1]), -clip, clip)
    return x


def _table_rows(graph: _Graph, leaves: list[Leaf], sizes: list[int]) -> str:
    starts = np.concatenate([leaf.start for leaf in leaves if leaf.start is not None])
    index = graph("Sub", graph.rows(leaves, np.int64), starts)
    inside = graph("And", graph("Greater", index, -1), graph("Less", index, sizes))
    # A value outside its space must fail in Gather, and never read another value's row.
    return graph("Where", inside, graph("Add", index, np.cumsum([0, *sizes[:-1]])), sum(sizes))


def _network(graph: _Graph, policy: FrozenPolicy) -> str:
    obs, layers = policy.codec.obs, policy.layers()
    leaves = [leaf for leaf in obs.leaves if 0 not in leaf.shape]
    table, weights = np.split(layers[0].weights, [sum(obs.tables)])
    terms = []
    if obs.dense:
        x = _dense_inputs(graph, policy, [x for x in leaves if x.start is None], len(weights))
        terms.append(graph("MatMul", x, weights))
    if obs.tables:
        rows = _table_rows(graph, [x for x in leaves if x.start is not None], obs.tables)
        terms.append(graph("ReduceSum", graph("Gather", table, rows), [1], keepdims=0))
    x = terms[0] if len(terms) == 1 else graph("Add", *terms)
    for index, layer in enumerate(layers):
        if index:
            x = graph("MatMul", graph(policy.spec.activation.title(), x), layer.weights)
        if layer.bias is not None:
            x = graph("Add", x, layer.bias)
    return (
        graph("Reshape", x, [-1, policy.codec.actions.logits]) if policy.spec.score_actions else x
    )


def _mask(graph: _Graph, policy: FrozenPolicy) -> str:
    flags = policy.codec.actions.logits
    if policy.masked and policy.codec.mask_leaves:
        flat = [graph("Flatten", leaf.name, axis=1) for leaf in policy.codec.mask_leaves]
        legal = [graph("Cast", part, to=graph.onnx.TensorProto.BOOL) for part in flat]
        return graph("Concat", *legal, axis=1)
    graph.inputs.append(graph.declare("mask", np.bool_, ("mask_batch", flags)))
    # An input with an initialiser of the same name may be left out.
    return "mask" if policy.masked else graph.constant([[True] * flags], "mask")


def _best_choices(graph: _Graph, policy: FrozenPolicy, logits: str) -> str:
    actions = policy.codec.actions
    logits = graph("Where", _mask(graph, policy), logits, -np.inf)
    sizes = np.array(actions.categories)[:, None]
    if len(sizes) > 1:  # a short head repeats its last logit, and a tie goes to the first
        columns = sizes.cumsum(0) - sizes + np.minimum(np.arange(sizes.max()), sizes - 1)
        logits = graph("Gather", logits, columns, axis=1)
    choices = graph("ArgMax", logits, axis=-1, keepdims=0)
    return choices if actions.start is None else graph("Add", choices, actions.start)


def _bounded_mean(graph: _Graph, policy: FrozenPolicy, outputs: str) -> str:
    actions = policy.codec.actions
    centre, half_range = policy.action_scaling
    mean = graph("Add", graph("Mul", outputs, half_range), centre)
    mean = graph("Min", graph("Max", mean, actions.low), actions.high)
    if actions.rounds:
        return graph("Cast", graph("Round", mean), to=graph.onnx.TensorProto.INT64)
    return mean


def onnx_model(policy: FrozenPolicy, name: str) -> bytes:
    if policy.arrays["parameters"].size > MAX_PARAMETERS:
        raise ValueError(f"an ONNX file holds at most {MAX_PARAMETERS} parameters")
    graph, actions = _Graph(), policy.codec.actions
    decide = _best_choices if actions.categories else _bounded_mean
    chosen = decide(graph, policy, _network(graph, policy))
    shape: Shape = actions.shape
    graph("Reshape", chosen, [-1, *shape], output="action")
    dtype = np.int64 if actions.categories or actions.rounds else np.float32
    output = graph.declare("action", dtype, ("batch", *shape))
    helper = graph.onnx.helper
    model = helper.make_model(
        helper.make_graph(graph.nodes, name, graph.inputs, [output], graph.constants),
        producer_name="pgcore",
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
    )
    return bytes(model.SerializeToString())
