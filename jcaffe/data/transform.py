"""From pixels to a net's input: crop, subtract the mean, scale, mirror."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jcaffe.errors import DataError
from jcaffe.graph import Shape


@dataclass(frozen=True, eq=False)
class Transform:
    """`(pixel - mean) * scale` on (channels, height, width) arrays."""

    mean: np.ndarray  # an image, or one value for all channels, or one for each
    scale: np.ndarray  # one value for all channels, or one for each
    crop_size: int = 0
    random_crop: bool = False  # if not, the centre
    mirror: bool = False  # half of the time

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """One picture that is already cropped. It takes the centre of a larger mean image."""
        channels, height, width = pixels.shape
        self._check_channels(channels)
        mean = centre_crop(self.mean, height, width, "mean image") if self.mean.ndim == 3 else self.mean
        return ((pixels[None].astype(np.float32, order="C") - _planes(mean)) * _planes(self.scale))[0]

    def shape(self, picture: Shape) -> Shape:
        """What `fill` makes of a picture of this shape, if it can take it."""
        channels, height, width = picture
        self._check_channels(channels)
        if self.mean.ndim == 3 and self.mean.shape != picture:
            raise DataError(
                f"the picture has the shape {picture}, but the mean image has {self.mean.shape}. Compute the mean of "
                "pictures of this size, or use mean_value."
            )
        if min(height, width) < self.crop_size:
            raise DataError(f"the picture is {height} by {width}, smaller than the crop_size of {self.crop_size}.")
        return (channels, self.crop_size, self.crop_size) if self.crop_size else picture

    @property
    def is_random(self) -> bool:
        return self.mirror or (self.random_crop and self.crop_size > 0)

    def fill(self, out: np.ndarray, pictures: np.ndarray, draws: np.ndarray) -> None:
        """Transforms (N, C, H, W) `pictures` into `out`. The mean image is cropped and mirrored with each of them.

        Each picture has three `draws` from 0 to 1, which choose its top, its left and whether it is mirrored.
        """
        mean = self.mean
        if self.crop_size or self.mirror:
            size, spare = out.shape[2:], np.subtract(pictures.shape[2:], out.shape[2:])
            tops, lefts = (draws[:, :2].T * (spare[:, None] + 1)).astype(int)
            if not self.random_crop:
                tops[:], lefts[:] = spare // 2
            flips = draws[:, 2] < 0.5 * self.mirror
            corners = tops, np.where(flips, spare[1] - lefts, lefts)
            pictures = _windows(_mirrored(pictures, flips), np.arange(len(out)), *corners, size)
            if mean.ndim == 3:
                mean = _windows(self._means, flips.astype(int), *corners, size)
        out[...] = pictures
        if self._has_mean:
            out -= _planes(mean)
        if self._has_scale:
            out *= _planes(self.scale)

    @cached_property
    def _means(self) -> np.ndarray:
        """The image and its mirror image. Arithmetic on values that run backwards is several times slower."""
        return np.stack([self.mean, self.mean[..., ::-1]])

    @cached_property
    def _has_mean(self) -> bool:
        return bool(self.mean.any())

    @cached_property
    def _has_scale(self) -> bool:
        return bool((self.scale != 1).any())

    def _check_channels(self, channels: int) -> None:
        for name, values in (("mean", self.mean), ("scale", self.scale)):
            if len(values) not in (1, channels):
                raise DataError(f"the {name} is for {len(values)} channels, but the picture has {channels}.")


def _planes(values: np.ndarray) -> np.ndarray:
    return values.reshape((1,) * (4 - values.ndim) + values.shape if values.ndim > 1 else (1, -1, 1, 1))


def _windows(images: np.ndarray, numbers: np.ndarray, tops: np.ndarray, lefts: np.ndarray, size: Shape) -> np.ndarray:
    """A window of each of the images with these `numbers`. One alone is a view, and several are gathered by rows."""
    (height, width), (count, channels, rows, columns) = size, images.shape
    if len(numbers) == 1:
        return images[numbers[0], None, :, tops[0] : tops[0] + height, lefts[0] : lefts[0] + width]
    shape, row = (count, channels, rows - height + 1, columns - width + 1, height), f"V{width * images.itemsize}"
    images = np.ascontiguousarray(images)
    every = np.ndarray(shape, row, images, strides=(*images.strides, images.strides[2]))
    return every[numbers, :, tops, lefts][..., None].view(images.dtype)


def _mirrored(pictures: np.ndarray, flips: np.ndarray) -> np.ndarray:
    if not flips.any():
        return pictures
    if len(pictures) == 1:
        return _reversed(pictures)
    pictures = pictures.copy()
    pictures[flips] = _reversed(pictures[flips])
    return pictures


def _reversed(rows: np.ndarray) -> np.ndarray:
    """Bytes are turned round several at a time, as words that change their byte order."""
    if rows.strides[-1] != 1 or (word := math.gcd(rows.shape[-1], 8)) < 4:
        return rows[..., ::-1]
    return rows.view(f">u{word}")[..., ::-1].astype(f"<u{word}", order="C").view(np.uint8)


def centre_crop(image: np.ndarray, height: int, width: int, what: str) -> np.ndarray:
    """Offsets round down, as in Caffe."""
    top, left = (image.shape[1] - height) // 2, (image.shape[2] - width) // 2
    if min(top, left) < 0:
        raise DataError(
            f"the {what} is {image.shape[1]} by {image.shape[2]}, smaller than the {height} by {width} needed."
        )
    return image[:, top : top + height, left : left + width]
