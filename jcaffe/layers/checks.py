"""Validates the settings and shapes that many layers share. Each function raises `DefinitionError` on a bad one."""

from collections.abc import Sequence
from typing import TypeVar

from jcaffe.errors import DefinitionError
from jcaffe.formats.schema import LayerParameter
from jcaffe.graph import Shape

T = TypeVar("T")


def axis_index(axis: int, shape: Shape, name: str = "axis") -> int:
    """Returns the non-negative index of `axis` in `shape`. A negative axis counts from the end."""
    if not -len(shape) <= axis < len(shape):
        raise DefinitionError(f"its {name} is {axis}, but its bottom has the shape {shape}, with {len(shape)} axes.")
    return axis % len(shape)


def positive(value: int, name: str) -> int:
    """Returns the value of the setting `name`, after checking that it is at least 1."""
    if value < 1:
        raise DefinitionError(f"its {name} must be at least 1, but is {value if value else '0 or not given'}.")
    return value


def one_or_each(values: Sequence[T], count: int, name: str, of: str) -> tuple[T, ...]:
    """Returns `count` values of a repeated setting, which is given once for all or once for each.

    `name` is the setting and `of` the things that are counted, for the error message.
    """
    if len(values) not in (1, count):
        raise DefinitionError(f"it has {len(values)} values of {name} for {count} {of}. Give one, or one for each.")
    return tuple(values) * count if len(values) == 1 else tuple(values)


def needs_axes(shape: Shape, *names: str) -> None:
    """Checks that `shape` has one axis for each of `names`."""
    if len(shape) != len(names):
        raise DefinitionError(f"its bottom has the shape {shape}, but needs {len(names)} axes: ({', '.join(names)}).")


def same_shapes(shapes: Sequence[Shape]) -> None:
    """Checks that all the shapes are equal."""
    if len(set(shapes)) > 1:
        raise DefinitionError(f"its bottoms must have one shape, but have {' and '.join(map(str, shapes))}.")


def top_for_each_bottom(spec: LayerParameter, last: str) -> None:
    """Checks that each bottom has a top except the last, which selects from the others. `last` describes it."""
    if len(spec.top) != len(spec.bottom) - 1:
        raise DefinitionError(f"it has {len(spec.top)} tops, so it needs as many bottoms and then {last}.")
