"""Augments an image and its objects as SSD's data layer does: it distorts, expands, crops and resizes them.

An image is (height, width, channels) uint8. `box_sampling` describes objects and boxes.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from jcaffe.data.box_sampling import BOX, jittered_crop, projected, sample_crop
from jcaffe.data.distortion import distort
from jcaffe.data.interpolation import interpolate
from jcaffe.errors import DataError
from jcaffe.formats.schema import AnnotatedDataParameter, EmitConstraint, ResizeParameter, TransformationParameter
from jcaffe.layers.forks.annotated_data import AnnotatedData

_PADDINGS = {ResizeParameter.MIRRORED: "reflect", ResizeParameter.REPEAT_NEAREST: "edge"}


@dataclass(frozen=True, eq=False)
class Augmentation:
    """The steps before the mean, the scale and the mirror, which any data layer has."""

    param: TransformationParameter
    sampling: AnnotatedDataParameter
    fill: tuple[float, ...]  # around an expanded image: the mean

    @classmethod
    def of(cls, layer: AnnotatedData) -> Self:
        param, sampling = (
            TransformationParameter.FromString(layer.augmentation),
            AnnotatedDataParameter.FromString(layer.sampling),
        )
        return cls(param, sampling, layer.transformation.mean_values)

    @property
    def emit(self) -> EmitConstraint | None:
        """Gives the rule for which objects a crop keeps, if there is one."""
        return self.param.emit_constraint if self.param.HasField("emit_constraint") else None

    def draw_resize(self, random: np.random.Generator) -> ResizeParameter | None:
        """Picks one of the `resize_param` blocks by their `prob`, or returns None if there is none."""
        blocks = self.param.resize_param
        chances = np.array([block.prob for block in blocks])
        return blocks[random.choice(len(blocks), p=chances / chances.sum())] if blocks else None

    def __call__(
        self, image: np.ndarray, objects: np.ndarray, resize: ResizeParameter | None, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the augmented image and its objects. The crop is chosen first, so that no other pixel is made."""
        size, expansion = np.array(image.shape[1::-1]), self.param.expand_param
        start, extent = np.zeros(2, int), size  # of the part that is kept, as x and y in the image's pixels
        if expansion.max_expand_ratio > 1 and random.random() < expansion.prob:
            extent = (size * random.uniform(1, expansion.max_expand_ratio)).astype(int)
            start = -(random.random(2) * (extent - size)).astype(int)
            objects = projected(objects, np.concatenate([start / size, (start + extent) / size]), self.emit)
        crop = sample_crop(self.sampling.batch_sampler, objects, random)
        if jitter := self.sampling.yolo_data_jitter:
            pads = resize is not None and resize.resize_mode == resize.FIT_LARGE_SIZE_AND_PAD
            crop = jittered_crop(jitter, pads, random)
        if crop is not None:
            offset, kept = (crop[:2] * extent).astype(int), np.maximum(((crop[2:] - crop[:2]) * extent).astype(int), 1)
            objects = projected(objects, np.concatenate([offset / extent, (offset + kept) / extent]), self.emit)
            start, extent = start + offset, kept

        (x1, y1), (x2, y2) = start.clip(0, size), (start + extent).clip(0, size)
        if (image := image[y1:y2, x1:x2]).size and self.param.HasField("distort_param"):
            image = distort(image, self.param.distort_param, random)
        image = _pasted(image, (x1 - start[0], y1 - start[1]), tuple(extent), self.fill, "mean_value")
        return (image, objects) if resize is None else self._resized(image, objects, resize, random)

    def _resized(
        self, image: np.ndarray, objects: np.ndarray, param: ResizeParameter, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        method = param.Interp_mode.Name(random.choice(param.interp_mode[:] or [param.LINEAR]))
        width, height, aspect = param.width, param.height, np.float32(image.shape[1]) / np.float32(image.shape[0])
        if param.resize_mode != param.WARP:
            is_wider = aspect > np.float32(width) / np.float32(height)
            if is_wider == (param.resize_mode == param.FIT_LARGE_SIZE_AND_PAD):
                height = max(int(np.float32(width) / aspect), 1)
            else:
                width = max(int(aspect * np.float32(height)), 1)
        image = interpolate(image, height, width, method)
        if param.resize_mode != param.FIT_LARGE_SIZE_AND_PAD:
            return image, objects

        left, top = (param.width - width) // 2, (param.height - height) // 2
        if mode := _PADDINGS.get(param.pad_mode):
            margins = (top, param.height - height - top), (left, param.width - width - left), (0, 0)
            image = np.pad(image, margins, mode)  # type: ignore[call-overload]
        else:
            image = _pasted(image, (left, top), (param.width, param.height), tuple(param.pad_value), "pad_value")
        # As in the fork, the boxes follow the exact aspect ratio, and not the whole pixels.
        shares = np.minimum(np.tile([aspect * param.height / param.width, param.width / aspect / param.height], 2), 1)[
            None
        ]
        objects = objects.copy()
        objects[BOX] = (1 - shares) / 2 + np.maximum(objects[BOX], 0) * shares
        return image, objects


def _pasted(
    image: np.ndarray, place: tuple[int, int], size: tuple[int, ...], fill: tuple[float, ...], name: str
) -> np.ndarray:
    """Returns a canvas of `size`, in the colour `fill`, with the image at `place`. Both are x and y."""
    if image.shape[1::-1] == size:
        return image
    if len(fill) not in (0, 1, channels := image.shape[2]):
        raise DataError(f"there are {len(fill)} {name} entries, but the image has {channels} channels.")
    canvas = np.empty((channels, *size[::-1]), np.uint8)
    canvas[...] = np.rint(fill or [0]).clip(0, 255).astype(np.uint8)[:, None, None]
    if image.size:
        canvas[:, place[1] :, place[0] :][:, : image.shape[0], : image.shape[1]] = image.transpose(2, 0, 1)
    return canvas.transpose(1, 2, 0)
