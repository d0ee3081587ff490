"""Every algorithm and public call, start-up, and how time and memory grow."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pgcore
from benchmarks import cases
from benchmarks.peers import run_peer
from benchmarks.tables import duration, rate, table
from benchmarks.workloads import WORKLOADS

_FOOTPRINT = """
import json, resource, sys, pgcore
algo, settings, *marks = json.loads(sys.argv[1])
def peak(): return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
config = getattr(pgcore, algo)(**settings)
before = peak()
trainer = pgcore.Trainer("CartPole-v1", config)
print(json.dumps([[trainer.train(n).seconds / trainer.iterations, peak() - before] for n in marks]))
"""


def _start_footprint(algo: str, settings: dict[str, Any], *marks: int) -> subprocess.Popen[bytes]:
    # Through a shell that forks, since a direct child inherits this process's peak memory.
    command = [sys.executable, "-c", _FOOTPRINT, json.dumps([algo, settings, *marks])]
    return subprocess.Popen(["sh", "-c", '"$@"; true', "sh", *command], stdout=subprocess.PIPE)


def _results(process: subprocess.Popen[bytes]) -> Any:
    """Seconds an iteration and MiB of added peak memory, at each mark."""
    return json.loads(process.communicate()[0])


def _python_share() -> float:
    """An iteration of ppo-small, less the time inside its native calls."""
    trainer = pgcore.Trainer(cases.CARTPOLE, cases.workload_config(WORKLOADS["ppo-small"]))
    inside = 0.0

    class Timed:
        def __init__(self, native: Any, *names: str) -> None:
            self.explained_variance = 0.0
            for name in names:
                setattr(self, name, timed(getattr(native, name)))

    def timed(call: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            nonlocal inside
            inside -= time.perf_counter()
            result = call(*args, **kwargs)
            inside += time.perf_counter()
            return result

        return run

    method: Any = trainer.method
    method.collector = Timed(method.collector, "collect")
    method.estimator = Timed(method.estimator, "estimate", "weigh")
    method.learner = Timed(method.learner, "update")
    shares = []
    for _ in range(300):
        inside, start = 0.0, time.perf_counter()
        trainer.step()
        shares.append(time.perf_counter() - start - inside)
    return statistics.median(shares)


def _command_seconds(folder: str) -> float:
    command = [sys.executable, "-m", "pgcore", "train", cases.CARTPOLE]
    return cases.median_seconds(
        lambda: subprocess.run(command, cwd=folder, capture_output=True, check=True), 3
    )


def calls_report() -> str:
    with tempfile.TemporaryDirectory() as folder:
        times = {
            name: cases.median_seconds(call)
            for name, call in cases.public_calls(Path(folder)).items()
        }
        command = _command_seconds(folder)
    predict = run_peer("sb3", "predict")["seconds"]
    imported = statistics.median(run_peer("sb3", "import")["seconds"] for _ in range(3))
    act = times["act, 1 observation"]
    rows = [[name, duration(seconds)] for name, seconds in times.items()]
    rows += [
        ["Python's share of an iteration (target 15 µs)", duration(_python_share())],
        [
            "Stable-Baselines3's `predict` (target 30x `act`)",
            f"{duration(predict)}, {predict / act:.0f}x",
        ],
        ["`pgcore train CartPole-v1`, start to exit", duration(command)],
        [
            "`import stable_baselines3` (target 3x that)",
            f"{duration(imported)}, {imported / command:.1f}x",
        ],
    ]
    return table(["Call", "Median time"], rows)


def algorithms_report() -> str:
    rows = []
    for name, make in cases.algorithm_trainers().items():
        trainer = make()
        trainer.step()
        steps, seconds = trainer.steps, trainer.seconds
        while trainer.seconds < seconds + 0.4:
            trainer.step()
        rows.append([name, rate((trainer.steps - steps) / (trainer.seconds - seconds))])
    return table(["Algorithm", "Steps/s"], rows)


def growth_report() -> str:
    base = {"num_envs": 1024, "num_steps": 32, "minibatch_size": 4096, "epochs": 4}
    rows, first = [], None
    for name, change, steps in (
        ("ppo-wide, with PPO's other defaults", {}, 400_000),
        ("10x the environments", {"num_envs": 10240}, 600_000),
        ("10x the steps", {"num_steps": 320}, 600_000),
        ("10x the parameters (210x210)", {"hidden": (210, 210)}, 60_000),
    ):
        ((seconds, memory),) = _results(_start_footprint("PPO", base | change, steps))
        first = first or (seconds, memory)
        rows.append([name, duration(seconds), f"{seconds / first[0]:.1f}x", f"{memory:.1f} MiB"])
    linear = {"num_envs": 1024, "num_steps": 128, "hidden": ()}
    (_, early), (_, late) = _results(_start_footprint("Reinforce", linear, 10**7, 10**9))
    small = {"num_envs": 4, "num_steps": 128, "minibatch_size": 128, "epochs": 4}
    pair = [_start_footprint("PPO", small, 400_000) for _ in range(2)]
    shared = max(_results(process)[0][0] for process in pair)
    alone = pgcore.Trainer(cases.CARTPOLE, pgcore.PPO(**small), threads=1).train(200_000)
    single = alone.seconds / alone.iterations
    return (
        f"{table(['Run', 'Iteration', 'Against the first', 'Added peak memory'], rows)}\n\n"
        f"reinforce-linear has added {early:.1f} MiB after ten million steps, and {late:.1f} MiB "
        f"after a billion. With two ppo-small trainings at once, each on all cores, the slower "
        f"takes {shared / single:.2f}x the time of one alone on one thread."
    )
