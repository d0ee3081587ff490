"""The example's header flies its model in plain MuJoCo, with none of pgcore's simulation."""

import ctypes
import runpy
import subprocess

import numpy as np
import pytest
from paths import ROOT

import pgcore

mujoco = pytest.importorskip("mujoco")


def compiled_header(folder):
    source = '#include "hover.h"\nint fly(const float* o, float* a) { return hover(o, a); }'
    command = ["cc", "-O2", "-shared", "-fPIC", "-x", "c", "-", "-o", "hover.so", "-lm"]
    subprocess.run(command, input=source, text=True, cwd=folder, check=True)
    return ctypes.CDLL(str(folder / "hover.so")).fly


def furthest_at_the_end(example, fly, rng):
    """In metres, over the last two of five seconds."""
    model = mujoco.MjModel.from_xml_path(str(example["MODEL"]))
    data = mujoco.MjData(model)
    heavier = rng.uniform(0.85, 1.15)
    model.body("drone").mass *= heavier
    model.body("drone").inertia *= heavier
    model.actuator_dynprm[:, 0] = rng.uniform(0.02, 0.06)
    mujoco.mj_setConst(model, data)
    data.qpos[:3] += rng.uniform(-0.5, 0.5, 3)
    data.qpos[4:] = rng.uniform(-0.2, 0.2, 3)
    data.qvel[:] = rng.uniform(-1, 1, 6) * [0.5, 0.5, 0.5, 1, 1, 1]
    data.ctrl[:] = data.act[:] = 0.44
    action, distances = np.zeros(4, np.float32), []
    for _ in range(250):
        mujoco.mj_forward(model, data)
        offset = data.qpos[:3] - [0, 0, 1]
        sensors = np.r_[offset, data.qvel[:3], data.body("drone").xmat, data.qvel[3:]]
        obs = np.float32(np.r_[rng.normal(sensors, example["NOISE"]), data.ctrl])
        assert fly(obs.ctypes, action.ctypes) == 0
        data.ctrl[:] = action
        mujoco.mj_step(model, data, 4)
        distances.append(np.linalg.norm(offset))
    return max(distances[-100:])


@pytest.mark.slow
def test_the_header_holds_it_within_ten_centimetres(tmp_path):
    example = runpy.run_path(ROOT / "examples/quadrotor/hover.py")
    trainer = pgcore.train(example["make"], config=example["CONFIG"])
    trainer.policy.export(tmp_path / "hover.h")
    assert "#define HOVER_OBS_SIZE 22" in (tmp_path / "hover.h").read_text()
    fly, rng = compiled_header(tmp_path), np.random.default_rng(0)
    furthest = np.array([furthest_at_the_end(example, fly, rng) for _ in range(200)])
    print(f"trained in {trainer.seconds:.0f} s;", np.percentile(furthest, [50, 95, 100]))
    assert (furthest < 0.1).mean() >= 0.95
