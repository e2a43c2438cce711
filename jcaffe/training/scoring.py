"""Defines `evaluate`, which scores a model on each sample of a data set exactly once."""

import math
import os
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jcaffe.data.batches import Batches
from jcaffe.data.feeds import check_classes_agree, open_feeds
from jcaffe.data.lists import folder_names
from jcaffe.errors import DataError, DefinitionError, located, quoted, suggest
from jcaffe.formats.database import BACKENDS
from jcaffe.formats.definition import Definition
from jcaffe.formats.files import StrPath
from jcaffe.graph import Edge, Node
from jcaffe.layers.data import Data, FileSource, ImageData, WindowData
from jcaffe.layers.forks.detection_evaluate import DetectionEvaluate
from jcaffe.layers.forks.seg_accuracy import SegAccuracy
from jcaffe.layers.loss import Accuracy, SoftmaxWithLoss
from jcaffe.runtime import Model, Net, as_blobs, build, compile
from jcaffe.training.average_precision import AP_VERSIONS, Curve, curves
from jcaffe.training.labelled_images import LabelledImages, shapes_without_database

_JUDGES = DetectionEvaluate, SegAccuracy, Accuracy, SoftmaxWithLoss
_PREPROCESSING = "resize", "shorter_side", "mean", "scale", "channels"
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
    model: Model,
    data: Mapping[str, Any] | StrPath | None = None,
    *,
    top_k: int = 5,
    ap_version: str = "Integral",
    labels: Sequence[str] | StrPath | None = None,
    **preprocessing: Any,
) -> ClassScores | DetectionScores:
    """Scores a model on each sample exactly once, whatever the batch size.

    The net's last DetectionEvaluate layer says what to compare, or else its last SegAccuracy, Accuracy or
    SoftmaxWithLoss layer. A classifier's deploy net has none: its last output is compared with the images' labels.

    Args:
        data: None for the data layer's own source; a database, a list or a folder of class folders to read instead; or
            a dict of arrays with a row for each sample.
        top_k: a label counts for `top_k_accuracy` if it is among so many best classes.
        ap_version: "Integral", "MaxIntegral" or "11point", for a detector.
        labels: the names of a classifier's classes, or a file of them, which number the class folders.
        preprocessing: for a classifier's images, `resize`, `shorter_side`, `mean`, `scale` and `channels`, as in
            `jcaffe run`. A data layer gives those that are left out.

    Raises:
        DefinitionError: the net has nothing to compare, or an option is wrong.
        DataError: the data cannot be read, or does not fit the net.
    """
    if ap_version not in AP_VERSIONS or not isinstance(top_k, int) or top_k < 1:
        raise DefinitionError(f"top_k must be at least 1, and ap_version one of {quoted(AP_VERSIONS)}.")
    for name in sorted(preprocessing.keys() - set(_PREPROCESSING)):
        raise DefinitionError(f'evaluate has no option "{name}".{suggest(name, _PREPROCESSING)}')
    if not isinstance(data, Mapping | str | os.PathLike | None):
        raise DataError(f"data must be a path or a dict of arrays, not a {type(data).__name__}.")
    source = os.fspath(data) if isinstance(data, str | os.PathLike) else None
    options = [*preprocessing, *["labels"] * (labels is not None)]
    if source is not None and not _backend(source) and _takes_image_files(model.net, source, bool(options)):
        comparison = _comparison(model.net)
        with closing(_image_batches(model.net, comparison, source, labels, preprocessing)) as batches:
            return _class_scores(model, comparison, batches, top_k)
    if options:
        raise DefinitionError(f"{quoted(options)} can only describe a folder or a list of images, for a classifier.")
    if source is not None:
        net = build(with_source(model.net.definition, source), replace(model.net.options, shapes=()))
        check_classes_agree(model.net.graph, [net.graph])
        model = Model(net, model.params, model.state)
    if (judge := _judge(model.net)) is None:
        raise _nothing_to_compare(model.net)
    with closing(_slices(model.net, data) if isinstance(data, Mapping) else _read_once(model.net)) as batches:
        if isinstance(judge.layer, DetectionEvaluate):
            return _detection_scores(model, judge, batches, ap_version)
        return _class_scores(model, _comparison(model.net), batches, top_k)


def compile_for(definition: Definition, source: str, **options: Any) -> Net:
    """Compiles a net that will be scored on `source`, so that its data layers' own files may be absent."""
    try:
        return compile(definition, **options)
    except DataError:
        shapes = {} if _backend(source) else shapes_without_database(definition, source)
    if shapes:
        return compile(definition, **options | {"shapes": shapes | options.get("shapes", {})})
    return compile(with_source(definition, source), **options)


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
    backend = _backend(path)
    for spec, block in blocks:
        block.source = path
        if backend and hasattr(block, "backend"):
            block.backend = backend.upper()
        elif spec.type == "Data" and os.path.exists(path):
            raise DataError(f"{source}: this is no database, which the net's Data layer needs.")
    return replace(definition, serialized=net.SerializeToString(deterministic=True))


def _backend(path: str) -> str | None:
    return next((name for name, kind in BACKENDS.items() if os.path.exists(os.path.join(path, kind.marker_file))), None)


def _judge(net: Net) -> Node | None:
    return next((node for cls in _JUDGES for node in reversed([*net.graph]) if type(node.layer) is cls), None)


def _nothing_to_compare(net: Net) -> DefinitionError:
    return DefinitionError(
        f"{net.definition.origin}: no layer says which blob to compare with which labels. Add an Accuracy, SegAccuracy "
        "or DetectionEvaluate layer, or load the test phase of the training net. A classifier's deploy net can be "
        "scored on a folder of class folders, or on a list of images."
    )


@dataclass(frozen=True)
class _Comparison:
    """The scores that a net gives to classes, and how they are compared with labels."""

    scores: Edge
    axis: int = 1
    ignored: tuple[int, ...] = ()  # labels that do not count
    judge: Node | None = None  # without one, the labels come with the batch


def _comparison(net: Net) -> _Comparison:
    judge = _judge(net)
    if judge is None or isinstance(layer := judge.layer, DetectionEvaluate):
        outputs = [edge for edge in map(net.graph.edge, net.outputs) if _has_row_of_scores(edge)]
        if judge or not outputs:
            raise _nothing_to_compare(net)
        return _Comparison(outputs[-1])
    if isinstance(layer, SegAccuracy):
        return _Comparison(judge.bottoms[0], 1, tuple(layer.ignore_labels), judge)
    assert isinstance(layer, Accuracy | SoftmaxWithLoss)
    classes = judge.bottoms[0].shape[layer.axis]
    ignored = layer.classless_label(classes) if isinstance(layer, Accuracy) else layer.normalization.ignore_label
    return _Comparison(judge.bottoms[0], layer.axis, () if ignored is None else (ignored,), judge)


def _has_row_of_scores(edge: Edge) -> bool:
    return len(edge.shape) > 1 and 1 < edge.shape[1] == math.prod(edge.shape[1:])


@dataclass(frozen=True)
class _Batch:
    inputs: dict[str, Any]
    size: int
    real: int  # samples. The others fill up the last batch, and have been seen before
    where: str
    labels: np.ndarray | None = None  # for a net that does not take them


def _takes_image_files(net: Net, source: str, has_options: bool) -> bool:
    """Tells whether to read images for the net, and not to point its own data layer at them."""
    layers = [node.layer for node in net.graph if isinstance(node.layer, FileSource)]
    if [type(layer) for layer in layers] == [ImageData]:  # which would number the folders by their own order
        return has_options or (
            os.path.isdir(source) and folder_names(layers[0].source) not in ([], folder_names(source))
        )
    return [type(layer) for layer in layers] in ([], [Data])


def _image_batches(
    net: Net, comparison: _Comparison, source: str, names: Sequence[str] | StrPath | None, options: Mapping[str, Any]
) -> Generator[_Batch, None, None]:
    """Yields the batches of a folder of class folders, or of a list of images."""
    inputs = [net.graph.edge(name, first=True) for name in net.inputs]
    edge = next((each for each in inputs if len(each.shape) == 4 and each.shape[1] in (1, 3)), None)
    others = [each for each in inputs if each is not edge]
    fits = edge and len(others) <= 1 and all(math.prod(each.shape) == edge.shape[0] for each in others)
    if not (edge and fits and _has_row_of_scores(comparison.scores)):
        found = ", ".join(f'"{each.name}" {each.shape}' for each in (*inputs, comparison.scores))
        raise DataError(
            f"{source}: these images need a net that takes (N, 1 or 3, H, W) and gives each a row of scores, but its "
            f"inputs and scores are {found}."
        )
    size, classes = edge.shape[0], comparison.scores.shape[1]
    images = LabelledImages(source, edge, classes, names, options)
    for entry in images.entries:
        if not 0 <= entry.label < classes and entry.label not in comparison.ignored:
            raise DataError(f"{images.where(entry)}: its label is {entry.label}, but the net has {classes} classes.")
    pixels = iter(images)
    for start in range(0, len(images.entries), size):
        entries = images.entries[start : start + size]
        rows = np.arange(size) % len(entries)
        labels = np.array([entry.label for entry in entries], np.float32)[rows]
        arrays = {edge.name: np.stack([next(pixels) for _ in entries])[rows]}
        arrays |= {each.name: labels.reshape(each.shape) for each in others}
        yield _Batch(arrays, size, len(entries), f"the batch that starts at {images.where(entries[0])}", labels)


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


def _class_scores(model: Model, comparison: _Comparison, batches: Iterator[_Batch], top_k: int) -> ClassScores:
    axis, ignored, judge = comparison.axis, comparison.ignored, comparison.judge
    classes, samples, among_best = comparison.scores.shape[axis], 0, 0
    confusion = np.zeros((classes, classes), np.int64)
    edges = [*judge.bottoms[:2], judge.tops[0]] if judge else [comparison.scores]  # the judge checks the labels
    for batch in batches:
        (scores, *others), model = _outputs(model, batch, edges)
        labels: Any = others[0] if judge else batch.labels
        if np.isnan(scores).any() or len(scores) != batch.size:
            raise DataError(f'{batch.where}: the blob "{edges[0].name}" needs a row for each sample, and no NaN.')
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
