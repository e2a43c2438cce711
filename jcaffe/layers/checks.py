"""Checks of settings and shapes that many layers share."""

from collections.abc import Sequence
from typing import TypeVar

from jcaffe.errors import DefinitionError
from jcaffe.formats.schema import LayerParameter
from jcaffe.graph import Shape

T = TypeVar("T")


def axis_index(axis: int, shape: Shape, name: str = "axis") -> int:
    """An axis that may count from the end, counted from the start."""
    if not -len(shape) <= axis < len(shape):
        raise DefinitionError(f"its {name} is {axis}, but its bottom has the shape {shape}, with {len(shape)} axes.")
    return axis % len(shape)


def positive(value: int, name: str) -> int:
    if value < 1:
        raise DefinitionError(f"its {name} must be at least 1, but is {value if value else '0 or not given'}.")
    return value


def one_or_each(values: Sequence[T], count: int, name: str, of: str) -> tuple[T, ...]:
    """A repeated setting that is given once for all, or once for each."""
    if len(values) not in (1, count):
        raise DefinitionError(f"it has {len(values)} values of {name} for {count} {of}. Give one, or one for each.")
    return tuple(values) * count if len(values) == 1 else tuple(values)


def needs_axes(shape: Shape, *names: str) -> None:
    if len(shape) != len(names):
        raise DefinitionError(f"its bottom has the shape {shape}, but needs {len(names)} axes: ({', '.join(names)}).")


def same_shapes(shapes: Sequence[Shape]) -> None:
    if len(set(shapes)) > 1:
        raise DefinitionError(f"its bottoms must have one shape, but have {' and '.join(map(str, shapes))}.")


def top_for_each_bottom(spec: LayerParameter, last: str) -> None:
    """For a layer whose last bottom, which has no top, says what to take of the others."""
    if len(spec.top) != len(spec.bottom) - 1:
        raise DefinitionError(f"it has {len(spec.top)} tops, so it needs as many bottoms and then {last}.")
