"""Defines how O-CNN and the notebook displays plug into the core, which imports neither.

A plugin adds a kind of blob that is not an array, and rewrites definitions and plans. When it is imported it also
registers its layers with `jcaffe.layer`, its data layers' readers in `data.feeds.OPENERS`, and what the optimiser may
do with its layers in `compiler.tables`.
"""

import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Protocol, Self

_PLUGINS = ("jcaffe.ocnn.plugin",)
_DISPLAYS = "jcaffe.view.display"


class StructuredBlob:
    """A blob that is a pytree and not an array, such as a batch of octrees. Its arrays are padded to a capacity."""

    input_name: ClassVar[str]  # the net's input that takes it, if it is passed with no name
    plural: ClassVar[str]  # what it holds, for messages
    misuse: ClassVar[str]  # the error for a layer that takes arrays and is given one

    @property
    def shape(self) -> tuple[int, ...]:
        """Gives the number of its samples, as the shape of a vector."""
        raise NotImplementedError

    @property
    def room(self) -> tuple[int, ...]:
        """Gives its capacity: the sizes that its arrays are padded to."""
        raise NotImplementedError

    def single(self) -> Self:
        """Returns the blob as one device's net takes it."""
        raise NotImplementedError


class Plugin(Protocol):
    """Lists the functions of a plugin's module."""

    def rewrite_definition(self, layers: Sequence[Any], classes: Mapping[str, Any]) -> list[Any]:
        """Returns the `LayerDefinition`s with whatever they leave implicit written out."""

    def rewrite_plan(self, plan: Any, target: Any) -> Any:
        """Returns the `Plan` after the plugin's passes, which follow the core's."""

    def holds(self, value: object) -> bool:
        """Tells whether a value is the plugin's blob, one of its samples, the path of one, or a list of those."""

    def batch(self, samples: Any) -> StructuredBlob:
        """Makes one blob of a value that the plugin `holds`."""

    def unbatch(self, blob: Any) -> list[Any]:
        """Takes a blob apart into its samples."""

    def capacity_buckets(self) -> Any:
        """Makes the state that lets `align` and `shard` reuse capacities which have been compiled for."""

    def align(self, blobs: Sequence[Any], buckets: Any = None) -> list[StructuredBlob]:
        """Pads the blobs of several devices to one capacity."""

    def join(self, blobs: Sequence[Any]) -> StructuredBlob:
        """Joins the blobs of several devices, so that cutting each array along axis 0 gives them back."""

    def shard(self, blob: Any, parts: int, buckets: Any) -> StructuredBlob:
        """Splits a blob's samples into equal parts, and joins those."""

    def with_capacity(self, blob: Any, capacity: tuple[int, ...]) -> StructuredBlob:
        """Pads a blob to another capacity."""

    def list_feed(self, top: str, batch_size: int, samples: Sequence[Any], order: Any) -> Any:
        """Makes a `Feed` that reads a list of samples in this `Order`."""


@functools.cache
def installed() -> tuple[Plugin, ...]:
    """Imports the plugins, and returns them."""
    return tuple(map(importlib.import_module, _PLUGINS))


def owner(value: object) -> Any:
    """Returns the `Plugin` that `holds` a value, or None for an array or anything else."""
    return next((plugin for plugin in installed() if plugin.holds(value)), None)


def is_structured(value: object) -> bool:
    """Tells whether a value is a `StructuredBlob`. It suits `is_leaf=` in `jax.tree.map`."""
    return isinstance(value, StructuredBlob)


def display(name: str) -> Callable[..., Any]:
    """Returns a method that calls this function of `jcaffe.view.display`, which is imported only then."""

    def method(*arguments: Any, **options: Any) -> Any:
        return getattr(importlib.import_module(_DISPLAYS), name)(*arguments, **options)

    return method
