"""The six workloads, pgcore and its peers in turn."""

import statistics
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import pgcore
from benchmarks import cases
from benchmarks.peers import run_peer
from benchmarks.tables import rate, table
from benchmarks.workloads import EVALUATION_EPISODES, WORKLOADS, Workload

NAMES = {
    "rltools": "RLtools",
    "sb3": "Stable-Baselines3",
    "jax": "JAX, tuned",
    "gymnasium": "Gymnasium",
    "envpool": "EnvPool",
}
ONE_THREAD = "pgcore, 1 thread"
# These are at least five times slower than another peer, so one short run of them is enough.
_DISTANT = ("sb3", "envpool")

Runs = dict[str, list[dict[str, Any]]]


def run_ours(workload: Workload, threads: int | None, seed: int) -> dict[str, Any]:
    trainer = None
    if workload.algo is None:
        call = cases.stepping(workload.num_envs)
    else:
        trainer = pgcore.Trainer(
            workload.env_id, cases.workload_config(workload), seed=seed, threads=threads
        )
        call = trainer.step
    start = time.perf_counter()
    for _ in range(workload.iterations()):
        call()
    steps = workload.iterations() * workload.batch_size
    result = {"steps": steps, "steps_per_second": steps / (time.perf_counter() - start)}
    if trainer is not None:
        result["mean_return"] = pgcore.evaluate(
            trainer.policy, workload.env_id, EVALUATION_EPISODES
        ).mean
    return result


def measure(workload: Workload, repeats: int) -> Runs:
    """A peer's first run tries each number of cores, and its repeats keep the best.

    A target for one core needs the fastest peer on one core too, even where more suit it better.
    """
    runs: Runs = defaultdict(list)
    for seed in range(repeats):
        runs["pgcore"].append(run_ours(workload, None, seed))
        if workload.algo is not None:
            runs[ONE_THREAD].append(run_ours(workload, 1, seed))
        for peer in workload.peers:
            if seed == 0 or peer not in _DISTANT:
                cores = runs[peer][0]["cores"] if runs[peer] else None
                runs[peer].append(run_peer(peer, workload.name, seed=seed, cores=cores))
        fastest = workload.peers[0]
        if workload.one_core_target_ratio and runs[fastest][0]["cores"] > 1:
            alone = run_peer(fastest, workload.name, seed=seed, cores=1)
            runs[f"{NAMES.get(fastest, fastest)}, 1 core"].append(alone)
    return runs


def _median(runs: list[dict[str, Any]], key: str = "steps_per_second") -> float:
    return float(statistics.median(run[key] for run in runs))


def _title(workload: Workload) -> str:
    targets = {"": workload.target_ratio, " on one core": workload.one_core_target_ratio}
    listed = "; ".join(f"{ratio:g}x{where}" for where, ratio in targets.items() if ratio)
    return f"**{workload.name}** (target {listed})"


def _rows(workload: Workload, runs: Runs) -> list[list[str]]:
    rows = []
    one_thread = runs.get(ONE_THREAD, runs["pgcore"])  # VectorEnv.step uses no other threads
    for name, own in runs.items():
        speeds = [run["steps_per_second"] for run in own]
        learned = own[0].get("mean_return") is not None and own[0]["steps"] >= workload.steps
        rows.append(
            [
                _title(workload) if name == "pgcore" else "",
                NAMES.get(name, name),
                rate(_median(own)),
                f"{rate(min(speeds))} to {rate(max(speeds))}" if len(own) > 1 else "one run",
                f"{_median(runs['pgcore']) / _median(own):.2f}x" if name != "pgcore" else "",
                f"{_median(one_thread) / _median(own):.2f}x" if own[0].get("cores") == 1 else "",
                str(own[0].get("cores", "")),
                f"{_median(own, 'mean_return'):.0f}" if learned else "",
            ]
        )
    return rows


def draw(results: dict[str, Runs], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4.2), layout="constrained")
    bottom = max(map(len, results.values())) - 0.5
    for axes, (name, runs) in zip(figure.subplots(2, 3).flat, results.items(), strict=True):
        speeds = {NAMES.get(key, key): _median(own) for key, own in runs.items()}
        colours = [
            {"pgcore": "#0072b2", ONE_THREAD: "#8fc3e0"}.get(key, "#999999") for key in speeds
        ]
        bars = axes.barh(list(speeds), list(speeds.values()), color=colours)
        axes.bar_label(bars, [rate(speed) for speed in speeds.values()], padding=3)
        axes.set(xticks=[], xlim=(0, 1.25 * max(speeds.values())), ylim=(bottom, -0.5))
        axes.set_title(name, loc="left", fontweight="bold")
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle("Environment steps a second, on the same work and the same cores")
    figure.savefig(path, dpi=110)


def report(repeats: int, chart: Path) -> str:
    results = {name: measure(workload, repeats) for name, workload in WORKLOADS.items()}
    draw(results, chart)
    versions: dict[str, str] = {}
    for runs in results.values():
        for own in runs.values():
            versions |= own[0].get("versions", {})
    leads = "pgcore's lead", "One core each"
    header = "Workload", "Library", "Steps/s", "Range", *leads, "Peer's cores", "Return"
    rows = [row for name, runs in results.items() for row in _rows(WORKLOADS[name], runs)]
    listed = ", ".join(f"{name} {version}" for name, version in sorted(versions.items()))
    return (
        f"{table(header, rows)}\n\npgcore's lead is with all cores, however many the peer used. "
        '"One core each" is the lead of its one thread over a peer on one core. '
        f"Medians of {repeats} runs. Versions: {listed}."
    )
