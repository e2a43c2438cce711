"""Defines `evaluate`, which scores a model on each sample of a data set exactly once."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jcaffe.data.feeds import check_classes_agree
from jcaffe.data.lists import folder_names
from jcaffe.errors import DataError, DefinitionError, located, quoted, suggest
from jcaffe.formats.database import BACKENDS
from jcaffe.formats.definition import Definition
from jcaffe.formats.files import StrPath
from jcaffe.graph import Node
from jcaffe.layers.data import Data, FileSource, ImageData
from jcaffe.layers.forks.detection_evaluate import DetectionEvaluate
from jcaffe.runtime import Model, Net, build, compile
from jcaffe.training.average_precision import AP_VERSIONS, Curve, curves
from jcaffe.training.comparison import Comparison, comparison_of, judge_of, nothing_to_compare
from jcaffe.training.labelled_images import shapes_without_database
from jcaffe.training.single_pass import Batch, array_slices, image_batches, labelled_slices, layer_batches

_PREPROCESSING = "resize", "shorter_side", "mean", "scale", "channels"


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
    SoftmaxWithLoss layer. A classifier's deploy net has none: its last output is compared with the labels.

    Args:
        model: a net with its weights.
        data: None for the data layer's own source; a database, a list or a folder of class folders to read instead; or
            a dict of arrays with a row for each sample. For a deploy net, the array that is no input is the labels.
        top_k: a label counts for `top_k_accuracy` if it is among so many best classes.
        ap_version: "Integral", "MaxIntegral" or "11point", for a detector.
        labels: the names of a classifier's classes, or a file of them, which number the class folders.
        **preprocessing: for a classifier's images, `resize`, `shorter_side`, `mean`, `scale` and `channels`, as in
            `jcaffe run`. A data layer gives those that are left out.

    Raises:
        DefinitionError: the net has nothing to compare, or an option is wrong.
        DataError: the data cannot be read, or does not fit the net.
    """
    if not isinstance(model, Model):
        raise DefinitionError(f"evaluate takes a Model, such as jcaffe.load gives, not a {type(model).__name__}.")
    if not isinstance(top_k, int | np.integer) or top_k < 1:
        raise DefinitionError(f"top_k must be a whole number of at least 1, not {top_k!r}.")
    if ap_version not in AP_VERSIONS:
        raise DefinitionError(f"ap_version must be one of {quoted(AP_VERSIONS)}, not {ap_version!r}.")
    for name in sorted(preprocessing.keys() - set(_PREPROCESSING)):
        raise DefinitionError(f'evaluate has no option "{name}".{suggest(name, _PREPROCESSING)}')
    if not isinstance(data, Mapping | str | os.PathLike | None):
        raise DataError(f"data must be a path or a dict of arrays, not a {type(data).__name__}.")
    source = os.fspath(data) if isinstance(data, str | os.PathLike) else None
    options = [*preprocessing, *["labels"] * (labels is not None)]
    if source is not None and not _backend(source) and _takes_image_files(model.net, source, bool(options)):
        comparison = comparison_of(model.net)
        with closing(image_batches(model.net, comparison, source, labels, preprocessing)) as batches:
            return _class_scores(model, comparison, batches, top_k)
    if options:
        raise DefinitionError(f"{quoted(options)} can only describe a folder or a list of images, for a classifier.")
    if judge_of(model.net) is None:
        if not isinstance(data, Mapping):
            raise nothing_to_compare(model.net)
        comparison = comparison_of(model.net)
        return _class_scores(model, comparison, labelled_slices(model.net, comparison, data), top_k)
    if source is not None:
        net = build(with_source(model.net.definition, source), replace(model.net.options, shapes=()))
        check_classes_agree(model.net.graph, [net.graph])
        model = Model(net, model.params, model.state)
    with closing(array_slices(model.net, data) if isinstance(data, Mapping) else layer_batches(model.net)) as batches:
        if (judge := judge_of(model.net)) and isinstance(judge.layer, DetectionEvaluate):
            return _detection_scores(model, judge, batches, ap_version)
        return _class_scores(model, comparison_of(model.net), batches, top_k)


def compile_for(definition: Definition, source: str, **options: Any) -> Net:
    """Compiles a net that will be scored on `source`, so that its data layers' own files may be absent."""
    try:
        return compile(definition, **options)
    except DataError:
        shapes = {} if _backend(source) else shapes_without_database(definition, source)
    if not shapes:
        net = compile(with_source(definition, source), **options)
        if not any(type(node.layer) is ImageData for node in net.graph):
            return net
        shapes = {name: net.graph.edge(name, first=True).shape for name in net.inputs}
    return compile(definition, **options | {"shapes": shapes | options.get("shapes", {})})


def with_source(definition: Definition, source: StrPath) -> Definition:
    """Returns the definition with another source for its data layers, which must all have the same first top."""
    net, path = definition.net, os.path.abspath(source) if os.path.exists(source) else os.fspath(source)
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


def _takes_image_files(net: Net, source: str, has_options: bool) -> bool:
    """Tells whether to read images for the net, and not to point its own data layer at them."""
    layers = [node.layer for node in net.graph if isinstance(node.layer, FileSource)]
    if (types := list(map(type, layers))) != [ImageData]:
        return types in ([], [Data])
    if has_options or not os.path.isdir(source):
        return has_options
    # The layer would number the folders in their order, which is right only if they are all of the classes.
    own, folders = folder_names(layers[0].source), folder_names(source)
    return own != folders if own else len(folders) != comparison_of(net).scores.shape[1]


def _outputs(model: Model, batch: Batch, edges: list[Any]) -> tuple[list[np.ndarray], Model]:
    with located(batch.where):
        blobs, model = model.step(batch.inputs, edges)
        return [np.asarray(blobs[edge]) for edge in edges], model


def _class_scores(model: Model, comparison: Comparison, batches: Iterator[Batch], top_k: int) -> ClassScores:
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


def _detection_scores(model: Model, judge: Node, batches: Iterator[Batch], ap_version: str) -> DetectionScores:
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
