"""Finds what a net compares with its labels, for `evaluate`."""

import math
from dataclasses import dataclass

from jcaffe.errors import DefinitionError
from jcaffe.graph import Edge, Node
from jcaffe.layers.forks.detection_evaluate import DetectionEvaluate
from jcaffe.layers.forks.seg_accuracy import SegAccuracy
from jcaffe.layers.loss import Accuracy, SoftmaxWithLoss
from jcaffe.runtime import Net

_JUDGES = DetectionEvaluate, SegAccuracy, Accuracy, SoftmaxWithLoss


def judge_of(net: Net) -> Node | None:
    """Returns the last layer of the first kind in `_JUDGES` that the net has, if any."""
    return next((node for cls in _JUDGES for node in reversed([*net.graph]) if type(node.layer) is cls), None)


def nothing_to_compare(net: Net) -> DefinitionError:
    """Returns the error for a net that cannot be scored on the given kind of data."""
    return DefinitionError(
        f"{net.definition.origin}: no layer says which blob to compare with which labels. Add an Accuracy, SegAccuracy "
        "or DetectionEvaluate layer, or load the test phase of the training net. A classifier's deploy net can be "
        "scored on a folder of class folders, a list of images, or arrays."
    )


@dataclass(frozen=True)
class Comparison:
    """The scores that a net gives to classes, and how they are compared with labels."""

    scores: Edge
    axis: int = 1
    ignored: tuple[int, ...] = ()  # labels that do not count
    judge: Node | None = None  # without one, the labels come with the batch


def comparison_of(net: Net) -> Comparison:
    """Returns what a classifier or segmenter compares. Raises `DefinitionError` for any other net."""
    judge = judge_of(net)
    if judge is None or isinstance(layer := judge.layer, DetectionEvaluate):
        outputs = [edge for edge in map(net.graph.edge, net.outputs) if has_row_of_scores(edge)]
        if judge or not outputs:
            raise nothing_to_compare(net)
        return Comparison(outputs[-1])
    if isinstance(layer, SegAccuracy):
        return Comparison(judge.bottoms[0], 1, tuple(layer.ignore_labels), judge)
    assert isinstance(layer, Accuracy | SoftmaxWithLoss)
    classes = judge.bottoms[0].shape[layer.axis]
    ignored = layer.classless_label(classes) if isinstance(layer, Accuracy) else layer.normalization.ignore_label
    return Comparison(judge.bottoms[0], layer.axis, () if ignored is None else (ignored,), judge)


def has_row_of_scores(edge: Edge) -> bool:
    """Tells whether a blob has one score for each sample and class."""
    return len(edge.shape) > 1 and 1 < edge.shape[1] == math.prod(edge.shape[1:])
