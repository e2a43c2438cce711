"""Defines `Layer`, the base class of all layers, and the types that its methods return.

A layer is a frozen dataclass of its settings. Only `forward` is required of it: everything else has a default that is
right, if not the fastest. It raises `DefinitionError` for settings and shapes that it cannot take, and the compiler
adds the file, the line and the layer's name.
"""

import enum
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

from jax import Array

from jcaffe.errors import DefinitionError
from jcaffe.formats.schema import LayerParameter
from jcaffe.graph import Role, Shape
from jcaffe.kernels.window import Window
from jcaffe.layers.call import Call
from jcaffe.layers.fillers import Filler
from jcaffe.padded import Padded
from jcaffe.plugins import StructuredBlob

MANY = sys.maxsize
"""No upper limit, as in `bottom_count = range(1, MANY)`."""

Tops = Array | Padded | StructuredBlob | Sequence[Array | Padded]
Axes = tuple[int | None, ...]


@dataclass(frozen=True)
class Blob:
    """The declaration of one of a layer's weights or state arrays: its shape, its initialiser and its role."""

    shape: Shape
    filler: Filler = field(default_factory=Filler)
    role: Role = Role.LEARNED

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(self.shape))


class Layout(enum.Enum):
    """The order of axes in which a layer takes its bottoms and returns its tops."""

    CAFFE = "as in Caffe, both ways"
    LAST = "channels last, both ways"
    EITHER = "whichever its bottoms come in, both ways"
    READS_EITHER = "takes whichever its bottoms come in, and gives Caffe's"


class Mixing(enum.Enum):
    """The way in which a layer combines the entries along an axis."""

    NONE = "each entry of the top comes from that entry of the bottoms alone"
    SUM = "a top that has lost the axis is a sum of terms, one for each entry"
    ANY = "any other way"


class Flow(NamedTuple):
    """The result of following one axis, the batch or a padded axis, from a layer's bottoms to its tops."""

    axis: int | None  # its position in the tops that are not scalars
    mixing: Mixing = Mixing.NONE  # unless NONE, the layer must mask by `call.padding`


class Affine(NamedTuple):
    """The map `x * scale + shift`, with one scale and one shift for each channel."""

    scale: Array
    shift: Array


class Reach(NamedTuple):
    """The edge behaviour of a layer that slides a window over height and width, for padding or tiling its input."""

    plane: Shape  # the height and width of its tops
    beyond: float  # the value that it reads beyond an edge
    window: Window | None = None  # if given, an image can also be cut into tiles
    transposed: bool = False  # the window slides over its tops, as in Deconvolution

    @property
    def margins(self) -> Shape:
        """Gives the most rows and columns that the layer reads beyond the far edges."""
        if self.window is None:
            return MANY, MANY
        if self.transposed:
            return self.window.extent
        # Caffe lets a last window overhang the padding, by less than a stride.
        return tuple(
            max(pads) + stride - 1 for pads, stride in zip(self.window.padding, self.window.stride, strict=True)
        )


class Layer:
    """The base of all layers. Shapes and axes that its methods take are always in Caffe's order.

    What the optimiser may do with a class, such as folding it into a convolution, is in `jcaffe.compiler.tables`.
    """

    bottom_count: ClassVar[int | range] = 1
    top_count: ClassVar[int | range] = 1
    is_loss: ClassVar[bool] = False  # the first top has a loss weight of 1, and need not be named
    takes_padded: ClassVar[bool] = False  # it is given `Padded` bottoms as they are, and its tops inherit no padding

    def __init_subclass__(cls) -> None:
        """Resets `layout`, `keeps` and `flow` in a subclass that overrides the computation which they describe."""
        inherited_layout = cls.layout

        def layout(self: Layer, *shapes: Shape) -> Layout:
            return Layout.LAST if inherited_layout(self, *shapes) is Layout.LAST else Layout.CAFFE

        for name, default in {"layout": layout, "keeps": Layer.keeps, "flow": Layer.flow}.items():
            if _overrides_computation(cls, since=name):
                setattr(cls, name, default)

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        """Reads and checks the settings in a definition, and returns the layer. `spec.phase` is always set."""
        return cls()

    def blobs(self, *shapes: Shape) -> dict[str, Blob]:
        """Declares the layer's weights and state, in Caffe's order, for bottoms of these shapes."""
        return {}

    def prepare(self, blobs: Mapping[str, Array]) -> Mapping[str, Any]:
        """Does the work that depends on the blobs alone, and returns what `forward` will find in `call.blobs`.

        A `Model` calls it once for each set of weights.
        """
        return blobs

    def forward(self, call: Call, /, *bottoms: Any, **_: Any) -> Tops:
        """Computes the tops from the bottoms, whose sizes may vary. Tops that the definition lacks are dropped."""
        raise DefinitionError(f"its class {type(self).__name__} has no forward method.")

    def layout(self, *shapes: Shape) -> Layout:
        """Returns the order of axes in which `forward` takes bottoms of these shapes."""
        return Layout.CAFFE

    def keeps(self, axis: int, shape: Shape) -> bool:
        """Tells whether the layer treats the entries along an axis one by one, and leaves that axis in place."""
        return False

    def flow(self, axes: Axes, *shapes: Shape) -> Flow | None:
        """Maps a batch or padded axis from the bottoms to the tops, like a `vmap` rule.

        `axes[i]` is its position in bottom `i`, or None if that lacks it. Returns None if the layer cannot follow the
        axis. Write `keeps` instead if the axis simply stays where it is.
        """
        axis = axes[0]
        return Flow(axis) if axis is not None and set(axes) == {axis} and self.keeps(axis, shapes[0]) else None


_NON_COMPUTING_METHODS = {
    "parse",
    "blobs",
    "prepare",
    "layout",
    "keeps",
    "flow",
    "reach",
    "strided",
    "convert_blobs",
    "check_blobs",
}


def _overrides_computation(cls: type[Layer], since: str) -> bool:
    """Tells whether `cls` or a mixin overrides a computing method of the class that defines its method `since`.

    In jcaffe's own classes, which are tested with what they inherit, only `forward` counts.
    """
    order, replaced = cls.__mro__, set[str]()
    for position, each in enumerate(order):
        if since in vars(each):
            return bool(replaced) and each is not Layer
        inherited = {name for later in order[position + 1 :] if later is not Layer for name in vars(later)}
        if "forward" in inherited:
            methods = {name for name, value in vars(each).items() if hasattr(value, "__get__") and name[:2] != "__"}
            replaced |= methods & (
                {"forward"} if each.__module__.startswith("jcaffe.") else inherited - _NON_COMPUTING_METHODS
            )
    return False


class Growing(Layer):
    """A layer whose tops can outgrow any capacity. It sizes them by `call.sizes`, and calls `call.check_capacity`."""


def multiply_adds(layer: Any, bottoms: Sequence[Shape], tops: Sequence[Shape]) -> int:
    """Counts the multiply-adds of a layer's convolutions and matrix products, if it has a method of this name."""
    return layer.multiply_adds(bottoms, tops) if hasattr(layer, "multiply_adds") else 0


class Pointwise(Layer):
    """A layer whose `forward` treats each position alone, and so takes either layout and any padding."""

    def layout(self, *shapes: Shape) -> Layout:
        return Layout.EITHER

    def keeps(self, axis: int, shape: Shape) -> bool:
        return True


class Elementwise(Pointwise):
    """A layer whose `__call__` maps each value to one value. The top has the bottom's shape, which may be any."""

    def __call__(self, x: Array) -> Array:
        raise DefinitionError(f"its class {type(self).__name__} has no __call__ method.")

    def forward(self, call: Call, x: Array) -> Tops:
        return self(x)

    def __init_subclass__(cls) -> None:
        if cls.forward is not Elementwise.forward:  # it would get channels-last values without expecting them
            raise DefinitionError(f"{cls.__name__} has a forward method. Derive it from jcaffe.Layer instead.")
