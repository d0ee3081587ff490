"""Damaged and hostile files, and saves that are cut short."""

import errno
import io
import json
import os
import pickle
import random
import signal
import sys
import time
import tracemalloc
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from paths import FIXTURES

import pgcore
from pgcore._base.files import atomic_write
from pgcore.checkpoint import CheckpointError, read_info

GOOD = (FIXTURES / "trainer-v1.npz").read_bytes()
LOADERS = [pgcore.Trainer.load, pgcore.Policy.load, read_info]
posix = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs POSIX")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged") / "run.npz"


def unpack(data=GOOD):
    arrays = dict(np.load(io.BytesIO(data)))
    return json.loads(arrays.pop("header").tobytes()), arrays


def pack(header, arrays, save=np.savez):
    file = io.BytesIO()
    save(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
    return file.getvalue()


def with_fields(changes, data=GOOD):
    """The file with other values at some dotted places of its header."""
    header, arrays = unpack(data)
    for place, value in changes.items():
        *parents, key = place.split(".")
        table = header
        for parent in parents:
            table = table[parent]
        table[key] = value
    return pack(header, arrays)


def with_array(key, change, data=GOOD):
    header, arrays = unpack(data)
    return pack(header, arrays | {key: change(arrays.get(key))})


def with_declared_shape(shape):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(GOOD)) as old, zipfile.ZipFile(file, "w") as new:
        for name in old.namelist():
            with new.open(name, "w") as member:
                if name == "policy/parameters.npy":
                    fields = {"descr": "<f4", "fortran_order": False, "shape": shape}
                    np.lib.format.write_array_header_1_0(member, fields)
                else:
                    member.write(old.read(name))
    return file.getvalue()


def foreign():
    file = io.BytesIO()
    np.savez(file, weights=np.ones(3))
    return file.getvalue()


def flipped_weight():
    at = GOOD.index(unpack()[1]["policy/parameters"].tobytes())
    return GOOD[:at] + bytes([GOOD[at] ^ 1]) + GOOD[at + 1 :]


class Trap:
    def __reduce__(self):
        return pytest.fail, ("the file was unpickled",)


UNREADABLE = {
    "empty": (lambda: b"", "cut off"),
    "half": (lambda: GOOD[: len(GOOD) // 2], "cut off"),
    "flipped": (flipped_weight, "corrupt.*CRC"),
    "text": (lambda: b"steps = 3\n", "not a pgcore file"),
    "other npz": (foreign, "not a pgcore file"),
    "other header": (lambda: with_fields({"format": "other"}), "not a pgcore file"),
    "pickle": (lambda: pickle.dumps(Trap()), "pickle"),
    "object array": (lambda: with_array("extra", lambda _: np.array([Trap()])), "pickled"),
    "newer": (lambda: with_fields({"version": 3, "novelty": 1}), "newer pgcore"),
    "compressed": (lambda: pack(*unpack(), np.savez_compressed), "compressed"),
    "huge shape": (lambda: with_declared_shape((2**40,)), "declares the shape"),
    "huge header": (lambda: with_fields({"x": " " * 2**22 + " " * 999}), "too large"),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_an_unreadable_file_is_refused_by_name_and_cause(name, path):
    make, cause = UNREADABLE[name]
    path.write_bytes(make())
    for load in LOADERS:
        with pytest.raises(CheckpointError, match=rf"run\.npz.*{cause}"):
            load(path)


def test_a_missing_file_or_a_folder_is_refused(tmp_path):
    with pytest.raises(FileNotFoundError):
        pgcore.Policy.load(tmp_path / "none.npz")
    with pytest.raises(CheckpointError, match="folder"):
        pgcore.Policy.load(tmp_path)


@pytest.mark.parametrize(
    "changes",
    [
        {"policy.hidden": [8192, 8192], "trainer.settings.hidden": [8192, 8192]},
        {"policy.hidden": [65536] * 1024},
        {"trainer.settings.hidden": [8192, 8192]},
        {"trainer.settings.critic_hidden": [8192, 8192]},
        {"trainer.settings.critic_hidden": [8192] * 2, "trainer.critics.critic": [8192] * 2},
        {"trainer.settings.num_envs": 2**24},
        {"trainer.settings.num_steps": 2**31 - 1},
        {"policy.action_space": {"type": "MultiBinary", "n": [2**20, 2**20]}},
        {"policy.action_space": {"type": "MultiBinary", "n": 2**24}},
        {"trainer.algo": "genetic", "trainer.settings": {"hidden": [5], "population": 2**24}},
    ],
)
def test_huge_declared_sizes_are_refused_before_anything_is_built(changes, path):
    path.write_bytes(with_fields(changes))
    tracemalloc.start()
    try:
        with pytest.raises(CheckpointError, match=r"corrupt|too large"):
            pgcore.Trainer.load(path)
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


# Format 1 held the episodes' ages twice, and collector/age is the copy that is read.
@pytest.mark.parametrize("key", [key for key in unpack()[1] if key != "env/age"])
def test_every_array_is_demanded_with_its_type_shape_and_range(key, path):
    header, arrays = unpack()
    array = arrays.pop(key)
    header["arrays"].remove(key)
    files = [pack(header, arrays), with_array(key, lambda a: np.append(a, a))]
    if "space" not in key:
        files.append(
            with_array(key, lambda a: a.astype(np.float16 if a.dtype.kind == "f" else int))
        )
    if array.dtype.kind == "f":
        files.append(with_array(key, lambda a: a * np.nan))
    for data in files:
        path.write_bytes(data)
        with pytest.raises(CheckpointError, match="corrupt"):
            pgcore.Trainer.load(path, threads=1)


@pytest.mark.parametrize(
    ("key", "value"),
    [("env/obs", 16), ("env/obs", -1), ("env/random", 0), ("learner/policy_square", -1)],
)
def test_state_that_the_core_could_not_use_is_refused(key, value, path):
    pgcore.train("FrozenLake-v1", config=pgcore.ActorCritic(steps=1, hidden=())).save(path)
    path.write_bytes(with_array(key, lambda a: np.full_like(a, value), path.read_bytes()))
    with pytest.raises(CheckpointError, match="corrupt"):
        pgcore.Trainer.load(path)


@pytest.mark.parametrize("env_id", ["planted:Pendulum-v1", "./planted.so", "Unknown-v0"])
def test_loading_runs_no_code_that_the_file_names(env_id, path, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    path.write_bytes(with_fields({"trainer.env.id": env_id}))
    assert read_info(path).env_id is None
    with pytest.raises(CheckpointError, match="env= or --env"):
        pgcore.Trainer.load(path)
    assert pgcore.Trainer.load(path, env="Pendulum-v1").steps == 660
    assert "planted" not in sys.modules


def contents(trainer, path):
    trainer.save(path)
    header, arrays = unpack(path.read_bytes())
    return header, {key: array.tobytes() for key, array in arrays.items()}


@pytest.fixture(scope="module")
def intact(path):
    path.write_bytes(GOOD)
    return contents(pgcore.Trainer.load(path), path)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.randoms(use_true_random=False), st.binary(max_size=4), st.sampled_from([0, 1, 4, 999]))
def test_damaged_bytes_give_an_error_or_the_right_result(path, intact, rng, inserted, removed):
    at = random.Random(rng.random()).randrange(len(GOOD))
    path.write_bytes(GOOD[:at] + inserted + GOOD[at + (removed or len(inserted)) :])
    try:
        trainer = pgcore.Trainer.load(path, threads=1)
    except CheckpointError:
        return
    assert contents(trainer, path) == intact


def places(table, prefix=""):
    for key, value in table.items():
        yield prefix + key
        if isinstance(value, dict):
            yield from places(value, f"{prefix}{key}.")


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(
    st.sampled_from(list(places(unpack()[0]))),
    st.sampled_from([None, True, -1, 0, 2**70, 0.5, float("nan"), "", "x", [], [-1], [[]], {}]),
)
def test_a_wrong_header_gives_an_error_or_a_trainer_that_works(path, place, value):
    path.write_bytes(with_fields({place: value}))
    try:
        trainer = pgcore.Trainer.load(path, threads=1)
    except CheckpointError:
        return
    with suppress(pgcore.NumericalError):  # 2^70 is a valid learning rate, which diverges
        assert trainer.step()["steps"] > 0


def in_child(work):
    """Runs `work` in a forked process, and gives that process's id."""
    if pid := os.fork():
        return pid
    try:
        os._exit(work())
    finally:
        os._exit(99)


@posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_sigkill_at_random_moments_leaves_a_checkpoint_that_loads(tmp_path):
    path = tmp_path / "run.npz"
    config = pgcore.PPO(steps=10**9, num_envs=2, num_steps=4, epochs=1, hidden=(8,))
    trainer = pgcore.Trainer("CartPole-v1", config, threads=1)
    rng = random.Random(0)
    reader, writer = os.pipe()

    def save_often():
        try:
            trainer.step()
            trainer.save(path)
        finally:
            os.write(writer, b".")
        trainer.train(callbacks=[lambda *_: trainer.save(path)])

    for _ in range(50):
        steps, pid = trainer.steps, in_child(save_often)
        os.read(reader, 1)
        time.sleep(rng.uniform(0, 0.01))
        os.kill(pid, signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGKILL
        trainer = pgcore.Trainer.load(path, threads=1)
        assert trainer.steps > steps
    os.close(reader)
    os.close(writer)
    whole = pgcore.Trainer("CartPole-v1", config, threads=1).train(trainer.steps)
    np.testing.assert_array_equal(trainer.policy.parameters, whole.policy.parameters)


@posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("room", [0, 5000, len(GOOD) - 200])
def test_a_disk_that_fills_during_a_save_leaves_the_old_file(room, tmp_path):
    path = tmp_path / "run.npz"
    path.write_bytes(GOOD)
    trainer = pgcore.Trainer.load(path, threads=1)

    def save_with_little_room():
        import resource

        # The kernel then fails writes part of the way through, as it does on a full disk.
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        with pytest.raises(OSError, match=r"run\.npz") as caught:
            trainer.save(path)
        return caught.value.errno

    assert (
        os.waitstatus_to_exitcode(os.waitpid(in_child(save_with_little_room), 0)[1]) == errno.EFBIG
    )
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == GOOD


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_failure_at_the_last_moment_leaves_the_old_file(error, tmp_path, monkeypatch):
    def fail(descriptor):
        raise error

    path = tmp_path / "run.npz"
    path.write_bytes(GOOD)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(error)):
        pgcore.Policy.load(path).save(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == GOOD


@posix
def test_a_write_keeps_links_and_permissions_and_replaces_only_files(tmp_path):
    real, link, pipe = tmp_path / "real", tmp_path / "link", tmp_path / "pipe"
    real.touch(0o600)
    link.symlink_to(real)
    with atomic_write(link) as file:
        file.write(b"new")
    assert (
        link.is_symlink() and real.read_bytes() == b"new" and real.stat().st_mode & 0o777 == 0o600
    )
    os.mkfifo(pipe)
    with pytest.raises(OSError, match="not a file"), atomic_write(pipe):
        pass
    with (
        pytest.raises(FileNotFoundError, match="missing/out'"),
        atomic_write(tmp_path / "missing/out"),
    ):
        pass
