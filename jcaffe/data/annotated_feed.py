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
from jcaffe.formats.schema import AnnotatedDatum, ResizeParameter
from jcaffe.graph import Shape
from jcaffe.layers.forks.annotated_data import BOXES_PER_IMAGE, YOLO_ROWS, AnnotatedData
from jcaffe.limits import CORES

_BATCHES_PER_SIZE = 10  # on each device, before one of several resize_param blocks is drawn again


class AnnotatedFeed(DatabaseFeed):
    """A feed of augmented images, and of the rows that hold their boxes. No box is left out for lack of rows."""

    batches_per_read = 1

    def __init__(self, layer: AnnotatedData, tops: Sequence[str], batch_size: int, random_source: RandomSource) -> None:
        super().__init__(layer, tops, batch_size, random_source)
        self._augmentation = Augmentation.of(layer)
        self._is_yolo, self._keeps_difficult = layer.is_yolo, layer.keeps_difficult

    @property
    def workers(self) -> int:
        if self.replicas > 1:
            _ = self._most_boxes  # before the threads start, which would each count them
        return self._workers_by_size(CORES)

    def read_many(self, position: int, count: int) -> list[Sequence[Any]]:
        return [self.read(position + number * self.batch_size) for number in range(count)]

    def read(self, position: int) -> list[Any]:
        period = position // (self.batch_size * self.replicas * _BATCHES_PER_SIZE)
        resize = self._augmentation.draw_resize(self._random_source.generator("size", period))
        images, objects = zip(*self._samples(position, self.batch_size, resize), strict=True)
        data, _ = self._transformed((ImageGroup.of(image[None], [0]) for image in images), position, 1, self.as_bytes)
        draws = self._draws(position, self.batch_size)
        moved = list(map(self._cropped, objects, (image.shape for image in images), draws))
        return [data, self._yolo_labels(moved) if self._is_yolo else self._ssd_labels(moved)][: len(self.tops)]

    def _ssd_labels(self, objects: Sequence[np.ndarray]) -> np.ndarray:
        rows = np.concatenate([np.insert(own, 0, number, axis=1) for number, own in enumerate(objects)])
        labels = np.full((1, 1, self._capacity(BOXES_PER_IMAGE * self.batch_size, len(rows)), 8), -1, np.float32)
        labels[0, 0, : len(rows)] = rows
        return labels

    def _yolo_labels(self, objects: Sequence[np.ndarray]) -> np.ndarray:
        labels = np.zeros((len(objects), 1, self._capacity(YOLO_ROWS, max(map(len, objects))), 5), np.float32)
        for (rows,), own in zip(labels, objects, strict=True):
            kept = own if self._keeps_difficult else own[own[:, 6] == 0]
            starts, ends = np.hsplit(kept[BOX], 2)
            rows[: len(kept)] = np.hstack([kept[:, :1] - 1, (starts + ends) / 2, ends - starts])
        return labels

    def _capacity(self, usual: int, needed: int) -> int:
        """Returns the rows that the labels get. Each capacity compiles the step again, so there are few."""
        while usual < (self._most_boxes if self.replicas > 1 else needed):
            usual *= 4
        return usual

    def _images(self, position: int, count: int, by_kernel: bool) -> Iterator[ImageGroup]:
        first = next(iter(self._augmentation.param.resize_param), None)  # which gives the declared shape
        return (ImageGroup.of(image[None], [0]) for image, _ in self._samples(position, count, first))

    def _shape_of(self, stored: Shape, position: int, count: int) -> Shape:
        # Images that are resized agree within a batch, but need not have the first batch's size.
        return super()._shape_of(stored, position, 1 if self._augmentation.param.resize_param else count)

    def _samples(
        self, position: int, count: int, resize: ResizeParameter | None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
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
                image, objects = self._augmentation(pixels.transpose(1, 2, 0), objects, resize, random)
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
        """Gives a bound on the boxes of any batch or, for YOLO, of any image. It reads the whole database."""
        counts = np.array([len(box_rows(self._parsed(record))) for record in self._database.scan()])
        if self._is_yolo:
            return int(counts.max())
        totals = np.cumsum(np.resize(counts, len(counts) + self.batch_size))
        return int((totals[self.batch_size :] - totals[: -self.batch_size]).max())
