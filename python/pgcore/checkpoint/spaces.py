"""Gymnasium's spaces as plain data. Bounds are arrays, named after their place in the space."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from pgcore._base.checks import whole_number
from pgcore.spaces import MAX_WIDTH

Arrays = dict[str, NDArray[Any]]


def describe_space(space: spaces.Space[Any], place: str, arrays: Arrays) -> dict[str, Any]:
    """The space as JSON data. Its arrays are added to `arrays`."""
    if isinstance(space, spaces.Dict):
        keys = [key.item() if isinstance(key, np.generic) else key for key in space]
        if not all(isinstance(key, str | int) for key in keys):
            raise TypeError(f"only a Dict whose keys are text or integers can be saved: {keys}")
        return {"type": "Dict", "keys": keys, "spaces": _parts(space.values(), place, arrays)}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": _parts(space, place, arrays)}
    if isinstance(space, spaces.Box):
        arrays |= {f"{place}/low": space.low, f"{place}/high": space.high}
        return {"type": "Box"}
    if isinstance(space, spaces.MultiDiscrete):
        arrays |= {f"{place}/nvec": space.nvec, f"{place}/start": space.start}
        return {"type": "MultiDiscrete"}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    assert isinstance(space, spaces.Discrete)
    dtype = np.dtype(space.dtype).name
    return {"type": "Discrete", "n": int(space.n), "start": int(space.start), "dtype": dtype}


def _parts(children: Any, place: str, arrays: Arrays) -> list[dict[str, Any]]:
    return [describe_space(child, f"{place}/{i}", arrays) for i, child in enumerate(children)]


def build_space(data: dict[str, Any], place: str, arrays: Arrays) -> spaces.Space[Any]:
    kind = data["type"]
    if kind in ("Dict", "Tuple"):
        parts = [build_space(part, f"{place}/{i}", arrays) for i, part in enumerate(data["spaces"])]
        if kind == "Tuple":
            return spaces.Tuple(parts)
        return spaces.Dict(list(zip(data["keys"], parts, strict=True)))  # a dict would be sorted
    if kind == "Box":
        low, high = arrays[f"{place}/low"], arrays[f"{place}/high"]
        return spaces.Box(low.copy(), high.copy(), low.shape, low.dtype.type)
    if kind == "MultiDiscrete":
        nvec = arrays[f"{place}/nvec"]
        return spaces.MultiDiscrete(nvec, nvec.dtype.type, start=arrays[f"{place}/start"])
    if kind == "MultiBinary":
        space = spaces.MultiBinary(data["n"])
        # Each action's flag has weights of its own, so the file's size limits their number.
        most = arrays["policy/parameters"].size if place == "action_space" else MAX_WIDTH
        whole_number("the size of a MultiBinary space", math.prod(space.shape), 0, most)
        return space
    if kind == "Discrete":
        # Gymnasium before 1.2 has no dtype argument.
        dtype = {} if data["dtype"] == "int64" else {"dtype": data["dtype"]}
        return spaces.Discrete(data["n"], start=data["start"], **dtype)
    raise ValueError(f"{kind!r} is not a kind of space")
