"""A policy as one C99 header: constant weights, float arithmetic and no allocation."""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from pgcore._base import core
from pgcore.model.export.frozen import FrozenPolicy
from pgcore.spaces import Leaf, walk

_EXACT_INTEGERS = 2**24
_KEYWORDS = """alignas alignof and asm auto bool break case catch char class compl const constexpr
    continue default delete do double else enum explicit export extern false float for friend goto
    if inline int long main mutable namespace new not nullptr operator or private protected public
    register restrict return short signed sizeof static std struct switch template this throw true
    try typedef typename typeof union unsigned using virtual void volatile while xor
    INFINITY NAN NULL"""
_MATH_H = """a?(sin|cos|tan)h? atan2 cbrt ceil copysign drem erfc? exp(2|10|m1)? f?abs fdim finite
    floor fma fmax fmin fmod frexp [lt]?gamma hypot is(finite|inf|nan|normal) [jy][01n] ldexp
    l?l?(rint|round) log(2|10|1p|b)? modf nan nearbyint pow remainder signbit sqrt trunc"""
_TAKEN = re.compile("|".join([*_KEYWORDS.split(), *(f"{x}[fl]?" for x in _MATH_H.split())]))


def _is_usable(name: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)) and not _TAKEN.fullmatch(name)


def default_name(stem: str) -> str:
    name = re.sub(r"\W", "_", stem, flags=re.ASCII)
    return name if _is_usable(name) else f"policy_{name}"


class _Source:
    """The constant arrays, which all begin with the function's name."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.arrays: list[str] = []

    def array(self, label: str, values: Any, kind: str = "float") -> str:
        flat = np.ravel(values)
        if kind == "float":
            largest = np.finfo(np.float32).max
            items = [f"{x:.8e}f" for x in np.clip(flat, -largest, largest).tolist()]
        else:
            items = [str(x) for x in flat.tolist()]
        rows = ",\n    ".join(", ".join(items[i : i + 5]) for i in range(0, len(items), 5))
        name = f"{self.name}_{label}"
        self.arrays.append(f"static const {kind} {name}[{len(items)}] = {{\n    {rows}}};\n")
        return name


def _placed_leaves(policy: FrozenPolicy) -> Iterator[tuple[Leaf, int, int]]:
    """Each part of an observation, in the space's order, with its offset and size in `obs`."""
    leaves = {leaf.path: leaf for leaf in policy.codec.obs.leaves}
    offset = 0
    for path, _ in walk(policy.codec.obs.space):
        if size := math.prod(leaves[path].shape):
            yield leaves[path], offset, size
        offset += size


def _whole_numbers(starts: Any, sizes: list[int]) -> Any:
    if any(
        s < -_EXACT_INTEGERS or s + n > _EXACT_INTEGERS for s, n in zip(starts, sizes, strict=True)
    ):
        raise ValueError("the C function holds discrete values in floats, so only up to +-2^24")
    return starts


def _read_observation(source: _Source, policy: FrozenPolicy) -> Iterator[str]:
    """Fills `input` with the scaled dense features, and `row` with rows of the first layer."""
    obs = policy.codec.obs
    if obs.tables:
        starts = [x for leaf in obs.leaves if leaf.start is not None for x in leaf.start.tolist()]
        first = source.array("obs_start", _whole_numbers(starts, obs.tables))
        bounds = source.array("first_row", np.cumsum([0, *obs.tables]), "long")
    for leaf, offset, size in _placed_leaves(policy):
        yield f"for (long i = 0; i < {size}; ++i) {{"
        if leaf.start is None:
            yield f"  if (!isfinite(obs[{offset} + i])) return -1;"
            yield f"  input[{leaf.columns.start} + i] = obs[{offset} + i];"
        else:
            yield f"  const long table = {leaf.columns.start - obs.dense} + i;"
            yield f"  const float index = obs[{offset} + i] - {first}[table];"
            yield f"  const float size = (float)({bounds}[table + 1] - {bounds}[table]);"
            yield "  if (!(index >= 0.0f && index < size) || index > (float)(long)index) return -1;"
            yield f"  row[table] = {bounds}[table] + (long)index;"
        yield "}"
    if obs.dense and (scaling := policy.obs_scaling):
        shift, scale = source.array("obs_shift", scaling[0]), source.array("obs_scale", scaling[1])
        at, clip = f"[i % {len(scaling[0])}]", f"{core.OBS_CLIP}f"
        yield f"for (long i = 0; i < {obs.dense}; ++i) {{"
        yield f"  const float x = (input[i] - {shift}{at}) * {scale}{at};"
        yield f"  input[i] = x < -{clip} ? -{clip} : x > {clip} ? {clip} : x;"
        yield "}"


def _run_layers(source: _Source, policy: FrozenPolicy) -> Iterator[str]:
    """From `input` and `row` to `output`. With score_actions, for the action `a`."""
    tables, layers = policy.codec.obs.tables, policy.layers()
    for index, (weights, bias) in enumerate(layers):
        last, skipped = index == len(layers) - 1, 0 if index else sum(tables)
        inputs, outputs = len(weights) - skipped, weights.shape[1]
        matrix = source.array(f"weights{index}", weights.T)
        x = f"hidden[{(index - 1) % 2}][i]" if index else "input[i]"
        y = "output[j]" if last else f"hidden[{index % 2}][j]"
        if policy.spec.score_actions:
            x, y = x if index else f"input[a * {inputs} + i]", "output[a]" if last else y
        start = "0.0f" if bias is None else source.array(f"bias{index}", bias) + "[j]"
        activated = "tanhf(sum)" if policy.spec.activation == "tanh" else "sum < 0.0f ? 0.0f : sum"
        yield f"for (long j = 0; j < {outputs}; ++j) {{"
        yield f"  const float* w = {matrix} + j * {len(weights)};"
        yield f"  float sum = {start};"
        if skipped:
            yield f"  for (long i = 0; i < {len(tables)}; ++i) sum += w[row[i]];"
        if inputs:
            column = f"{skipped} + i" if skipped else "i"
            yield f"  for (long i = 0; i < {inputs}; ++i) sum += w[{column}] * {x};"
        yield f"  {y} = {'sum' if last else activated};"
        yield "}"


def _has_own_mask(policy: FrozenPolicy) -> bool:
    return policy.masked and bool(policy.codec.mask_leaves)


def _choose(source: _Source, policy: FrozenPolicy) -> Iterator[str]:
    actions = policy.codec.actions
    starts = [0] * actions.width if actions.start is None else actions.start.tolist()
    start = source.array("action_start", _whole_numbers(starts, actions.categories))
    first = source.array("first_logit", np.cumsum([0, *actions.categories]), "long")
    illegal = "!mask[i]" if policy.masked else "mask && !mask[i]"
    if _has_own_mask(policy):
        spans = {leaf.path: range(at, at + size) for leaf, at, size in _placed_leaves(policy)}
        places = [at for leaf in policy.codec.mask_leaves for at in spans.get(leaf.path, ())]
        illegal = f"!(obs[{source.array('mask_place', places, 'long')}[i]] > 0.0f)"
    yield f"long best[{actions.width}];"
    yield f"for (long h = 0; h < {actions.width}; ++h) {{"
    yield "  best[h] = -1;"
    yield f"  for (long i = {first}[h]; i < {first}[h + 1]; ++i) {{"
    yield f"    if ({illegal}) continue;"
    yield "    if (best[h] < 0 || output[i] > output[best[h]]) best[h] = i;"
    yield "  }"
    yield "  if (best[h] < 0) return -1;"
    yield "}"
    yield f"for (long h = 0; h < {actions.width}; ++h) {{"
    yield f"  action[h] = {start}[h] + (float)(best[h] - {first}[h]);"
    yield "}"


def _bound(source: _Source, policy: FrozenPolicy) -> Iterator[str]:
    actions = policy.codec.actions
    centre, half_range = policy.action_scaling
    low, high = source.array("low", actions.low), source.array("high", actions.high)
    scaled = f"{source.array('half_range', half_range)}[i] * output[i]"
    yield f"for (long i = 0; i < {actions.width}; ++i) {{"
    yield f"  float x = {source.array('centre', centre)}[i] + {scaled};"
    yield f"  x = x < {low}[i] ? {low}[i] : x > {high}[i] ? {high}[i] : x;"
    yield f"  action[i] = {'rintf(x)' if actions.rounds else 'x'};"
    yield "}"


def _body(source: _Source, policy: FrozenPolicy) -> Iterator[str]:
    obs, actions = policy.codec.obs, policy.codec.actions
    outputs = actions.logits or actions.width
    if obs.dense:
        yield f"float input[{obs.dense}];"
    if obs.tables:
        yield f"long row[{len(obs.tables)}];"
    if policy.spec.hidden:
        yield f"float hidden[{min(2, len(policy.spec.hidden))}][{max(policy.spec.hidden)}];"
    yield f"float output[{outputs}];"
    yield from _read_observation(source, policy)
    if policy.spec.score_actions:
        yield f"for (long a = 0; a < {outputs}; ++a) {{"
        yield from (f"  {line}" for line in _run_layers(source, policy))
        yield "}"
    else:
        yield from _run_layers(source, policy)
    yield f"for (long i = 0; i < {outputs}; ++i) {{"
    yield "  if (!isfinite(output[i])) return -1;"
    yield "}"
    yield from (_choose if actions.categories else _bound)(source, policy)
    yield "return 0;"


def _layout_comment(policy: FrozenPolicy) -> Iterator[str]:
    for leaf, offset, size in _placed_leaves(policy):
        # A Dict's keys are the user's text, and must not be able to end the comment.
        label = re.sub(r"[^\w\[\]' .-]", "_", leaf.name, flags=re.ASCII)
        kind = type(leaf.space).__name__
        yield f" *   {offset} to {offset + size - 1}: {label}, {kind} of shape {leaf.shape}\n"


def _functions(policy: FrozenPolicy, name: str, body: str) -> str:
    plain = f"static inline int {name}(const float* obs, float* action)"
    if not policy.codec.actions.categories or _has_own_mask(policy):
        return f"{plain} {{\n{body}}}\n"
    masked = (
        f"static inline int {name}_masked(const float* obs, const unsigned char* mask, "
        "float* action) {\n"
    )
    comment = f"/* `mask` has {name.upper()}_MASK_SIZE flags, nonzero for a legal action"
    if policy.masked:
        return f"{comment}. */\n{masked}  if (!mask) return -1;\n{body}}}\n"
    return (
        f"{comment}, or is null. */\n{masked}{body}}}\n\n"
        f"{plain} {{\n  return {name}_masked(obs, NULL, action);\n}}\n"
    )


def c_header(policy: FrozenPolicy, name: str) -> str:
    if not _is_usable(name):
        raise ValueError(
            f"{name!r} cannot name a C function: use a letter, then letters, digits and "
            "underscores, and no keyword or name from math.h"
        )
    source, actions, macro = _Source(name), policy.codec.actions, name.upper()
    body = "".join(f"  {line}\n" for line in _body(source, policy))
    sizes = {"OBS": policy.codec.obs.width, "ACTION": actions.width, "MASK": actions.logits}
    defines = "".join(f"#define {macro}_{key}_SIZE {n}\n" for key, n in sizes.items() if n)
    return f"""\
/* A policy exported by pgcore. Link with -lm.
 *
 * A call writes the deterministic action, in the environment's units, and returns 0.
 * It returns -1 and leaves `action` alone if the observation is not finite, a discrete value is
 * outside its space, the network overflows, or a mask leaves no legal action.
 *
 * `obs` holds the raw observation, each part in row-major order:
{"".join(_layout_comment(policy))} */
#ifndef PGCORE_POLICY_{name}_H
#define PGCORE_POLICY_{name}_H

#include <math.h>
#include <stddef.h>

{defines}
{"".join(source.arrays)}
{_functions(policy, name, body)}
#endif
"""
