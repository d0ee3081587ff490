"""pgcore as a guest in someone's process: signals, forks, threads, memory and the float mode."""

import copy
import gc
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import pgcore
from pgcore import PPO, Genetic, Reinforce
from pgcore._base import core, machine

CARTPOLE = "CartPole-v1"
THREADED = PPO(num_envs=33, num_steps=16, epochs=1, minibatch_size=256)
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and control groups")


def run_python(code):
    result = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", code], capture_output=True, text=True, timeout=120
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def interrupt(call):
    """Sends Ctrl-C into a call that would take hours, so it ends only if it looks for signals."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            call()
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)


@posix
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    "config",
    [
        THREADED.replace(epochs=2**31 - 1),
        Reinforce(hidden=(256, 256), max_episode_steps=10**9),
        Genetic(max_episode_steps=10**9),
    ],
    ids=["update", "collection", "search"],
)
def test_ctrl_c_stops_a_long_iteration(config, threads, tmp_path):
    trainer = pgcore.Trainer("Pendulum-v1", config, threads=threads)
    before = trainer.policy.parameters
    for _ in range(2):
        interrupt(trainer.step)
        assert trainer.iterations == 0
    trainer.save(tmp_path / "run.npz")
    np.testing.assert_array_equal(pgcore.Policy.load(tmp_path / "run.npz").parameters, before)


@posix
def test_ctrl_c_stops_an_evaluation():
    policy = pgcore.Policy.for_env("Pendulum-v1", threads=1)
    expected = pgcore.evaluate(policy, "Pendulum-v1").returns
    interrupt(lambda: pgcore.evaluate(policy, "Pendulum-v1", max_episode_steps=10**9))
    np.testing.assert_array_equal(pgcore.evaluate(policy, "Pendulum-v1").returns, expected)


@posix
def test_training_goes_on_after_ctrl_c():
    trainer = pgcore.Trainer(CARTPOLE, THREADED.replace(steps=10**15, epochs=4), threads=2)
    interrupt(trainer.train)
    steps, before = trainer.steps, trainer.policy.parameters
    assert trainer.step()["steps"] == steps + 33 * 16
    assert 0 < np.abs(trainer.policy.parameters - before).max() < 0.1


@posix
def test_a_forked_child_trains_on_and_exits():
    code = """
import os, pgcore, zlib
config = pgcore.PPO(num_envs=33, num_steps=16, epochs=1, steps=1)
used, unused = (pgcore.train("CartPole-v1", config=config, threads=2) for _ in range(2))
child = os.fork()
if child:
    assert os.waitpid(child, 0)[1] == 0
del unused
fresh = pgcore.train("CartPole-v1", config=config, threads=2)
for trainer in (used, fresh):
    print(zlib.crc32(trainer.train(1500).policy.parameters))
"""
    checksums = run_python(code).split()
    assert checksums == checksums[:1] * 4


def test_daemon_threads_may_be_training_at_exit():
    code = """
import gymnasium, threading, time, pgcore
def train(env, config, started):
    trainer = pgcore.Trainer(env, config, threads=2)
    started.set()
    trainer.train(10**15)
for env, config in [
    ("CartPole-v1", pgcore.PPO(num_envs=33, num_steps=16, epochs=1)),
    ("CartPole-v1", pgcore.PPO(epochs=10**9)),
    (gymnasium.make("CartPole-v1"), pgcore.PPO()),
]:
    started = threading.Event()
    threading.Thread(target=train, args=(env, config, started), daemon=True).start()
    started.wait()
class SlowExit:  # so that each thread asks for the GIL while the interpreter shuts down
    def __del__(self, sleep=time.sleep):
        sleep(0.1)
slow_exit = SlowExit()
time.sleep(0.05)
print("done")
"""
    assert run_python(code) == "done\n"


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Describes the control groups of a process on a 64-CPU host."""
    monkeypatch.setattr(machine, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64))

    def describe(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return describe


@linux
@pytest.mark.parametrize(
    ("files", "threads"),
    [
        ({}, 64),
        ({"own": "0::/", "cpu.max": "max 100000"}, 64),
        ({"own": "0::/", "cpu.max": "200000 100000"}, 2),
        ({"own": "0::/", "cpu.max": "50000 100000"}, 1),
        ({"own": "0::/", "cpu.max": "12800000 100000"}, 64),
        ({"own": "0::/a/b", "a/b/cpu.max": "max 100000", "a/cpu.max": "300000 100000"}, 3),
        ({"own": "4:cpu:/x", "cpu/cpu.cfs_quota_us": 200000, "cpu/cpu.cfs_period_us": 100000}, 2),
        ({"own": "4:cpu:/x", "cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64),
    ],
)
def test_the_default_threads_follow_a_containers_quota(container, files, threads):
    container(files)
    assert machine.default_threads() == threads


def test_a_policy_takes_the_default_threads():
    assert pgcore.Policy.for_env(CARTPOLE).context.threads == machine.default_threads()


@linux
@pytest.mark.parametrize("file", ["memory.max", "memory/memory.limit_in_bytes"])
def test_the_memory_limit_follows_a_containers(container, file):
    container({"own": "0::/", file: 2**20})
    assert machine.memory_limit() == 2**20


def test_more_threads_than_cores_in_two_trainings_at_once():
    def train(threads):
        return pgcore.Trainer(CARTPOLE, THREADED, threads=threads).train(5000).policy.parameters

    with ThreadPoolExecutor(2) as pool:
        for parameters in pool.map(train, [8, 8]):
            np.testing.assert_array_equal(parameters, train(1))


@linux
def test_threads_that_cannot_start_get_a_way_on():
    printed = run_python("""
import resource, pgcore
trainer = pgcore.Trainer("CartPole-v1", pgcore.PPO(num_envs=64, epochs=1), threads=1024)
pages = int(open("/proc/self/statm").read().split()[0])
resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + 2**27, -1))
try:
    trainer.step()
except OSError as error:
    print(error)
resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
print(trainer.step()["iteration"])
""")
    assert "of 1024 threads" in printed and printed.endswith("--threads\n1\n")


def test_one_trainer_from_several_threads_takes_turns():
    shared, alone = (pgcore.Trainer(CARTPOLE, THREADED, threads=2) for _ in range(2))
    obs = np.zeros((500, 4))
    calls = [shared.step, shared.step, lambda: shared.policy.act(obs), lambda: shared.critic(obs)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda call: call(), calls * 8))
    alone.train(shared.steps)
    assert shared.iterations == 16
    np.testing.assert_array_equal(shared.policy.parameters, alone.policy.parameters)


def test_one_environment_from_several_threads_takes_turns_or_refuses():
    envs = pgcore.make_vec("Pendulum-v1", 600)
    policy = pgcore.Policy.for_env(envs, hidden=(), threads=2)

    def use(number):
        try:
            if number % 2:
                obs = pgcore.rollout(policy, envs, 1 + number // 8).obs
            else:
                envs.reset()
                obs = envs.step(np.zeros((600, 1)))[0]
        except (RuntimeError, ValueError, gymnasium.error.ResetNeeded) as error:
            assert any(cause in str(error) for cause in ("in use", "changed", "reset()"))
            return False
        np.testing.assert_allclose(np.hypot(obs[..., 0], obs[..., 1]), 1, atol=1e-5)
        return True

    with ThreadPoolExecutor(3) as pool:
        assert any(list(pool.map(use, range(200))))
    assert use(0) and use(1)


def test_a_call_on_an_environment_in_use_is_refused_and_the_first_goes_on():
    inside, may_go_on = threading.Event(), threading.Event()

    def wait(reward):
        inside.set()
        assert may_go_on.wait(60)
        return reward

    envs = pgcore.make_vec(
        lambda: gymnasium.wrappers.TransformReward(gymnasium.make(CARTPOLE), wait), 2
    )
    first, second = (pgcore.Policy.for_env(CARTPOLE) for _ in range(2))
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(pgcore.rollout, first, envs, 3)
        assert inside.wait(60)
        try:
            with pytest.raises(RuntimeError, match="in use"):
                pgcore.rollout(second, envs, 3)
        finally:
            may_go_on.set()
        assert running.result().rewards.sum() == 6


def test_a_step_from_inside_a_step_is_refused():
    trainer = pgcore.Trainer(CARTPOLE, THREADED, advantage_fn=lambda *_: trainer.step())
    with pytest.raises(RuntimeError, match="inside"):
        trainer.step()


def test_arrays_outlive_their_source_and_its_next_step():
    kept = []

    def keep(batch, values):
        kept.append([values, *vars(batch).values()])
        return values

    envs = pgcore.make_vec(CARTPOLE, 33)
    trainer = pgcore.Trainer(CARTPOLE, THREADED, advantage_fn=keep)

    def produce():
        trainer.step()
        batch = pgcore.rollout(trainer.policy, envs, 9)
        stepped = [*envs.reset(), *envs.step([0] * 33), envs.state]
        return [*kept.pop(), *vars(batch).values(), *stepped, trainer.policy.parameters]

    arrays = produce()
    copies = copy.deepcopy(arrays)
    produce()
    envs, trainer = pgcore.make_vec(CARTPOLE, 33), pgcore.Trainer(CARTPOLE, THREADED, seed=1)
    gc.collect()
    trainer.step()
    np.testing.assert_equal(arrays, copies)


def test_a_critic_outlives_its_trainer():
    trainer = pgcore.train(CARTPOLE, config=THREADED, steps=1)
    critic, expected = trainer.critic, trainer.critic(np.ones(4))
    del trainer
    gc.collect()
    assert critic(np.ones(4)) == expected


def has_denormals():
    return sys.float_info.min / 2 > 0


def test_the_float_mode_is_the_hosts_whenever_python_runs():
    seen = [has_denormals()]

    def watch(obs):
        seen.append(has_denormals())
        return obs

    env = gymnasium.wrappers.TransformObservation(gymnasium.make(CARTPOLE), watch, None)
    pgcore.train(env, config=PPO(num_steps=8, normalize_obs=False), steps=1)
    pgcore.train(CARTPOLE, config=THREADED, steps=1, threads=2)
    seen.append(has_denormals())
    with pytest.raises(pgcore.NumericalError):
        pgcore.train(CARTPOLE, config=THREADED, lr=1e30)
    assert len(seen) > 8 and all(seen) and has_denormals()


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@linux
def test_a_thousand_trainers_leave_nothing_behind():
    config = Reinforce(hidden=(32, 32), num_envs=33, num_steps=16, baseline="value")

    def churn(count):
        for number in range(count):
            trainer = pgcore.Trainer(CARTPOLE, config, threads=2)
            if number % 4 == 0:
                trainer.step()
        del trainer
        threads = len(list(Path("/proc/self/task").iterdir()))
        return core.memory_in_use(), threads, resident_bytes()

    gc.collect()
    before, after = churn(100), churn(900)
    assert after[0] <= before[0]
    assert after[1] <= before[1] + 1  # a joined thread can stay listed for a moment
    sanitised = "san" in os.environ.get("LD_PRELOAD", "")  # sanitisers hold freed memory back
    assert sanitised or after[2] - before[2] < 8 * 2**20
