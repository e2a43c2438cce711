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


def ratios(times: Mapping[str, Mapping[str, float]], engine: str) -> list[float]:
    """An engine's time over jcaffe's, on each row that it has a time for."""
    return [row[engine] / row["jcaffe"] for row in times.values() if engine in row]


def _mean(times: Mapping[str, Mapping[str, float]], engine: str) -> str:
    if engine == "jcaffe" or not (found := ratios(times, engine)):
        return ""
    part = f" ({len(found)} of {len(times)} rows)" if len(found) < len(times) else ""
    return f"**{statistics.geometric_mean(found):.2f}x**{part}"
