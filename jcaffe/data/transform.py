"""Turns pixels into a net's input: crops, subtracts the mean, scales and mirrors."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from jcaffe.errors import DataError
from jcaffe.graph import Shape
from jcaffe.kernels.cpu import pixels as kernels
from jcaffe.kernels.cpu import processor

_SMALL_IMAGE = 2**14  # values


@dataclass(frozen=True, eq=False)
class Transform:
    """`(pixel - mean) * scale` on (channels, height, width) arrays."""

    mean: np.ndarray  # an image, or one value for all channels, or one for each
    scale: np.ndarray  # one value for all channels, or one for each
    crop_size: int = 0
    random_crop: bool = False  # if not, the centre
    mirror: bool = False  # half of the time

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """Returns `(pixels - mean) * scale` as float32, for one (C, H, W) image that is already cropped."""
        self.shape(pixels.shape)
        mean = self.for_shape(pixels.shape).mean
        return ((pixels[None].astype(np.float32, order="C") - _planes(mean)) * _planes(self.scale))[0]

    def for_shape(self, image_shape: Shape) -> Self:
        """Returns this transform for images of one shape: a larger mean image is cropped to its centre."""
        if self.mean.ndim < 3 or self.mean.shape[1:] == image_shape[1:]:
            return self
        return replace(self, mean=centre_crop(self.mean, image_shape[1], image_shape[2], "mean image"))

    def shape(self, image_shape: Shape) -> Shape:
        """Returns an image's shape after the transform. Raises `DataError` if the mean, scale or crop does not fit."""
        channels, height, width = image_shape
        for name, values in (("mean", self.mean), ("scale", self.scale)):
            if len(values) != channels and values.shape != (1,):
                raise DataError(f"the {name} is for {len(values)} channels, but the image has {channels}.")
        if self.mean.ndim == 3 and (self.mean.shape[1] < height or self.mean.shape[2] < width):
            raise DataError(
                f"the image has the shape {image_shape}, but the mean image has only {self.mean.shape}. Compute the "
                "mean of images of this size, or use mean_value."
            )
        if min(height, width) < self.crop_size:
            raise DataError(f"the image is {height} by {width}, smaller than the crop_size of {self.crop_size}.")
        return (channels, self.crop_size, self.crop_size) if self.crop_size else image_shape

    @property
    def is_random(self) -> bool:
        return self.mirror or (self.random_crop and self.crop_size > 0)

    def crop_offsets(self, image_shape: Shape, draws: np.ndarray) -> np.ndarray:
        """Turns (N, 3) uniform `draws` in [0, 1) into (N, 3) integers: each crop's top, its left, and 1 to mirror."""
        offsets = np.empty((len(draws), 3), np.int64)
        for axis, (whole, kept) in enumerate(zip(image_shape[1:], self.shape(image_shape)[1:], strict=True)):
            offsets[:, axis] = draws[:, axis] * (whole - kept + 1) if self.random_crop else (whole - kept) // 2
        offsets[:, 2] = draws[:, 2] * (1 + self.mirror)
        return offsets

    def mean_offsets(self, image_shape: Shape, offsets: np.ndarray) -> np.ndarray:
        """Turns the `offsets` of crops in an image into those in the mean image, which may be larger."""
        if self.mean.ndim < 3 or self.mean.shape[1:] == image_shape[1:]:
            return offsets
        return offsets + np.array([[*np.subtract(self.mean.shape[1:], image_shape[1:]) // 2, 0]])

    def fill(self, out: np.ndarray, images: np.ndarray, rows: np.ndarray, offsets: np.ndarray) -> None:
        """Transforms `images[rows]`, which is (N, C, H, W), into `out`, with the `offsets` that `crop_offsets` gives.

        Call it on the result of `for_shape`. A mean image is cropped and mirrored with each image. If `out` is uint8,
        the images are only cropped and mirrored.
        """
        if images.dtype != np.uint8 or not (host := processor.host()):
            self._fill_by_numpy(out, images[rows] if len(images) > 1 or len(rows) > 1 else images, offsets)
            return
        mean = self.mean
        if not (self.crop_size or self.mirror) and images[0].size <= _SMALL_IMAGE and images[0].flags.c_contiguous:
            # Short rows are slow. A plane serves as one row, and so does an image whose channels are treated alike.
            planes = 1 if len(self.scale) == 1 and (len(mean) == 1 or mean.ndim == 3) else out.shape[1]
            out, images = out.reshape(len(out), planes, 1, -1), images.reshape(len(images), planes, 1, -1)
            mean = mean.reshape(planes, 1, -1) if mean.ndim == 3 else mean
        kernels.crop(host, out, images, rows, offsets, mean, self.scale)

    def _fill_by_numpy(self, out: np.ndarray, images: np.ndarray, offsets: np.ndarray) -> None:
        mean, (count, _, height, width) = self._mean, out.shape
        if self.crop_size or self.mirror:
            offsets = offsets.copy()  # in which the left of a mirrored crop is measured in the mirrored image
            offsets[:, 1] = np.where(offsets[:, 2], images.shape[3] - width - offsets[:, 1], offsets[:, 1])
            if count == 1:
                ((top, left, flip),) = offsets.tolist()
                window = np.s_[..., top : top + height, left : left + width]
                images = (_mirrored(images) if flip else images)[window]
                mean = self._means[flip, None][window] if self.mean.ndim == 3 else mean
            else:
                both = np.concatenate([images, _mirrored(images)]) if self.mirror else images
                images = _windows(both, np.arange(count) + count * offsets[:, 2], offsets, height, width)
                mean = _windows(self._means, offsets[:, 2], offsets, height, width) if self.mean.ndim == 3 else mean
        if out.dtype == np.uint8:
            out[...] = images
            return
        np.subtract(images, mean, out=out)
        if self._scale is not None:
            out *= self._scale

    @cached_property
    def _mean(self) -> np.ndarray:
        return _planes(self.mean)

    @cached_property
    def _means(self) -> np.ndarray:
        """Returns the mean image and a mirrored copy. Arithmetic on a reversed view is several times slower."""
        return np.stack([self.mean, self.mean[..., ::-1]])

    @cached_property
    def _scale(self) -> np.ndarray | None:
        return _planes(self.scale) if (self.scale != 1).any() else None


@dataclass(frozen=True, eq=False)
class Pixels:
    """A batch of cropped and mirrored bytes, which a device has yet to convert, and to normalize by `transform`."""

    values: np.ndarray  # uint8
    transform: Transform
    offsets: np.ndarray  # (N, 3): each crop's top and left in the mean image, and 1 if it is mirrored

    @property
    def shape(self) -> Shape:
        return self.values.shape

    def __getitem__(self, rows: slice) -> "Pixels":
        return Pixels(self.values[rows], self.transform, self.offsets[rows])


def _planes(values: np.ndarray) -> np.ndarray:
    return values[None] if values.ndim == 3 else values[None, :, None, None]


def _windows(images: np.ndarray, numbers: np.ndarray, offsets: np.ndarray, height: int, width: int) -> np.ndarray:
    """Crops a window from each of `images[numbers]`. For speed, each row of a window is gathered as one item."""
    images, (count, channels, rows, columns) = np.ascontiguousarray(images), images.shape
    shape, row = (count, channels, rows - height + 1, columns - width + 1, height), f"V{width * images.itemsize}"
    every = np.ndarray(shape, row, images, strides=(*images.strides, images.strides[2]))
    return every[numbers, :, offsets[:, 0], offsets[:, 1]][..., None].view(images.dtype)


def _mirrored(rows: np.ndarray) -> np.ndarray:
    """Reverses the last axis. For speed, bytes are reversed several at a time, by swapping the byte order of words."""
    if rows.strides[-1] != 1 or (word := math.gcd(rows.shape[-1], 8)) < 4:
        return rows[..., ::-1]
    return rows.view(f">u{word}")[..., ::-1].astype(f"<u{word}", order="C").view(np.uint8)


def centre_crop(image: np.ndarray, height: int, width: int, what: str) -> np.ndarray:
    """Returns the centre of a (channels, height, width) image. Offsets round down, as in Caffe.

    Raises `DataError`, calling the image `what`, if it is too small.
    """
    top, left = (image.shape[1] - height) // 2, (image.shape[2] - width) // 2
    if min(top, left) < 0:
        raise DataError(
            f"the {what} is {image.shape[1]} by {image.shape[2]}, smaller than the {height} by {width} needed."
        )
    return image[:, top : top + height, left : left + width]
