"""The pictures behind a Data or an ImageData layer."""

import math
import os
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from jcaffe.data.batches import Feed
from jcaffe.data.lists import Listed, find_listed, read_class_folders, read_picture_list, under
from jcaffe.data.order import Chance, Order
from jcaffe.data.pictures import decode_picture, read_picture, resize
from jcaffe.data.transform import Pictures, Transform
from jcaffe.errors import DataError, located
from jcaffe.formats.blobs import read_mean
from jcaffe.formats.database import Record, open_database
from jcaffe.formats.datum import parse_datum, raw_batch, raw_pixels
from jcaffe.formats.files import StrPath
from jcaffe.graph import Shape
from jcaffe.layers.data import Data, ImageData, PictureSource


class PictureFeed(Feed):
    def __init__(self, layer: PictureSource, tops: Sequence[str], batch_size: int, chance: Chance) -> None:
        super().__init__(tops, batch_size)
        settings, self._chance = layer.transformation, chance
        mean = read_mean(settings.mean_file) if settings.mean_file else np.array(settings.mean_values or [0], "f4")
        scale = np.array([settings.scale], "f4")
        self._transform = Transform(mean, scale, settings.crop_size, settings.random_crop, settings.mirror)

    @abstractmethod
    def _pictures(self, position: int, count: int) -> tuple[Pictures, Sequence[int]]:
        """Each as (channels, height, width), and their labels."""

    @cached_property
    def shapes(self) -> list[Shape]:
        (first,), _ = self._pictures(0, 1)
        with located(self.record(0)):
            return [self._transform.shape(first.shape), ()][: len(self.tops)]

    def read(self, position: int) -> list[np.ndarray]:
        pictures, labels = self._pictures(position, self.batch_size)
        for row, picture in enumerate(pictures[:1] if isinstance(pictures, np.ndarray) else pictures):
            try:
                self._check(self._transform.shape(picture.shape))
            except DataError as error:
                raise DataError(f"{self.record(position + row)}: {error}") from None
        data = self._transform.batch(pictures, partial(self._chance.generator, "transform", position))
        return [data, np.array(labels, np.float32)][: len(self.tops)]

    def _check(self, shape: Shape) -> None:
        """As in Caffe, a batch of one may have any height and width."""
        first = self.shapes[0]
        if shape[0] != first[0] or (shape != first and self.batch_size > 1):
            remedy = "Set force_color or force_gray" if shape[0] != first[0] else "Resize or crop them to one size"
            raise DataError(f"it has the shape {shape}, but the first record has {first}. {remedy}.")


class DatabaseFeed(PictureFeed):
    def __init__(self, layer: Data, tops: Sequence[str], batch_size: int, chance: Chance) -> None:
        self._layer, self._database = layer, open_database(layer.source, layer.backend)
        super().__init__(layer, tops, batch_size, chance)

    @property
    def is_heavy(self) -> bool:
        shape, ((_, first),) = self.shapes[0], self._records(0, 1)
        return math.prod(shape) > 2**14 or parse_datum(first).encoded

    def record(self, position: int) -> str:
        ((key, _),) = self._records(position, 1)
        return record_name(self._layer.source, key)

    def _records(self, position: int, count: int) -> list[Record]:
        with located(self._layer.source):
            return self._database.read(position, count)

    def _pictures(self, position: int, count: int) -> tuple[Pictures, Sequence[int]]:
        return decode_records(self._layer.source, self._records(position, count), self._layer.colour)


class ListFeed(PictureFeed):
    def __init__(
        self, layer: ImageData, tops: Sequence[str], batch_size: int, chance: Chance, folder: StrPath | None
    ) -> None:
        self._layer, self._folders = layer, (folder, os.path.dirname(layer.source))
        if has_folders := os.path.isdir(layer.source):  # always mixed, as a net cannot learn one class after another
            self._root = layer.source
            self._listed = [Listed(0, *found) for found in read_class_folders(layer.source)[1]]
        else:
            self._root, self._listed = layer.root_folder, read_picture_list(layer.source)
        self._order = Order([len(self._listed)], chance, layer.shuffle or has_folders, layer.rand_skip)
        super().__init__(layer, tops, batch_size, chance)

    @property
    def is_heavy(self) -> bool:
        return True

    def record(self, position: int) -> str:
        listed = self._listed[self._order.index(position)]
        return f"{self._where(listed)} ({listed.name})"

    def _where(self, listed: Listed) -> str:
        return f"{self._layer.source}:{listed.line}" if listed.line else self._layer.source

    def _pictures(self, position: int, count: int) -> tuple[Pictures, Sequence[int]]:
        layer, pictures = self._layer, []
        chosen = [self._listed[index] for index in self._order.indices(position, count)]
        for listed in chosen:
            with located(self._where(listed)):
                picture = read_picture(find_listed(under(self._root, listed.name), self._folders), layer.colour)
            pictures.append(resize(picture, *(layer.size or picture.shape[:2])).transpose(2, 0, 1))
        return pictures, [listed.label for listed in chosen]


def decode_records(source: StrPath, records: Sequence[Record], colour: bool | None) -> tuple[Pictures, list[int]]:
    """The pictures and labels in records of the database at `source`. `colour` applies to encoded ones."""
    if batch := raw_batch([value for _, value in records]):
        return batch
    pictures, labels = [], []
    for key, value in records:
        with located(record_name(source, key)):
            datum = parse_datum(value)
            pixels = decode_picture(datum.data, colour).transpose(2, 0, 1) if datum.encoded else raw_pixels(datum)
        pictures.append(pixels)
        labels.append(datum.label)
    return pictures, labels


def record_name(source: StrPath, key: bytes) -> str:
    return f'{source}, key "{key.decode(errors="backslashreplace")}"'
