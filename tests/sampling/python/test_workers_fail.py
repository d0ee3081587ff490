"""Workers that raise, die or hang, and parents that end."""

import _thread
import gc
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from gym_envs import make_trainer
from paths import ROOT
from worker_envs import Fails, HotValve, Plain

import pgcore
from pgcore.compiled import EnvFailure

pytestmark = [
    pytest.mark.own_workers,
    pytest.mark.skipif(sys.platform != "linux", reason="reads /proc"),
]
PATIENCE = 60  # for a busy machine: what is waited for would otherwise take 600 s


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def trigger(tmp_path):
    return tmp_path / "trigger"


def failing(trigger):
    make = partial(Fails, trigger, os.getpid())
    return make_trainer(make, threads=2, num_envs=3, async_envs=True)


@pytest.fixture
def trainer(trigger):
    with closing(failing(trigger)) as trainer:
        trainer.call_envs("set_level", 2)
        trainer.step()
        yield trainer


def assert_saves(trainer, folder):
    trainer.save(folder / "run.npz")
    saved = pgcore.Policy.load(folder / "run.npz")
    np.testing.assert_array_equal(saved.parameters, trainer.policy.parameters)


def test_an_exception_has_its_traceback_and_the_environments_stay(trainer, trigger):
    trigger.write_text("warns")
    with pytest.warns(HotValve, match="the valve is hot"):
        trainer.step()
    trigger.write_text("raises")
    with pytest.raises(ValueError, match="the valve is stuck") as caught:
        trainer.step()
    assert "in fail\n    raise ValueError" in "".join(traceback.format_exception(caught.value))
    assert_saves(trainer, trigger.parent)
    trigger.unlink()
    assert trainer.step()["episode_length"] == 2


def test_a_worker_that_dies_gives_its_cause_and_is_replaced(trainer, trigger):
    os.kill(trainer.call_envs("pid")[1], signal.SIGKILL)
    with pytest.raises(EnvFailure, match=r"^Fails: a worker .* signal 9 \(SIGKILL\); if memory.*$"):
        trainer.step()
    assert_saves(trainer, trigger.parent)
    with pytest.warns(UserWarning, match="know nothing of earlier call_envs"):
        trainer.step()
    assert trainer.call_envs("level") == [2, 3, 2]
    assert len(set(trainer.call_envs("first_seed"))) == 3
    trigger.write_text("exits")
    with pytest.raises(EnvFailure, match="exited with status 3"):
        trainer.step()


@pytest.mark.parametrize(("how", "survive"), [("sleeps", True), ("hangs", False)])
def test_ctrl_c_ends_a_step_that_does_not(trainer, trigger, monkeypatch, how, survive):
    if survive:
        monkeypatch.setattr("pgcore._base.processes.crew._INTERRUPT_SECONDS", PATIENCE)
    pids = set(trainer.call_envs("pid"))

    def interrupt():
        wait_until(lambda: len(list(trigger.parent.glob("met-*"))) == 2)
        time.sleep(0.1)
        _thread.interrupt_main()

    trigger.write_text(how)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        trainer.step()
    assert [is_running(pid) for pid in pids] == [survive] * 2
    assert_saves(trainer, trigger.parent)
    trigger.unlink()
    if survive:
        assert trainer.step()["episode_length"] == 2


@pytest.mark.parametrize("ending", ["close", "drop"])
def test_workers_close_their_environments_and_end_with_the_trainer(trigger, ending):
    gc.collect()
    files = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    trainer = failing(trigger).train(1, callbacks=[pgcore.callbacks.Evaluate(every=1, episodes=2)])
    workers, helpers = trainer.call_envs("pid"), trainer.call_envs("start_helper")
    if ending == "close":
        trainer.close()
        with pytest.raises(RuntimeError, match="has been closed"):
            trainer.step()
    else:
        del trainer
    assert not any(map(is_running, workers))
    wait_until(lambda: not any(map(is_running, helpers)))
    closed = [len(list(trigger.parent.glob(f"closed-{pid}-*"))) for pid in workers]
    assert closed == [2, 1, 2]
    assert len(os.listdir("/proc/self/fd")) == files  # noqa: PTH208


@contextmanager
def script(folder, text, *arguments):
    (folder / "script.py").write_text(text)
    path = os.pathsep.join([str(ROOT / "tests"), os.environ.get("PYTHONPATH", "")])
    with subprocess.Popen(
        [sys.executable, "script.py", *arguments],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": path},
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


HANGING = """
import os, pathlib, sys, time, pgcore, worker_envs
parent = os.getpid()
config = pgcore.PPO(num_envs=2, async_envs=True)
trainer = pgcore.Trainer(lambda: worker_envs.Fails("trigger", parent), config, threads=2)
trainer.step()
print(*trainer.call_envs("pid"), *trainer.call_envs("start_helper"), flush=True)
pathlib.Path("trigger").write_text("hangs")
trainer.step() if sys.argv[1] == "hanging" else time.sleep(600)
"""


@pytest.mark.parametrize("workers", ["hanging", "idle"])
def test_nothing_outlives_a_parent_that_is_killed(tmp_path, workers):
    with script(tmp_path, HANGING, workers) as parent:
        pids = list(map(int, parent.stdout.readline().split()))
        wait_until(lambda: workers == "idle" or len(list(tmp_path.glob("met-*"))) == 2)
        assert [is_running(pid) for pid in pids] == [True] * 4
        mapped = Path(f"/proc/{parent.pid}/maps").read_text().splitlines()
        # Memory with no name goes with the last process that holds it.
        shared = [line for line in mapped if line.split()[1].endswith("s") and "gconv" not in line]
        assert len(shared) == 2
        assert all(line.endswith("(deleted)") for line in shared)
        parent.kill()
    wait_until(lambda: not any(map(is_running, pids)))


UNGUARDED = """
import gymnasium, os, pgcore, worker_envs
print("began")
LENGTH = 5

class Mine(worker_envs.Plain):
    def reset(self, **arguments):
        self.level = LENGTH
        return super().reset(**arguments)

gymnasium.register("Mine-v0", "__main__:Mine")
for env in ("Mine-v0", lambda: gymnasium.make("Mine-v0")):
    metrics = pgcore.Trainer(env, pgcore.PPO(async_envs=True), threads=1).step()
    print(metrics["episode_length"], metrics["info/pid"] != os.getpid())
"""


def test_a_script_needs_no_main_guard(tmp_path):
    with script(tmp_path, UNGUARDED) as process:
        assert process.stdout.read() == "began\n5.0 True\n5.0 True\n"


@pytest.mark.parametrize("how", ["killed", "constructor"])
def test_the_command_line_saves_and_says_why(pg, trigger, how):
    trigger.write_text(how)
    arguments = f"--env-kwargs trigger={trigger} parent={os.getpid()} --async-envs --threads 1"
    *before, last = pg(f"train worker_envs:Fails {arguments} --quiet", status=1).splitlines()
    assert before[0].startswith("pgcore: saved at 0 steps")
    if how == "killed":
        assert len(before) == 1
        assert last.startswith("pgcore: error: Fails: a worker process was killed by signal 9")
    else:
        assert any(line.endswith("in __init__") for line in before)


def test_an_error_in_closing_arrives(trigger):
    trainer = failing(trigger).train(1)
    trigger.write_text("cannot close")
    with pytest.raises(OSError, match="the disk is full"):
        trainer.close()


def test_a_factory_that_cannot_be_copied_is_refused():
    lock = threading.Lock()
    trainer = make_trainer(lambda: Plain(notes=lock), async_envs=True)
    with pytest.raises(TypeError, match=r"cannot copy the factory of Plain .*lock"):
        trainer.step()


def test_a_forked_child_starts_workers_of_its_own():
    with closing(make_trainer(Plain, num_envs=1, async_envs=True)) as trainer:
        ours = trainer.step()["info/pid"]
        if not (child := os.fork()):
            try:
                theirs = trainer.step()["info/pid"]
                trainer.close()
                os._exit(int(theirs == ours))
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
        assert trainer.step()["info/pid"] == ours


def test_workers_share_the_threads_and_are_no_ranks(monkeypatch):
    monkeypatch.setenv("PMI_RANK", "0")
    with closing(make_trainer(Plain, threads=3, num_envs=1, async_envs=True)) as trainer:
        seen = [trainer.call_envs("variable", name) for name in ("OMP_NUM_THREADS", "PMI_RANK")]
    assert seen == [["3"], [None]]
