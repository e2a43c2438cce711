"""Markdown tables."""

import statistics
from collections.abc import Mapping, Sequence

from benchmarks.peers import TITLES


def markdown(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the heading. Columns after the first are aligned to the right."""
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = [[label.ljust(first), *map(str.rjust, cells, others)] for label, *cells in rows]
    lines.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in others)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def side_by_side(
    heading: str, times: Mapping[str, Mapping[str, float]], engines: Sequence[str], ratio: str = "Speed of jcaffe"
) -> str:
    """Each row's time in each engine and, beside a peer's, its ratio to jcaffe's."""
    rows = [[heading, *(TITLES[engine] for engine in engines)]]
    rows += [[label, *(_cell(row, engine) for engine in engines)] for label, row in times.items()]
    if len(times) == 1:
        return markdown(rows)
    means = [_mean(times, engine) for engine in engines]
    return markdown([*rows, [f"**{ratio}, geometric mean**", *means]])


def _cell(row: Mapping[str, float], engine: str) -> str:
    if engine not in row:
        return "-"
    time = f"{row[engine]:.{2 if row[engine] < 10 else 1}f}"
    return time if engine == "jcaffe" else f"{time} ({row[engine] / row['jcaffe']:.2f}x)"


def _mean(times: Mapping[str, Mapping[str, float]], engine: str) -> str:
    ratios = [row[engine] / row["jcaffe"] for row in times.values() if engine in row]
    if engine == "jcaffe" or not ratios:
        return ""
    part = f" ({len(ratios)} of {len(times)} rows)" if len(ratios) < len(times) else ""
    return f"**{statistics.geometric_mean(ratios):.2f}x**{part}"
