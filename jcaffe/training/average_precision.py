"""Computes a detector's precision, recall and average precision from the tops of DetectionEvaluate."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np


def _eleven_points(precision: np.ndarray, recall: np.ndarray) -> float:
    return float(np.mean([precision[recall >= tenths / 10].max(initial=0) for tenths in range(11)]))


def _integral(precision: np.ndarray, recall: np.ndarray) -> float:
    return float(np.sum(precision * np.diff(recall, prepend=0)))


def _max_integral(precision: np.ndarray, recall: np.ndarray) -> float:
    return _integral(np.maximum.accumulate(precision[::-1])[::-1], recall)


AP_VERSIONS: dict[str, Callable[[np.ndarray, np.ndarray], float]] = {
    "11point": _eleven_points,  # PASCAL VOC 2007
    "MaxIntegral": _max_integral,  # PASCAL VOC from 2010 on
    "Integral": _integral,
}


class Curve(NamedTuple):
    """One class's precision and recall after each of its detections, from the highest score down."""

    precision: np.ndarray
    recall: np.ndarray
    scores: np.ndarray

    def average_precision(self, version: str = "Integral") -> float:
        """Returns the area under the curve, by one of `AP_VERSIONS`."""
        return AP_VERSIONS[version](self.precision, self.recall)


def curves(tops: Iterable[np.ndarray]) -> dict[int, Curve]:
    """Returns the `Curve` of each class, by label, from DetectionEvaluate's top for each batch.

    As in the SSD fork, a class that has no true box has a recall of 0, and still counts in the mean.
    """
    rows = np.concatenate([np.reshape(top, (-1, 5)) for top in tops])
    totals, marks = rows[rows[:, 0] == -1], rows[(rows[:, 0] != -1) & rows[:, 3:].any(1)]
    marks, found = marks[np.argsort(-marks[:, 2], kind="stable")], {}
    for label in np.unique(totals[:, 1]):
        own, total = marks[marks[:, 1] == label], totals[totals[:, 1] == label, 2].sum(dtype=np.float64)
        hits = own[:, 3].cumsum(dtype=np.float64)
        # In float32, as the fork has it: a recall of 7 in 10 then falls short of the point 0.7.
        recall = (hits / max(total, 1)).astype(np.float32).astype(np.float64)
        found[int(label)] = Curve(hits / np.arange(1, len(own) + 1), recall, own[:, 2])
    return found
