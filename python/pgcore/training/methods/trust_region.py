"""TRPO's update rule: the natural gradient, and a line search along it."""

import math
from collections.abc import Callable

import numpy as np

from pgcore.config import TRPO
from pgcore.model.spec import Floats
from pgcore.training.methods.base import Metrics
from pgcore.training.methods.gradient import GradientMethod

BACKTRACK = 0.7


def _dot(a: Floats, b: Floats) -> float:
    # Not `@`: a BLAS would start threads of its own, and round differently for each count.
    return float(np.multiply(a, b, dtype=np.float64).sum())


def conjugate_gradients(product: Callable[[Floats], Floats], b: Floats, iterations: int) -> Floats:
    """Approximates the x with product(x) = b, for a symmetric positive semi-definite product."""
    x, residual, direction = np.zeros_like(b), b, b
    error = first_error = _dot(b, b)
    for _ in range(iterations):
        image = product(direction)
        curvature = _dot(direction, image)
        if not curvature > 0 or error < 1e-10 * first_error:
            break
        x = x + error / curvature * direction
        residual = residual - error / curvature * image
        last_error, error = error, _dot(residual, residual)
        direction = residual + error / last_error * direction
    return x


class TrustRegionMethod(GradientMethod):
    config: TRPO

    def improve(self, decay: float) -> Metrics:
        config, learner = self.config, self.learner
        gradient = learner.gradient()
        direction = conjugate_gradients(
            lambda vector: learner.fisher_product(vector) + config.cg_damping * vector,
            gradient,
            config.cg_iterations,
        )
        # The damped Fisher matrix takes the direction to about the gradient.
        curvature = _dot(direction, gradient)
        start = np.asarray(self.policy.parameters)
        accepted, kl, share = start, 0.0, 0.0
        for attempt in range(config.line_search_steps if curvature > 0 else 0):
            size = BACKTRACK**attempt * math.sqrt(2 * config.max_kl / curvature)
            candidate = start + size * direction
            gain, divergence = learner.try_step(candidate, entropy_coef=config.entropy_coef)
            if gain > 0 and divergence <= config.max_kl:
                accepted, kl, share = candidate, divergence, BACKTRACK**attempt
                break
        metrics = super().improve(decay)  # the critic
        self.policy.parameters = accepted
        norm = math.sqrt(_dot(gradient, gradient))
        return metrics | {
            "entropy": learner.entropy,
            "grad_norm": norm,
            "kl": kl,
            "step_share": share,
        }
