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
_PEERS = {"sb3": "stable_baselines3", "pufferlib": "pufferlib"}


def _train(task: Task, async_envs: bool | None) -> dict[str, float]:
    config = pgcore.PPO(
        steps=task.steps,
        num_envs=simulators.NUM_ENVS,
        num_steps=simulators.NUM_STEPS,
        minibatch_size=simulators.MINIBATCH_SIZE,
        epochs=simulators.EPOCHS,
        async_envs=async_envs,
    )
    start = time.perf_counter()
    with closing(pgcore.Trainer(task.env_id, config)) as trainer:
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
    pairs = [[_in_new_process(name, r) for r in ("alone", "default")] for _ in range(repeats)]
    speeds = [statistics.median(pair[side]["running"] for pair in pairs) for side in (0, 1)]
    running, whole = (
        statistics.median(default[key] / alone[key] for alone, default in pairs)
        for key in ("running", "whole")
    )
    # A speed-up is of the running loop. That the default never loses is of the whole run.
    met = (running if task.target > 1 else whole) >= task.target
    theirs = [
        rate(run_peer(peer, f"workers-{name}", cores=default_threads())["steps_per_second"])
        if peer in peers
        else "-"
        for peer in _PEERS
    ]
    ratios = [f"{running:.2f}x", f"{whole:.2f}x of {duration(task.steps / speeds[0])}"]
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
    header = ["Environment", "Its step", "One process", "Default", "Ratio", "Whole run", "Target"]
    header += ["SB3", "PufferLib, no policy"]
    return table(header, [_row(name, repeats, found) for name in tasks])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--one", choices=("alone", "default"), help="one run, printed as JSON")
    args = parser.parse_args()
    if not set(args.tasks) <= TASKS.keys():
        parser.error(f"the tasks are {', '.join(TASKS)}")
    if args.one:
        print(json.dumps(_train(TASKS[args.tasks[0]], None if args.one == "default" else False)))
    else:
        print(report(args.repeats, args.tasks, not args.no_peers))


if __name__ == "__main__":
    main()
