"""Run one job of one peer, and print its result as a line of JSON."""

import argparse
import json
import os
import pkgutil

from benchmarks.peers import run_peer
from benchmarks.peers.job import Job, Result
from benchmarks.workloads import CONTROL_TASKS, WORKLOADS

# Functions are named and not imported: the libraries size their thread pools as they load.
_WORKLOAD_RUNNERS = {
    "rltools": "rltools_ppo:train",
    "rejax": "rejax_ppo:train",
    "sb3": "sb3_ppo:train",
    "gymnasium": "env_step:step_gymnasium",
    "gymnax": "env_step:step_gymnax",
    "envpool": "env_step:step_envpool",
}
_JAX_RUNNERS = {
    "ppo-wide": "jax_ppo:train",
    "reinforce-mlp": "jax_reinforce:train",
    "reinforce-linear": "jax_linear:train",
}
_THROUGHPUT_JOBS = {
    (peer, workload.name): _JAX_RUNNERS[workload.name] if peer == "jax" else _WORKLOAD_RUNNERS[peer]
    for workload in WORKLOADS.values()
    for peer in workload.peers
}
_WORKER_JOBS = {
    (peer, f"workers-{task}"): f"subprocess_envs:{function}"
    for peer, function in (("sb3", "train_sb3"), ("pufferlib", "step_pufferlib"))
    for task in ("lander", "hopper", "30us", "1ms", "uneven", "2us", "2us-short")
}
_JOBS = (
    _THROUGHPUT_JOBS
    | _WORKER_JOBS
    | {
        ("rejax", "many-seeds"): "rejax_ppo:train_many_seeds",
        ("sb3", "time-to-target"): "sb3_zoo:time_to_target",
        ("sb3", "lunar-lander"): "sb3_zoo:train_lunar_lander",
        **{
            ("sb3", f"{task}-v5"): "subprocess_envs:train_sb3"
            for task in ("HalfCheetah", "Hopper", "Ant")
        },
        ("sb3", "predict"): "sb3_ppo:time_predict",
        ("sb3", "import"): "sb3_import:time_import",
    }
)


def _parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"  {peer} {job}" for peer, job in sorted(_JOBS))
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.peers",
        description=__doc__,
        epilog=f"peers and jobs:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("peer")
    parser.add_argument("job")
    parser.add_argument(
        "--cores", "--threads", type=int, help="cores and threads (default: the fastest count)"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, help="environment steps (default: the job's budget)")
    parser.add_argument("--env", choices=CONTROL_TASKS, help="the task of time-to-target")
    args = parser.parse_args()
    if (args.peer, args.job) not in _JOBS:
        parser.error(f"no job '{args.peer} {args.job}'; there are:\n{listing}")
    if (args.job == "time-to-target") != (args.env is not None):
        parser.error("time-to-target needs --env, and no other job takes it")
    if args.cores is not None and not 1 <= args.cores <= len(_usable_cores()):
        parser.error(f"--cores must be between 1 and {len(_usable_cores())}")
    if args.steps is not None and args.steps < 1:
        parser.error("--steps must be positive")
    return args


def _usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def _confine(cores: int) -> None:
    """Limit this process and its children. XLA has no thread setting, and goes by the affinity."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, _usable_cores()[:cores])
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[name] = str(cores)
    os.environ["JAX_PLATFORMS"] = "cpu"


def _run_here(peer: str, job: Job) -> Result:
    _confine(job.cores)
    result: Result = pkgutil.resolve_name(f"benchmarks.peers.{_JOBS[peer, job.name]}")(job)
    return {"peer": peer, "job": job.name, "cores": job.cores, "seed": job.seed, **result}


def _run_at_best(peer: str, job: str, seed: int, steps: int | None) -> Result:
    """More cores slow some peers down, and which ones depends on the machine, so try each count."""
    available = len(_usable_cores())
    counts = sorted({1, min(2, available), available})
    results = [run_peer(peer, job, cores=cores, seed=seed, steps=steps) for cores in counts]
    by_cores = {str(result["cores"]): result["steps_per_second"] for result in results}
    best = max(results, key=lambda result: result["steps_per_second"])
    return {**best, "steps_per_second_by_cores": by_cores}


def main() -> None:
    """Run the job that the command line names."""
    args = _parse_arguments()
    # SB3's other jobs use batches too small to share between threads.
    may_scale = args.peer != "sb3" or args.job in WORKLOADS
    if args.cores is None and may_scale:
        result = _run_at_best(args.peer, args.job, args.seed, args.steps)
    else:
        job = Job(args.job, args.cores or 1, args.seed, args.steps, args.env)
        result = _run_here(args.peer, job)
    print(json.dumps(result))


if __name__ == "__main__":
    main()
