"""From pixels to a net's input: crop, subtract the mean, scale, mirror."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from jcaffe.errors import DataError
from jcaffe.graph import Shape

Pictures = np.ndarray | Sequence[np.ndarray]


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
        return Transform(mean, self.scale)._whole(pixels)

    def shape(self, picture: Shape) -> Shape:
        """What `batch` makes of a picture of this shape, if it can take it."""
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

    def batch(self, pictures: Pictures, generator: Callable[[], np.random.Generator]) -> np.ndarray:
        """Pictures for which `shape` gives one answer. The mean image is cropped and mirrored with each of them."""
        if not (self.crop_size or self.mirror):
            return self._whole(np.asarray(pictures))
        _, height, width = shape = self.shape(pictures[0].shape)
        spare = np.array([picture.shape[1:] for picture in pictures]) - np.array([[height, width]])
        random = generator()
        corners = random.integers(spare + 1) if self.random_crop else spare // 2
        steps = random.choice([1, -1] if self.mirror else [1], len(pictures))
        batch, mean = np.empty((len(pictures), *shape), np.float32), _planes(self.mean)
        for out, picture, (top, left), step in zip(batch, pictures, corners.tolist(), steps.tolist(), strict=True):
            window = np.s_[:, top : top + height, left : left + width]
            out[...] = picture[window][..., ::step]
            out -= mean[window][..., ::step] if self.mean.ndim == 3 else mean
        return self._scaled(batch)

    def _whole(self, pixels: np.ndarray) -> np.ndarray:
        values = pixels.astype(np.float32, order="C")
        if self.mean.any():
            values -= _planes(self.mean)
        return self._scaled(values)

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        if (self.scale != 1).any():
            values *= _planes(self.scale)
        return values

    def _check_channels(self, channels: int) -> None:
        for name, values in (("mean", self.mean), ("scale", self.scale)):
            if len(values) not in (1, channels):
                raise DataError(f"the {name} is for {len(values)} channels, but the picture has {channels}.")


def _planes(values: np.ndarray) -> np.ndarray:
    return values if values.ndim == 3 else values[:, None, None]


def centre_crop(image: np.ndarray, height: int, width: int, what: str) -> np.ndarray:
    """Offsets round down, as in Caffe."""
    top, left = (image.shape[1] - height) // 2, (image.shape[2] - width) // 2
    if min(top, left) < 0:
        raise DataError(
            f"the {what} is {image.shape[1]} by {image.shape[2]}, smaller than the {height} by {width} needed."
        )
    return image[:, top : top + height, left : left + width]
