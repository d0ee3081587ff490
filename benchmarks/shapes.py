"""PPO across shapes that no preset uses, as a share of the machine's FMA peak."""

import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

import pgcore
from benchmarks.tables import rate, table
from pgcore.compiled import numba_env
from pgcore.envs import EnvLike

BASE = {"num_envs": 256, "num_steps": 32, "minibatch_size": 1024, "epochs": 2, "steps": 10**12}


def fma_peak() -> float:
    """FLOP/s of one core."""
    with tempfile.TemporaryDirectory() as folder:
        program, source = Path(folder) / "peak", Path(__file__).with_name("fma_peak.cpp")
        flags = "-O3", "-march=native", "-ffp-contract=fast"
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", program], check=True)
        return 1e9 * float(subprocess.check_output([program]))


def _shapes() -> dict[str, tuple[EnvLike, dict[str, Any]]]:
    pole = "CartPole-v1"
    shapes: dict[str, tuple[EnvLike, dict[str, Any]]] = {}
    for count in (1, 4, 33, 1024, 65536):
        shapes[f"{count:,} environments"] = (
            pole,
            {"num_envs": count, "num_steps": max(2, 8192 // count)},
        )
    for hidden in ((), (16, 16), (50, 50), (64, 64), (100, 100), (256, 256), (512, 512)):
        shapes[f"hidden {'x'.join(map(str, hidden)) or 'none'}"] = pole, {"hidden": hidden}
    for size in (8, 32, 64, 256, 8192):
        shapes[f"minibatch {size:,}"] = pole, {"minibatch_size": size}
    shapes["512x512, minibatch 256"] = (
        pole,
        {"hidden": (512, 512), "minibatch_size": 256, "num_steps": 8},
    )
    for features in (1, 17, 100, 1000):
        shapes[f"{features:,} features"] = _synthetic(features, 2), {}
    for actions in (18, 100, 1000):
        shapes[f"{actions:,} actions"] = _synthetic(4, actions), {}
    shapes["5-step windows of 16 environments"] = pole, {"num_envs": 16, "num_steps": 5}
    shapes["whole episodes, 90% of 2 steps and 10% of 500"] = _synthetic(4, 2), {"episodes": 256}
    return shapes


def _synthetic(features: int, actions: int) -> EnvLike:
    """An environment that costs next to nothing, with episodes of very uneven length."""

    def reset(state: Any, obs: Any, params: Any, rng: Any) -> None:
        state[0] = 500 if rng.uniform() < 0.1 else 2
        obs[:] = rng.uniform()

    def step(state: Any, action: Any, obs: Any, params: Any, rng: Any) -> tuple[float, bool]:
        state[0] -= 1
        obs[0] = rng.uniform()
        return 1.0 if action == 0 else 0.0, state[0] == 0

    seen, choices = spaces.Box(0, 1, (features,)), spaces.Discrete(actions)
    return numba_env(reset, step, state_size=1, observation_space=seen, action_space=choices)


def _multiply_adds(network: Any) -> tuple[int, int]:
    """For one sample: forward, and forward with backward. Inputs need no gradient."""
    sizes = [layer.weights.size for layer in network.layers()]
    return sum(sizes), 3 * sum(sizes) - sizes[0]


def measure(
    env: EnvLike, settings: dict[str, Any], threads: int | None
) -> tuple[float, float, float]:
    """Steps a second, and FLOP/s for each thread in the update and in the whole iteration."""
    trainer = pgcore.Trainer(env, pgcore.PPO(**BASE).replace(**settings), threads=threads)
    method: Any = trainer.method
    forward, both = np.add(_multiply_adds(trainer.policy), _multiply_adds(trainer.critic))
    improve, update_times = method.improve, []

    def timed_improve(decay: float) -> Any:
        start = time.perf_counter()
        metrics = improve(decay)
        update_times.append(time.perf_counter() - start)
        return metrics

    trainer.step()
    method.improve = timed_improve
    speeds, update_speeds, until = [], [], trainer.seconds + 0.4
    while len(speeds) < 3 or trainer.seconds < until:
        before = trainer.steps
        speeds.append(trainer.step()["steps_per_second"])
        update_speeds.append((trainer.steps - before) / update_times[-1])
    speed = statistics.median(speeds)
    update = 2 * BASE["epochs"] * both / trainer.policy.context.threads
    whole = update + 2 * forward / trainer.policy.context.threads
    return speed, update * statistics.median(update_speeds), whole * speed


def report() -> str:
    peak = fma_peak()
    rows = []
    for name, (env, settings) in _shapes().items():
        alone = measure(env, settings, 1)[0]
        speed, update, whole = measure(env, settings, None)
        rows.append(
            [
                name,
                rate(speed),
                f"{update / peak:.0%}",
                f"{whole / peak:.0%}",
                f"{speed / alone:.2f}x",
            ]
        )
    header = "Shape", "Steps/s", "Update, of peak", "Iteration, of peak", "Against 1 thread"
    return f"{table(header, rows)}\n\nThe measured peak is {peak / 1e9:.0f} GFLOP/s a core."
