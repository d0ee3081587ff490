"""How long each control task's preset trains before it first reaches the target return.

A seed gives the same run on any number of threads, so each seed is trained twice: once with checks
in between, to find the step at which it gets there, and once up to that step against the clock.
"""

import argparse
import multiprocessing
import statistics
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import pgcore
from benchmarks.peers import run_peer
from benchmarks.tables import table
from benchmarks.target_check import TargetCheck, next_check
from benchmarks.workloads import CONTROL_HIDDEN, CONTROL_TASKS, ControlTask
from pgcore.presets import resolve_config

Row = dict[str, Any]

FIRST_SEED = 1000  # the presets were tuned on the seeds below
SEEDS = 20
_SCREEN_EPISODES = 256
_RETRY_GAIN = 0.02  # of the target's size


class Outcome(NamedTuple):
    steps: int
    """Steps until the target was first reached, or else the whole budget."""
    reached: bool
    final_return: float | None
    """The return after the whole budget, or None if that is below the target."""


def make_trainer(env_id: str, seed: int, threads: int | None) -> pgcore.Trainer:
    """The task's PPO preset, held to the networks that the peer has."""
    config = resolve_config(
        env_id, "ppo", {"hidden": CONTROL_HIDDEN, "critic_hidden": CONTROL_HIDDEN}
    )
    return pgcore.Trainer(env_id, config, seed=seed, threads=threads)


def find_outcome(task: ControlTask, seed: int) -> Outcome:
    """Trains the preset to its end, and checks it on the peer's schedule and episodes.

    Gymnasium's environments are slow, so a policy goes to them only once it passes in the native
    ones, and after a failure there only once it has improved. That can only make pgcore look later.
    """
    trainer = make_trainer(task.env_id, seed, threads=1)
    check = partial(TargetCheck(task, seed), partial(trainer.policy.act, deterministic=True))
    checked_at, bar = 0, task.target_return
    while trainer.steps < trainer.config.steps:
        trainer.step()
        if trainer.steps < next_check(checked_at):
            continue
        checked_at = trainer.steps
        screened = pgcore.evaluate(
            trainer.policy, task.env_id, _SCREEN_EPISODES, deterministic=True, seed=seed
        ).mean
        if screened < bar:
            continue
        if check() is not None:
            trainer.train()
            return Outcome(checked_at, True, check())
        bar = screened + _RETRY_GAIN * abs(task.target_return)
    final_return = check()
    return Outcome(trainer.steps, final_return is not None, final_return)


def training_seconds(env_id: str, seed: int, steps: int | None, threads: int | None) -> float:
    """Wall time for a new trainer to get to `steps`, or to its budget, with its warm-up."""
    trainer = make_trainer(env_id, seed, threads)
    started = time.perf_counter()
    trainer.train(steps)
    return time.perf_counter() - started


def _own_row(env_id: str, outcomes: dict[int, Outcome], threads: int | None) -> Row:
    seconds = [training_seconds(env_id, seed, o.steps, threads) for seed, o in outcomes.items()]
    budget_seconds = [training_seconds(env_id, seed, None, threads) for seed in outcomes]
    return {
        "env": env_id,
        "target": CONTROL_TASKS[env_id].target_return,
        "seeds": len(outcomes),
        "reached": sum(outcome.reached for outcome in outcomes.values()),
        "final_passes": sum(outcome.final_return is not None for outcome in outcomes.values()),
        "steps": statistics.median(outcome.steps for outcome in outcomes.values()),
        "seconds": statistics.median(seconds),
        "budget_seconds": statistics.median(budget_seconds),
    }


def _sb3_columns(row: Row, seeds: Sequence[int], python: str | None) -> Row:
    options: Row = {"python": python} if python else {}
    runs = [
        run_peer("sb3", "time-to-target", env=row["env"], seed=seed, **options) for seed in seeds
    ]
    seconds = statistics.median(run["seconds"] for run in runs)
    return {
        "sb3_seeds": len(runs),
        "sb3_reached": sum(run["reached"] for run in runs),
        "sb3_seconds": seconds,
        "ratio": seconds / row["seconds"],
    }


def measure(
    env_ids: Iterable[str] = CONTROL_TASKS,
    *,
    seeds: int = SEEDS,
    threads: int | None = None,
    sb3_seeds: int = 0,
    peer_python: str | None = None,
) -> list[Row]:
    """One row for each task. Steps and seconds are medians over the seeds.

    With `sb3_seeds`, Stable-Baselines3 runs that many too, under the interpreter `peer_python`.
    """
    held_out = range(FIRST_SEED, FIRST_SEED + seeds)
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        found = {
            env_id: pool.map(partial(find_outcome, CONTROL_TASKS[env_id]), held_out)
            for env_id in env_ids
        }
    # The workers have ended, so the clock has the machine to itself.
    rows = [
        _own_row(env_id, dict(zip(held_out, outcomes, strict=True)), threads)
        for env_id, outcomes in found.items()
    ]
    if sb3_seeds:
        for row in rows:
            row |= _sb3_columns(row, range(FIRST_SEED, FIRST_SEED + sb3_seeds), peer_python)
    return rows


def _cells(row: Row) -> dict[str, str]:
    cells = {
        "Task": row["env"],
        "Target": f"{row['target']:g}",
        "Steps": f"{row['steps']:,.0f}",
        "ms to target": f"{row['seconds'] * 1e3:.1f}",
        "ms in all": f"{row['budget_seconds'] * 1e3:.0f}",
        "Reached": f"{row['reached']}/{row['seeds']}",
        "Final passes": f"{row['final_passes']}/{row['seeds']}",
    }
    if "ratio" in row:
        cells |= {
            "SB3 ms": f"{row['sb3_seconds'] * 1e3:,.0f}",
            "SB3 reached": f"{row['sb3_reached']}/{row['sb3_seeds']}",
            "Ratio": f"{row['ratio']:.0f}x",
        }
    return cells


def report(env_ids: Iterable[str] = CONTROL_TASKS, **options: Any) -> str:
    rows = [_cells(row) for row in measure(env_ids, **options)]
    note = (
        f"\n\nEvery actor and critic is a separate {'x'.join(map(str, CONTROL_HIDDEN))} network. "
        "Times are medians over the seeds; one that never reaches the target counts with the time "
        "of its whole budget."
    )
    return table(list(rows[0]), [list(row.values()) for row in rows]) + note


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.time_to_target", description=__doc__
    )
    parser.add_argument("--env", nargs="+", choices=CONTROL_TASKS, default=list(CONTROL_TASKS))
    parser.add_argument("--seeds", type=int, default=SEEDS, help=f"(default: {SEEDS})")
    parser.add_argument("--threads", type=int, help="pgcore's threads (default: all cores)")
    parser.add_argument("--sb3-seeds", type=int, default=0, help="also run Stable-Baselines3")
    parser.add_argument("--peer-python", help="the interpreter that has Stable-Baselines3")
    options = vars(parser.parse_args())
    if options["seeds"] < 1 or options["sb3_seeds"] < 0:
        parser.error("--seeds must be positive, and --sb3-seeds not negative")
    print(report(options.pop("env"), **options))


if __name__ == "__main__":
    main()
