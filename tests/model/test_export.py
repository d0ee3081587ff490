"""Exports, run under onnxruntime and a C compiler, against policy.act."""

import ctypes
import re
import shutil
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

import pgcore

BATCH = 64
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-Wdouble-promotion", "-Wconversion"]
STRICT += ["-Wshadow", "-Wvla", "-Wfloat-equal"]
needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


def box(*shape, dtype=np.float32):
    return spaces.Box(-5, 5, shape, dtype)


def bounds(low, high, dtype=np.float32):
    return spaces.Box(np.array(low, dtype), np.array(high, dtype), dtype=dtype)


NESTED = spaces.Dict(
    [
        ("z", spaces.Discrete(4, start=-2)),
        ("*/ #error ??/\n", box(2, 2)),
        ("a", spaces.Tuple([spaces.MultiBinary(3), spaces.MultiDiscrete([2, 3], start=[5, -1])])),
        ("empty", box(0)),
        ("last", box()),
    ]
)
HEADS = spaces.MultiDiscrete([[2, 5], [3, 1]], start=[[0, -2], [7, 1]])
CASES = {
    "plain": (box(4), spaces.Discrete(3), {}),
    "offset": (box(3, dtype=np.float64), spaces.Discrete(3, start=-1), {"hidden": ()}),
    "table": (spaces.Discrete(9, start=3), spaces.Discrete(4), {"hidden": ()}),
    "tables": (spaces.MultiDiscrete([[3, 4], [2, 5]]), box(), {"hidden": (7,)}),
    "bounded": (box(2, 3), bounds([-2, 10, 1], [0, 30, 1]), {"activation": "relu"}),
    "unbounded": (box(3), bounds([[-np.inf, 0]], [[np.inf, np.inf]]), {"hidden": (5, 9, 3)}),
    "state_std": (box(3), bounds([-2, 0], [2, 5]), {"state_std": True}),
    "state_std_table": (spaces.Discrete(5), box(2), {"state_std": True, "hidden": ()}),
    "integers": (spaces.Box(0, 9, (2, 2), np.uint8), bounds([-3, 0], [3, 9], np.int32), {}),
    "flags": (spaces.MultiBinary([2, 3]), spaces.MultiBinary([2, 2]), {}),
    "nested": (NESTED, HEADS, {"activation": "relu"}),
    "scored": (box(5, 3), spaces.Discrete(5, start=1), {"score_actions": True}),
    "scored_linear": (box(4, 2, 2), spaces.Discrete(4), {"score_actions": True, "hidden": ()}),
}


def make_case(name):
    """A policy with random weights, a batch of observations, and masks if they apply."""
    observation_space, action_space, settings = CASES[name]
    rng = np.random.default_rng(0)
    settings = {"hidden": (8, 6)} | settings
    policy = pgcore.Policy(observation_space, action_space, threads=1, **settings)
    policy.parameters = rng.normal(0, 0.5, policy.parameters.shape)
    if name not in ("plain", "flags"):
        shape = policy.native.get_state()["obs_mean"].shape
        variance = rng.uniform(1, 9, shape)
        variance[:1] = 0.05  # so that the clip is reached
        scaling = {"obs_shift": rng.normal(size=shape), "obs_scale": variance**-0.5}
        policy.native.set_state(scaling | {"obs_count": [9]})
    batch = batch_space(observation_space, BATCH)
    batch.seed(0)
    heads = [
        rng.integers(n, size=(BATCH, 1)) == np.arange(n) for n in policy.codec.actions.categories
    ]
    masks = [None]
    if heads:
        one_legal = np.hstack(heads)
        masks.append(one_legal | (rng.random(one_legal.shape) < 0.4))
    return policy, batch.sample(), masks


def parts(space, obs, name="obs"):
    """(name, array) for each part of a batch, as the manual lays them out."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        keys = space.keys() if isinstance(space, spaces.Dict) else range(len(space))
        return [part for key in keys for part in parts(space[key], obs[key], f"{name}[{key!r}]")]
    discrete = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    return [(name, np.asarray(obs, np.int64 if discrete else np.float32))] if np.size(obs) else []


def assert_same_actions(got, policy, obs, mask):
    expected = policy.act(obs, deterministic=True, mask=mask)
    assert len(np.unique(expected, axis=0)) > 1
    assert got.shape == expected.shape
    np.testing.assert_allclose(got, expected, rtol=1e-5, atol=2e-4)


def open_session(policy, path):
    policy.export(path)
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


@pytest.mark.parametrize("name", CASES)
def test_onnx_acts_like_the_policy(name, tmp_path):
    policy, obs, masks = make_case(name)
    session = open_session(policy, tmp_path / "policy.onnx")
    for mask in masks:
        feed = dict(parts(policy.observation_space, obs)) | ({} if mask is None else {"mask": mask})
        (actions,) = session.run(["action"], feed)
        assert_same_actions(actions, policy, obs, mask)
        (one,) = session.run(None, {key: array[:1] for key, array in feed.items()})
        np.testing.assert_allclose(one, actions[:1], atol=1e-4)


@pytest.mark.parametrize("value", [-1, 3])
def test_onnx_refuses_a_value_outside_its_space(value, tmp_path):
    session = open_session(make_case("tables")[0], tmp_path / "policy.onnx")
    with pytest.raises(Exception, match="out of data bounds"):
        session.run(None, {"obs": np.array([[[value, 0], [0, 0]]])})


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """Every case's header in one program, each included twice and from two files."""
    folder = tmp_path_factory.mktemp("headers")
    includes, wrappers = "", ""
    for name in CASES:
        policy = make_case(name)[0]
        policy.export(folder / f"{name}.h")
        includes += f'#include "{name}.h"\n'
        call = f"{name}(obs, action)"
        if policy.codec.actions.categories:
            call = f"mask ? {name}_masked(obs, mask, action) : {call}"
        wrappers += (
            f"int run_{name}(const float* obs, const unsigned char* mask, float* action) {{\n"
            f"  (void)mask; return {call}; }}\n"
        )
    (folder / "a.c").write_text(2 * includes + wrappers)
    (folder / "b.c").write_text(includes + "int again(float* x) { return plain(x, x); }\n")
    command = ["cc", "-std=c99", *STRICT, "-shared", "-fPIC", "a.c", "b.c", "-lm", "-o", "all.so"]
    subprocess.run(command, cwd=folder, check=True)
    return ctypes.CDLL(str(folder / "all.so"))


def run_c(library, name, obs, mask, action):
    arrays = np.asarray(obs, np.float32), None if mask is None else np.uint8(mask), action
    pointers = [None if array is None else ctypes.c_void_p(array.ctypes.data) for array in arrays]
    return getattr(library, f"run_{name}")(*pointers)


@needs_cc
@pytest.mark.parametrize("name", CASES)
def test_c_acts_like_the_policy(name, library):
    policy, obs, masks = make_case(name)
    rows = np.hstack(
        [array.reshape(BATCH, -1) for _, array in parts(policy.observation_space, obs)]
    )
    for mask in masks:
        actions = np.zeros((BATCH, policy.codec.actions.width), np.float32)
        for i in range(BATCH):
            assert run_c(library, name, rows[i], mask if mask is None else mask[i], actions[i]) == 0
        assert_same_actions(actions.reshape(BATCH, *policy.action_space.shape), policy, obs, mask)


@needs_cc
@pytest.mark.parametrize(
    ("name", "obs", "mask"),
    [
        ("plain", [0, np.nan, 0, 0], None),
        ("offset", [np.inf, 0, 0], None),
        ("plain", [0, 0, 0, 0], [0, 0, 0]),
        *(("table", [value], None) for value in (2, 12, 3.5, np.nan, 1e30)),
    ],
)
def test_c_reports_bad_input_and_writes_nothing(name, obs, mask, library):
    action = np.full(1, 77, np.float32)
    assert run_c(library, name, obs, mask, action) == -1
    assert action == 77


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_header_is_valid_cpp_with_no_double_or_allocation(tmp_path):
    make_case("nested")[0].export(tmp_path / "p.h", name="steer")
    (tmp_path / "main.cpp").write_text(
        '#include "p.h"\nstatic_assert(STEER_OBS_SIZE == 11 && STEER_ACTION_SIZE == 4 && '
        'STEER_MASK_SIZE == 11, "");\nint f(float* x) { return steer(x, x); }\n'
    )
    subprocess.run(
        ["c++", "-std=c++11", *STRICT, "-fsyntax-only", tmp_path / "main.cpp"], check=True
    )
    assert not re.search("double|alloc", (tmp_path / "p.h").read_text())


def test_a_trained_and_reloaded_policy_exports(tmp_path):
    pgcore.train("Pendulum-v1", config=pgcore.PPO(steps=1, epochs=1), threads=1).save(
        tmp_path / "r"
    )
    policy = pgcore.Policy.load(tmp_path / "r")
    obs = np.random.default_rng(0).normal(size=(BATCH, 3)).astype(np.float32)
    (actions,) = open_session(policy, tmp_path / "p.onnx").run(None, {"obs": obs})
    np.testing.assert_allclose(actions, policy.act(obs, deterministic=True), atol=1e-5)


@pytest.mark.parametrize(
    ("stem", "name"),
    [("cart-pole.v1", "cart_pole_v1"), ("2nd", "policy_2nd"), ("exp", "policy_exp")],
)
def test_the_function_is_named_after_the_file(stem, name, tmp_path):
    make_case("plain")[0].export(tmp_path / f"{stem}.h")
    assert f"int {name}(const" in (tmp_path / f"{stem}.h").read_text()


@pytest.mark.parametrize("name", ["", "9", "a b", "f(){} int g", "int", "tanhf", "é", "ok\n", "_X"])
def test_a_bad_name_is_refused(name, tmp_path):
    with pytest.raises(ValueError, match="cannot name a C function"):
        make_case("plain")[0].export(tmp_path / "p.h", name=name)
    assert not list(tmp_path.iterdir())


def test_what_cannot_be_exported_is_refused(tmp_path):
    policy = pgcore.Policy(box(1), spaces.Discrete(2, start=2**24))
    with pytest.raises(ValueError, match=r"\.onnx or \.h"):
        policy.export(tmp_path / "policy.pt")
    with pytest.raises(ValueError, match=r"2\^24"):
        policy.export(tmp_path / "policy.h")
