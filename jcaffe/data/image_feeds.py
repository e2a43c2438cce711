"""Reads and transforms the images of Data and ImageData layers."""

import os
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from jcaffe.data.batches import Feed
from jcaffe.data.buffer_pool import BufferPool
from jcaffe.data.images import read_image, resize
from jcaffe.data.lists import ListEntry, find_listed, read_class_folders, read_image_list, under
from jcaffe.data.lmdb_kernel import read_chunks
from jcaffe.data.order import Order, RandomSource
from jcaffe.data.records import ImageGroup, decode_chunk, decode_records, record_name
from jcaffe.data.threads import decoder_count, mean_file_size
from jcaffe.data.transform import Pixels, Transform
from jcaffe.errors import DataError, located
from jcaffe.formats.blobs import read_mean
from jcaffe.formats.database import Record, open_database
from jcaffe.formats.datum import parse_datum
from jcaffe.formats.files import StrPath
from jcaffe.graph import Shape
from jcaffe.layers.data import Data, ImageData, ImageSource, Transformation

_READ_BYTES = 2**23  # enough to outweigh the Python around a read, and little enough for the CPU's last cache
_READ_BATCHES = 32  # at most
_DRAWN_TOGETHER = 64  # crops, unless a group has more: the next image may have another shape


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
    def _images(self, position: int, count: int, by_kernel: bool) -> Iterator[ImageGroup]:
        """Yields `count` images from `position` on. Lazy decoding keeps them in the CPU's cache for the transform."""

    @cached_property
    def _first(self) -> np.ndarray:
        """Gives the first record's (channels, height, width) pixels."""
        (first,) = self._images(0, 1, by_kernel=False)  # compiling a net compiles no kernel for this
        return first.images[0]

    @cached_property
    def shapes(self) -> list[Shape]:
        stored = self._first.shape
        with located(self.record(0)):
            return [self._transform.shape(stored), ()][: len(self.tops)]

    @property
    def batch_bytes(self) -> int:
        return super().batch_bytes // (4 if self.as_bytes and self._first.dtype == np.uint8 else 1)

    def read(self, position: int) -> list[Any]:
        return self._read(position, 1, self.as_bytes)

    def read_many(self, position: int, count: int) -> list[Sequence[Any]]:
        tops, size = self._read(position, count, self.as_bytes), self.batch_size
        return list(zip(*([top[at : at + size] for at in range(0, count * size, size)] for top in tops), strict=True))

    def _read(self, position: int, batches: int, as_bytes: bool) -> list[Any]:
        """Returns consecutive batches as one. With `as_bytes` the images are `Pixels`, unless a record holds floats."""
        groups = self._images(position, batches * self.batch_size, by_kernel=True)
        return self._transformed(groups, position, batches, as_bytes)[: len(self.tops)]

    def _transformed(self, groups: Iterable[ImageGroup], position: int, batches: int, as_bytes: bool) -> list[Any]:
        """Returns the images of the batches from `position` on, which `groups` holds, and their labels."""
        count, whole = batches * self.batch_size, self._transform
        draws, labels = self._draws(position, count), np.empty(count, np.float32)
        offsets, windows = np.empty((count, 3), np.int64), np.empty((count, 3), np.int32)
        stored: Shape = ()
        done = drawn = 0
        for images, rows, more_labels in groups:
            if as_bytes and images.dtype != np.uint8:
                return self._read(position, batches, as_bytes=False)
            if images.shape[1:] != stored:
                stored = images.shape[1:]
                shape = self._shape_of(stored, position + done, count)
                transform, drawn = whole.for_shape(stored), done
            if drawn < done + len(rows):
                ahead = slice(done, drawn := done + max(len(rows), _DRAWN_TOGETHER))
                offsets[ahead] = whole.crop_offsets(stored, draws[ahead])
                if as_bytes:
                    windows[ahead] = whole.mean_offsets(stored, offsets[ahead])
            if not done:
                data = self._buffers.empty((count, *shape), np.uint8 if as_bytes else np.float32)
            here = slice(done, done := done + len(rows))
            transform.fill(data[here], images, rows, offsets[here])
            labels[here] = more_labels
        return [Pixels(data, whole, windows) if as_bytes else data, labels]

    def _draws(self, position: int, count: int) -> np.ndarray:
        """Returns (count, 3) random numbers for crops and mirrors. Those of a batch depend on its position alone."""
        if not self._transform.is_random:
            return np.zeros((count, 3))
        starts = range(position, position + count, self.batch_size)
        return self._random_source.uniform("transform", starts, 3 * self.batch_size).reshape(count, 3)

    def _shape_of(self, stored: Shape, position: int, count: int) -> Shape:
        """Returns an image's shape after the transform. Raises `DataError` if it differs from the first record's.

        As in Caffe, a batch of one may have any height and width.
        """
        first = self.shapes[0]
        try:
            shape = self._transform.shape(stored)
            if shape[0] != first[0] or (shape != first and count > 1):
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

    def __len__(self) -> int:
        return self._database.count()

    @property
    def workers(self) -> int:
        ((_, first),) = self._records(0, 1)
        return self._workers_by_size(decoder_count(len(first)) if parse_datum(first).encoded else 0)

    @cached_property
    def batches_per_read(self) -> int:
        """Gives the number of batches whose records and floats together fill a read."""
        return min(max(1, _READ_BYTES // (self.batch_size * 5 * self._first.size)), _READ_BATCHES)

    def record(self, position: int) -> str:
        ((key, _),) = self._records(position, 1)
        return record_name(self._layer.source, key)

    def _records(self, position: int, count: int) -> Iterator[Record]:
        with located(self._layer.source):
            yield from self._database.walk(position, count)

    def _images(self, position: int, count: int, by_kernel: bool) -> Iterator[ImageGroup]:
        source, colour, end = self._layer.source, self._layer.colour, position + count
        for chunk in read_chunks(self._database, position, count) if by_kernel else ():
            yield from decode_chunk(source, chunk, colour)
            position += len(chunk.labels)
        if position < end:
            yield from decode_records(source, self._records(position, end - position), colour)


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

    def __len__(self) -> int:
        return len(self._listed)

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

    def _images(self, position: int, count: int, by_kernel: bool) -> Iterator[ImageGroup]:
        for listed in map(self._listed.__getitem__, self._order.indices(position, count).tolist()):
            with located(self._where(listed)):
                image = read_image(self._path(listed), self._layer.colour)
                height, width = self._layer.size or image.shape[:2]
                image = resize(image, height, width, by_kernel)
            yield ImageGroup.of(image.transpose(2, 0, 1)[None], [listed.label])
