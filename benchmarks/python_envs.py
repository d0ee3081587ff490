"""Returns, overhead and wall time on environments that run in Python.

python -m benchmarks.python_envs                                  # everything
python -m benchmarks.python_envs overhead sb3 --sb3-steps 131072  # about a minute
"""

import argparse
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import gymnasium

import pgcore
from benchmarks.peers import run_peer
from benchmarks.tables import table
from benchmarks.workloads import EVALUATION_EPISODES

PARTS = ("returns", "overhead", "sb3")
OVERHEAD_LIMIT_US = 10
LANDER = "LunarLander-v3"
_EVALUATION_SEED = 1_000_000


@dataclass(frozen=True)
class Task:
    env_id: str
    algo: str
    target: float
    seeds: int


TASKS = (
    Task(LANDER, "ppo", 200, seeds=1),
    Task("InvertedPendulum-v5", "reinforce", 950, seeds=1),
    Task("Hopper-v5", "ppo", 2000, seeds=3),
)

# The work that benchmarks/peers/sb3_zoo.py gives Stable-Baselines3.
ZOO_LANDER = pgcore.PPO(
    num_envs=16,
    num_steps=1024,
    minibatch_size=64,
    epochs=4,
    gamma=0.999,
    gae_lambda=0.98,
    entropy_coef=0.01,
    normalize_obs=False,
    scale_rewards=False,
)


def gymnasium_return(policy: pgcore.Policy, env_id: str, episodes: int) -> float:
    """The deterministic policy's mean return in a plain loop, apart from pgcore's adapters."""
    total = 0.0
    with gymnasium.make(env_id) as env:
        for episode in range(episodes):
            obs, _ = env.reset(seed=_EVALUATION_SEED + episode)
            terminated = truncated = False
            while not (terminated or truncated):
                obs, reward, terminated, truncated, _ = env.step(policy.act(obs, True))
                total += float(reward)
    return total / episodes


def _train(env_id: str, episodes: int, **options: Any) -> tuple[int, float, float]:
    """Steps, wall seconds and the return after them."""
    start = time.perf_counter()
    with closing(pgcore.train(env_id, **options)) as trainer:
        seconds = time.perf_counter() - start
    return trainer.steps, seconds, gymnasium_return(trainer.policy, env_id, episodes)


def returns_table(seed: int, threads: int | None, episodes: int) -> str:
    rows = []
    for task in TASKS:
        runs = [
            _train(task.env_id, episodes, algo=task.algo, seed=seed + i, threads=threads)
            for i in range(task.seeds)
        ]
        steps, _, means = zip(*runs, strict=True)
        mean = statistics.mean(means)
        each = f" ({', '.join(f'{m:.0f}' for m in means)})" if task.seeds > 1 else ""
        verdict = "met" if mean >= task.target else "missed"
        run = [task.env_id, task.algo, f"{max(steps):,}"]
        rows.append([*run, f"{mean:.0f}{each}", f"{task.target}: {verdict}"])
    return table(["Environment", "Preset", "Steps", "Return", "Target"], rows)


class _Stopwatch:
    """Adds up the time inside environments. Most of its own cost counts against pgcore."""

    def __init__(self) -> None:
        self.seconds = 0.0

    def watch(self, env: Any) -> Any:
        env.step, env.reset = self._timed(env.step), self._timed(env.reset)
        return env

    def _timed(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*args: Any, **kwargs: Any) -> Any:
            start = time.perf_counter()
            result = method(*args, **kwargs)
            self.seconds += time.perf_counter() - start
            return result

        return timed


def overhead(env_id: str, vector: bool, steps: int, threads: int | None) -> tuple[float, float]:
    """Microseconds a step outside and inside the environments, with learning included."""
    stopwatch = _Stopwatch()

    def make() -> Any:
        if vector:
            return stopwatch.watch(gymnasium.make_vec(env_id, 8, vectorization_mode="sync"))
        return stopwatch.watch(gymnasium.make(env_id))

    config = pgcore.PPO(num_envs=8, hidden=(64, 64), epochs=4, async_envs=False)
    with closing(pgcore.Trainer(make, config, threads=threads)) as trainer:
        trainer.step()  # the first one also warms the statistics up
        before, stopwatch.seconds, start = trainer.steps, 0.0, time.perf_counter()
        trainer.train(before + steps)
        outside = time.perf_counter() - start - stopwatch.seconds
        scale = 1e6 / (trainer.steps - before)
        return outside * scale, stopwatch.seconds * scale


def overhead_table(steps: int, threads: int | None) -> str:
    rows = []
    for env_id in (LANDER, "Hopper-v5"):
        for vector in (False, True):
            ours, inside = overhead(env_id, vector, steps, threads)
            verdict = "met" if ours <= OVERHEAD_LIMIT_US else "missed"
            route = "a `SyncVectorEnv`" if vector else "an id or factory"
            times = [f"{inside:.1f} µs", f"{ours:.1f} µs"]
            rows.append([env_id, route, *times, f"{OVERHEAD_LIMIT_US} µs: {verdict}"])
    return table(["Environment", "Given as", "Its own step", "pgcore's share", "Limit"], rows)


def sb3_table(steps: int, seed: int, threads: int | None) -> str:
    ours = _train(
        LANDER, EVALUATION_EPISODES, config=ZOO_LANDER, steps=steps, seed=seed, threads=threads
    )
    peer = run_peer("sb3", "lunar-lander", steps=steps, seed=seed, cores=1)  # its fastest
    theirs = peer["steps"], peer["seconds"], peer["mean_return"]
    rows = [
        [name, f"{count:,}", f"{seconds:.1f} s", f"{seconds / ours[1]:.1f}x", f"{mean:.0f}"]
        for name, (count, seconds, mean) in (("pgcore", ours), ("Stable-Baselines3", theirs))
    ]
    return table([f"{LANDER}, equal settings", "Steps", "Wall time", "Ratio", "Return"], rows)


def markdown(
    parts: Sequence[str] = PARTS,
    *,
    seed: int = 0,
    threads: int | None = None,
    episodes: int = EVALUATION_EPISODES,
    overhead_steps: int = 32_768,
    sb3_steps: int = 1_000_000,
) -> str:
    """Runs each of `parts`, and returns a table for each."""
    tables = {
        "returns": lambda: returns_table(seed, threads, episodes),
        "overhead": lambda: overhead_table(overhead_steps, threads),
        "sb3": lambda: sb3_table(sb3_steps, seed, threads),
    }
    return "\n\n".join(tables[part]() for part in parts)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        argument_default=argparse.SUPPRESS,
    )
    parser.add_argument("parts", nargs="*", default=PARTS, help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--seed", type=int, help="the first seed")
    parser.add_argument("--threads", type=int, help="pgcore's threads")
    parser.add_argument("--episodes", type=int, help="evaluation episodes for each preset's run")
    parser.add_argument("--overhead-steps", type=int, help="steps for each overhead figure")
    parser.add_argument("--sb3-steps", type=int, help="steps for each side of the comparison")
    args = parser.parse_args()
    if not set(args.parts) <= set(PARTS):
        parser.error(f"the parts are {', '.join(PARTS)}")
    print(markdown(**vars(args)))


if __name__ == "__main__":
    main()
