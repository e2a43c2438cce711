"""Defines the layers at which values enter a net."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import jax
from jax import Array

from jcaffe.errors import DefinitionError
from jcaffe.formats.schema import LayerParameter
from jcaffe.graph import Shape
from jcaffe.layers.base import MANY, Layer
from jcaffe.layers.call import Call
from jcaffe.layers.checks import one_or_each, positive
from jcaffe.layers.fillers import Filler
from jcaffe.layers.registry import layer


@dataclass(frozen=True)
class Source(Layer):
    """A layer with no bottoms, whose tops' shapes the user may set. Most never run: their tops are fed."""

    shapes: tuple[Shape | None, ...]  # None where the settings do not tell

    bottom_count = 0
    top_count: ClassVar[int | range] = range(1, MANY)
    is_fed: ClassVar[bool] = True
    has_node: ClassVar[bool] = True
    implicit_tops: ClassVar[tuple[str, ...]] = ()  # inputs that it supplies although no definition names them

    def abstract_tops(self) -> list[Any]:
        """Returns the shape and type of each top that is fed."""
        return [jax.ShapeDtypeStruct(shape or (), "float32") for shape in self.shapes]

    def sized(self, given: Sequence[Shape | None]) -> Self:
        """Returns this layer with the shapes that the user has `given` for its tops. None keeps a top's own shape."""
        shapes = (own if shape is None else shape for shape, own in zip(given, self.shapes, strict=True))
        return replace(self, shapes=tuple(shapes))


def is_fed(layer: Layer) -> bool:
    """Tells whether a layer's tops are fed from outside the net, and not computed."""
    return isinstance(layer, Source) and layer.is_fed


@layer("Input")
class Input(Source):
    """Declares the net's inputs and their shapes. The program that calls the net feeds their values."""

    has_node = False

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        shapes: list[Shape | None] = [tuple(shape.dim) for shape in spec.input_param.shape]
        return cls(one_or_each(shapes or [None], len(spec.top), "shape", "tops"))


@layer("MemoryData")
class MemoryData(Source):
    """Declares data and labels that the calling program feeds.
    As in Caffe, `transform_param` does not apply to them.
    """

    top_count = 2

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        names = ("batch_size", "channels", "height", "width")
        shape = tuple(positive(getattr(spec.memory_data_param, name), name) for name in names)
        return cls((shape, shape[:1]))

    def sized(self, given: Sequence[Shape | None]) -> Self:
        data, label = given
        return super().sized([data, label or (data and data[:1])])


@layer("DummyData")
@dataclass(frozen=True)
class DummyData(Source):
    """Fills its tops with constants or random numbers, as its fillers say, anew at each call."""

    shapes: tuple[Shape, ...]
    fillers: tuple[Filler, ...]

    is_fed = False

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param, count = spec.dummy_data_param, len(spec.top)
        legacy = {name: getattr(param, name) for name in ("num", "channels", "height", "width")}
        if not any(legacy.values()):
            shapes = one_or_each([tuple(shape.dim) for shape in param.shape], count, "shape", "tops")
        elif param.shape:
            raise DefinitionError("it has both shape and the older num, channels, height and width. Give one.")
        else:
            shapes = tuple(
                zip(*(one_or_each(sizes, count, name, "tops") for name, sizes in legacy.items()), strict=True)
            )
        fillers = [Filler.parse(filler) for filler in param.data_filler] or [Filler()]
        return cls(shapes, one_or_each(fillers, count, "data_filler", "tops"))

    def forward(self, call: Call) -> list[Array]:
        return [
            filler(shape, jax.random.fold_in(call.key, index) if filler.is_random else None)
            for index, (shape, filler) in enumerate(zip(self.shapes, self.fillers, strict=True))
        ]
