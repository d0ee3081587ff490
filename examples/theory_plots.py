"""Draws the plots of docs/theory.md. Needs the `plot` extra.

python examples/theory_plots.py docs/images
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import pgcore
from pgcore import exact

CORRIDOR = "ShortCorridor-v0"
# The corridor with its states told apart, so that a critic can hold their true values.
VISIBLE = {"aliased": False}


def corridor_policy(p):
    return pgcore.Policy.for_env(CORRIDOR, hidden=(), init_probs=(1 - p, p))


def for_right(estimates):
    """The gradient for the logit of right, which all states share in the aliased corridor."""
    return estimates[..., 1::2].sum(axis=-1, dtype=float)


def measure(estimates, algo="reinforce", **settings):
    result = pgcore.measure_estimator(
        CORRIDOR, algo, estimates=max(2, int(estimates)), **{"hidden": (), "gamma": 1.0} | settings
    )
    return for_right(result.estimates)


def plot_means(axes, x, samples, label):
    errors = [2 * sample.std() / len(sample) ** 0.5 for sample in samples]
    axes.errorbar(x, [sample.mean() for sample in samples], errors, fmt="o", ms=4, label=label)


def score_function(axes, effort):
    dense, marked = np.linspace(0.2, 0.85, 50), np.linspace(0.2, 0.85, 8)
    slopes = [exact.solve(corridor_policy(p), CORRIDOR).gradient[1] for p in dense]
    axes.plot(dense, slopes, "k", label="exact")
    plain = {"returns": "total", "baseline": "none", "episodes": 16}
    samples = [measure(1000 * effort, policy=corridor_policy(p), **plain) for p in marked]
    plot_means(axes, marked, samples, "mean estimate")
    axes.set(xlabel="P(right)", ylabel="gradient", title="The score-function estimator")


def variance(axes, effort):
    estimators = {
        "whole return": {"returns": "total", "baseline": "none"},
        "reward-to-go": {"baseline": "none"},
        "reward-to-go - v": {"baseline": "value", "values": "exact"},
    }
    for label, settings in estimators.items():
        sample = measure(50_000 * effort, episodes=16, env_kwargs=VISIBLE, **settings)
        label += f" ({16 * sample.var():.0f})"
        axes.hist(sample, np.linspace(-30, 40, 100), density=True, histtype="step", label=label)
    axes.axvline(2, color="k", linewidth=1)
    axes.set(xlabel="estimate from 16 episodes", ylabel="density", xlim=(-30, 40))
    axes.set_title("One mean, three variances (of one episode)")


def batch_baselines(axes, effort):
    sizes = [2, 3, 4, 8, 16]
    for baseline in ("mean", "leave-one-out"):
        samples = [measure(8e5 * effort / n, episodes=n, baseline=baseline, seed=n) for n in sizes]
        plot_means(axes, sizes, samples, baseline)
    axes.axhline(2, color="k", label="exact")
    axes.set(xlabel="episodes in a batch", ylabel="mean estimate", title="Baselines from the batch")
    axes.set_xticks(sizes)


def bootstrapping(axes, effort):
    lambdas = np.linspace(0, 1, 6)
    for label, values in {"exact v": "exact", "wrong v (-10 everywhere)": [-10] * 4}.items():
        settings = {"episodes": 64, "env_kwargs": VISIBLE, "values": values}
        samples = [
            measure(2000 * effort, "actor-critic", gae_lambda=x, **settings) for x in lambdas
        ]
        spreads = [sample.std() for sample in samples]
        axes.errorbar(lambdas, np.mean(samples, axis=1), spreads, fmt="o", capsize=4, label=label)
    axes.axhline(2, color="k", label="exact")
    axes.set(xlabel="gae_lambda", ylabel="mean and deviation, 64 episodes")
    axes.set_title("A critic trades variance for bias")


def discounting(axes, effort):
    gammas, policy = np.linspace(0.5, 1, 6), corridor_policy(0.4)
    dense = np.linspace(0.5, 1, 50)
    slopes = [exact.solve(policy, CORRIDOR, gamma=gamma).gradient[1] for gamma in dense]
    axes.plot(dense, slopes, "k", label="exact gradient of the start value")
    for objective in ("start-value", "discounted"):
        settings = {"objective": objective, "episodes": 256, "policy": policy}
        samples = [measure(500 * effort, gamma=gamma, **settings) for gamma in gammas]
        plot_means(axes, gammas, samples, objective)
    axes.set(xlabel="gamma", ylabel="gradient", yscale="log", title="With and without gamma^t")


def average_reward(axes, effort):
    env, goal = "AccessControl-v0", {"objective": "average-reward"}
    for critic in ("v", "q", "q-v"):
        curve = []

        def record(trainer, metrics, curve=curve):
            if metrics["iteration"] % 20 == 1:
                curve.append((trainer.steps, exact.solve(trainer.policy, env, **goal).J))

        steps = int(1e6 * effort)
        pgcore.train(env, "actor-critic", critic=critic, steps=steps, callbacks=[record])
        axes.plot(*np.transpose(curve), label=f"critic={critic}")
    axes.axhline(exact.optimum(env, **goal), color="k", label="optimum")
    axes.set(xlabel="steps", ylabel="exact reward per step", title="Access control")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--effort", type=float, default=1.0, help="scales the number of samples")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    plots = score_function, variance, batch_baselines, bootstrapping, discounting, average_reward
    for plot in plots:
        figure = Figure(figsize=(6, 3.2), dpi=90, layout="constrained")
        axes = figure.subplots()
        plot(axes, args.effort)
        axes.legend(frameon=False)
        figure.savefig(args.folder / f"{plot.__name__.replace('_', '-')}.png")


if __name__ == "__main__":
    main()
