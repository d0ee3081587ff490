"""Python environments in one process and in workers: python -m benchmarks.workers [TASK ...]

Each run has a process of its own, so that it pays for starting workers as a user's script would.
"""

import argparse
import importlib.util
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import gymnasium

import pgcore
from benchmarks import simulators
from benchmarks.peers import run_peer
from benchmarks.simulators import TASKS, Task
from benchmarks.tables import duration, rate, table
from pgcore._base.machine import default_threads

_ROOT = Path(__file__).resolve().parents[1]
_ROUTES = ("core", "alone", "default")  # one thread; one process on all cores; no setting
_PEERS = {"sb3": "stable_baselines3", "pufferlib": "pufferlib"}


def _train(task: Task, route: str) -> dict[str, float]:
    config = pgcore.PPO(
        steps=task.steps,
        num_envs=simulators.NUM_ENVS,
        num_steps=simulators.NUM_STEPS,
        minibatch_size=simulators.MINIBATCH_SIZE,
        epochs=simulators.EPOCHS,
        async_envs=None if route == "default" else False,
    )
    start = time.perf_counter()
    with closing(
        pgcore.Trainer(task.env_id, config, threads=1 if route == "core" else None)
    ) as trainer:
        first = trainer.step()
        trainer.train()
    running = (trainer.steps - first["steps"]) / (trainer.seconds - first["seconds"])
    return {"running": running, "whole": trainer.steps / (time.perf_counter() - start)}


def _in_new_process(name: str, route: str) -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks.workers", name, "--one", route]
    output = subprocess.run(command, cwd=_ROOT, stdout=subprocess.PIPE, check=True).stdout
    result: dict[str, float] = json.loads(output.splitlines()[-1])
    return result


def _step_seconds(task: Task) -> float:
    """Of the bare environment under random actions, resets included."""
    with gymnasium.make(task.env_id, disable_env_checker=True) as made:
        env, limit = made.unwrapped, made.spec.max_episode_steps if made.spec else 0
        env.action_space.seed(0)
        actions = [env.action_space.sample() for _ in range(limit or 0)]
        env.reset(seed=0)
        steps, start = 0, time.perf_counter()
        while time.perf_counter() - start < 1:
            env.reset()
            for action in actions:
                steps += 1
                if env.step(action)[2]:
                    break
        return (time.perf_counter() - start) / steps


def _row(name: str, repeats: int, peers: Sequence[str]) -> list[str]:
    task = TASKS[name]
    rounds = [{route: _in_new_process(name, route) for route in _ROUTES} for _ in range(repeats)]
    speeds = [statistics.median(runs[route]["running"] for runs in rounds) for route in _ROUTES]

    def gain(over: str, key: str) -> float:
        return statistics.median(runs["default"][key] / runs[over][key] for runs in rounds)

    running, whole = gain("alone", "running"), gain("alone", "whole")
    # A speed-up is of the running loop. That the default never loses is of the whole run.
    met = (running if task.target > 1 else whole) >= task.target
    theirs = [
        rate(run_peer(peer, f"workers-{name}", cores=default_threads())["steps_per_second"])
        if peer in peers
        else "-"
        for peer in _PEERS
    ]
    ratios = [f"{gain('core', 'running'):.2f}x", f"{running:.2f}x"]
    ratios.append(f"{whole:.2f}x ({duration(task.steps / speeds[1])})")
    verdict = f"{task.target}x: {'met' if met else 'missed'}"
    return [
        task.label,
        duration(_step_seconds(task)),
        *map(rate, speeds),
        *ratios,
        verdict,
        *theirs,
    ]


def report(repeats: int = 3, tasks: Sequence[str] = tuple(TASKS), peers: bool = True) -> str:
    found = [peer for peer, module in _PEERS.items() if peers and importlib.util.find_spec(module)]
    header = ["Environment", "Its step", "One core", "One process", "Default"]
    header += [
        "Over one core",
        "Over one process",
        "Whole run",
        "Target",
        "SB3",
        "PufferLib, no policy",
    ]
    return table(header, [_row(name, repeats, found) for name in tasks])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--one", choices=_ROUTES, help="one run, printed as JSON")
    args = parser.parse_args()
    if not set(args.tasks) <= TASKS.keys():
        parser.error(f"the tasks are {', '.join(TASKS)}")
    if args.one:
        print(json.dumps(_train(TASKS[args.tasks[0]], args.one)))
    else:
        print(report(args.repeats, args.tasks, not args.no_peers))


if __name__ == "__main__":
    main()
