"""Draws a table of times as a chart of how much faster than each peer jcaffe is."""

import statistics
from collections.abc import Mapping
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.peers import TITLES
from benchmarks.table import ratios

BAR, DOT, GREY = "#9ec5e8", "#17456e", "#555555"


def draw(times: Mapping[str, Mapping[str, float]], title: str, path: Path) -> None:
    """Writes a bar for the geometric mean of each peer's ratios, and a dot for each row's ratio."""
    peers = {engine for row in times.values() for engine in row} - {"jcaffe"}
    means = {peer: statistics.geometric_mean(ratios(times, peer)) for peer in sorted(peers)}
    ordered = sorted(means, key=means.__getitem__)
    figure = Figure(figsize=(7.2, 1.3 + 0.36 * len(ordered)), layout="constrained")
    axes = figure.subplots()
    axes.barh([TITLES[peer] for peer in ordered], sorted(means.values()), 0.62, color=BAR, label="geometric mean")
    for place, peer in enumerate(ordered):
        each = ratios(times, peer)
        axes.plot(
            each, [place] * len(each), "o", color=DOT, markersize=3.5, label=None if place else "one net and batch"
        )
        axes.text(1.01, place, f"{means[peer]:.2f}x", transform=axes.get_yaxis_transform(), va="center", weight="bold")
    axes.axvline(1, color=GREY, linewidth=1, linestyle="--", label="equal speed")
    axes.set_title(title, loc="left", fontsize=11)
    axes.set_xlabel("The peer's time divided by jcaffe's", color=GREY)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False, fontsize=9)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "jcaffe"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
