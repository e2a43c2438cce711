"""Defines pycaffe's `Classifier`, a net that resizes, crops and classifies images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jcaffe.formats import schema
from jcaffe.formats.definition import Source
from jcaffe.formats.files import StrPath
from jcaffe.pycaffe import io
from jcaffe.pycaffe.net import Net


def transformer_of(
    net: Net, mean: Any, input_scale: float | None, raw_scale: float | None, channel_swap: Sequence[int] | None
) -> io.Transformer:
    """Returns a transformer for the net's first input, with the steps that are not None."""
    name = net.inputs[0]
    transformer = io.Transformer({name: net.blobs[name].shape})
    steps = {"mean": mean, "input_scale": input_scale, "raw_scale": raw_scale, "channel_swap": channel_swap}
    for step, value in {"transpose": (2, 0, 1), **steps}.items():
        if value is not None:
            getattr(transformer, f"set_{step}")(name, value)
    return transformer


class Classifier(Net):
    """A net that classifies images in the form that `io.load_image` returns.

    Images are resized to `image_dims`, and then cropped to the net's input size. `mean`, `input_scale`, `raw_scale` and
    `channel_swap` configure its `io.Transformer`.
    """

    def __init__(
        self,
        model_file: Source,
        pretrained_file: StrPath,
        image_dims: Sequence[int] | None = None,
        mean: Any = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
    ) -> None:
        super().__init__(model_file, schema.TEST, weights=pretrained_file)
        name = self.inputs[0]
        self.transformer = transformer_of(self, mean, input_scale, raw_scale, channel_swap)
        self.crop_dims = np.array(self.blobs[name].shape[2:])
        self.image_dims = self.crop_dims if image_dims is None else image_dims

    def predict(self, inputs: Sequence[np.ndarray], oversample: bool = True) -> np.ndarray:
        """Returns the net's first output for each (height, width, channels) image.

        With `oversample` that is the mean over ten crops. Without, it is the output for the centre crop.
        """
        name, resized = self.inputs[0], [io.resize_image(image, self.image_dims) for image in inputs]
        crops = io.oversample(resized, self.crop_dims)[slice(None) if oversample else slice(4, None, 10)]
        batch: dict[str, Any] = {name: np.stack([self.transformer.preprocess(name, crop) for crop in crops])}
        scores = self.forward_all(**batch)[self.outputs[0]]
        return scores.reshape(len(resized), 10, -1).mean(1) if oversample else scores
