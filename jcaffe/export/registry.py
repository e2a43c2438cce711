"""Holds the rule that writes each class of layer in ONNX."""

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
    """Returns a decorator that registers `function(layer, blobs, *bottoms) -> tops` as the rule of these classes.

    Rules are not inherited, because a subclass may compute something else.
    """

    def register(function: R) -> R:
        rules.update(dict.fromkeys(classes, function))
        return function

    return register
