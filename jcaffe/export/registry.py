"""The rule that writes each class of layer in ONNX."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from jcaffe.export.tensor import Tensor
from jcaffe.layers import Layer

Blobs = Mapping[str, np.ndarray]
Rule = Callable[..., Tensor | Sequence[Tensor]]
R = TypeVar("R", bound=Rule)

rules: dict[type[Layer], Rule] = {}


def rule(*classes: type[Layer]) -> Callable[[R], R]:
    """Registers `function(layer, blobs, *bottoms) -> tops`. A subclass may compute otherwise, so it needs its own."""

    def register(function: R) -> R:
        rules.update(dict.fromkeys(classes, function))
        return function

    return register
