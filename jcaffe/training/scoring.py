"""Defines `evaluate`, which scores a model on each sample of a data set exactly once."""

import os
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jcaffe.data.batches import Batches
from jcaffe.data.feeds import open_feeds
from jcaffe.errors import DataError, DefinitionError, located, quoted
from jcaffe.formats.database import BACKENDS
from jcaffe.formats.definition import Definition
from jcaffe.formats.files import StrPath
from jcaffe.graph import Node
from jcaffe.layers.data import WindowData
from jcaffe.layers.forks.detection_evaluate import DetectionEvaluate
from jcaffe.layers.forks.seg_accuracy import SegAccuracy
from jcaffe.layers.loss import Accuracy, SoftmaxWithLoss
from jcaffe.runtime import Model, Net, as_blobs, build
from jcaffe.training.average_precision import AP_VERSIONS, Curve, curves

_JUDGES = DetectionEvaluate, SegAccuracy, Accuracy, SoftmaxWithLoss
_BATCH_SIZE = 32  # for arrays, unless the net says


@dataclass(frozen=True)
class ClassScores:
    """How well a model classifies samples, or the pixels of samples."""

    samples: int
    confusion: np.ndarray = field(repr=False)  # [label, predicted class]
    top_k: int
    top_k_accuracy: float

    @property
    def accuracy(self) -> float:
        return float(self.confusion.trace() / self.confusion.sum())

    @property
    def iou(self) -> np.ndarray:
        """Gives each class's intersection over union. It is NaN for one that is neither present nor predicted."""
        right = self.confusion.diagonal()
        with np.errstate(invalid="ignore"):
            return right / (self.confusion.sum(0) + self.confusion.sum(1) - right)

    @property
    def mean_iou(self) -> float:
        return float(np.nanmean(self.iou))


@dataclass(frozen=True)
class DetectionScores:
    """How well a model detects objects."""

    samples: int
    curves: dict[int, Curve] = field(repr=False)  # of precision against recall, by label
    average_precisions: dict[int, float]

    @property
    def mean_average_precision(self) -> float:
        return float(np.mean([*self.average_precisions.values()]))


def evaluate(
    model: Model, data: Mapping[str, Any] | StrPath | None = None, *, top_k: int = 5, ap_version: str = "Integral"
) -> ClassScores | DetectionScores:
    """Scores a model on each sample exactly once, whatever the batch size.

    The net's last DetectionEvaluate layer says what to compare, or else its last SegAccuracy, Accuracy or
    SoftmaxWithLoss layer. So pass the test phase of a training net, and not a deploy net.

    Args:
        data: None for the data layer's own source; a database, list or folder for that layer to read instead; or a dict
            of arrays with a row for each sample.
        top_k: a label counts for `top_k_accuracy` if it is among so many best classes.
        ap_version: "Integral", "MaxIntegral" or "11point", for a detector.

    Raises:
        DefinitionError: the net has no such layer, or an option is wrong.
        DataError: the data cannot be read, or does not fit the net.
    """
    if ap_version not in AP_VERSIONS or not isinstance(top_k, int) or top_k < 1:
        raise DefinitionError(f"top_k must be at least 1, and ap_version one of {quoted(AP_VERSIONS)}.")
    if isinstance(data, str | os.PathLike):
        net = build(with_source(model.net.definition, data), replace(model.net.options, shapes=()))
        model, data = Model(net, model.params, model.state), None
    judge, batches = _judge(model.net), _read_once(model.net) if data is None else _slices(model.net, data)
    with closing(batches):
        if isinstance(judge.layer, DetectionEvaluate):
            return _detection_scores(model, judge, batches, ap_version)
        return _class_scores(model, judge, batches, top_k)


def with_source(definition: Definition, source: StrPath) -> Definition:
    """Returns the definition with another source for its data layers, which must all have the same first top."""
    net, path = definition.net, os.path.abspath(source)
    blocks = [
        (spec, block)
        for spec in net.layer
        if not spec.bottom
        for _, block in spec.ListFields()
        if hasattr(block, "source")
    ]
    if len({tuple(spec.top[:1]) for spec, _ in blocks}) != 1:
        raise DataError(
            f"{definition.origin}: {source} can replace the source of one data layer, which the net must have."
        )
    if any(spec.detection_evaluate_param.name_size_file for spec in net.layer):
        raise DataError(
            f"{definition.origin}: its name_size_file describes the images of its own source, not of {source}. "
            "Remove that setting, or change both in the file."
        )
    backend = next(
        (name for name, kind in BACKENDS.items() if os.path.exists(os.path.join(path, kind.marker_file))), None
    )
    for spec, block in blocks:
        block.source = path
        if backend and hasattr(block, "backend"):
            block.backend = backend.upper()
        elif spec.type == "Data" and os.path.exists(path):
            raise DataError(
                f"{source}: this is no database, which the net's Data layer needs. Make one with convert_imageset, or "
                "give the net an ImageData layer, which reads lists and class folders."
            )
    return replace(definition, serialized=net.SerializeToString(deterministic=True))


def _judge(net: Net) -> Node:
    for cls in _JUDGES:
        if nodes := [node for node in net.graph if type(node.layer) is cls]:
            return nodes[-1]
    raise DefinitionError(
        f"{net.definition.origin}: no layer says which blob to compare with which labels. Add an Accuracy, SegAccuracy "
        "or DetectionEvaluate layer, or load the test phase of the training net."
    )


@dataclass(frozen=True)
class _Batch:
    inputs: dict[str, Any]
    size: int
    real: int  # samples. The others fill up the last batch, and have been seen before
    where: str


def _slices(net: Net, data: Mapping[str, Any]) -> Generator[_Batch, None, None]:
    arrays = as_blobs(data)
    if len(lengths := {x.shape[:1] for x in arrays.values()}) != 1 or not (total := sum(lengths.pop())):
        raise DataError("the arrays need as many rows each, with one for each sample, and at least one.")
    size = next((net.graph.edge(name, first=True).shape[0] for name in net.inputs if name in arrays), _BATCH_SIZE)
    for start in range(0, total, size):
        rows = np.arange(start, start + size) % total
        real = min(size, total - start)
        yield _Batch({name: x[rows] for name, x in arrays.items()}, size, real, f"the arrays, from row {start} on")


def _read_once(net: Net) -> Generator[_Batch, None, None]:
    """Yields the batches of the net's data layers, up to the end of their records."""
    feeds = open_feeds(net.graph, 0, net.definition.folder, _unskipped)
    if len(sizes := {(len(feed), feed.batch_size) for feed in feeds}) != 1:
        raise DataError(f"the data layers need one number of records and one batch size, but have {sorted(sizes)}.")
    total, size = sizes.pop()
    with Batches(lambda: feeds, 0, 1, None) as batches:
        for number, start in enumerate(range(0, total, size)):
            where = f"the batch that starts at {batches.record(number, 0)}"
            yield _Batch(next(batches), size, min(size, total - start), where)


def _unskipped(layer: Any) -> Any:
    """Drops WindowData's random draws, and `rand_skip`, with which a pass would straddle two shuffled epochs."""
    if isinstance(layer, WindowData):
        return replace(layer, draws=False)
    return replace(layer, rand_skip=0) if hasattr(layer, "rand_skip") else layer


def _outputs(model: Model, batch: _Batch, edges: list[Any]) -> tuple[list[np.ndarray], Model]:
    with located(batch.where):
        blobs, model = model.step(batch.inputs, edges)
        return [np.asarray(blobs[edge]) for edge in edges], model


def _axis_and_ignored(judge: Node) -> tuple[int, list[int]]:
    """Returns the axis that holds the classes' scores, and the labels that do not count."""
    layer = judge.layer
    if isinstance(layer, SegAccuracy):
        return 1, list(layer.ignore_labels)
    assert isinstance(layer, Accuracy | SoftmaxWithLoss)
    classes = judge.bottoms[0].shape[layer.axis]
    ignored = layer.classless_label(classes) if isinstance(layer, Accuracy) else layer.normalization.ignore_label
    return layer.axis, [] if ignored is None else [ignored]


def _class_scores(model: Model, judge: Node, batches: Iterator[_Batch], top_k: int) -> ClassScores:
    axis, ignored = _axis_and_ignored(judge)
    classes, samples, among_best = judge.bottoms[0].shape[axis], 0, 0
    confusion = np.zeros((classes, classes), np.int64)
    for batch in batches:
        (scores, labels, _), model = _outputs(
            model, batch, [*judge.bottoms[:2], judge.tops[0]]
        )  # the judge checks the labels
        if np.isnan(scores).any() or len(scores) != batch.size:
            raise DataError(
                f'{batch.where}: the blob "{judge.bottoms[0].name}" needs a row for each sample, and no NaN.'
            )
        scores = np.moveaxis(scores[: batch.real], axis, -1).reshape(-1, classes)
        labels = labels.ravel()[: len(scores)].astype(int)
        scores, labels = (x[~np.isin(labels, ignored)] for x in (scores, labels))
        # As in Caffe, a tie goes to the higher class.
        own, predicted = np.take_along_axis(scores, labels[:, None], 1), classes - 1 - scores[:, ::-1].argmax(1)
        ahead = (scores > own) | ((scores == own) & (np.arange(classes) > labels[:, None]))
        np.add.at(confusion, (labels, predicted), 1)
        samples, among_best = samples + batch.real, among_best + int((ahead.sum(1) < top_k).sum())
    if not confusion.any():
        raise DataError("every label is the one that is ignored, so there is nothing to score.")
    return ClassScores(samples, confusion, top_k, among_best / int(confusion.sum()))


def _detection_scores(model: Model, judge: Node, batches: Iterator[_Batch], ap_version: str) -> DetectionScores:
    tops, samples = [], 0
    for batch in batches:
        if batch.real < batch.size:
            if (labels := batch.inputs.get(name := judge.bottoms[1].name)) is None:
                raise DefinitionError(
                    f"{judge}: to score each image once, its labels must come straight from the data."
                )
            is_repeated = (
                labels[..., :1] >= batch.real
                if labels.ndim == 4
                else np.arange(batch.size)[:, None, None] >= batch.real
            )
            batch.inputs[name] = np.where(is_repeated, np.float32(-1), labels)
        (top,), model = _outputs(model, batch, [judge.tops[0]])
        tops.append(top[top[..., 0] < batch.real])
        samples += batch.real
    found = curves(tops)
    return DetectionScores(
        samples, found, {label: curve.average_precision(ap_version) for label, curve in found.items()}
    )
