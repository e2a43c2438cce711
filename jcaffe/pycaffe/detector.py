"""Defines pycaffe's `Detector`, which classifies windows of images as R-CNN does."""

from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import numpy as np

from jcaffe.errors import DataError, DefinitionError
from jcaffe.formats import schema
from jcaffe.formats.definition import Source
from jcaffe.formats.files import StrPath
from jcaffe.pycaffe import io
from jcaffe.pycaffe.classifier import transformer_of
from jcaffe.pycaffe.net import Net


class Detector(Net):
    """A net that classifies windows of images.

    A window is (top, left, bottom, right). `context_pad` is a margin around it, in pixels of the net's input. The other
    preprocessing arguments configure its `io.Transformer`.
    """

    def __init__(
        self,
        model_file: Source,
        pretrained_file: StrPath,
        mean: Any = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
        context_pad: int | None = None,
    ) -> None:
        super().__init__(model_file, schema.TEST, weights=pretrained_file)
        self.transformer = transformer_of(self, mean, input_scale, raw_scale, channel_swap)
        self.configure_crop(context_pad)

    def configure_crop(self, context_pad: int | None) -> None:
        """Sets the margin, and `crop_mean`, which fills what lies beyond the image and becomes zero in the input."""
        name = self.inputs[0]
        _, channels, height, width = self.blobs[name].shape
        self.context_pad, self.crop_dims = context_pad, np.array([height, width, channels])
        self.crop_mean = self.transformer.deprocess(name, np.zeros((channels, height, width)))

    def crop(self, im: np.ndarray, window: Any) -> np.ndarray:
        """Cuts the window out of an image. With a margin, the result has the size of the net's input."""
        if not self.context_pad:
            top, left, bottom, right = map(int, window)
            return im[top:bottom, left:right]
        size, first = int(self.crop_dims[1]), np.asarray(window[:2], float)
        half = (np.asarray(window[2:]) - first + 1) / 2
        reach = half * (size / (size - 2 * self.context_pad))
        start, stop = np.round(first + half - reach), np.round(first + half + reach)
        zoom = size / (stop - start + 1)
        offset = np.round(np.maximum(-start, 0) * zoom).astype(int)
        start, stop = (corner.clip(0, im.shape[:2]).astype(int) for corner in (start, stop))
        if (stop <= start).any():
            raise DataError(f"The window {np.asarray(window).tolist()} lies outside the image of shape {im.shape}.")
        extent = np.minimum(np.round((stop - start + 1) * zoom).astype(int), size - offset)
        result = self.crop_mean.copy()
        result[tuple(map(slice, offset, offset + extent))] = io.resize_image(im[tuple(map(slice, start, stop))], extent)
        return result

    def detect_windows(self, images_windows: Iterable[tuple[StrPath, Iterable[Any]]]) -> list[dict[str, Any]]:
        """Classifies windows, given as pairs of an image file and its windows.

        Returns a dict for each window, with its `filename`, `window` and `prediction`.
        """
        name, found, samples = self.inputs[0], [], []
        for filename, windows in images_windows:
            image = io.load_image(filename)
            for window in windows:
                found.append({"window": window, "filename": filename})
                samples.append(self.transformer.preprocess(name, self.crop(image, window)))
        batch: dict[str, Any] = {name: np.array(samples)}
        predictions = self.forward_all(**batch)[self.outputs[0]]
        return [each | {"prediction": row} for each, row in zip(found, predictions, strict=True)]

    def detect_selective_search(self, image_fnames: Iterable[StrPath]) -> NoReturn:
        """Raises `DefinitionError`, because Caffe's version calls MATLAB."""
        raise DefinitionError(
            "Not supported: Detector.detect_selective_search, which calls MATLAB. Find the windows first, and pass "
            "them to detect_windows."
        )
