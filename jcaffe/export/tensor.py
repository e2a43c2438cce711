"""Builds expressions of ONNX operators, with the syntax of arrays."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from jcaffe.errors import DefinitionError
from jcaffe.graph import Shape

FLOAT, INT64 = 1, 7  # ONNX's numbers for these types


class NeedsFixedSizeError(DefinitionError):
    """Raised when a rule needs a number for the size of a dynamic axis."""


@dataclass(frozen=True, eq=False)
class Operation:
    """One ONNX node. Its inputs are tensors, and anything else is a constant."""

    type: str
    inputs: tuple[Any, ...]
    attributes: dict[str, Any]
    outputs: list[Tensor] = field(default_factory=list)


@dataclass(eq=False)
class Tensor:
    """A symbolic value: an operation's output or, without an operation, an input.

    Only a layer's bottoms know their shapes.
    """

    operation: Operation | None = None
    is_integer: bool = False
    shape: tuple[Size, ...] = ()
    declared: Shape = ()  # its shape when the inputs have their declared shapes

    __array_ufunc__ = None  # or NumPy would take `array * tensor` value by value

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __index__(self) -> int:
        raise NeedsFixedSizeError("it can be exported only for bottoms of a fixed size.")

    def reshape(self, *shape: Size) -> Tensor:
        """Returns the tensor in another shape. As in ONNX, 0 copies a size and -1 infers one.

        A dynamic size that stays on its axis is written as 0, which more runtimes can follow than a computed size.
        """
        stays = {axis for axis, (new, old) in enumerate(zip(shape, self.shape, strict=False)) if new is old}
        written = (0 if axis in stays and isinstance(size, Tensor) else size for axis, size in enumerate(shape))
        return op("Reshape", self, sizes(written))

    def transpose(self, *order: int) -> Tensor:
        return op("Transpose", self, perm=order)

    def cut(self, axis: int, start: Size, end: Size = 2**62) -> Tensor:
        """Returns the slice from `start` to `end` along an axis."""
        return op("Slice", self, sizes([start]), sizes([end]), [axis])

    def split(self, axis: int, lengths: Sequence[Size]) -> list[Tensor]:
        """Splits the tensor along an axis, into parts of these lengths."""
        return ops(len(lengths), "Split", self, sizes(lengths), axis=axis)

    def sum(self, axes: Iterable[int], keepdims: bool = True) -> Tensor:
        return op("ReduceSum", self, list(axes), keepdims=keepdims)

    def mean(self, axes: Iterable[int], keepdims: bool = True) -> Tensor:
        return op("ReduceMean", self, list(axes), keepdims=keepdims)

    def _with(self, operator: str, left: Any, right: Any) -> Tensor:
        kind = np.int64 if self.is_integer else np.float32
        result = op(operator, *(x if isinstance(x, Tensor) else np.asarray(x, kind) for x in (left, right)))
        result.is_integer = self.is_integer
        return result

    def __add__(self, other: Any) -> Tensor:
        return self if np.isscalar(other) and other == 0 else self._with("Add", self, other)

    def __mul__(self, other: Any) -> Tensor:
        return self if np.isscalar(other) and other == 1 else self._with("Mul", self, other)

    def __sub__(self, other: Any) -> Tensor:
        return self._with("Sub", self, other)

    def __rsub__(self, other: Any) -> Tensor:
        return self._with("Sub", other, self)

    def __truediv__(self, other: Any) -> Tensor:
        return self._with("Div", self, other)

    def __matmul__(self, other: Any) -> Tensor:
        return self._with("MatMul", self, other)

    def __gt__(self, other: Any) -> Tensor:
        return self._with("Greater", self, other)

    def __lt__(self, other: Any) -> Tensor:
        return self._with("Less", self, other)

    __radd__, __rmul__, __floordiv__ = __add__, __mul__, __truediv__  # no size is negative


Size = int | Tensor
"""The size of an axis: a number or, if the axis is dynamic, a tensor that holds one."""


class Body(NamedTuple):
    """A graph inside an operator. It may use constants, but no tensor from outside."""

    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]


def ops(count: int, operator: str, *inputs: Any, **attributes: Any) -> list[Tensor]:
    """Applies an operator of opset 18, and returns its `count` outputs.

    Constant inputs become float32 or int64, and None omits an input.
    """
    operation = Operation(operator, inputs, attributes)
    operation.outputs.extend(Tensor(operation) for _ in range(count))
    return operation.outputs[:]


def op(operator: str, *inputs: Any, **attributes: Any) -> Tensor:
    """Applies an ONNX operator that has one output, as in `op("Sin", x)`. The arguments are as for `ops`."""
    return ops(1, operator, *inputs, **attributes)[0]


def size_of(x: Tensor, axis: int) -> Tensor:
    """Returns the size of an axis at run time, as a vector of one integer."""
    size = op("Gather", op("Shape", x), [axis])
    size.is_integer = True
    return size


def sizes(values: Iterable[Size]) -> Tensor | np.ndarray:
    """Returns the sizes as a vector of integers, which is a constant if none of them is dynamic."""
    parts = [each if isinstance(each, Tensor) else np.array([each], np.int64) for each in values]
    if not any(isinstance(part, Tensor) for part in parts):
        return np.array(parts, np.int64).ravel()
    return concat(parts, 0)


def concat(parts: Sequence[Any], axis: int) -> Tensor:
    return op("Concat", *parts, axis=axis)


def floats(x: Any) -> Tensor:
    return op("Cast", x, to=FLOAT)


def integers(x: Tensor) -> Tensor:
    return op("Cast", x, to=INT64)


def filled(shape: Iterable[Size], value: Any) -> Tensor:
    """Broadcasts a value to a shape."""
    return op("Expand", value, sizes(shape))


def arange(size: Size) -> Tensor:
    """Returns 0, 1, ..., `size` - 1 as floats."""
    return op("Range", 0.0, op("Squeeze", floats(sizes([size]))), 1.0)
