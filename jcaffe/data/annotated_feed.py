"""Reads an AnnotatedData layer's images and boxes."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from jcaffe.data.augmentation import Augmentation
from jcaffe.data.box_sampling import BOX, projected
from jcaffe.data.image_feeds import DatabaseFeed
from jcaffe.data.order import RandomSource
from jcaffe.data.records import ImageGroup, pixels_of, record_name
from jcaffe.errors import DataError, located
from jcaffe.formats.annotations import box_rows
from jcaffe.formats.database import Record
from jcaffe.formats.schema import AnnotatedDatum
from jcaffe.layers.forks.annotated_data import BOXES_PER_IMAGE, AnnotatedData
from jcaffe.limits import CORES


class AnnotatedFeed(DatabaseFeed):
    """A feed of augmented images, and of the rows that hold their boxes. No box is left out for lack of rows."""

    batches_per_read = 1

    def __init__(self, layer: AnnotatedData, tops: Sequence[str], batch_size: int, random_source: RandomSource) -> None:
        super().__init__(layer, tops, batch_size, random_source)
        self._augmentation = Augmentation.of(layer)

    @property
    def workers(self) -> int:
        if self.has_fixed_shapes:
            _ = self._most_boxes  # before the threads start, which would each count them
        return self._workers_by_size(CORES)

    def read_many(self, position: int, count: int) -> list[Sequence[Any]]:
        return [self.read(position + number * self.batch_size) for number in range(count)]

    def read(self, position: int) -> list[Any]:
        images, objects = zip(*self._samples(position, self.batch_size), strict=True)
        data, _ = self._transformed((ImageGroup.of(image[None], [0]) for image in images), position, 1, self.as_bytes)
        rows = [
            np.insert(self._cropped(own, image.shape, draws), 0, number, axis=1)
            for number, (image, own, draws) in enumerate(
                zip(images, objects, self._draws(position, self.batch_size), strict=True)
            )
        ]
        count, capacity = sum(map(len, rows)), BOXES_PER_IMAGE * self.batch_size
        while capacity < (self._most_boxes if self.has_fixed_shapes else count):
            capacity *= 4  # each capacity compiles the step again
        labels = np.full((1, 1, capacity, 8), -1, np.float32)
        labels[0, 0, :count] = np.concatenate(rows)
        return [data, labels][: len(self.tops)]

    def _images(self, position: int, count: int, by_kernel: bool) -> Iterator[ImageGroup]:
        return (ImageGroup.of(image[None], [0]) for image, _ in self._samples(position, count))

    def _samples(self, position: int, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields each record's augmented (channels, height, width) image, and its objects."""
        for at, record in enumerate(self._records(position, count), start=position):
            parsed = self._parsed(record)
            with located(record_name(self._layer.source, record[0])):
                pixels, objects = pixels_of(parsed.datum, self._layer.colour), box_rows(parsed)
                if pixels.dtype != np.uint8:
                    raise DataError("it holds floats, but AnnotatedData augments only images of bytes.")
                boxes = objects[BOX]
                if not ((boxes[:, :2] <= boxes[:, 2:]) & (boxes[:, :2] <= 1) & (boxes[:, 2:] >= 0)).all():
                    raise DataError("one of its boxes lies outside the image, or ends before it starts.")
                random = self._random_source.generator("augmentation", at)
                image, objects = self._augmentation(pixels.transpose(1, 2, 0), objects, random)
            yield image.transpose(2, 0, 1), objects

    def _parsed(self, record: Record) -> AnnotatedDatum:
        try:
            parsed = AnnotatedDatum.FromString(record[1])
            if parsed.HasField("datum") and (
                parsed.HasField("type") or parsed.annotation_group or parsed.datum.label < 1
            ):
                return parsed
        except DecodeError:
            pass
        raise DataError(
            f"{record_name(self._layer.source, record[0])}: the record is not an AnnotatedDatum with boxes. Make "
            "the database with convert_annoset, or read it with a Data layer."
        )

    def _cropped(self, objects: np.ndarray, shape: Sequence[int], draws: np.ndarray) -> np.ndarray:
        """Moves an image's objects as `crop_size` and `mirror` move its pixels."""
        ((top, left, mirrors),), (_, height, width) = (
            self._transform.crop_offsets(tuple(shape), draws[None]),
            self._transform.shape(tuple(shape)),
        )
        window = np.array([left, top, left + width, top + height]) / np.tile(shape[:0:-1], 2)
        objects = projected(objects, window, self._augmentation.emit)
        if mirrors:
            objects[:, [2, 4]] = 1 - objects[:, [4, 2]]
        return objects

    @cached_property
    def _most_boxes(self) -> int:
        """Gives a bound on the boxes of any batch. It reads the whole database."""
        counts = np.array([len(box_rows(self._parsed(record))) for record in self._database.scan()])
        totals = np.cumsum(np.resize(counts, len(counts) + self.batch_size))
        return int((totals[self.batch_size :] - totals[: -self.batch_size]).max())
