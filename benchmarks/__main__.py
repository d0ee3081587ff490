"""Reruns the benchmarks, one at a time, and writes their results into docs/benchmarks.md."""

import argparse
import datetime
import os
import platform
import re
from collections.abc import Callable
from pathlib import Path

import pgcore
from benchmarks import (
    calls,
    mujoco_tasks,
    own_loss,
    python_envs,
    scaling,
    shapes,
    throughput,
    time_to_target,
    user_envs,
    workers,
)

DOCS = Path(__file__).resolve().parent.parent / "docs"


def machine() -> str:
    import cpuinfo

    return (
        f"Measured on {datetime.date.today()}, on {os.cpu_count()} cores of "
        f"{cpuinfo.get_cpu_info()['brand_raw']} under {platform.system()}, with Python "
        f"{platform.python_version()} and pgcore's {pgcore.BUILD} build."
    )


def sections(repeats: int) -> dict[str, Callable[[], str]]:
    return {
        "machine": machine,
        "throughput": lambda: throughput.report(repeats, DOCS / "images" / "throughput.png"),
        "time-to-target": lambda: time_to_target.report(sb3_seeds=repeats + 2),
        "algorithms": calls.algorithms_report,
        "calls": calls.calls_report,
        "shapes": shapes.report,
        "growth": calls.growth_report,
        "own-loss": own_loss.report,
        "user-envs": user_envs.report,
        "mujoco": mujoco_tasks.report,
        "workers": lambda: workers.report(repeats),
        "python-envs": lambda: python_envs.markdown(["overhead", "sb3"], sb3_steps=100_000),
        "python-returns": lambda: python_envs.markdown(["returns"]),
        "scaling": lambda: scaling.report(repeats),
    }


def publish(name: str, text: str) -> None:
    page = DOCS / "benchmarks.md"
    between = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.S)
    written = between.sub(lambda _: f"\n{text.strip()}\n\n", page.read_text(encoding="utf-8"), 1)
    page.write_text(written, encoding="utf-8")


def main() -> None:
    names = list(sections(0))
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="sections to run")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each peer")
    args = parser.parse_args()
    for name in args.only:
        # First, so that what a section prints as it runs is not read as the last one's result.
        print(f"\n## {name}\n", flush=True)
        text = sections(args.repeats)[name]()
        print(text, flush=True)
        publish(name, text)


if __name__ == "__main__":
    main()
