"""How pgcore scales over seeds and over MPI ranks. Run it as `python -m benchmarks.scaling`."""

import argparse
import os
import resource
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pgcore
from benchmarks.cases import workload_config
from benchmarks.peers import run_peer
from benchmarks.tables import duration, rate, table
from benchmarks.workloads import WORKLOADS

SEEDS = 32
STEPS_PER_SEED = 32_768
EVAL_EPISODES = 32
MUJOCO_ENV = "HalfCheetah-v5"
MUJOCO_STEPS = 20_480
MUJOCO_CONFIGS = {
    "PPO()": pgcore.PPO(),
    "PPO(minibatch_size=512, epochs=4)": pgcore.PPO(minibatch_size=512, epochs=4),
}
_WORKLOAD = WORKLOADS["ppo-small"]
_ROOT = Path(__file__).resolve().parents[1]


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _compare(seeds: int, steps: int) -> None:
    config = workload_config(_WORKLOAD).replace(steps=steps)
    options = {"workers": 2, "eval_episodes": EVAL_EPISODES, "progress": False}
    result = pgcore.compare(_WORKLOAD.env_id, config, seeds, **options)
    if any(row.failed for row in result.summary):
        raise RuntimeError(f"runs failed:\n{result}")


def _in_turn(steps: int) -> None:
    config = workload_config(_WORKLOAD).replace(steps=steps)
    for seed in range(SEEDS):
        trainer = pgcore.train(_WORKLOAD.env_id, config=config, seed=seed, threads=1)
        pgcore.evaluate(trainer.policy, _WORKLOAD.env_id, EVAL_EPISODES, seed=seed)


def _child(job: str, size: int, ranks: int = 0) -> list[float]:
    """The numbers that one of `_CHILD_JOBS` prints, run in a process of its own."""
    command = [sys.executable, "-m", "benchmarks.scaling", "--child", job, str(size)]
    if ranks:
        path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
        command = [shutil.which("mpiexec", path=path) or "mpiexec", "-n", str(ranks), *command]
    process = subprocess.run(command, cwd=_ROOT, capture_output=True, text=True, check=False)
    if process.returncode:
        raise RuntimeError(f"{job} exited with {process.returncode}:\n{process.stderr}")
    line = next(line for line in process.stdout.splitlines() if line.startswith("result "))
    return [float(word) for word in line.split()[1:]]


def _print_peak_memory(seeds: int) -> None:
    _compare(seeds, 4096)
    # Linux only. This process's own ru_maxrss would start from its parent's peak.
    own = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    worker = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print("result", int(own) * 1024e-6, worker * 1024e-6)


def _print_mujoco_speed(config: pgcore.Config, steps: int) -> None:
    from mpi4py import MPI

    trainer = pgcore.Trainer(MUJOCO_ENV, config, threads=1, comm=MPI.COMM_WORLD)
    trainer.step()
    before = trainer.steps
    seconds = _seconds(lambda: trainer.train(before + steps))
    if trainer.ranks.rank == 0:
        print("result", (trainer.steps - before) / seconds)


_CHILD_JOBS: dict[str, Callable[[int], None]] = {
    "memory": _print_peak_memory,
    **{name: partial(_print_mujoco_speed, config) for name, config in MUJOCO_CONFIGS.items()},
}


def _speed(config_name: str, steps: int, ranks: int) -> float:
    return _child(config_name, steps, ranks)[0]


def _medians(repeats: int, *measures: Callable[[], float]) -> list[float]:
    """The measures take turns, so that a drift in the machine's speed falls on them alike."""
    rounds = [[measure() for measure in measures] for _ in range(repeats)]
    return [statistics.median(values) for values in zip(*rounds, strict=True)]


def report(repeats: int = 3, shrink: int = 1, peer: bool = True) -> str:
    """Markdown tables. `shrink` divides the work, for a check that the benchmark runs."""
    steps = STEPS_PER_SEED // shrink
    together, in_turn = _medians(
        repeats,
        lambda: _seconds(lambda: _compare(SEEDS, steps)),
        lambda: _seconds(lambda: _in_turn(steps)),
    )
    seeds = f"{SEEDS} seeds of {_WORKLOAD.name}, {steps:,} steps each"
    ours = f"{duration(together)} on two cores"
    share = f"{together / in_turn:.2f} of the time"
    rows = [(seeds, ours, f"{duration(in_turn)} in turn on one", share, "at most 0.55")]
    if peer:
        rejax = run_peer("rejax", "many-seeds", steps=steps)["seconds"]
        theirs = f"{duration(rejax)} with rejax's `vmap`"
        rows.append((seeds, ours, theirs, f"{rejax / together:.1f}x sooner", "3x"))
    for name in MUJOCO_CONFIGS:
        on_ranks = (partial(_speed, name, MUJOCO_STEPS // shrink, ranks) for ranks in (1, 2))
        one, two = _medians(repeats, *on_ranks)
        speeds = f"{rate(two)} steps/s on two ranks", f"{rate(one)} on one", f"{two / one:.2f}x"
        rows.append((f"`{name}` on {MUJOCO_ENV}, a thread a rank", *speeds, "1.7x"))
    memory = [
        (count, *(f"{megabytes:.1f} MB" for megabytes in _child("memory", count)))
        for count in (32, 128, max(1, 512 // shrink))
    ]
    return "\n\n".join(
        [
            table(("Work", "pgcore", "Against", "Ratio", "Target"), rows),
            f"pgcore's figures are medians of {repeats} runs. Its times over seeds include "
            "starting the workers and scoring; rejax's leave out compiling and scoring.",
            table(("Seeds", "Peak memory, main process", "Peak memory, a worker"), memory),
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--shrink", type=int, default=1, help="divide the work by this")
    parser.add_argument("--no-peer", action="store_true", help="leave rejax out")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        _CHILD_JOBS[args.child[0]](int(args.child[1]))
    else:
        print(report(args.repeats, args.shrink, not args.no_peer))


if __name__ == "__main__":
    main()
