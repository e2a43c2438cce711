"""What a layer is.

A layer is a frozen dataclass of its settings. Only `forward` is required of it: everything else has a default that is
right, if not the fastest. It raises `DefinitionError` for settings and shapes that it cannot take, and the compiler
adds the file, the line and the layer's name.
"""

import enum
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

from jax import Array

from jcaffe.errors import DefinitionError
from jcaffe.formats.schema import LayerParameter
from jcaffe.graph import Role, Shape
from jcaffe.kernels.target import Target
from jcaffe.kernels.window import Window
from jcaffe.layers.call import Call
from jcaffe.layers.fillers import Filler
from jcaffe.octree.batches import Batch
from jcaffe.padded import Padded

MANY = sys.maxsize
"""No upper limit, as in `bottom_count = range(1, MANY)`."""

Tops = Array | Padded | Batch | Sequence[Array | Padded]
Axes = tuple[int | None, ...]


@dataclass(frozen=True)
class Blob:
    """An array that a layer keeps."""

    shape: Shape
    filler: Filler = field(default_factory=Filler)
    role: Role = Role.LEARNED

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(self.shape))


class Layout(enum.Enum):
    """The order of axes in which a layer takes its bottoms and gives its tops."""

    CAFFE = "as in Caffe, both ways"
    LAST = "channels last, both ways"
    EITHER = "whichever its bottoms come in, both ways"
    READS_EITHER = "takes whichever its bottoms come in, and gives Caffe's"


class Mixing(enum.Enum):
    """How a layer combines the entries along an axis."""

    NONE = "each entry of the top comes from that entry of the bottoms alone"
    SUM = "a top that has lost the axis is a sum of terms, one for each entry"
    ANY = "any other way"


class Flow(NamedTuple):
    """What becomes of one axis of the bottoms: the batch, or an axis with padding."""

    axis: int | None  # where it is in the tops that have any axes
    mixing: Mixing = Mixing.NONE  # unless NONE, the layer heeds `call.padding`


class Affine(NamedTuple):
    """`x * scale + shift`, with one value for each channel."""

    scale: Array
    shift: Array


class Reach(NamedTuple):
    """What a layer that slides a window over height and width does at the edges."""

    plane: Shape  # the height and width of its tops
    beyond: float  # the value that it reads beyond an edge
    window: Window | None = None  # if given, a picture can be cut into tiles too
    transposed: bool = False  # the window slides over its tops, as in Deconvolution


class Layer:
    """The base of all layers. Shapes and axes that its methods take are always in Caffe's order."""

    bottom_count: ClassVar[int | range] = 1
    top_count: ClassVar[int | range] = 1
    is_loss: ClassVar[bool] = False  # the first top has a loss weight of 1, and need not be named
    takes_padded: ClassVar[bool] = False  # it is given `Padded` bottoms as they are, and its tops inherit no padding
    grows: ClassVar[bool] = False  # it may run out of room

    def __init_subclass__(cls) -> None:
        """Takes from a subclass the inherited claims, of what may be folded, cut or tuned, that it may have broken.

        A claim describes the methods of the class that makes it. It is lost if a class that comes earlier in the method
        resolution order, such as a mixin, replaces one of them.
        """
        for name, default in _unclaimed(cls).items():
            replaced = _replaced_since(name, cls)
            if replaced - _ON_BLOBS if name in _ON_AXES else replaced:
                setattr(cls, name, default)

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        """Reads and checks the settings. `spec.phase` is always set."""
        return cls()

    def blobs(self, *shapes: Shape) -> dict[str, Blob]:
        """The arrays that it keeps, in Caffe's order, for bottoms of these shapes."""
        return {}

    def forward(self, call: Call, /, *bottoms: Any, **_: Any) -> Tops:
        """The mathematics, reading sizes from its arguments. Tops beyond those in the definition are dropped."""
        raise DefinitionError(f"its class {type(self).__name__} has no forward method.")

    def layout(self, *shapes: Shape) -> Layout:
        return Layout.CAFFE

    def keeps(self, axis: int, shape: Shape) -> bool:
        """Whether it treats the entries along this axis of its bottoms one by one, and leaves the axis in place."""
        return False

    def flow(self, axes: Axes, *shapes: Shape) -> Flow | None:
        """`keeps` in full. `axes` tells where one axis lies in each bottom that has it. None: it cannot be followed."""
        axis = axes[0]
        return Flow(axis) if axis is not None and set(axes) == {axis} and self.keeps(axis, shapes[0]) else None

    def reach(self, *shapes: Shape) -> Reach | None:
        """Given if extending its bottoms downward and rightward with one value leaves its results as they are."""
        return None

    def strided(self, every: Shape, *shapes: Shape) -> tuple[Self, Shape] | None:
        """A layer that makes only each `every`-th row and column of the top, and which of the bottoms' it takes."""
        return None

    def tuned(self, target: Target, *shapes: Shape) -> Self:
        """This layer with its kernel chosen. The compiler calls `prepare` and `forward` on the result."""
        return self

    def prepare(self, blobs: Mapping[str, Array]) -> Mapping[str, Any]:
        """Work on the blobs alone, which a `Model` does once. The result is what `forward` finds in `call.blobs`."""
        return blobs

    @property
    def prepares(self) -> bool:
        return type(self).prepare is not Layer.prepare

    def is_affine(self, *shapes: Shape) -> bool:
        """Whether `affine` describes the whole layer, so that the one before can absorb it."""
        return False

    def affine(self, blobs: Mapping[str, Array]) -> Affine:
        raise NotImplementedError

    def absorbs(self, *shapes: Shape) -> bool:
        """Whether `absorb` can fold an affine map of its top's channels into its blobs."""
        return False

    def absorb(self, blobs: Mapping[str, Array], affine: Affine) -> Mapping[str, Array]:
        raise NotImplementedError

    def check_blobs(self, blobs: Mapping[str, Any]) -> None:
        """Raises `WeightsError` if values read from a file make no sense."""

    def multiply_adds(self, bottoms: Sequence[Shape], tops: Sequence[Shape]) -> int:
        """Those of its convolutions and matrix products."""
        return 0


_ON_AXES = {"keeps", "flow", "layout"}  # claims that hold whatever the values of the blobs are
_REWRITES = {"reach", "strided", "is_affine", "absorbs"}
_ON_BLOBS = {"blobs", "prepare"}
_NOT_MATHEMATICS = {*_ON_AXES, *_REWRITES, "affine", "absorb", "parse", "adopt", "check_blobs", "multiply_adds"}


def _unclaimed(cls: type[Layer]) -> dict[str, Callable[..., Any]]:
    """Returns, for each claim, the method that is right whatever `cls` computes."""
    inherited_layout, inherited_tuned = cls.layout, cls.tuned

    def layout(self: Layer, *shapes: Shape) -> Layout:
        return Layout.LAST if inherited_layout(self, *shapes) is Layout.LAST else Layout.CAFFE

    def tuned(self: Layer, target: Target, *shapes: Shape) -> Layer:
        # What a tuned kernel makes of the weights depends on the sizes, and the subclass may read or change it.
        return inherited_tuned(self, replace(target, plain=True), *shapes)

    methods = {name: getattr(Layer, name) for name in _ON_AXES | _REWRITES} | {"layout": layout}
    return methods if _is_ours(cls) else methods | {"tuned": tuned}


def _replaced_since(claim: str, cls: type[Layer]) -> set[str]:
    """Returns the methods that `cls` replaces of a complete layer from which it inherits `claim`.

    Of jcaffe's own classes, which are tested with the claims that they inherit, only `forward` counts.
    """
    order, replaced = cls.__mro__, set[str]()
    for position, each in enumerate(order):
        if claim in vars(each):
            return replaced if each is not Layer else set()
        inherited = {name for later in order[position + 1 :] if later is not Layer for name in vars(later)}
        if "forward" in inherited:
            methods = {name for name, value in vars(each).items() if hasattr(value, "__get__") and name[:2] != "__"}
            counted = {"forward"} if _is_ours(each) else (inherited | vars(Layer).keys()) - _NOT_MATHEMATICS
            replaced |= methods & counted
    return replaced


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith("jcaffe.")


class Pointwise(Layer):
    """A layer whose `forward` treats each position alone, and so takes either layout and any padding."""

    def layout(self, *shapes: Shape) -> Layout:
        return Layout.EITHER

    def keeps(self, axis: int, shape: Shape) -> bool:
        return True


class Elementwise(Pointwise):
    """A layer whose `__call__` maps each value to one value. Any shape in, the same shape out."""

    def __call__(self, x: Array) -> Array:
        raise DefinitionError(f"its class {type(self).__name__} has no __call__ method.")

    def forward(self, call: Call, x: Array) -> Tops:
        return self(x)

    def __init_subclass__(cls) -> None:
        if cls.forward is not Elementwise.forward:  # it would be handed channels-last values unawares
            raise DefinitionError(f"{cls.__name__} has a forward method. Derive it from jcaffe.Layer instead.")
