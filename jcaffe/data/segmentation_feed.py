"""Reads the images and label maps of DenseImageData, ImageSegData and ImageLabelmapData layers."""

import os
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jcaffe.data.batches import Feed
from jcaffe.data.image_feeds import mean_of
from jcaffe.data.images import read_image
from jcaffe.data.interpolation import interpolate
from jcaffe.data.label_maps import read_label_image
from jcaffe.data.lists import find_listed, read_list, split_pair, under
from jcaffe.data.order import Order, RandomSource
from jcaffe.data.transform import Transform
from jcaffe.errors import DataError, located
from jcaffe.formats.files import StrPath
from jcaffe.graph import Shape
from jcaffe.layers.forks.segmentation_data import SegmentationSource
from jcaffe.limits import CORES


class _Entry(NamedTuple):
    line: int
    image: str
    labels: str | int  # a file, or the label of every pixel


class SegmentationFeed(Feed):
    """A feed of images, their label maps and their sizes."""

    def __init__(
        self,
        layer: SegmentationSource,
        tops: Sequence[str],
        batch_size: int,
        random_source: RandomSource,
        folder: StrPath | None,
        needs_labels: bool,
    ) -> None:
        super().__init__(tops, batch_size)
        self._layer, self._random_source, self._folders = layer, random_source, (folder, os.path.dirname(layer.source))
        self._listed = [self._entry(*numbered) for numbered in read_list(layer.source)]
        self._order = Order([len(self._listed)], random_source, layer.shuffle, layer.rand_skip)
        self._transform = Transform(mean_of(layer.transformation), np.array([layer.transformation.scale], "f4"))

    def __len__(self) -> int:
        return len(self._listed)

    @cached_property
    def shapes(self) -> list[Shape]:
        return [array.shape for array in self._sample(0)][: len(self.tops)]

    @property
    def workers(self) -> int:
        return self._workers_by_size(CORES)

    def record(self, position: int) -> str:
        entry = self._listed[self._order.index(position)]
        return f"{self._layer.source}:{entry.line} ({entry.image})"

    def read(self, position: int) -> list[np.ndarray]:
        samples = [self._sample(at) for at in range(position, position + self.batch_size)]
        for at, (image, *_) in enumerate(samples, start=position):
            if self.batch_size > 1 and image.shape != self.shapes[0]:
                raise DataError(
                    f"{self.record(at)}: it has the shape {image.shape}, but the first record has {self.shapes[0]}. "
                    "Resize or crop them to one size."
                )
        return [np.stack(column, dtype=np.float32) for column in zip(*samples, strict=True)][: len(self.tops)]

    def _entry(self, number: int, line: str) -> _Entry:
        layer = self._layer
        if layer.labels == "NONE":
            return _Entry(number, (split_pair(line) or [line])[0], layer.ignore_label or 0)
        if layer.labels == "PIXEL" and (pair := split_pair(line)):
            return _Entry(number, *pair)
        if layer.labels == "IMAGE" and (match := re.fullmatch(r"(.*\S)\s+(\d{1,7})", line)):
            return _Entry(number, match[1], int(match[2]))
        expected = "its label map" if layer.labels == "PIXEL" else "its label, or else label_type: PIXEL"
        raise DataError(f'{layer.source}:{number}: expected an image and {expected}, not "{line}".')

    def _sample(self, position: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns a record's (C, H, W) image, its (1, H, W) labels and its (1, 1, 2) size."""
        layer, entry = self._layer, self._listed[self._order.index(position)]
        random = self._random_source.generator("transform", position)
        with located(f"{layer.source}:{entry.line}"):
            image, labels = self._read(entry)
            own_size = layer.size or image.shape[:2]
            factor = np.float32(random.choice(layer.scale_factors or [1]))
            for size in own_size, [max(int(factor * np.float32(n)), 1) for n in own_size]:
                image = interpolate(image, size[0], size[1], "LINEAR")
                if labels.shape[:2] != image.shape[:2]:
                    labels = interpolate(labels, size[0], size[1], "LINEAR" if layer.is_binary else "NEAREST")
            pixels, labels = image.transpose(2, 0, 1), (labels >= 128 if layer.is_binary else labels).transpose(2, 0, 1)
            moved = self._mover(image.shape[:2], random)
            # Padding is the mean, and so 0.
            data = self._transform(moved(pixels, 0)) if layer.subtracts_last else moved(self._transform(pixels), 0)
        labels = moved(labels.astype(np.float32), layer.ignore_label or 0)
        return data, labels, np.minimum(own_size, data.shape[1:]).reshape(1, 1, 2)

    def _read(self, entry: _Entry) -> tuple[np.ndarray, np.ndarray]:
        image = read_image(self._path(entry.image), self._layer.colour)
        if isinstance(entry.labels, int):
            return image, np.full((*image.shape[:2], 1), entry.labels, np.int32)
        path = self._path(entry.labels)
        labels = read_image(path, colour=False) if self._layer.is_binary else read_label_image(path)
        if labels.shape[:2] != image.shape[:2]:
            raise DataError(
                f"{path}: its height and width are {labels.shape[:2]}, but those of its image are {image.shape[:2]}."
            )
        return image, labels

    def _mover(self, size: Shape, random: np.random.Generator) -> Callable[[np.ndarray, int], np.ndarray]:
        """Draws a crop and a mirror. Returns a function that applies them to (C, H, W) planes, padded with a value."""
        layer, crop = self._layer, np.array(self._layer.crop or size)
        if (crop > size).any() and layer.ignore_label is None:
            raise DataError(f"the image's height and width are {size}, less than the crop's, {layer.crop}.")
        spare = np.maximum(size - crop, 0)
        if spare.any() and layer.keeps_all_pixels:
            raise DataError(
                f"the crop, {layer.crop}, would leave part of this image of {size} unscored. Remove the "
                "crop, with batch_size: 1 if the images differ in size."
            )
        top, left = random.integers(spare + 1) if layer.transformation.random_crop else spare // 2
        step = -1 if layer.transformation.mirror and random.random() < 0.5 else 1
        margins = [(0, 0), *((0, n) for n in crop + spare - size)]

        def moved(planes: np.ndarray, padding: int) -> np.ndarray:
            window = planes[:, top : top + crop[0], left : left + crop[1]]
            return np.pad(window, margins, constant_values=padding)[..., ::step]

        return moved

    def _path(self, name: str) -> str:
        return find_listed(under(self._layer.root_folder, name), self._folders)
