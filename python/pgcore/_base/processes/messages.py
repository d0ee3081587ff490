"""Pickles that are quick for many small arrays, and can leave large ones in shared memory."""

import io
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np


def _reduce_array(array: np.ndarray[Any, Any]) -> Any:
    """NumPy's own way pickles the dtype as an object, which takes most of the time."""
    if array.dtype.kind not in "biuf" or not array.size:
        return array.__reduce__()
    content = pickle.PickleBuffer(np.ascontiguousarray(array).data)
    return np.ndarray, (array.shape, array.dtype.str, content)


def dumps(value: Any, keeps: Callable[[pickle.PickleBuffer], bool] | None = None) -> bytes:
    """`keeps` says whether an array's content stays in the message."""
    pickler = pickle.Pickler(file := io.BytesIO(), 5, buffer_callback=keeps)
    pickler.dispatch_table = {np.ndarray: _reduce_array}
    pickler.dump(value)
    return file.getvalue()
