"""Opens the files behind a net's data layers."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from jcaffe.data.batches import Feed
from jcaffe.data.hdf5_feed import HDF5Feed
from jcaffe.data.lists import CLASS_NAMES, read_class_names
from jcaffe.data.octree_feeds import OctreeDatabaseFeed
from jcaffe.data.order import Chance
from jcaffe.data.picture_feeds import DatabaseFeed, ListFeed
from jcaffe.errors import DataError, located, quoted
from jcaffe.formats.files import StrPath
from jcaffe.graph import Graph
from jcaffe.layers.data import Data, FileSource, HDF5Data, ImageData
from jcaffe.layers.octree_data import OctreeDataBase
from jcaffe.layers.sources import is_fed


def open_feeds(graph: Graph, seed: int, folder: StrPath | None) -> list[Feed]:
    """One for each layer that reads files. `folder` is the definition's, where listed files are also looked for."""
    feeds = []
    for node in graph:
        if isinstance(node.layer, FileSource):
            with located(node):
                feeds.append(open_feed(node.layer, node.spec.top, node.tops[0].shape[0], seed, folder))
    inputs = [*graph.inputs, *(top for node in graph if is_fed(node.layer) for top in node.tops)]
    if inputs and not feeds:
        raise DataError(
            f"The net has no Data, ImageData or HDF5Data layer to read {quoted(edge.name for edge in inputs)} from. "
            "Add one, or feed arrays of your own."
        )
    return feeds


def open_feed(layer: FileSource, tops: Sequence[str], batch_size: int, seed: int, folder: StrPath | None) -> Feed:
    if not layer.source:
        raise DataError("it has no source.")
    tops, chance = tuple(tops), Chance(seed, tops[0])
    if isinstance(layer, OctreeDataBase):
        return OctreeDatabaseFeed(layer, tops, batch_size)
    if isinstance(layer, Data):
        return DatabaseFeed(layer, tops, batch_size, chance)
    if isinstance(layer, ImageData):
        return ListFeed(layer, tops, batch_size, chance, folder)
    if isinstance(layer, HDF5Data):
        return HDF5Feed(layer, tops, batch_size, chance, folder)
    raise DataError(f"Not supported: reading the files of a {type(layer).__name__} layer.")


def check_classes_agree(graph: Graph, others: Iterable[Graph]) -> None:
    """Databases that name their classes, and feed labels of one name, must number them alike."""
    own = _class_lists(graph)
    for top, path in (item for other in others for item in _class_lists(other).items() if item[0] in own):
        for label, names in enumerate(zip(read_class_names(own[top]), read_class_names(path), strict=False)):
            if names[0] != names[1]:
                raise DataError(
                    f'Class {label} is "{names[0]}" in {own[top]}, but "{names[1]}" in {path}. Convert the second '
                    f"database again, with -labels {own[top]}."
                )


def _class_lists(graph: Graph) -> dict[str, Path]:
    """By the top that holds the labels."""
    sources = {top: node.layer.source for node in graph if isinstance(node.layer, Data) for top in node.spec.top[1:]}
    return {top: path for top, source in sources.items() if (path := Path(source, CLASS_NAMES)).exists()}
