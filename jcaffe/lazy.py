"""Defines a cached property for values that take long to compute."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def lazy_property(method: Callable[[Any], T]) -> functools.cached_property[T]:
    """Makes a `cached_property` without Python 3.11's lock, with which one instance would hold up all the others."""
    cached: Any = functools.cached_property(method)
    cached.lock = contextlib.nullcontext()
    return cached
