"""Changes an image's brightness, contrast, saturation, hue and order of channels at random, as SSD's training does."""

import numpy as np

from jcaffe.extras import require
from jcaffe.formats.schema import DistortionParameter

_LEVELS = np.arange(256, dtype=np.float32)
_HUE_UNIT = 255 / 180  # Pillow's steps around the circle of hues, for each of OpenCV's


def distort(image: np.ndarray, param: DistortionParameter, random: np.random.Generator) -> np.ndarray:
    """Returns a distorted copy of a (height, width, channels) uint8 image in BGR, or the image itself."""

    def drawn(probability: float, low: float, high: float, neutral: float) -> float:
        return random.uniform(low, high) if random.random() < probability else neutral

    brightness = drawn(param.brightness_prob, -abs(param.brightness_delta), abs(param.brightness_delta), 0)
    contrast = drawn(param.contrast_prob, param.contrast_lower, param.contrast_upper, 1)
    saturation = drawn(param.saturation_prob, param.saturation_lower, param.saturation_upper, 1)
    hue = drawn(param.hue_prob, -abs(param.hue_delta), abs(param.hue_delta), 0)
    changes_colours = image.shape[2] == 3 and (saturation, hue) != (1, 0)
    before, after = (contrast, 1) if random.random() < 0.5 or not changes_colours else (1, contrast)

    if (brightness, before) != (0, 1):
        image = _bytes(_bytes(_LEVELS + brightness) * before)[image]
    if changes_colours:
        image = recolour(image, saturation, hue)
    if after != 1:
        image = _bytes(_LEVELS * after)[image]
    return image[..., random.permutation(image.shape[2])] if random.random() < param.random_order_prob else image


def recolour(image: np.ndarray, saturation: float, hue: float) -> np.ndarray:
    """Multiplies a BGR image's saturation, and adds to its hue, of which 180 make a circle.

    As in the fork, a hue that would fall below 0 stays there.
    """
    pillow = require("PIL.Image", "pictures")
    hues = np.rint(np.maximum(_LEVELS + hue * _HUE_UNIT, 0) % 255).astype(np.uint8)
    table = np.concatenate([hues, _bytes(_LEVELS * saturation), _bytes(_LEVELS)]).tolist()
    colours = pillow.merge("RGB", [pillow.fromarray(image[..., channel]) for channel in (2, 1, 0)])
    return np.asarray(colours.convert("HSV").point(table).convert("RGB"))[..., ::-1]


def _bytes(values: np.ndarray) -> np.ndarray:
    return np.rint(values).clip(0, 255).astype(np.uint8)
