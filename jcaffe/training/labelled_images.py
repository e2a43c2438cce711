"""Reads a folder of class folders, or a list of images, for a classifier whose own data layer cannot."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jcaffe.data.image_feeds import mean_of
from jcaffe.data.images import read_image
from jcaffe.data.lists import (
    CLASS_NAMES,
    ListEntry,
    find_listed,
    folder_names,
    read_class_folders,
    read_class_names,
    read_image_list,
    under,
)
from jcaffe.data.preprocessing import Preprocessing
from jcaffe.data.threads import thread_map
from jcaffe.errors import DataError, located, quoted
from jcaffe.formats import schema
from jcaffe.formats.definition import Definition
from jcaffe.formats.files import StrPath
from jcaffe.graph import Edge, Shape
from jcaffe.layers.data import Data, ImageData


class LabelledImages:
    """The images in `source` and their labels, for the input `edge` of a net that has so many `classes`.

    `names` are the classes' names, or a file of them. By default they are those of the data layer's own source.
    `options` are those of `Preprocessing.of`.
    """

    def __init__(
        self, source: str, edge: Edge, classes: int, names: Sequence[str] | StrPath | None, options: Mapping[str, Any]
    ) -> None:
        layer = edge.producer and edge.producer.node.layer
        self._source, self._is_colour = source, edge.shape[1] == 3
        self._preprocessing = Preprocessing.of(edge, **options)
        self._root, self.entries = _entries(source, layer.root_folder if isinstance(layer, ImageData) else "")
        if os.path.isdir(source):
            labels = _folder_labels(source, _class_names(names, layer), classes)
            self.entries = [entry._replace(label=labels[entry.label]) for entry in self.entries]

    def where(self, entry: ListEntry) -> str:
        """Describes an image so that a person can find it."""
        return f"{self._source}:{entry.line} ({entry.name})" if entry.line else under(self._root, entry.name)

    def __iter__(self) -> Iterator[np.ndarray]:
        """Yields the prepared images in order. Threads read them ahead."""
        return thread_map(self._read, self.entries)

    def _read(self, entry: ListEntry) -> np.ndarray:
        with located(f"{self._source}:{entry.line}" if entry.line else self._source):
            image = read_image(_path(self._source, self._root, entry), self._is_colour)
        with located(self.where(entry)):
            return self._preprocessing(image)[0]


def shapes_without_database(definition: Definition, source: str) -> dict[str, Shape]:
    """Returns the shape of each Data layer's images in tests, from its settings and the first image in `source`."""
    shapes = {}
    for spec in definition.net.layer:
        if spec.type == "Data" and spec.top and not any(rule.phase == schema.TRAIN for rule in _phased(spec)):
            layer, (root, entries) = Data.parse(definition.resolve_paths(spec)), _entries(source, "")
            stored = mean_of(layer.transformation)
            if stored.ndim < 3:
                colour = len(stored) == 3 or layer.colour
                stored = read_image(_path(source, root, entries[0]), colour).transpose(2, 0, 1)[:3]
            crop = layer.transformation.crop_size
            shapes[spec.top[0]] = layer.batch_size, len(stored), *((crop, crop) if crop else stored.shape[1:])
    return shapes


def _phased(spec: schema.LayerParameter) -> list[schema.NetStateRule]:
    return [rule for rule in spec.include if rule.HasField("phase")]


def _entries(source: str, root_of_list: str) -> tuple[str, list[ListEntry]]:
    if os.path.isdir(source):
        return source, [ListEntry(0, *found) for found in read_class_folders(source)[1]]
    return root_of_list, read_image_list(source)


def _path(source: str, root: str, entry: ListEntry) -> str:
    return find_listed(under(root, entry.name), [os.path.dirname(source)])


def _class_names(names: Sequence[str] | StrPath | None, layer: object) -> Sequence[str]:
    if names is not None:
        return read_class_names(names) if isinstance(names, str | os.PathLike) else names
    if isinstance(layer, Data) and os.path.exists(path := os.path.join(layer.source, CLASS_NAMES)):
        return read_class_names(path)
    return folder_names(layer.source) if isinstance(layer, ImageData) else ()


def _folder_labels(source: str, names: Sequence[str], classes: int) -> Sequence[int]:
    """Returns the label of each class folder. A folder has a class's whole name or, as in ImageNet, its first word."""
    folders = folder_names(source)
    if not names:
        if len(folders) != classes:
            raise DataError(
                f"{source}: it has {len(folders)} class folders, but the net has {classes} classes, so their numbers "
                "are not known. Give labels: a file with each class's name on a line, from class 0 on."
            )
        return range(classes)
    first_words = [name.partition(" ")[0] for name in names]
    tables = [list(names) if folder in names else first_words for folder in folders]
    if unclear := [folder for folder, table in zip(folders, tables, strict=True) if table.count(folder) != 1]:
        raise DataError(
            f"{source}: each folder must name one class, unlike {quoted(unclear)}. The classes are {quoted(names)}."
        )
    return [table.index(folder) for folder, table in zip(folders, tables, strict=True)]
