"""A published variant of PPO as a loss_fn, beside PPO over seeds. It needs the numba extra."""

import math

import pgcore


def spo(log_prob, old_log_prob, advantage, entropy, value, value_target, coefs):
    """Simple Policy Optimization (arXiv:2401.16025).

    A penalty takes the place of the clip, so a ratio that has gone too far is pulled back.
    """
    (epsilon,) = coefs
    ratio = math.exp(log_prob - old_log_prob)
    return abs(advantage) / (2 * epsilon) * (ratio - 1) ** 2 - ratio * advantage


def study(seeds=10, **options):
    configs = {"ppo": {"clip": 0.2}, "spo": {"loss_fn": spo, "loss_coefs": (0.2,)}}
    return pgcore.compare("Pendulum-v1", configs, seeds, **options)


if __name__ == "__main__":
    print(study())
