"""Plots training curves."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from jcaffe.compiler import listed
from jcaffe.errors import DataError, quoted, suggest
from jcaffe.formats.files import StrPath
from jcaffe.view import history
from jcaffe.view.chart import COLOURS, Chart, escaped, legend, new_figure
from jcaffe.view.history import LOSS, RATE, TRAIN, History, Quantity, Series

if TYPE_CHECKING:
    from jcaffe.training.run import Run

CurveSource: TypeAlias = "Run | StrPath | Sequence[float] | np.ndarray"

_MOST_PANELS, _MOST_POINTS, _FEW_POINTS = 12, 2000, 40
_DASHES = ("--", ":", "-.")


def curves(
    source: "CurveSource | Mapping[str, CurveSource]",
    *,
    outputs: Iterable[str] | None = None,
    smooth: int | None = None,
    log_scale: bool = False,
) -> Chart:
    """Plots training curves: the loss, each output that has a single value, and the learning rate if it changes.

    Args:
        source: a `Run`, the path of a log of jcaffe or Caffe, or a list with a loss for each iteration. To compare
            several, give a dict from label to any of these.
        outputs: the curves to draw, if not all. Give names of outputs, "loss" for the total loss, and "lr" for the
            learning rate.
        smooth: the number of points over which a training curve is averaged. By default it is a fiftieth of them.
        log_scale: whether the losses have a logarithmic axis.

    Raises:
        DataError: a source holds no curves, or none for a name in `outputs`.
    """
    if smooth is not None and smooth < 1:
        raise DataError(f"smooth is a number of points, and must be at least 1, not {smooth}.")
    sources = source if isinstance(source, Mapping) else {"": source}
    if not sources:
        raise DataError("There are no curves in an empty dict.")
    return plot({label: _history(each) for label, each in sources.items()}, outputs, smooth, log_scale)


def _history(source: Any) -> History:
    if hasattr(source, "train_state"):
        return history.of_run(source)
    return history.of_log(source) if isinstance(source, str | os.PathLike) else history.of_losses(source)


def plot(
    runs: Mapping[str, History],
    outputs: Iterable[str] | None = None,
    smooth: int | None = None,
    log_scale: bool = False,
    last_iteration: int | None = None,
) -> Chart:
    """Plots histories, given by label, with the options of `curves`. `last_iteration` extends the x axis.

    One run has a colour for each net. Several runs have a colour each, and dashed lines for their tests.
    """
    panels, titles = _panels(list(runs.values()), outputs), {run.title for run in runs.values()}
    title = titles.pop() if len(titles) == 1 else ""
    if outputs is None and len(panels) > _MOST_PANELS:
        panels, title = panels[:_MOST_PANELS], f"{title} (the first {_MOST_PANELS} of {len(panels)} curves)"
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    rows, losses = math.ceil(len(panels) / columns), set().union(*(run.losses for run in runs.values()))
    with new_figure((0, 5.6, 8.4, 9.6)[columns], 2.9 * rows, title) as figure:
        figure.get_layout_engine().set(wspace=0.06)  # or a panel's numbers touch the panel to its left
        first = None
        for place, quantity in enumerate(panels):
            axes = figure.add_subplot(rows, columns, place + 1, sharex=first)
            first, entries = first or axes, _draw_panel(axes, runs, quantity, smooth)
            is_loss = quantity == LOSS or quantity.name in losses
            if is_loss and log_scale:
                axes.set_yscale("log")
            elif is_loss:
                _fit_losses(axes, runs.values(), quantity)
            if entries and (quantity != RATE or len(runs) > 1):
                legend(axes, entries, fontsize=8, loc="best")
            axes.set_title("total " * (quantity == LOSS and len(losses) > 1) + escaped(quantity.name), loc="left")
            axes.set_xlabel("iteration" if place >= len(panels) - columns else "")
            axes.locator_params("x", nbins=5, integer=True)
            axes.xaxis.set_major_formatter("{x:,.0f}")
            axes.grid()
        if first and last_iteration:
            margin = 0.05 * (last_iteration - first.dataLim.x0)
            first.set_xlim(first.dataLim.x0 - margin, last_iteration + margin)
    return Chart(figure)


def _panels(runs: Sequence[History], outputs: Iterable[str] | None) -> list[Quantity]:
    """Returns the quantities to plot. By default a run's only loss layer is left out, as it would repeat the total."""
    found = {each for run in runs for each, _ in run.series}
    others = sorted({each for run in runs for each, _ in run.series if each.is_output and run.losses != {each.name}})
    if outputs is None:
        rates = [run.series[RATE, TRAIN].values for run in runs if (RATE, TRAIN) in run.series]
        return [LOSS, *others, *[RATE] * bool(rates and np.ptp(np.concatenate(rates)))]
    known = {each.name: [each] for each in found if each.is_output}
    known |= {
        name: [own, *{Quantity(name)}.intersection(others)]
        for name, own in (("loss", LOSS), ("lr", RATE))
        if own in found
    }
    for name in (names := listed(outputs)) or [""]:
        if name not in known:
            hint = suggest(name, known) or f" There are curves for {quoted(sorted(known))}."
            raise DataError(f'There is no curve for an output "{name}".{hint}')
    return [quantity for name in names for quantity in known[name]]


def _fit_losses(axes: Any, runs: Iterable[History], quantity: Quantity) -> None:
    """Limits the y axis, so that a huge test loss at iteration 0 does not flatten the other values.

    Such a loss comes from a BatchNorm that has no statistics yet.
    """
    every = [(net, series) for run in runs for (own, net), series in run.series.items() if own == quantity]
    rest = np.concatenate([[], *(series.values[net != TRAIN and series.iterations[0] == 0 :] for net, series in every)])
    if (rest := rest[np.isfinite(rest)]).size and 0 < 3 * rest.max() < axes.dataLim.y1:
        axes.set_ylim(min(0, rest.min()) - 0.05 * rest.max(), 1.25 * rest.max())  # the margin keeps markers at 0 whole


def _draw_panel(axes: Any, runs: Mapping[str, History], quantity: Quantity, smooth: int | None) -> dict[Any, str]:
    """Draws one quantity of all the runs. Returns each line's label, which ends with its last value."""
    entries = {}
    for place, (label, run) in enumerate(runs.items()):
        nets = sorted({net for _, net in run.series})
        for net in (net for net in nets if (quantity, net) in run.series):
            series = run.series[quantity, net]
            style = {"color": COLOURS[(place if len(runs) > 1 else net + 1) % len(COLOURS)], "linewidth": 1.6}
            if net != TRAIN and len(runs) > 1:
                style |= {"linestyle": _DASHES[net % len(_DASHES)], "linewidth": 1.2}
            if len(series.values) <= (1 if net == TRAIN else _FEW_POINTS):
                style |= {"marker": "o", "markersize": 3.5}
            window = (smooth or len(series.values) // 50) if net == TRAIN and quantity != RATE else 1
            line, last = _draw_series(axes, series, window, style)
            phase = "train" if net == TRAIN else f"test #{net}" if nets[-1] else "test"
            words = [escaped(label), phase * (quantity != RATE and (nets != [TRAIN] or not label))]
            entries[line] = " ".join(filter(None, words)) + f": {last:.4g}"
    return entries


def _draw_series(axes: Any, series: Series, window: int, style: Mapping[str, Any]) -> tuple[Any, float]:
    """Draws a smoothed series, and returns its line and its last value.

    The line breaks where the iterations go back, as when a log resumes from an earlier snapshot.
    """
    all_iterations, all_values = np.asarray(series.iterations), np.asarray(series.values, float)
    breaks = np.flatnonzero(np.diff(all_iterations) < 0) + 1
    for iterations, values in zip(np.split(all_iterations, breaks), np.split(all_values, breaks), strict=True):
        means = smoothed(values, window)
        if window > 1:
            axes.plot(*_downsampled(iterations, values), color=style["color"], linewidth=0.6, alpha=0.22)
        (line,) = axes.plot(*_downsampled(iterations, means), **style, zorder=3)
    return line, means[-1]


def smoothed(values: np.ndarray, window: int) -> np.ndarray:
    """Returns the mean of a window around each value, which narrows at the start.

    A NaN stays where it is, and is left out of the other means.
    """
    places, is_finite = np.arange(len(values)), np.isfinite(values)
    reach = np.minimum(places, window // 2)
    starts, stops = places - reach, np.minimum(places + reach + 1, len(values))
    sums, counts = (np.append(0, np.cumsum(each)) for each in (np.where(is_finite, values, 0), is_finite))
    means = (sums[stops] - sums[starts]) / np.maximum(counts[stops] - counts[starts], 1)
    return np.where(is_finite & (reach > 0), means, values)


def _downsampled(iterations: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Reduces a long series to the lowest and the highest point of each bin, so that no spike is lost."""
    if (length := 2 * len(values) // _MOST_POINTS) < 3:
        return iterations, values
    bins = np.pad(values, (0, -len(values) % length), "edge").reshape(-1, length)
    extremes = np.stack([bins.argmin(1), bins.argmax(1)]) + length * np.arange(len(bins))
    kept = np.unique([0, *extremes.ravel(), len(values) - 1])
    return iterations[kept], values[kept]
