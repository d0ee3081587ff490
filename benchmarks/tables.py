"""Markdown for the benchmarks page."""

from collections.abc import Iterable, Sequence


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def rate(per_second: float) -> str:
    size, suffix = (1e6, "M") if per_second >= 999_500 else (1e3, "k")
    return f"{per_second / size:.3g}{suffix}"


def duration(seconds: float) -> str:
    size, unit = (
        (1, "s") if seconds >= 0.9995 else (1e-3, "ms") if seconds >= 9.995e-4 else (1e-6, "µs")
    )
    return f"{seconds / size:.3g} {unit}"
