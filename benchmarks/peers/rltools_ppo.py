"""RLtools' PPO, through a C++ driver. Needs a C++ compiler, pkg-config and OpenBLAS."""

import os
import shlex
import subprocess
import tempfile
from importlib.metadata import distribution
from pathlib import Path

from benchmarks.peers.job import Job, Result, throughput, versions
from benchmarks.workloads import EVALUATION_EPISODES, WORKLOADS, Workload

_DRIVER = Path(__file__).with_name("rltools_driver.cpp")


def _output(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True).strip()


def _compile(workload: Workload, program: Path) -> None:
    (width,) = set(workload.hidden)  # RLtools' hidden layers share one width
    settings = {
        "NUM_ENVS": workload.num_envs,
        "NUM_STEPS": workload.num_steps,
        "MINIBATCH_SIZE": workload.minibatch_size,
        "EPOCHS": workload.epochs,
        "WIDTH": width,
        "DEPTH": len(workload.hidden),
        "ACTIVATION": workload.activation.upper(),
        "LR": workload.lr,
        "GAMMA": workload.gamma,
        "GAE_LAMBDA": workload.gae_lambda,
        "EVALUATION_EPISODES": EVALUATION_EPISODES,
    }
    headers = distribution("rltools").locate_file("rltools/external/rl_tools/include")
    _output(
        *shlex.split(os.environ.get("CXX", "c++")),
        *("-std=c++17", "-Ofast", "-march=native", "-DNDEBUG"),
        "-DRL_TOOLS_BACKEND_ENABLE_OPENBLAS",
        *(f"-DWORKLOAD_{name}={value}" for name, value in settings.items()),
        *(f"-I{headers}", _DRIVER, "-o", program),
        *shlex.split(_output("pkg-config", "--cflags", "--libs", "openblas")),
    )


def train(job: Job) -> Result:
    """Compile the driver for this workload and this CPU, and run it."""
    workload = WORKLOADS[job.name]
    iterations = workload.iterations(job.steps)
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "driver")
        _compile(workload, program)
        seconds, mean_return = map(float, _output(program, str(job.seed), str(iterations)).split())
    openblas = _output("pkg-config", "--modversion", "openblas")
    return {
        **throughput(iterations * workload.batch_size, seconds),
        "mean_return": mean_return,
        "versions": {**versions("rltools"), "openblas": openblas},
    }
