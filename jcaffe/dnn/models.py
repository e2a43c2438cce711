"""Defines `cv2.dnn.Model` and its subclasses, which take a frame and return classes, boxes, a mask or points."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from jcaffe.dnn.blobs import blobFromImage
from jcaffe.dnn.net import Net
from jcaffe.dnn.reading import caffe_sources, opencv_dnn, readNet
from jcaffe.errors import DataError, DefinitionError, quoted

_IM_INFO_SCALE = 1.6  # OpenCV feeds this to Faster R-CNN, whatever the frame


def is_for_caffe(arguments: tuple[Any, ...], named: dict[str, Any]) -> bool:
    """Tells whether these arguments of a `Model` are one of our nets, or Caffe's files."""
    first = next(iter([*arguments, *named.values()]), None)
    if hasattr(first, "forward"):
        return isinstance(first, Net)
    return caffe_sources(arguments, named) is not None


class Model:
    """A net with the preprocessing of its frames.

    It takes a `Net`, or the paths that `readNet` does. The models of other frameworks go to OpenCV.
    """

    def __new__(cls, *arguments: Any, **named: Any) -> Any:
        if cls not in MODELS or is_for_caffe(arguments, named):
            return super().__new__(cls)
        return getattr(opencv_dnn("A model that is not Caffe's"), cls.__name__)(*arguments, **named)

    def __init__(self, model: Any = None, config: Any = "", *, network: Net | None = None) -> None:
        self._net: Net = network or (model if isinstance(model, Net) else readNet(model, config))
        self._outputs = self._net.getUnconnectedOutLayersNames()
        shape = next(iter(self._net._outline.inputs.values()), None) or ()
        self.setInputParams(size=shape[:1:-1] if len(shape) == 4 else ())

    def setInputParams(
        self, scale: float = 1.0, size: Sequence[int] = (), mean: Any = 0, swapRB: bool = False, crop: bool = False
    ) -> None:
        """Sets all five preprocessing options. As in OpenCV, one that is left out is reset to its default."""
        self.setInputScale(scale).setInputSize(size).setInputMean(mean).setInputSwapRB(swapRB).setInputCrop(crop)

    def setInputSize(self, size: Any = None, height: int | None = None, *, width: int | None = None) -> Self:
        """Sets the input's width and height, given as two numbers or as one pair."""
        self._size = tuple(size) if height is None else (size if width is None else width, height)
        return self

    def setInputMean(self, mean: Any) -> Self:
        """Sets the mean that is subtracted from each frame, as for `blobFromImage`."""
        self._mean = mean
        return self

    def setInputScale(self, scale: Any) -> Self:
        """Sets one scale factor, or one for each channel. As in OpenCV, channels beyond several factors get 0."""
        if not 1 <= np.size(scale) <= 4:
            raise DataError(f"scale must be one number, or one for each of at most four channels, not {scale}.")
        factors = np.pad(np.ravel(scale).astype(np.float32), (0, 4 - np.size(scale)))
        self._scale = factors if factors[1:].any() else np.full(4, factors[0])
        return self

    def setInputCrop(self, crop: bool) -> Self:
        """Sets whether frames keep their aspect ratio, and are cropped to the input size."""
        self._crop = crop
        return self

    def setInputSwapRB(self, swapRB: bool) -> Self:
        """Sets whether the first and the third channel are exchanged."""
        self._swap = swapRB
        return self

    def setOutputNames(self, outNames: Sequence[str]) -> Self:
        """Chooses the layers whose results `predict` returns."""
        self._outputs = tuple(outNames)
        return self

    def setPreferableBackend(self, backendId: int) -> Self:
        """Calls `Net.setPreferableBackend`, and returns the model."""
        self._net.setPreferableBackend(backendId)
        return self

    def setPreferableTarget(self, targetId: int) -> Self:
        """Calls `Net.setPreferableTarget`, and returns the model."""
        self._net.setPreferableTarget(targetId)
        return self

    def enableWinograd(self, useWinograd: bool) -> Self:
        """Calls `Net.enableWinograd`, and returns the model."""
        self._net.enableWinograd(useWinograd)
        return self

    def predict(self, frame: Any, outs: Any = None) -> tuple[np.ndarray, ...]:
        """Returns the net's outputs for one frame."""
        if min(self._size, default=0) < 1:
            raise DataError("The model has no input size. Call setInputSize, or give a size to setInputParams.")
        blob = blobFromImage(frame, 1.0, self._size, self._mean, self._swap, self._crop)
        self._net.setInput(blob * self._scale[: blob.shape[1], None, None])
        if self._has_im_info():
            self._net.setInput([[*self._size[::-1], _IM_INFO_SCALE]], "im_info")
        return self._net.forward(self._outputs)

    def _has_im_info(self) -> bool:
        return self._net.getLayer(0).outputNameToIndex("im_info") != -1

    def _only_output(self, frame: Any) -> np.ndarray:
        if len(self._outputs) != 1:
            raise DefinitionError(f"The net has the outputs {quoted(self._outputs)}. Choose one with setOutputNames.")
        return self.predict(frame)[0]


class ClassificationModel(Model):
    """A model that gives the best class of a frame."""

    _applies_softmax = False

    def setEnableSoftmaxPostProcessing(self, enable: bool) -> Self:
        """Sets whether `classify` applies a softmax to the scores."""
        self._applies_softmax = bool(enable)
        return self

    def getEnableSoftmaxPostProcessing(self) -> bool:
        return self._applies_softmax

    def classify(self, frame: Any) -> tuple[int, float]:
        """Returns the best class and its score."""
        scores = self._only_output(frame).ravel()
        best = 1 / np.exp(scores - scores.max()).sum() if self._applies_softmax else scores.max()
        return int(scores.argmax()), float(best)


class DetectionModel(Model):
    """A model that finds boxes in a frame. Its net must end in a DetectionOutput layer."""

    _across_classes = False

    def setNmsAcrossClasses(self, value: bool) -> Self:
        """Keeps a setting that OpenCV, like `nmsThreshold`, applies only to Darknet's models."""
        self._across_classes = bool(value)
        return self

    def getNmsAcrossClasses(self) -> bool:
        return self._across_classes

    def detect(self, frame: Any, confThreshold: float = 0.5, nmsThreshold: float = 0.0) -> tuple[Any, Any, Any]:
        """Returns the classes, the scores and the boxes (left, top, width, height) that reach `confThreshold`.

        `nmsThreshold` is ignored, because the net does its own non-maximum suppression.
        """
        last = self._net.getLayer(len(self._net.getLayerNames()))
        if not last.type.endswith("DetectionOutput"):
            raise DefinitionError(
                f'detect needs a net that ends in a DetectionOutput, not in "{last.name}" ({last.type}).'
            )
        rows = np.concatenate([output.reshape(-1, 7) for output in self.predict(frame)])
        if not len(rows := rows[rows[:, 2] >= np.float32(confThreshold)]):
            return (), (), ()
        size = np.array(self._size if self._has_im_info() else np.shape(frame)[1::-1])
        # A box of at most two pixels a side is taken to be in fractions of the frame.
        corners = rows[:, 3:].astype(int)
        are_fractions = (corners[:, 2:] - corners[:, :2] < 2).any(1, keepdims=True)
        corners = np.where(are_fractions, (rows[:, 3:] * np.tile(size, 2).astype(np.float32)).astype(int), corners)
        starts = corners[:, :2].clip(0, size - 1)
        lengths = (corners[:, 2:] - corners[:, :2] + 1).clip(1, size - starts)
        return rows[:, 1].astype(np.int32), rows[:, 2].copy(), np.hstack([starts, lengths]).astype(np.int32)


class SegmentationModel(Model):
    """A model that gives a class for each position in a frame."""

    def segment(self, frame: Any, mask: np.ndarray | None = None) -> np.ndarray:
        """Returns the best class at each cell of the first output, in `mask` if that has the right shape and type."""
        scores = self.predict(frame)[0]
        if scores.ndim != 4 or scores.shape[1] > 256:
            raise DefinitionError(
                f"segment needs scores of (1, at most 256 classes, height, width), not {scores.shape}."
            )
        classes = scores[0].argmax(0).astype(np.uint8)
        if mask is None or (mask.shape, mask.dtype) != (classes.shape, classes.dtype):
            return classes
        mask[...] = classes
        return mask


class KeypointsModel(Model):
    """A model that finds keypoints in a frame, from one heat map for each."""

    def estimate(self, frame: Any, thresh: float = 0.5) -> Any:
        """Returns the x and y of the peak of each map but the last, the background's. A weak peak gives -1, -1."""
        output = self._only_output(frame)
        if output.ndim == 3:  # the net gives the points themselves
            return output[0, :, :2]
        if output.ndim != 4:
            raise DefinitionError(f"estimate needs maps (1, points + 1, height, width), not {output.shape}.")
        maps, (height, width) = output[0, :-1].reshape(-1, output[0, 0].size), output.shape[2:]
        rows, columns = np.divmod(maps.argmax(1), width)
        steps = np.array(np.shape(frame)[1::-1], np.float32) / np.array([width, height], np.float32)
        points = np.column_stack([columns, rows]).astype(np.float32) * steps
        return np.where(maps.max(1, keepdims=True) > thresh, points, -1) if len(maps) else ()


MODELS = (Model, ClassificationModel, DetectionModel, KeypointsModel, SegmentationModel)
