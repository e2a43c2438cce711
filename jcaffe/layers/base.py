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
    """The declaration of one of a layer's weights or state arrays, which `Layer.blobs` returns.

    Attributes:
        shape: the array's shape.
        filler: its initialiser, which gives zeros by default.
        role: a `jcaffe.graph.Role`. A `LEARNED` array is in `params`. A `STATISTIC` is in `state` and in weights
            files, and a `CARRY` is in `state` only.
    """

    shape: Shape
    filler: Filler = field(default_factory=Filler)
    role: Role = Role.LEARNED

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(self.shape))


class Layout(enum.Enum):
    """The order of axes in which a layer takes its bottoms and returns its tops.

    Attributes:
        CAFFE: both have the channels on axis 1, as in Caffe.
        LAST: both have the channels last.
        EITHER: the bottoms come in whichever order they have, and the tops keep it. `Call.axis` finds an axis.
        READS_EITHER: the bottoms come in whichever order they have, and the tops have Caffe's.
    """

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
    """The result of following one axis, the batch or a padded axis, from a layer's bottoms to its tops.

    Attributes:
        axis: its position in the tops that are not scalars, or None if they lack it.
        mixing: how the layer combines the entries along it. If it does, it must leave padding out with `Call.real`.
    """

    axis: int | None
    mixing: Mixing = Mixing.NONE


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
    """The base class of all layers. Derive from it, write `forward`, and register the class with `jcaffe.layer`.

    A layer's inputs are called its bottoms, and its outputs its tops. An instance holds the layer's settings and must
    be hashable, so make a class with settings a frozen dataclass. Add `parse` to read the settings, and `blobs` to
    declare weights. The other methods only let the compiler do more. Shapes and axis numbers that the methods take
    are always in Caffe's order, (batch, channels, height, width).

    Raise `DefinitionError` for a setting or a shape that the layer cannot take. The compiler adds the file, the line
    and the layer's name.

    Attributes:
        bottom_count: how many bottoms it takes, as a number or a `range`.
        top_count: how many tops it may have, as a number or a `range`.
        is_loss: whether its first top has a loss weight of 1 by default, and need not be named.
        takes_padded: whether `forward` gets `Padded` bottoms as they are. Its tops then inherit no padding.
    """

    bottom_count: ClassVar[int | range] = 1
    top_count: ClassVar[int | range] = 1
    is_loss: ClassVar[bool] = False
    takes_padded: ClassVar[bool] = False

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
        """Returns the layer for one `layer { ... }` entry of a definition, whose settings it reads and checks.

        `spec` is that entry as Caffe's protobuf message, and `spec.phase` is always set. `Settings.of(spec)` reads the
        settings that Caffe's schema lacks.
        """
        return cls()

    def blobs(self, *shapes: Shape) -> dict[str, Blob]:
        """Declares the layer's weights and state for bottoms of these shapes, in the order that files hold them."""
        return {}

    def prepare(self, blobs: Mapping[str, Array]) -> Mapping[str, Any]:
        """Does the work that depends on the blobs alone, and returns what `forward` will find in `call.blobs`.

        A `Model` calls it once for each set of weights.
        """
        return blobs

    def forward(self, call: Call, /, *bottoms: Any, **_: Any) -> Tops:
        """Computes the tops from the bottoms with JAX, and returns one array or a sequence of them.

        The weights are in `call.blobs`. The bottoms' sizes may differ from those in the definition. Any tops beyond
        those that the definition names are dropped.
        """
        raise DefinitionError(f"its class {type(self).__name__} has no forward method.")

    def layout(self, *shapes: Shape) -> Layout:
        """Returns the order of axes in which `forward` takes bottoms of these shapes. By default it is Caffe's.

        Convolutions give their tops with the channels last, so a layer that can take those saves a transpose.
        """
        return Layout.CAFFE

    def keeps(self, axis: int, shape: Shape) -> bool:
        """Tells whether the layer treats the entries along an axis one by one, and leaves that axis in place.

        `shape` is that of the first bottom. `per_sample_grads` and microbatches need this to be true of the batch
        axis, and a `Padded` bottom of its padded axis.
        """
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
    """The base class of layers that apply one function to each value, such as activations. Write only `__call__`.

    The layer has one bottom of any shape, and its top has the same shape.
    """

    def __call__(self, x: Array) -> Array:
        raise DefinitionError(f"its class {type(self).__name__} has no __call__ method.")

    def forward(self, call: Call, x: Array) -> Tops:
        return self(x)

    def __init_subclass__(cls) -> None:
        if cls.forward is not Elementwise.forward:  # it would get channels-last values without expecting them
            raise DefinitionError(f"{cls.__name__} has a forward method. Derive it from jcaffe.Layer instead.")
