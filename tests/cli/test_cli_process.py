"""`pgcore train` as a real process: signals, terminals, imports and MPI."""

import csv
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest

import pgcore
from pgcore import cli
from pgcore.checkpoint import read_info

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals and terminals")

PGCORE = [sys.executable, "-m", "pgcore"]
SMALL = (
    "--no-preset --threads 1 --hidden 4 --num-envs 2 --num-steps 64 --epochs 1 --eval-episodes 0"
)
ENDLESS = f"train CartPole-v1 {SMALL} --steps 1e12 --out run"
MPIEXEC = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@contextmanager
def running(command, launcher=()):
    process = subprocess.Popen(
        [*launcher, *PGCORE, *command.split()],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    with process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def wait_for(process, line):
    assert any(line in printed for printed in process.stdout)


def logged_steps():
    with Path("run/metrics.csv").open() as file:
        return [int(row["steps"]) for row in csv.DictReader(file)]


def assert_resumes_exactly():
    info = read_info("run/checkpoint.npz")
    steps = info.steps + 256
    assert cli.main(["train", "--resume", "run", "--steps", str(steps), "--threads", "1"]) == 0
    whole = pgcore.train("CartPole-v1", config=info.config, steps=steps, threads=1)
    resumed = pgcore.Policy.load("run/checkpoint.npz")
    np.testing.assert_array_equal(resumed.parameters, whole.policy.parameters)
    assert logged_steps() == list(range(128, steps + 1, 128))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_the_resume_is_exact(number):
    with running(ENDLESS) as process:
        wait_for(process, "steps/s")
        process.send_signal(number)
        assert "pgcore train --resume run" in process.stdout.read()
        assert process.wait() == 128 + number
    assert read_info("run/checkpoint.npz").steps == logged_steps()[-1]
    assert_resumes_exactly()


def test_a_killed_run_resumes_exactly():
    with running(f"{ENDLESS} --checkpoint-every 20000") as process:
        wait_for(process, "steps/s")
        while read_info("run/checkpoint.npz").steps == 0:
            time.sleep(0.01)
        process.kill()
    assert_resumes_exactly()


def test_a_second_signal_interrupts_the_iteration_and_still_saves():
    with running(f"{ENDLESS} --epochs 2000000000") as process:
        wait_for(process, "training")
        saved = Path("run/checkpoint.npz").stat().st_mtime_ns
        process.send_signal(signal.SIGINT)
        wait_for(process, "signal again")
        time.sleep(0.2)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 128 + signal.SIGINT
        assert "Traceback" not in process.stdout.read()
    assert Path("run/checkpoint.npz").stat().st_mtime_ns > saved
    assert pgcore.Trainer.load("run/checkpoint.npz").steps == 0


def test_a_piped_run_imports_no_extras():
    command = [sys.executable, "-X", "importtime", "-m", "pgcore", "train", "CartPole-v1"]
    done = subprocess.run([*command, "--steps", "1"], capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "pgcore.training.trainer" in imported
    assert not imported & {"rich", "matplotlib", "mpi4py", "numba", "onnx", "PIL", "tensorboardX"}


@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_its_cursor_back():
    ours, theirs = os.openpty()
    command = [*PGCORE, *f"train CartPole-v1 {SMALL} --steps 256".split()]
    subprocess.run(command, stdout=theirs, env=os.environ | {"TERM": "xterm"}, check=True)
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(ours, 65536):
            shown += chunk
    os.close(ours)
    assert b"256/256 steps" in shown
    assert shown.rindex(b"\x1b[?25h") > shown.rindex(b"\x1b[?25l")


@pytest.mark.slow
def test_ctrl_c_lets_environment_workers_finish_the_iteration():
    with running(f"{ENDLESS} --async-envs --env-kwargs sutton_barto_reward=true") as process:
        wait_for(process, "steps/s")
        os.killpg(process.pid, signal.SIGINT)
        assert "Traceback" not in process.stdout.read()
        assert process.wait() == 128 + signal.SIGINT
    assert read_info("run/checkpoint.npz").steps == logged_steps()[-1]


@pytest.mark.slow
@pytest.mark.skipif(MPIEXEC is None, reason="needs mpiexec")
def test_two_ranks_stop_save_and_resume_together():
    pytest.importorskip("mpi4py")
    two = (MPIEXEC, "-n", "2")
    with running(
        f"{ENDLESS} --mpi --checkpoint-seconds 0.01 --keep-best --eval-episodes 2 --eval-every 512",
        two,
    ) as job:
        wait_for(job, "steps/s")
        job.send_signal(signal.SIGTERM)
        assert job.stdout.read().count("--resume run --mpi") == 1
    steps = read_info("run/checkpoint.npz").steps + 256
    with running(f"train --resume run --mpi --steps {steps}", two) as job:
        assert job.stdout.read().count("run folder: run") == 1
        assert job.wait() == 0
    assert logged_steps() == list(range(128, steps + 1, 128))
    with running(f"{ENDLESS} --mpi", two) as job:
        printed = job.stdout.read()
        assert job.wait() != 0
    assert printed.count("is not empty") == 1
    assert "Traceback" not in printed
