"""What a user's own loss, and each shape of model, costs: python -m benchmarks.own_loss"""

import math
from typing import Any

import pgcore
from benchmarks.cases import median_rates, workload_config
from benchmarks.tables import rate, table
from benchmarks.workloads import WORKLOADS

NAMES = ("ppo-wide", "ppo-small", "ppo-pendulum")


def clipped(
    now: float, old: float, advantage: float, entropy: float, value: float, target: float, c: Any
) -> float:
    ratio = math.exp(now - old)
    return float(-min(ratio * advantage, min(max(ratio, 1 - c[0]), 1 + c[0]) * advantage))


VARIANTS: dict[str, dict[str, Any]] = {
    "Built in": {},
    "Its loss as a `loss_fn`": {"loss_fn": clipped, "loss_coefs": (0.2,)},
    "`shared_trunk`": {"shared_trunk": True},
}


def report() -> str:
    rows = []
    for name in NAMES:
        workload = WORKLOADS[name]
        config = workload_config(workload)
        steps = {
            label: pgcore.Trainer(workload.env_id, config.replace(**settings)).step
            for label, settings in VARIANTS.items()
        }
        plain, *others = median_rates(steps, seconds=0.4, rounds=5).values()
        shares = [f"{other / plain:.0%}" for other in others]
        rows.append([name, f"{rate(plain * workload.batch_size)} steps/s", *shares])
    return table(["Workload", *VARIANTS], rows)


if __name__ == "__main__":
    print(report())
