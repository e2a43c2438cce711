"""From pixels to a net's input: crop, subtract the mean, scale."""

from dataclasses import dataclass

import numpy as np

from jcaffe.errors import DataError


@dataclass(frozen=True, eq=False)
class Transform:
    """`(pixel - mean) * scale` on a (channels, height, width) array."""

    mean: np.ndarray  # an image, or one value for all channels, or one for each
    scale: np.ndarray  # one value for all channels, or one for each

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        channels, height, width = pixels.shape
        for name, values in (("mean", self.mean), ("scale", self.scale)):
            if len(values) not in (1, channels):
                raise DataError(f"the {name} is for {len(values)} channels, but the picture has {channels}.")
        mean = centre_crop(self.mean, height, width, "mean image") if self.mean.ndim == 3 else self.mean[:, None, None]
        return (pixels.astype(np.float32) - mean) * self.scale[:, None, None]


def centre_crop(image: np.ndarray, height: int, width: int, what: str) -> np.ndarray:
    """Offsets round down, as in Caffe."""
    top, left = (image.shape[1] - height) // 2, (image.shape[2] - width) // 2
    if min(top, left) < 0:
        raise DataError(
            f"the {what} is {image.shape[1]} by {image.shape[2]}, smaller than the {height} by {width} needed."
        )
    return image[:, top : top + height, left : left + width]
