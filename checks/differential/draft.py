"""A random net as it is being written, and the rules of wiring that keep Caffe itself right."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np

from jcaffe.formats.schema import LayerParameter, NetParameter

Shape = tuple[int, ...]
Draw = Callable[[np.random.Generator, Shape], np.ndarray]

# Caffe's gradient is wrong after a layer in place has overwritten memory that another layer shares, or that a backward
# pass still reads. So only the tops of these types are overwritten, and only by the types that allow for it.
_FORGETS_TOP = {"BatchNorm", "Bias", "Convolution", "Crop", "Deconvolution", "Embed", "InnerProduct", "Input"}
_FORGETS_TOP |= {"Concat", "Eltwise", "Pooling", "PReLU", "Scale", "Slice", "Tile"}
_WORKS_IN_PLACE = {"BatchNorm", "Bias", "Dropout", "ELU", "Exp", "PReLU", "ReLU", "Scale", "Sigmoid", "TanH"}

# Others write to a bottom's diff whatever propagate_down says, and Caffe's Split layers then pass that on.
_HEEDS_PROPAGATE_DOWN = {"Concat", "Convolution", "Deconvolution", "Eltwise", "InnerProduct", "Pooling", "ReLU"}

_MOST_AT_A_KINK = 30_000  # of more values, one is nearly always within rounding of a ReLU's 0 or of a tie


@dataclass(eq=False)
class Blob:
    name: str
    shape: Shape
    overwritable: bool = False
    read: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def has_old_axes(self) -> bool:
        """Some layers ask for a blob's num or channels, which aborts if it has more than four axes."""
        return len(self.shape) <= 4

    @property
    def is_small(self) -> bool:
        """Whether it may go through a function that is not differentiable everywhere."""
        return self.size <= _MOST_AT_A_KINK


class PendingDatabase:
    def __init__(self, random: Random) -> None:
        self.random = random
        # Only force_backward gives the inputs' gradients. It overrides propagate_down, and aborts at a blob of indices.
        self.net = NetParameter(force_backward=self.chance(0.6))
        self.blobs: list[Blob] = []  # those that any layer may read
        self.inputs: dict[str, tuple[Shape, Draw]] = {}
        self.differentiable: list[str] = []  # of the inputs
        self.weighted: list[tuple[LayerParameter, Shape, Shape]] = []  # with the shapes of the bottom and the top

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def pick(self, *choices: Any) -> Any:
        return self.random.choice(choices)

    def between(self, low: int, high: int) -> int:
        return self.random.randint(low, high)

    def some(self, **fields: Any) -> dict[str, Any]:
        """Each field, or else its default."""
        return {name: value for name, value in fields.items() if self.chance(0.5)}

    def axis(self, axis: int, x: Blob) -> int:
        """The same axis, perhaps counted from the end."""
        return axis - len(x.shape) * self.chance(0.25)

    def given(self, shape: Shape, draw: Draw) -> Blob:
        """An input that has no gradient, such as labels."""
        (x,) = self.aside("Input", [], [shape], input_param={"shape": [{"dim": shape}]})
        self.inputs[x.name] = shape, draw
        return x

    def indices(self, shape: Shape, count: int) -> Blob:
        return self.given(shape, lambda random, shape: random.integers(count, size=shape))

    def input(self, shape: Shape) -> Blob:
        x = self.given(shape, np.random.Generator.standard_normal)
        self.differentiable.append(x.name)
        self.blobs.append(x)
        return x

    def partner(self, shape: Shape) -> Blob:
        """A blob of this shape: an earlier one, which makes a branch, or else a new one."""
        if (earlier := [x for x in self.blobs if x.shape == shape]) and self.chance(0.7):
            return self.pick(*earlier)
        if shape and self.chance(0.15):
            return self.layer("Parameter", [], shape, parameter_param={"shape": {"dim": shape}})
        if shape and self.chance(0.1):
            filled = {"shape": [{"dim": shape}], "data_filler": [{"value": 0.75}]}
            return self.layer("DummyData", [], shape, dummy_data_param=filled)
        return self.input(shape)

    def layer(self, kind: str, bottoms: Sequence[Blob], shape: Shape | None = None, **fields: Any) -> Blob:
        """Adds a layer with one top, of the first bottom's shape unless given. It may be in place, or be a loss too."""
        (top,) = self.layers(kind, bottoms, [bottoms[0].shape if shape is None else shape], **fields)
        spec = self.net.layer[-1]
        if top.overwritable and spec.top[:1] != spec.bottom[:1] and self.chance(0.04):
            spec.loss_weight.append(self.pick(0.01, -0.02))
            top.overwritable = False
        return top

    def layers(self, kind: str, bottoms: Sequence[Blob], shapes: Sequence[Shape], **fields: Any) -> list[Blob]:
        """Adds a layer whose tops any later one may read."""
        x = bottoms[0] if bottoms else None
        is_free = x in self.blobs and x.overwritable and not x.read and x not in bottoms[1:]
        tops, spec = self.aside(kind, bottoms, shapes, **fields), self.net.layer[-1]
        if is_free and kind in _WORKS_IN_PLACE and self.chance(0.7):
            spec.top[0] = tops[0].name = x.name
            self.blobs.remove(x)
        elif kind in _HEEDS_PROPAGATE_DOWN and self.chance(0.03 if self.net.force_backward else 0.12):
            spec.propagate_down.extend(self.chance(0.4) for _ in bottoms)
        self.blobs += tops
        return tops

    def aside(self, kind: str, bottoms: Sequence[Blob], shapes: Sequence[Shape], **fields: Any) -> list[Blob]:
        """Adds a layer whose tops are not on offer to later ones."""
        name = f"{kind.lower()}{len(self.net.layer)}"
        names = [f"{name}_{index}" if index else name for index in range(len(shapes))]
        self.net.layer.add(name=name, type=kind, bottom=[x.name for x in bottoms], top=names, **fields)
        for x in bottoms:
            x.read = True
        return [Blob(name, tuple(shape), kind in _FORGETS_TOP) for name, shape in zip(names, shapes, strict=True)]

    def learning(self, count: int) -> list[dict[str, float]]:
        """The `param` entries of a layer with this many blobs, of which some are frozen."""
        return [{"lr_mult": self.pick(0, 0, 2)} for _ in range(self.between(0, count))] if self.chance(0.25) else []


Move = Callable[[PendingDatabase, Blob], Blob | None]
"""Adds layers that read a blob and gives their top, or does nothing and gives None if they cannot take that blob."""


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])
