"""Reads and transforms the images of Data and ImageData layers."""

import os
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from jcaffe.data.batches import Feed
from jcaffe.data.buffer_pool import BufferPool
from jcaffe.data.images import read_image, resize
from jcaffe.data.lists import ListEntry, find_listed, read_class_folders, read_image_list, under
from jcaffe.data.order import Order, RandomSource
from jcaffe.data.records import SMALL_RECORD_BYTES, ImageGroup, decode_records, record_name
from jcaffe.data.threads import decoder_count, mean_file_size
from jcaffe.data.transform import Transform
from jcaffe.errors import DataError, located
from jcaffe.formats.blobs import read_mean
from jcaffe.formats.database import Record, open_database
from jcaffe.formats.datum import parse_datum
from jcaffe.formats.files import StrPath
from jcaffe.graph import Shape
from jcaffe.layers.data import Data, ImageData, ImageSource, Transformation


def mean_of(settings: Transformation) -> np.ndarray:
    """Returns the mean to subtract: the image in `mean_file`, or else the `mean_value` entries, or else [0]."""
    return read_mean(settings.mean_file) if settings.mean_file else np.array(settings.mean_values or [0], "f4")


class ImageFeed(Feed):
    """A feed of images and labels, which applies the layer's `transform_param`."""

    def __init__(self, layer: ImageSource, tops: Sequence[str], batch_size: int, random_source: RandomSource) -> None:
        super().__init__(tops, batch_size)
        settings, self._random_source, self._buffers = layer.transformation, random_source, BufferPool()
        mean, scale = mean_of(settings), np.array([settings.scale], "f4")
        self._transform = Transform(mean, scale, settings.crop_size, settings.random_crop, settings.mirror)

    @abstractmethod
    def _images(self, position: int, count: int) -> Iterator[ImageGroup]:
        """Yields `count` images from `position` on. Lazy decoding keeps them in the CPU's cache for the transform."""

    @cached_property
    def shapes(self) -> list[Shape]:
        (first,) = self._images(0, 1)
        with located(self.record(0)):
            return [self._transform.shape(first.pixels.shape[1:]), ()][: len(self.tops)]

    def read(self, position: int) -> list[np.ndarray]:
        draws, labels = np.zeros((self.batch_size, 3)), list[int]()
        if self._transform.is_random:
            self._random_source.generator("transform", position).random(out=draws)
        stored: Shape = ()
        for pixels, more_labels in self._images(position, self.batch_size):
            rows = slice(len(labels), len(labels) + len(pixels))
            if pixels.shape[1:] != stored:
                stored = pixels.shape[1:]
                shape = self._shape_of(stored, position + rows.start)
                transform, offsets = self._transform.for_shape(stored), self._transform.crop_offsets(stored, draws)
            if not labels:
                data = self._buffers.empty((self.batch_size, *shape))
            transform.fill(data[rows], pixels, offsets[rows])
            labels += more_labels
        return [data, np.array(labels, np.float32)][: len(self.tops)]

    def _shape_of(self, stored: Shape, position: int) -> Shape:
        """Returns an image's shape after the transform. Raises `DataError` if it differs from the first record's.

        As in Caffe, a batch of one may have any height and width.
        """
        first = self.shapes[0]
        try:
            shape = self._transform.shape(stored)
            if shape[0] != first[0] or (shape != first and self.batch_size > 1):
                remedy = "Set force_color or force_gray" if shape[0] != first[0] else "Resize or crop them to one size"
                raise DataError(f"it has the shape {shape}, but the first record has {first}. {remedy}.")
        except DataError as error:
            raise DataError(f"{self.record(position)}: {error}") from None
        return shape


class DatabaseFeed(ImageFeed):
    """A Data layer's feed, from an LMDB or a LevelDB."""

    def __init__(self, layer: Data, tops: Sequence[str], batch_size: int, random_source: RandomSource) -> None:
        self._layer, self._database = layer, open_database(layer.source, layer.backend)
        super().__init__(layer, tops, batch_size, random_source)

    @property
    def workers(self) -> int:
        ((_, first),) = self._records(0, 1)
        if parse_datum(first).encoded:
            return self._workers_by_size(decoder_count(len(first)))
        return self._workers_by_size() if len(first) > SMALL_RECORD_BYTES else min(self._workers_by_size(), 1)

    def record(self, position: int) -> str:
        ((key, _),) = self._records(position, 1)
        return record_name(self._layer.source, key)

    def _records(self, position: int, count: int) -> Iterator[Record]:
        with located(self._layer.source):
            yield from self._database.walk(position, count)

    def _images(self, position: int, count: int) -> Iterator[ImageGroup]:
        return decode_records(self._layer.source, self._records(position, count), self._layer.colour)


class ListFeed(ImageFeed):
    """An ImageData layer's feed, from a list of image files or a folder of class folders."""

    def __init__(
        self,
        layer: ImageData,
        tops: Sequence[str],
        batch_size: int,
        random_source: RandomSource,
        folder: StrPath | None,
        needs_labels: bool,
    ) -> None:
        self._layer, self._folders = layer, (folder, os.path.dirname(layer.source))
        if has_folders := os.path.isdir(layer.source):  # always shuffled, as a net cannot learn one class after another
            self._root = layer.source
            self._listed = [ListEntry(0, *found) for found in read_class_folders(layer.source)[1]]
        else:
            self._root, self._listed = layer.root_folder, read_image_list(layer.source, needs_labels)
        self._order = Order([len(self._listed)], random_source, layer.shuffle or has_folders, layer.rand_skip)
        super().__init__(layer, tops, batch_size, random_source)

    @property
    def workers(self) -> int:
        return self._workers_by_size(decoder_count(mean_file_size(map(self._path, self._listed))))

    def record(self, position: int) -> str:
        listed = self._listed[self._order.index(position)]
        return f"{self._where(listed)} ({listed.name})"

    def _path(self, listed: ListEntry) -> str:
        return find_listed(under(self._root, listed.name), self._folders)

    def _where(self, listed: ListEntry) -> str:
        return f"{self._layer.source}:{listed.line}" if listed.line else self._layer.source

    def _images(self, position: int, count: int) -> Iterator[ImageGroup]:
        for listed in map(self._listed.__getitem__, self._order.indices(position, count)):
            with located(self._where(listed)):
                image = read_image(self._path(listed), self._layer.colour)
                image = resize(image, *(self._layer.size or image.shape[:2]))
            yield ImageGroup(image.transpose(2, 0, 1)[None], [listed.label])
