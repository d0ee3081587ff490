"""A policy that learnt under masks never acts without one."""

import ctypes
import pickle
import subprocess

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from test_export import STRICT, needs_cc

import pgcore

MASK_SPACES = [
    spaces.MultiBinary(5),
    spaces.Box(0, 1, (5,), np.int8),
    spaces.MultiDiscrete([2] * 5),
    spaces.Tuple([spaces.MultiDiscrete([2] * 2), spaces.MultiBinary(3)]),
]


@pytest.fixture(scope="module")
def taxi():
    config = pgcore.Reinforce(hidden=(), episodes=2, steps=1)
    return pgcore.train("Taxi-v4", config=config).policy


def compiled(policy, folder):
    policy.export(folder / "p.h")
    text = (folder / "p.h").read_text().replace("static inline ", "")
    (folder / "p.c").write_text(text)
    command = ["cc", *STRICT, "-shared", "-fPIC", "p.c", "-o", "p.so", "-lm"]
    subprocess.run(command, cwd=folder, check=True)
    return ctypes.CDLL(str(folder / "p.so"))


def test_every_call_needs_the_mask_and_the_need_is_saved(taxi):
    for policy in (taxi, pickle.loads(pickle.dumps(taxi)), pgcore.Policy.for_env("Taxi-v4")):
        for call in (policy.act, policy.probs, policy.entropy):
            with pytest.raises(ValueError, match="pass mask="):
                call(0)
        for call in (policy.log_prob, policy.grad_log_prob):
            with pytest.raises(ValueError, match="pass mask="):
                call(0, 0)
        assert policy.act(0, mask=[0, 0, 0, 1, 0, 0]) == 3


def test_an_environment_without_masks_is_refused(taxi):
    class Bare(gymnasium.Wrapper):
        def reset(self, **options):
            return self.env.reset(**options)[0], {}

    for call in (pgcore.evaluate, pgcore.rollout):
        with pytest.raises(ValueError, match="trained with action masks"):
            call(taxi, lambda: Bare(gymnasium.make("Taxi-v4")), 1)


def test_onnx_requires_the_mask(taxi, tmp_path):
    taxi.export(tmp_path / "p.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "p.onnx")
    obs = np.zeros(1, np.int64)
    with pytest.raises(ValueError, match="mask"):
        session.run(None, {"obs": obs})
    assert session.run(None, {"obs": obs, "mask": np.eye(6, dtype=bool)[3:4]})[0] == [3]


@needs_cc
def test_c_has_only_the_masked_function(taxi, tmp_path):
    library = compiled(taxi, tmp_path)
    obs, action = (ctypes.c_float * 1)(), (ctypes.c_float * 1)()
    assert not hasattr(library, "p")
    assert library.p_masked(obs, None, action) == -1
    assert library.p_masked(obs, bytes([0, 0, 0, 1, 0, 0]), action) == 0 and action[0] == 3


@needs_cc
@pytest.mark.parametrize("mask_space", MASK_SPACES, ids=str)
def test_a_mask_in_the_observation_applies_in_act_and_both_exports(mask_space, tmp_path):
    space = spaces.Dict([("seen", spaces.Discrete(3)), ("action_mask", mask_space)])
    policy = pgcore.Policy(space, spaces.MultiDiscrete([2, 3]), hidden=(4,))
    rng = np.random.default_rng(0)
    policy.parameters = rng.normal(size=policy.parameters.shape)
    wanted = rng.integers([2, 3], size=(20, 2))
    heads = np.eye(2)[wanted[:, 0]], np.eye(3)[wanted[:, 1]]
    obs = batch_space(space, 20).sample()
    obs["action_mask"] = heads if isinstance(mask_space, spaces.Tuple) else np.hstack(heads)
    np.testing.assert_array_equal(policy.act(obs), wanted)

    policy.export(tmp_path / "p.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "p.onnx")
    types = {"tensor(float)": np.float32, "tensor(int64)": np.int64}
    feeds = {i.name: eval(i.name, {"obs": obs}).astype(types[i.type]) for i in session.get_inputs()}
    np.testing.assert_array_equal(session.run(None, feeds)[0], wanted)

    library, action = compiled(policy, tmp_path), (ctypes.c_float * 2)()
    for row, legal in zip(np.column_stack([obs["seen"], *heads]), wanted, strict=True):
        assert library.p((ctypes.c_float * 6)(*row), action) == 0
        assert list(action) == legal.tolist()
