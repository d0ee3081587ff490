"""CartPole built in and through each route for a user's environment: python -m benchmarks.user_envs

It needs the numba extra and a C compiler. Compile time is left out.
"""

import argparse
from contextlib import ExitStack, closing
from itertools import cycle
from typing import Any

import numpy as np

import pgcore
from benchmarks.cases import Call, median_rates, workload_config
from benchmarks.workloads import WORKLOADS
from examples.cartpole import with_c, with_gymnasium, with_numba

BUILT_IN = "Built in"
NUMBA_TARGET = 0.8
ROUNDS = 5


def _stepping(envs: Any) -> Call:
    envs.reset(seed=0)
    actions = cycle(np.random.default_rng(0).integers(2, size=(64, envs.num_envs)))
    return lambda: envs.step(next(actions))


def report(seconds: float = 0.4, rounds: int = ROUNDS, threads: int | None = None) -> str:
    """A Markdown table. Each figure is the median of `rounds` spells of `seconds`."""
    routes = {
        BUILT_IN: "CartPole-v1",
        "Numba": with_numba.make(),
        "C": with_c.make(),
        "Gymnasium": with_gymnasium.make,
    }
    config, num_envs = workload_config(WORKLOADS["ppo-wide"]), WORKLOADS["env-step"].num_envs
    training, stepping = {}, {}
    with ExitStack() as stack:
        for name, env in routes.items():
            trainer = stack.enter_context(closing(pgcore.Trainer(env, config, threads=threads)))
            training[name] = trainer.step
            stepping[name] = _stepping(stack.enter_context(closing(pgcore.make_vec(env, num_envs))))
        iterations = median_rates(training, seconds, rounds)
        steps = median_rates(stepping, seconds / 2, rounds)
    shares = {name: rate / iterations[BUILT_IN] for name, rate in iterations.items()}
    rows = [
        f"| {name} | {iterations[name] * WORKLOADS['ppo-wide'].batch_size:,.0f} "
        f"| {shares[name]:.0%} | {steps[name] * num_envs:,.0f} |"
        for name in routes
    ]
    verdict = "meets" if shares["Numba"] >= NUMBA_TARGET else "misses"
    return "\n".join(
        [
            "| CartPole | ppo-wide, steps/s | Share of built-in | `VectorEnv.step`, steps/s |",
            "|---|--:|--:|--:|",
            *rows,
            "",
            f"The Numba route {verdict} its target of {NUMBA_TARGET:.0%} on ppo-wide.",
        ]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.4, help="the length of a timed spell")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--threads", type=int)
    print(report(**vars(parser.parse_args())))
