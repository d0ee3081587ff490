"""Two real ranks under mpiexec. This file is also the script that they run."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from paths import ROOT
from worker_envs import GlobalDraws, Wander

import pgcore
from pgcore.checkpoint import read_info

MPIEXEC = shutil.which(
    "mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
)
pytestmark = pytest.mark.skipif(MPIEXEC is None, reason="needs mpiexec")

# Adam's first steps have the same size whatever the gradient's, which would hide a wrong scale.
SMALL = {"hidden": (8,), "optimizer": "sgd", "lr": 0.01, "max_grad_norm": 0}
WINDOW = SMALL | {"num_envs": 5, "num_steps": 40}


def with_value(log_prob, old_log_prob, advantage, entropy, value, value_target, coefs):
    return (value - value_target) ** 2 - advantage * log_prob


def python_cartpole():
    return gymnasium.make("CartPole-v1")


class Masked(gymnasium.Env):
    """The legal actions differ between environments, and so between ranks."""

    observation_space = gymnasium.spaces.Box(-1, 1, (2,))
    action_space = gymnasium.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.mask = np.ones(4, np.int8)
        self.mask[self.np_random.integers(4)] = 0
        return self.np_random.uniform(-1, 1, 2).astype(np.float32), {"action_mask": self.mask}

    def step(self, action):
        assert self.mask[action]
        obs, info = self.reset()
        return obs, float(action), self.np_random.random() < 0.2, False, info


FULL_BATCH = {
    "reinforce": ("CartPole-v1", pgcore.Reinforce(**SMALL, num_envs=5, episodes=13)),
    "min-steps": ("CartPole-v1", pgcore.Reinforce(**SMALL, min_steps=300, baseline="value")),
    "leave-one-out": ("CartPole-v1", pgcore.Reinforce(**SMALL, baseline="leave-one-out")),
    "running-mean": (
        "CartPole-v1",
        pgcore.Reinforce(**SMALL, baseline="running-mean", returns="total"),
    ),
    "actor-critic": ("Acrobot-v1", pgcore.ActorCritic(**WINDOW, critic="q-v")),
    "average-reward": ("Pendulum-v1", pgcore.ActorCritic(**WINDOW, objective="average-reward")),
    "ppo": ("Pendulum-v1", pgcore.PPO(**WINDOW, minibatch_size=200, epochs=3)),
    "shared": (
        "Pendulum-v1",
        pgcore.PPO(**WINDOW, minibatch_size=200, epochs=3, shared_trunk=True, state_std=True),
    ),
    "own-loss": ("CartPole-v1", pgcore.ActorCritic(**WINDOW, loss_fn=with_value)),
    "python": (python_cartpole, pgcore.PPO(**WINDOW, minibatch_size=200, epochs=2)),
    "reports": (Wander, pgcore.Reinforce(**SMALL, num_envs=3, episodes=9)),
    "masks": (Masked, pgcore.Reinforce(**SMALL, num_envs=3, episodes=9)),
}
OTHERS = {
    "minibatches": ("CartPole-v1", pgcore.PPO(hidden=(8,), num_envs=5, num_steps=33)),
    "episode-minibatches": ("CartPole-v1", pgcore.PPO(hidden=(8,), num_envs=3, episodes=4)),
    "empty-minibatches": ("CartPole-v1", pgcore.PPO(num_envs=2, num_steps=3, minibatch_size=1)),
    "trpo": ("CartPole-v1", pgcore.TRPO(hidden=(8,), num_envs=4, num_steps=32)),
}


def outcome(env, config, comm=None, seed=3):
    trainer = pgcore.Trainer(env, config, seed=seed, threads=1, comm=comm)
    start = trainer.policy.parameters.copy()
    metrics = [trainer.step() for _ in range(2)][-1]
    del metrics["seconds"], metrics["steps_per_second"]
    critics = [c.parameters.tolist() for c in (trainer.critic, trainer.q_critic) if c]
    scaling = trainer.policy.frozen().obs_scaling
    return {
        "change": (trainer.policy.parameters - start).tolist(),
        "critics": critics,
        "scaling": [] if scaling is None else np.ravel(scaling).tolist(),
        "metrics": {name: value for name, value in metrics.items() if value == value},
    }


class CountingComm:
    def __init__(self, comm):
        self.comm, self.sizes = comm, []

    def __getattr__(self, name):
        return getattr(self.comm, name)

    def Allreduce(self, source, values, operation):
        self.sizes.append(values.nbytes)
        self.comm.Allreduce(source, values, operation)


def train_everything(comm):
    results = {name: outcome(*case, comm) for name, case in (FULL_BATCH | OTHERS).items()}
    results["fresh-seed"] = outcome(*FULL_BATCH["reinforce"], comm, seed=None)
    results["workers"] = [
        outcome(GlobalDraws, pgcore.PPO(**WINDOW, async_envs=flag), comm) for flag in (False, True)
    ]
    config = pgcore.PPO(hidden=(8,), num_envs=4, num_steps=32, epochs=3, steps=10_000)
    counter = CountingComm(comm)
    trainer = pgcore.Trainer("CartPole-v1", config, comm=counter)
    results["threads"] = trainer.policy.context.threads
    trainer.train(callbacks=[lambda trainer, _: comm.rank == 1 and trainer.iterations == 2])
    results["stopped-at"] = trainer.iterations
    counter.sizes.clear()
    trainer.step()
    results["bytes"] = list(counter.sizes)
    try:
        pgcore.Trainer("CartPole-v1", config.replace(epochs=1 + comm.rank), comm=comm)
    except ValueError as error:
        results["disagreement"] = str(error)
    if comm.rank == 1:
        trainer.config = trainer.config.replace(lr=0.5)
    with pytest.raises(ValueError, match="every rank needs the same lr"):
        trainer.step()
    return results


def compare_twice(comm):
    arguments = {"envs": "CartPole-v1", "seeds": 3, "out": "study", "hidden": (8,)}
    scores = [run.score for run in pgcore.compare(**arguments, steps=2000).runs]
    with pytest.raises(ValueError, match="other settings"):
        pgcore.compare(**arguments, steps=3000)
    return scores


def fail_on_rank_one(comm, how):
    def fail(trainer, _):
        if comm.rank == 1 and how == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if comm.rank == 1:
            raise RuntimeError("the simulator broke")

    pgcore.Trainer(*OTHERS["minibatches"], comm=comm).train(callbacks=[fail])


def mpiexec(folder, *arguments, **environment):
    command = [MPIEXEC, "-n", "2", sys.executable, *map(str, arguments)]
    path = os.pathsep.join([str(ROOT / "tests"), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": path} | environment
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=120
    )


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    job = mpiexec(folder, __file__, "everything")
    assert job.returncode == 0, job.stderr
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.parametrize("name", [*FULL_BATCH, *OTHERS, "fresh-seed"])
def test_both_ranks_hold_the_same_bits(ranks, name):
    assert ranks[0][name] == ranks[1][name]
    assert np.abs(ranks[0][name]["change"]).max() > 0


@pytest.mark.parametrize("name", FULL_BATCH)
def test_full_batch_updates_match_one_process(ranks, name):
    shared, alone = ranks[0][name], outcome(*FULL_BATCH[name])
    size = np.abs(alone["change"]).max()
    np.testing.assert_allclose(shared["change"], alone["change"], rtol=0, atol=1e-4 * size + 2e-7)
    for ours, theirs in zip(shared["critics"], alone["critics"], strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(shared["scaling"], alone["scaling"], rtol=1e-4, atol=1e-5)
    assert shared["metrics"] == pytest.approx(alone["metrics"], rel=1e-3, abs=1e-5)


def test_workers_give_each_rank_the_same_bits(ranks):
    alone, in_workers = ranks[0]["workers"]
    assert "success_rate" in alone["metrics"]
    assert alone == in_workers == ranks[1]["workers"][1]


def test_one_ranks_callback_stops_both(ranks):
    assert [rank["stopped-at"] for rank in ranks] == [2, 2]


def test_ranks_with_different_settings_are_refused(ranks):
    for rank in ranks:
        assert "epochs, but rank 0 has 1 and rank 1 has 2" in rank["disagreement"]


def test_ranks_share_the_machines_cores(ranks):
    cores = pgcore.Trainer("CartPole-v1").policy.context.threads
    assert sum(rank["threads"] for rank in ranks) <= max(cores, 2)


def test_bytes_sent_are_those_documented(ranks):
    policy, critic, gradient_steps = 4 * 8 + 8 + 8 * 2 + 2, 4 * 8 + 8 + 8 + 1, 3 * 2
    sizes = ranks[0]["bytes"]
    assert sum(sizes) == 4 * (policy + critic) * gradient_steps + 216 + 32 * 4


def test_compare_spreads_over_ranks_with_the_same_bits(ranks):
    alone = pgcore.compare("CartPole-v1", seeds=3, hidden=(8,), steps=2000, workers=1)
    assert ranks[0]["compare"] == ranks[1]["compare"] == [run.score for run in alone.runs]


@pytest.mark.parametrize("how", ["raises", pytest.param("killed", marks=pytest.mark.slow)])
def test_a_rank_that_dies_ends_the_job(tmp_path, how):
    job = mpiexec(tmp_path, __file__, how)
    assert job.returncode != 0
    assert how == "killed" or "the simulator broke" in job.stderr


MORTAL = """
import os, signal, gymnasium
from gymnasium.envs.classic_control import CartPoleEnv
from mpi4py import MPI

class Mortal(CartPoleEnv):
    steps = 0

    def step(self, action):
        Mortal.steps += 1
        if MPI.COMM_WORLD.rank == 1 and Mortal.steps == 700 and os.environ["FATE"] == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if MPI.COMM_WORLD.rank == 1 and Mortal.steps == 700 and os.environ["FATE"] == "raises":
            raise RuntimeError("the simulator broke")
        return super().step(action)

gymnasium.register("Mortal-v0", Mortal, max_episode_steps=50)
"""
PGCORE = "-c", "import sys, pgcore.cli; sys.exit(pgcore.cli.main())"


@pytest.mark.slow
@pytest.mark.parametrize("fate", ["killed", "raises"])
def test_a_job_resumes_from_its_last_checkpoint(tmp_path, fate):
    (tmp_path / "mortal.py").write_text(MORTAL)
    train = *PGCORE, "train", "mortal:Mortal-v0", "--mpi"
    settings = [
        "--steps",
        "2560",
        "--num-envs",
        "4",
        "--num-steps",
        "32",
        "--epochs",
        "1",
        "--checkpoint-every",
        "256",
    ]
    job = mpiexec(tmp_path, *train, *settings, "--out", "run", FATE=fate)
    assert job.returncode != 0
    assert fate == "killed" or "the simulator broke" in job.stderr
    assert 0 < read_info(tmp_path / "run/checkpoint.npz").steps < 2560
    job = mpiexec(tmp_path, *train, "--resume", "run", FATE="lives")
    assert job.returncode == 0, job.stderr
    with (tmp_path / "run/metrics.csv").open() as file:
        assert [int(row["steps"]) for row in csv.DictReader(file)] == [*range(128, 2561, 128)]


@pytest.mark.slow
def test_a_resumed_job_has_the_bits_of_an_unbroken_one(tmp_path):
    train = *PGCORE, "train", "--mpi"
    start = ["CartPole-v1", "--no-preset", "--num-steps", "32", "--epochs", "2"]
    for arguments in (
        [*start, "--steps", 2048, "--out", "whole"],
        [*start, "--steps", 1024, "--out", "halves"],
        ["--resume", "halves", "--steps", 2048],
    ):
        job = mpiexec(tmp_path, *train, *arguments)
        assert job.returncode == 0, job.stderr
    whole, halves = (
        pgcore.Policy.load(tmp_path / n / "checkpoint.npz") for n in ("whole", "halves")
    )
    np.testing.assert_array_equal(whole.parameters, halves.parameters)


@pytest.mark.slow
def test_the_compare_command_prints_once(tmp_path):
    job = mpiexec(tmp_path, *PGCORE, "compare", "CartPole-v1", "--seeds", 2, "--steps", 2000)
    assert job.returncode == 0, job.stderr
    assert job.stdout.count("IQM") == 1
    assert [path.name for path in (tmp_path / "runs").iterdir()] == ["compare-1"]


@pytest.mark.slow
def test_compare_under_mpi4pys_own_launcher(tmp_path):
    script = "import pgcore; print(pgcore.compare('CartPole-v1', seeds=2, steps=1000))"
    (tmp_path / "script.py").write_text(script)
    job = mpiexec(tmp_path, "-m", "mpi4py.futures", "script.py")
    assert (job.returncode, job.stdout.count("IQM")) == (0, 1), job.stderr


if __name__ == "__main__":
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    if sys.argv[1] == "everything":
        found = train_everything(world) | {"compare": compare_twice(world)}
        Path(f"{world.rank}.json").write_text(json.dumps(found))
    else:
        fail_on_rank_one(world, sys.argv[1])
