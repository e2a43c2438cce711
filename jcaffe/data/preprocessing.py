"""Prepares an image file for a net's input in inference: it resizes, crops the centre, subtracts a mean and scales."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from jcaffe.data import images
from jcaffe.data.feeds import open_feed
from jcaffe.data.image_feeds import mean_of
from jcaffe.data.transform import Transform, centre_crop
from jcaffe.errors import DataError
from jcaffe.formats.files import StrPath
from jcaffe.graph import Edge
from jcaffe.layers.data import Data, ImageData, ImageSource, Transformation

_RECORDS_COMPARED = 16  # to learn how a database's images were resized


class Frame(NamedTuple):
    """The part of an image that the net was fed. Each field is (x, y) in pixels.

    `fed` is the size of the net's input. `origin` and `extent` are the corner and size of that part in the image.
    """

    fed: np.ndarray
    origin: np.ndarray
    extent: np.ndarray

    def to_image(self, fractions: np.ndarray) -> tuple[float, ...]:
        """Converts a box (x1, y1, x2, y2) from fractions of the net's input to pixels of the image."""
        return tuple((self.origin + fractions.reshape(2, 2) * self.extent).ravel().tolist())


@dataclass(frozen=True)
class Preprocessing:
    """The steps from a decoded image to one sample of a net's input."""

    transform: Transform
    size: Sequence[int] | None  # the height and width that the net is fed; None for no crop
    first_size: Sequence[int] | int | None  # before the crop: a height and a width, or the shorter side
    is_rgb: bool

    @classmethod
    def of(
        cls,
        edge: Edge,
        *,
        size: Sequence[int] | str | None = None,
        resize: Sequence[int] | int | None = None,
        shorter_side: int | None = None,
        mean: Sequence[float] | float | StrPath | None = None,
        scale: Sequence[float] | float | None = None,
        channels: str = "bgr",
    ) -> Self:
        """Returns the steps for the input `edge`. If it is a data layer's top, that layer gives what is left out.

        `size` may be "native", and `mean` the path of a mean image. Raises `DataError` for options that make no sense.
        """
        if channels not in ("bgr", "rgb"):
            raise DataError(f'channels must be "bgr" or "rgb", not {channels!r}.')
        if resize is not None and shorter_side is not None:
            raise DataError("resize and shorter_side both say how to resize an image. Give one of the two.")
        layer = edge.producer and edge.producer.node.layer
        own = layer.transformation if isinstance(layer, ImageSource) else Transformation()
        if isinstance(mean, str | os.PathLike):
            own = replace(own, mean_file=os.fspath(mean))
        elif mean is not None:
            own = replace(own, mean_values=tuple(np.ravel(mean)), mean_file="")
        transform = Transform(mean_of(own), np.ravel(own.scale if scale is None else scale).astype(np.float32))
        first_size: Sequence[int] | int | None = None
        if resize is not None:
            first_size = _sizes("resize", resize, 2)
        elif shorter_side is not None:
            first_size = _sizes("shorter_side", shorter_side, 1)[0]
        elif own.crop_size and not size:
            first_size = _size_before_crop(layer) or transform.mean.shape[1:] or None
        return cls(transform, None if isinstance(size, str) else size or edge.shape[2:], first_size, channels == "rgb")

    def __call__(self, image: np.ndarray) -> tuple[np.ndarray, Frame]:
        """Turns a (height, width, channels) image into float32 (channels, height, width), and says what that shows."""
        first = self.first_size or self.size or image.shape[:2]
        if isinstance(first, int):  # the longer side rounds down, as in torchvision
            first = [side * first // min(image.shape[:2]) for side in image.shape[:2]]
        size = self.size or first
        pixels = centre_crop(
            images.resize(image, first[0], first[1]).transpose(2, 0, 1), size[0], size[1], "resized image"
        )
        whole, resized, fed = (np.array(each[1::-1]) for each in (image.shape, first, size))
        frame = Frame(fed, (resized - fed) // 2 * whole / resized, fed * whole / resized)
        return self.transform(pixels[::-1] if self.is_rgb else pixels), frame


def _sizes(name: str, value: Sequence[int] | int, count: int) -> list[int]:
    sizes = np.ravel(value)
    if sizes.dtype.kind not in "iu" or len(sizes) not in (1, count) or sizes.min() < 1:
        raise DataError(f"{name} must be a whole number above 0{', or two' * (count - 1)}, not {value!r}.")
    return np.resize(sizes, count).tolist()


def _size_before_crop(layer: object) -> Sequence[int] | int | None:
    """Returns the size, or else the shorter side, that all of a data layer's images have, if that can be found."""
    if isinstance(layer, ImageData):
        return layer.size
    if type(layer) is not Data:
        return None
    try:
        feed = open_feed(replace(layer, transformation=Transformation()), ["data"], 1, 0, None)
        sizes = {feed.read(position)[0].shape[2:] for position in range(_RECORDS_COMPARED)}
    except DataError:
        return None
    shorter = set(map(min, sizes))
    return sizes.pop() if len(sizes) == 1 else shorter.pop() if len(shorter) == 1 else None
