"""Samples and warps the windows of WindowData layers, as R-CNN does (window_data_layer.cpp)."""

import functools
import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jcaffe.data.batches import Feed
from jcaffe.data.image_feeds import mean_of
from jcaffe.data.images import read_image, resize
from jcaffe.data.lists import find_listed, under
from jcaffe.data.order import RandomSource
from jcaffe.data.transform import Transform
from jcaffe.errors import DataError, located
from jcaffe.formats.files import StrPath
from jcaffe.formats.windows import read_windows
from jcaffe.graph import Shape
from jcaffe.layers.data import WindowData
from jcaffe.limits import CORES


class _Choice(NamedTuple):
    image: int
    window: int
    is_object: bool
    is_mirrored: bool


class WindowFeed(Feed):
    """A feed of warped windows and their labels. A batch has its background windows first, and then its objects."""

    def __init__(
        self,
        layer: WindowData,
        tops: Sequence[str],
        batch_size: int,
        random_source: RandomSource,
        folder: StrPath | None,
    ) -> None:
        super().__init__(tops, batch_size)
        self._layer, self._random_source, self._folders = layer, random_source, (folder, os.path.dirname(layer.source))
        self._images = read_windows(layer.source)
        self._starts = np.cumsum([0, *(len(image.labels) for image in self._images)])
        labels = np.concatenate([image.labels for image in self._images])
        overlaps = np.concatenate([image.overlaps for image in self._images])
        is_object = overlaps >= np.float32(layer.fg_threshold)
        is_background = ~is_object & (overlaps < np.float32(layer.bg_threshold))
        if (unlabelled := is_object & (labels <= 0)).any():
            raise DataError(
                f"{self._where(*self._locate(int(unlabelled.argmax())))}: its overlap makes it an object, so its class "
                f"must be at least 1, not {labels[unlabelled][0]}. Class 0 is the background."
            )
        self._windows = np.concatenate([np.flatnonzero(is_background), np.flatnonzero(is_object)])
        self._backgrounds = int(is_background.sum())  # which come first in `_windows`
        objects = int(np.float32(batch_size) * np.float32(layer.fg_fraction))
        self._is_object = np.arange(batch_size) >= batch_size - objects  # for each row of a batch
        for is_wanted, found, rule in (
            (objects < batch_size, is_background, f"below bg_threshold, {layer.bg_threshold:g}"),
            (objects > 0, is_object, f"of at least fg_threshold, {layer.fg_threshold:g}"),
        ):
            if is_wanted and not found.any():
                raise DataError(f"{layer.source}: no window has an overlap {rule}. Add some, or change fg_fraction.")
        self._transform = Transform(_centre_of_mean(layer), np.array([layer.transformation.scale], np.float32))

    def __len__(self) -> int:
        return len(self._windows)

    @property
    def shapes(self) -> list[Shape]:
        return [(3, *[self._layer.transformation.crop_size] * 2), ()]

    @property
    def workers(self) -> int:
        return self._workers_by_size(CORES)

    def record(self, position: int) -> str:
        row = position % self.batch_size
        return self._where(*self._choices(position - row)[row][:2])

    def read(self, position: int) -> list[np.ndarray]:
        data, labels = (np.zeros((self.batch_size, *shape), np.float32) for shape in self.shapes)
        decoded = functools.lru_cache(1)(read_image)  # rows are filled image by image
        for row, choice in sorted(enumerate(self._choices(position)), key=lambda each: each[1].image):
            listed = self._images[choice.image]
            with located(self._where(choice.image, choice.window)):
                image = decoded(find_listed(under(self._layer.root_folder, listed.name), self._folders))
                pixels, (top, left) = _warped(image, listed.boxes[choice.window], self._layer, choice.is_mirrored)
                place = np.s_[:, top : top + pixels.shape[0], left : left + pixels.shape[1]]
                data[row][place] = pixels.transpose(2, 0, 1)
                data[row][place] = self._transform(data[row])[place]  # the padding stays 0
            labels[row] = listed.labels[choice.window] * choice.is_object
        return [data, labels]

    def _choices(self, position: int) -> list[_Choice]:
        """Returns the windows of the batch at `position`."""
        random, layer = self._random_source.generator("windows", position), self._layer
        if layer.draws:
            first = np.where(self._is_object, self._backgrounds, 0)
            picks = random.integers(first, np.where(self._is_object, len(self), self._backgrounds))
        else:
            picks = np.arange(position, position + self.batch_size) % len(self)
        flips = layer.transformation.mirror & (random.random(self.batch_size) < 0.5)
        return [
            _Choice(*self._locate(self._windows[pick]), pick >= self._backgrounds, flip)
            for pick, flip in zip(picks.tolist(), flips.tolist(), strict=True)
        ]

    def _locate(self, number: int) -> tuple[int, int]:
        """Turns a window's number in the file into that of its image, and its own within the image."""
        image = int(np.searchsorted(self._starts, number, "right")) - 1
        return image, number - int(self._starts[image])

    def _where(self, image: int, window: int) -> str:
        listed = self._images[image]
        return f"{self._layer.source}:{listed.line} ({listed.name}), window {window + 1}"


def _centre_of_mean(layer: WindowData) -> np.ndarray:
    """Returns the mean of a warped window. Caffe takes both of a mean image's offsets from its width."""
    mean, size = mean_of(layer.transformation), layer.transformation.crop_size
    if mean.ndim < 3:
        return mean
    if not 0 <= (first := (mean.shape[2] - size) // 2) <= mean.shape[1] - size:
        raise DataError(
            f"{layer.transformation.mean_file}: the mean image has the shape {mean.shape}, but must be a square of at "
            f"least the crop_size, {size}."
        )
    return mean[:, first : first + size, first : first + size]


def _warped(image: np.ndarray, box: np.ndarray, layer: WindowData, mirrors: bool) -> tuple[np.ndarray, Sequence[int]]:
    """Returns the part of a window and its context that lies in the image, resized, and its corner in the crop."""
    size, last_pixel = layer.transformation.crop_size, np.array(image.shape[:2]) - 1
    first, last = box[1::-1], box[:1:-1]  # as (y, x)
    if has_context := layer.context_pad > 0 or layer.is_square:
        half = (last - first + 1).astype(np.float32) / 2
        centre, growth = first.astype(np.float32) + half, np.float32(size) / np.float32(size - 2 * layer.context_pad)
        reach = (half.max() if layer.is_square else half) * growth
        first, last = _rounded(centre - reach), _rounded(centre + reach)
    zoom = np.float32(size) / (last - first + 1).astype(np.float32)
    before, after = np.maximum(-first, 0), np.maximum(last - last_pixel, 0)
    first, last = first + before, last - after
    margins = np.array([before[0], after[1] if mirrors else before[1]])
    corner, extent = (_rounded(lengths.astype(np.float32) * zoom) for lengths in (margins, last - first + 1))
    height, width = np.minimum(extent, size - corner).tolist()
    if min(height, width) < 1 or (not has_context and (before + after).any()):
        raise DataError(
            f"the window {box.tolist()} is not within the image, which is {image.shape[1]} wide and {image.shape[0]} "
            "high. Pixels count from 0, and x2 and y2 are part of the window."
        )
    pixels = resize(image[first[0] : last[0] + 1, first[1] : last[1] + 1], height, width, by_kernel=True)
    return pixels[:, ::-1] if mirrors else pixels, corner.tolist()


def _rounded(x: np.ndarray) -> np.ndarray:
    """Rounds halves away from zero, as C does."""
    return np.trunc(x.astype(np.float64) + np.copysign(0.5, x)).astype(np.int64)
