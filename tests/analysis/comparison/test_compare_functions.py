"""A folder's runs are reused only for the functions that made them."""

import types

import pytest

import pgcore

SOURCE = """
import functools, numba, numpy as np

@numba.njit
def jitted(x):
    return x + 1.5

def helper(x, *, shift=0.25):
    low, high = 0.8, 1.2
    def inner(y):
        return y * 3
    return np.minimum(inner(x), high) + low + shift + other.helper(x) + jitted(1.0)

class Estimate:
    def __call__(self, batch, values, scale):
        return scale * helper(batch.rewards) - values

estimate = functools.partial(Estimate(), scale=7)
"""
OTHER = "def helper(x): return -x"


def study(folder, old="", new=""):
    other = types.ModuleType("other")
    exec(OTHER.replace(old, new), vars(other))
    scope = {"__name__": "mine", "other": other}
    exec(SOURCE.replace(old, new), scope)
    settings = {"hidden": (), "steps": 1, "num_steps": 4, "advantage_fn": scope["estimate"]}
    return pgcore.compare("CartPole-v1", seeds=1, workers=1, out=folder, **settings)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    assert study(folder).runs[0].score == study(folder).runs[0].score
    return folder


@pytest.mark.parametrize(
    "edit",
    [
        ("minimum", "maximum"),
        ("1.2", "1.3"),
        ("y * 3", "y * 4"),
        ("0.25", "0.5"),
        ("- values", "+ values"),
        ("scale=7", "scale=8"),
        ("return -x", "return x"),
        ("x + 1.5", "x - 1.5"),
    ],
    ids=str,
)
def test_an_edit_is_noticed(folder, edit):
    with pytest.raises(ValueError, match="other settings"):
        study(folder, *edit)
