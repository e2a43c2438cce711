"""Declares dataclasses that are pytrees."""

import dataclasses
import typing
from dataclasses import dataclass
from typing import Annotated, TypeVar, dataclass_transform

import jax

T = TypeVar("T")

Static = Annotated[T, "static"]
"""Marks a field that is not a leaf. A kernel is compiled for each of its values."""


@dataclass_transform(frozen_default=True)
def pytree(cls: type[T]) -> type[T]:
    """Makes a class a frozen dataclass and a pytree. Its `Static` fields are not leaves."""
    fields = dataclasses.fields(dataclass(frozen=True)(cls))  # type: ignore[arg-type]
    static = [field.name for field in fields if typing.get_origin(field.type) is Annotated]
    return jax.tree_util.register_dataclass(cls, [field.name for field in fields if field.name not in static], static)
