"""Plots a detector's precision against its recall."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jcaffe.errors import DataError
from jcaffe.view.chart import COLOURS, Chart, escaped, label_colours, legend, new_figure
from jcaffe.view.results import name_of

if TYPE_CHECKING:
    from jcaffe.training.scoring import DetectionScores

_LEGEND_ROWS = 20


def precision_recall(scores: "DetectionScores | Mapping[str, DetectionScores]", names: Sequence[str] = ()) -> Chart:
    """Plots a detector's precision against its recall, with a curve for each class.

    The legend gives each class's average precision, and the title gives their mean.

    Args:
        scores: what `jcaffe.evaluate` returns for a detector. A dict from title to such a result gets a panel for each.
        names: the names of the classes, starting with that of label 0. A label with no name shows its number.

    Raises:
        DataError: `scores` is not a detector's result.
    """
    panels = scores if isinstance(scores, Mapping) else {"": scores}
    if not panels or not all(getattr(each, "curves", None) for each in panels.values()):
        raise DataError("precision_recall needs what jcaffe.evaluate returns for a detector, or a dict of those.")
    legend_columns = math.ceil(max(len(each.curves) for each in panels.values()) / _LEGEND_ROWS)
    columns = min(len(panels), 2)
    rows = math.ceil(len(panels) / columns)
    with new_figure((3.4 + 1.3 * legend_columns) * columns, 3.3 * rows) as figure:
        for place, (title, each) in enumerate(panels.items(), start=1):
            axes = figure.add_subplot(rows, columns, place)
            entries = {
                _draw(axes, label, curve): f"{escaped(name_of(label, names), 18)}  {each.average_precisions[label]:.2f}"
                for label, curve in each.curves.items()
            }
            style = {"fontsize": 8, "labelspacing": 0.3, "handlelength": 1.6}
            legend(axes, entries, loc="upper left", bbox_to_anchor=(1, 1), ncols=legend_columns, **style)
            axes.set_title(f"{escaped(title)}: " * bool(title) + f"mAP {each.mean_average_precision:.3f}", loc="left")
            axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1.02), ylim=(0, 1.02))
            axes.grid()
    return Chart(figure)


def _draw(axes: Any, label: int, curve: Any) -> Any:
    """Draws a curve as steps, whose area is the "Integral" average precision, and returns its line."""
    recall, precision = np.append(0, curve.recall), np.append(curve.precision[:1].sum(), curve.precision)
    dashes = ("-", "--", ":", "-.")[label // len(COLOURS) % 4]
    (line,) = axes.step(recall, precision, where="pre", color=label_colours(label), linewidth=1.6, linestyle=dashes)
    return line
