"""Makes batches that hold each sample of a data set once, for `evaluate`."""

import math
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jcaffe.data.batches import Batches
from jcaffe.data.feeds import open_feeds
from jcaffe.errors import DataError, quoted
from jcaffe.formats.files import StrPath
from jcaffe.layers.data import WindowData
from jcaffe.layers.forks.segmentation_data import SegmentationSource
from jcaffe.runtime import Net, as_blobs
from jcaffe.training.comparison import Comparison, has_row_of_scores
from jcaffe.training.labelled_images import LabelledImages

_BATCH_SIZE = 32  # for arrays, unless the net says


@dataclass(frozen=True)
class Batch:
    """A net's inputs, with how many of their samples count."""

    inputs: dict[str, Any]
    size: int
    real: int  # samples. The others fill up the last batch, and have been seen before
    where: str
    labels: np.ndarray | None = None  # for a net that does not take them


def image_batches(
    net: Net, comparison: Comparison, source: str, names: Sequence[str] | StrPath | None, options: Mapping[str, Any]
) -> Generator[Batch, None, None]:
    """Yields the batches of a folder of class folders, or of a list of images."""
    inputs = [net.graph.edge(name, first=True) for name in net.inputs]
    edge = next((each for each in inputs if len(each.shape) == 4 and each.shape[1] in (1, 3)), None)
    others = [each for each in inputs if each is not edge]
    fits = edge and len(others) <= 1 and all(math.prod(each.shape) == edge.shape[0] for each in others)
    if not (edge and fits and has_row_of_scores(comparison.scores)):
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
        yield Batch(arrays, size, len(entries), f"the batch that starts at {images.where(entries[0])}", labels)


def array_slices(net: Net, data: Mapping[str, Any]) -> Generator[Batch, None, None]:
    """Yields the batches of arrays that have a row for each sample."""
    arrays = as_blobs(data)
    if len(lengths := {x.shape[:1] for x in arrays.values()}) != 1 or not (total := sum(lengths.pop())):
        raise DataError("the arrays need as many rows each, with one for each sample, and at least one.")
    size = next((net.graph.edge(name, first=True).shape[0] for name in net.inputs if name in arrays), _BATCH_SIZE)
    for start in range(0, total, size):
        rows = np.arange(start, start + size) % total
        real = min(size, total - start)
        yield Batch({name: x[rows] for name, x in arrays.items()}, size, real, f"the arrays, from row {start} on")


def labelled_slices(net: Net, comparison: Comparison, data: Mapping[str, Any]) -> Generator[Batch, None, None]:
    """Yields the batches of arrays for a net that takes no labels. They are the one array that is not an input."""
    if len(others := [name for name in data if name not in net.inputs]) != 1:
        raise DataError(
            f"The net takes no labels, so the arrays must be its inputs, {quoted(net.inputs)}, and one more for the "
            f"labels, but they are {quoted(data)}."
        )
    labels, classes = np.asarray(as_blobs(data)[others[0]]), comparison.scores.shape[1]
    if labels.shape[:1] != (labels.size,) or not np.isin(labels, range(classes)).all():
        raise DataError(f'"{others[0]}" must hold one class for each sample, a whole number from 0 to {classes - 1}.')
    for batch in array_slices(net, data):
        yield replace(batch, labels=np.asarray(batch.inputs.pop(others[0])))


def layer_batches(net: Net) -> Generator[Batch, None, None]:
    """Yields the batches of the net's data layers, up to the end of their records."""
    feeds = open_feeds(net.graph, 0, net.definition.folder, _for_one_pass)
    if len(sizes := {(len(feed), feed.batch_size) for feed in feeds}) != 1:
        raise DataError(f"the data layers need one number of records and one batch size, but have {sorted(sizes)}.")
    total, size = sizes.pop()
    with Batches(lambda: feeds, 0, 1, None) as batches:
        for number, start in enumerate(range(0, total, size)):
            where = f"the batch that starts at {batches.record(number, 0)}"
            yield Batch(next(batches), size, min(size, total - start), where)


def _for_one_pass(layer: Any) -> Any:
    """Returns a data layer whose first epoch holds each sample once, and each pixel of a label map."""
    if isinstance(layer, SegmentationSource):
        layer = replace(layer, keeps_all_pixels=True)
    if isinstance(layer, WindowData):
        return replace(layer, draws=False)
    return replace(layer, rand_skip=0) if hasattr(layer, "rand_skip") else layer
