"""Opens the files behind a net's data layers."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from jcaffe.data.annotated_feed import AnnotatedFeed
from jcaffe.data.batches import Feed
from jcaffe.data.custom_feed import CustomFeed
from jcaffe.data.hdf5_feed import HDF5Feed
from jcaffe.data.image_feeds import DatabaseFeed, ListFeed
from jcaffe.data.lists import CLASS_NAMES, folder_names, read_class_names
from jcaffe.data.order import RandomSource
from jcaffe.data.segmentation_feed import SegmentationFeed
from jcaffe.data.window_feed import WindowFeed
from jcaffe.errors import DataError, located, quoted
from jcaffe.formats.files import StrPath
from jcaffe.graph import Graph
from jcaffe.layers.custom_data import DataLayer
from jcaffe.layers.data import Data, FileSource, HDF5Data, ImageData, WindowData
from jcaffe.layers.forks.annotated_data import AnnotatedData
from jcaffe.layers.forks.segmentation_data import SegmentationSource
from jcaffe.layers.sources import is_fed

OPENERS: dict[type, Callable[..., Feed]] = {
    Data: lambda layer, tops, size, random_source, **_: DatabaseFeed(layer, tops, size, random_source),
    AnnotatedData: lambda layer, tops, size, random_source, **_: AnnotatedFeed(layer, tops, size, random_source),
    DataLayer: CustomFeed,
    ImageData: ListFeed,
    WindowData: lambda *given, needs_labels, **options: WindowFeed(*given, **options),
    SegmentationSource: SegmentationFeed,
    HDF5Data: lambda layer, tops, size, random_source, folder, **_: HDF5Feed(layer, tops, size, random_source, folder),
}
"""For each data layer, the function that opens its feed. `open_feed` shows the arguments."""


def open_feeds(
    graph: Graph, seed: int, folder: StrPath | None, edit: Callable[[Any], Any] = lambda layer: layer
) -> list[Feed]:
    """Returns a feed for each layer that reads files. Listed files are also looked for in the definition's `folder`.

    `edit` may change each layer's settings first.
    Raises `DataError` if a source cannot be opened, or if the net has inputs but no layer that reads files.
    """
    feeds = []
    for node in graph:
        if isinstance(node.layer, FileSource):
            with located(node):
                is_read = any(reader.node.type != "Silence" for top in node.tops[1:] for reader in top.consumers)
                feeds.append(open_feed(edit(node.layer), node.spec.top, node.tops[0].shape[0], seed, folder, is_read))
    inputs = [*graph.inputs, *(top for node in graph if is_fed(node.layer) for top in node.tops)]
    if inputs and not feeds:
        raise DataError(
            f"The net has no Data, ImageData or HDF5Data layer to read {quoted(edge.name for edge in inputs)} from. "
            "Add one, or feed arrays of your own."
        )
    return feeds


def open_feed(
    layer: FileSource,
    tops: Sequence[str],
    batch_size: int,
    seed: int,
    folder: StrPath | None,
    needs_labels: bool = False,
) -> Feed:
    """Opens the files of one data layer. Raises `DataError` if it has no source, or that cannot be read.

    Unless `needs_labels` is set, an ImageData layer's list may leave out its labels.
    """
    if not layer.source and not isinstance(layer, DataLayer):  # a user's layer may generate its samples
        raise DataError("it has no source.")
    opener = next((OPENERS[cls] for cls in type(layer).__mro__ if cls in OPENERS), None)
    if opener is None:
        raise DataError(f"Not supported: reading the files of a {type(layer).__name__} layer.")
    return opener(
        layer,
        tuple(tops),
        batch_size,
        random_source=RandomSource(seed, tops[0]),
        folder=folder,
        needs_labels=needs_labels,
    )


def check_classes_agree(graph: Graph, others: Iterable[Graph]) -> None:
    """Raises `DataError` if a data source of `graph` and one of `others` give one label to different classes.

    Only sources that name their classes, and whose label tops have the same name, are compared.
    """
    for (top, path, names), (other_top, other_path, other_names) in itertools.product(
        _class_lists(graph), (found for other in others for found in _class_lists(other))
    ):
        for label, (name, other_name) in enumerate(zip(names, other_names, strict=False)):
            if top == other_top and name != other_name:
                remedy = (
                    "Give both the same class folders, even if some stay empty"
                    if other_path.is_dir() or path.is_dir()
                    else f"Convert the second database again, with -labels {path}"
                )
                raise DataError(f'Class {label} is "{name}" in {path}, but "{other_name}" in {other_path}. {remedy}.')


def _class_lists(graph: Graph) -> Iterator[tuple[str, Path, list[str]]]:
    """Yields each top that holds labels, the file or folder that names their classes, and the names."""
    for node in graph:
        for top in node.spec.top[1:]:
            if isinstance(node.layer, Data) and (path := Path(node.layer.source, CLASS_NAMES)).exists():
                yield top, path, read_class_names(path)
            elif isinstance(node.layer, ImageData) and (path := Path(node.layer.source)).is_dir():
                yield top, path, folder_names(node.layer.source)
