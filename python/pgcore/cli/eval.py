"""`pgcore eval`: a saved policy's return."""

import argparse
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

from pgcore.analysis import exact
from pgcore.checkpoint import Info
from pgcore.cli import flags
from pgcore.cli.saved import add_saved_policy
from pgcore.cli.scores import score_lines
from pgcore.config import Objective
from pgcore.model.policy import Policy
from pgcore.sampling.evaluation import evaluate, reported_objective
from pgcore.training import runs


def main(argv: list[str]) -> None:
    parser = flags.Parser("eval", "Prints a saved policy's return, with its 95% interval.")
    add_saved_policy(parser)
    add = parser.add_argument
    add("--env", help="the environment [the run's, if it is a plain id]")
    add(
        "--env-kwargs",
        action="extend",
        nargs="+",
        default=[],
        metavar="KEY=VALUE",
        help="on top of the run's",
    )
    add("--episodes", type=int, default=100, metavar="N", help="[100]")
    add("--deterministic", action="store_true", help="take the most likely actions")
    add("--seed", type=int, default=1, metavar="N", help="[1, as at the end of training]")
    add("--objective", metavar="NAME", help=f"{', '.join(get_args(Objective))} [start-value]")
    add("--gamma", type=float, metavar="X", help="the discount [1]")
    add("--max-episode-steps", type=int, metavar="N", help="truncate episodes here [the run's]")
    add("--threads", type=int, metavar="N", help="[all cores]")
    add("--gif", metavar="FILE", help="also record one episode, with the environment's renderer")
    args = parser.parse(argv)

    path = runs.saved_file(args.run, args.best)
    policy = Policy.load(path, threads=args.threads)
    info = runs.read_info(path)
    env, task = _task(info, args)
    result = evaluate(policy, env, args.episodes, seed=args.seed, **task)
    trained = f", after {info.steps:,} steps," if info.config and info.path == str(path) else ""
    print(f"{path}{trained} on {env}")
    measure = args.deterministic, task["objective"], task["gamma"]
    print(score_lines(result, result.metrics, *measure), flush=True)
    with suppress(exact.NoExactAnswer):
        print(f"exact J {exact.solve(policy, env, **task).J:.6g}")
    if args.gif:
        from pgcore.cli.gif import record

        limit, kwargs = task["max_episode_steps"], task["env_kwargs"]
        frames = record(policy, env, kwargs, Path(args.gif), args.deterministic, args.seed, limit)
        print(f"wrote {args.gif} ({frames} frames)")


def _task(info: Info, args: argparse.Namespace) -> tuple[str, dict[str, Any]]:
    """The environment and the arguments of `evaluate`: the run's own, changed by the flags."""
    env, kwargs = args.env, flags.parse_keywords(args.env_kwargs)
    task: dict[str, Any] = {"objective": "start-value", "gamma": 1.0, "max_episode_steps": None}
    same_env = env is None or info.env_id in (None, env)
    if same_env:
        env, kwargs = info.environment(env, kwargs)
    if same_env and info.config is not None:
        task["max_episode_steps"] = info.config.max_episode_steps
        if args.objective is None:
            task |= reported_objective(info.config)
        elif args.objective == "average-value":
            task["gamma"] = dict(info.config)["gamma"]
    task |= {name: value for name in task if (value := getattr(args, name)) is not None}
    return env, task | {"env_kwargs": kwargs, "deterministic": args.deterministic}
