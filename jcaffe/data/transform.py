"""From pixels to a net's input: crop, subtract the mean, scale, mirror."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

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
        """One picture that is already cropped."""
        self.shape(pixels.shape)
        mean = self.fitted(pixels.shape).mean
        return ((pixels[None].astype(np.float32, order="C") - _planes(mean)) * _planes(self.scale))[0]

    def fitted(self, picture: Shape) -> Self:
        """For pictures of this shape, which take the centre of a larger mean image."""
        if self.mean.ndim < 3 or self.mean.shape[1:] == picture[1:]:
            return self
        return replace(self, mean=centre_crop(self.mean, picture[1], picture[2], "mean image"))

    def shape(self, picture: Shape) -> Shape:
        """What `fill` makes of a picture of this shape, if it can take it."""
        channels, height, width = picture
        for name, values in (("mean", self.mean), ("scale", self.scale)):
            if len(values) != channels and values.shape != (1,):
                raise DataError(f"the {name} is for {len(values)} channels, but the picture has {channels}.")
        if self.mean.ndim == 3 and (self.mean.shape[1] < height or self.mean.shape[2] < width):
            raise DataError(
                f"the picture has the shape {picture}, but the mean image has only {self.mean.shape}. Compute the "
                "mean of pictures of this size, or use mean_value."
            )
        if min(height, width) < self.crop_size:
            raise DataError(f"the picture is {height} by {width}, smaller than the crop_size of {self.crop_size}.")
        return (channels, self.crop_size, self.crop_size) if self.crop_size else picture

    @property
    def is_random(self) -> bool:
        return self.mirror or (self.random_crop and self.crop_size > 0)

    def place(self, picture: Shape, draws: np.ndarray) -> np.ndarray:
        """From rows of three `draws` between 0 and 1, rows of a crop's top, its left, and 1 if it is mirrored.

        The left of a mirrored crop is that in the picture's mirror image.
        """
        spare = np.subtract(picture[1:], self.shape(picture)[1:])
        places = (draws * [[*(spare + 1), 1 + self.mirror]]).astype(int)
        if not self.random_crop:
            places[:, :2] = spare // 2
        places[:, 1] = np.where(places[:, 2], spare[1] - places[:, 1], places[:, 1])
        return places

    def fill(self, out: np.ndarray, pictures: np.ndarray, places: np.ndarray) -> None:
        """Transforms (N, C, H, W) `pictures` into `out`. The `fitted` mean is cropped and mirrored with each."""
        mean, (count, _, height, width) = self._mean, out.shape
        if self.crop_size or self.mirror:
            if count == 1:
                ((top, left, flip),) = places.tolist()
                window = np.s_[..., top : top + height, left : left + width]
                pictures = (_mirrored(pictures) if flip else pictures)[window]
                mean = self._means[flip, None][window] if self.mean.ndim == 3 else mean
            else:
                both = np.concatenate([pictures, _mirrored(pictures)]) if self.mirror else pictures
                pictures = _windows(both, np.arange(count) + count * places[:, 2], places, height, width)
                mean = _windows(self._means, places[:, 2], places, height, width) if self.mean.ndim == 3 else mean
        np.subtract(pictures, mean, out=out)
        if self._scale is not None:
            out *= self._scale

    @cached_property
    def _mean(self) -> np.ndarray:
        return _planes(self.mean)

    @cached_property
    def _means(self) -> np.ndarray:
        """The image and its mirror image. Arithmetic on values that run backwards is several times slower."""
        return np.stack([self.mean, self.mean[..., ::-1]])

    @cached_property
    def _scale(self) -> np.ndarray | None:
        return _planes(self.scale) if (self.scale != 1).any() else None


def _planes(values: np.ndarray) -> np.ndarray:
    return values[None] if values.ndim == 3 else values[None, :, None, None]


def _windows(images: np.ndarray, numbers: np.ndarray, places: np.ndarray, height: int, width: int) -> np.ndarray:
    """A window of each of the images with these `numbers`. Each of its rows is gathered as one item."""
    images, (count, channels, rows, columns) = np.ascontiguousarray(images), images.shape
    shape, row = (count, channels, rows - height + 1, columns - width + 1, height), f"V{width * images.itemsize}"
    every = np.ndarray(shape, row, images, strides=(*images.strides, images.strides[2]))
    return every[numbers, :, places[:, 0], places[:, 1]][..., None].view(images.dtype)


def _mirrored(rows: np.ndarray) -> np.ndarray:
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
