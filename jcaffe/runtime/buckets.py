"""Pads images of differing sizes to a few buckets, for training and for the nets that `shape_policy` cannot tile.

The net is planned at the real size, which costs far less than compiling it, and that gives each blob's real lengths.
`compiler/extents.py` says how the bucket's program uses them.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jcaffe.compiler import BlobSpec, Extents, Plan, Program, Request, infer_layer, resolve, takes_padding
from jcaffe.errors import DataError
from jcaffe.graph import Edge, Shape
from jcaffe.layers.base import multiply_adds
from jcaffe.runtime.calls import Bucketed, Fetches, Inputs, make_request
from jcaffe.runtime.net import Net
from jcaffe.runtime.program_cache import programs
from jcaffe.runtime.shape_policy import round_up

_infer: Any = functools.lru_cache(maxsize=4096)(infer_layer)  # apart from the programs' own, which these would evict


class Bucket(NamedTuple):
    """The shapes of a call's blobs as they are and as they run."""

    real: Mapping[Edge, Shape]
    padded: Mapping[Edge, Shape]
    feeds: Sequence[Edge]
    extents: Extents
    pads_outputs: bool

    def pad(self, edge: Edge, x: Any) -> Any:
        """Pads a blob, or its gradient, with zeros."""
        widths = [(0, size - own) for size, own in zip(self.padded[edge], x.shape, strict=True)]
        return x if x.shape == self.padded[edge] else np.pad(x, widths) if _is_on_host(x) else jnp.pad(x, widths)

    def crop(self, edge: Edge, x: Any) -> Any:
        """Returns the real part of a blob, or of its gradient."""
        return (
            x if x.shape == self.real[edge] else (np.asarray(x) if _is_on_host(x) else x)[*map(slice, self.real[edge])]
        )

    def padded_feeds(self, inputs: Sequence[Any]) -> list[Any]:
        """Pads the inputs, which are in the order of the request."""
        return [self.pad(edge, x) for edge, x in zip(self.feeds, inputs, strict=True)]


def _is_on_host(x: Any) -> bool:
    """Tells whether NumPy can work on an array in place. JAX would compile for each size."""
    return not isinstance(x, jax.Array) or all(device.platform == "cpu" for device in x.devices())


def bucket_for(net: Net, inputs: Inputs, outputs: Fetches = None, with_loss: bool = False) -> Bucket | None:
    """Returns the bucket for a call of `Net.run` or `Net.vjp`, or None if it must run as it is."""
    return choose_bucket(net, make_request(inputs, outputs, with_loss=with_loss)[0])


def padded_batch(net: Net, batch: Inputs) -> Inputs:
    """Pads a training batch to its bucket, if it has one in which the net's outputs keep their shapes."""
    if not isinstance(batch, Mapping):
        return batch
    request, fed = make_request(batch, None, with_loss=True)
    if (bucket := choose_bucket(net, request)) is None or bucket.pads_outputs:
        return batch
    return Bucketed(dict(zip(batch, bucket.padded_feeds(fed), strict=True)), bucket.extents)


def choose_bucket(net: Net, request: Request) -> Bucket | None:
    """Returns a request's bucket. That is None if its images have the declared size, or if padding would show."""
    if net.options.exact_shapes or not all(spec.is_dense and all(spec.shape) for spec in request.specs):
        return None
    key = _Buckets, net, request.feeds, request.fetches, request.with_loss
    return programs.get(key, lambda: _Buckets(net, request)).choose(tuple(spec.shape for spec in request.specs))


class _Buckets:
    """Chooses the buckets of the requests that feed and fetch the same blobs."""

    cost = 64  # in the program cache

    def __init__(self, net: Net, request: Request) -> None:
        self._net, self._request = net, request
        self._feeds, fetches, _ = resolve(net.graph, net.options, request)
        self._fetches = list(fetches.values())
        self.choose, self._padded_plan = (
            functools.lru_cache(1024)(self._choose),
            functools.lru_cache(64)(self._plan_bucket),
        )

    def _choose(self, shapes: Sequence[Shape]) -> Bucket | None:
        axes = tuple(_changed_axes(shape, edge.shape) for shape, edge in zip(shapes, self._feeds, strict=True))
        if not any(max(own, default=0) for own in axes) or not (real := self._plan(shapes)):
            return None
        work = sum(
            multiply_adds(step.layer, real.shapes(step.node), [real.specs[top].shape for top in step.tops])
            for step in real.steps
        )
        plan, padded_axes = self._padded_plan(_rounded(shapes, axes, work), axes)
        if plan is None or not takes_padding(real, padded_axes):
            return None
        own, padded = ({edge: spec.shape for edge, spec in each.specs.items()} for each in (real, plan))
        if not all(_holds(padded[edge], shape, padded_axes[edge]) for edge, shape in own.items()):
            return None
        every = tuple(padded_axes.get(edge, ()) for edge in self._net.graph.edges)
        lengths = [own[edge][axis] for edge, each in zip(self._net.graph.edges, every, strict=True) for axis in each]
        extents = Extents(np.array([lengths], np.int32), every)  # type: ignore[arg-type]
        return Bucket(own, padded, self._feeds, extents, any(padded_axes[edge] for edge in self._fetches))

    def _plan_bucket(self, shapes: Sequence[Shape], axes: Sequence[Shape]) -> tuple[Plan | None, dict[Edge, Shape]]:
        """Returns a bucket's plan if the net can take it, and each blob's padded axes: those that grow with it."""
        doubled = [
            tuple(n * (1 + (axis in own)) for axis, n in enumerate(s)) for s, own in zip(shapes, axes, strict=True)
        ]
        if not (plan := self._plan(shapes)) or not (larger := self._plan(doubled)):
            return None, {}
        growing = {
            edge: tuple(axis for axis, size in enumerate(spec.shape) if (size,) != larger.specs[edge].shape[axis:][:1])
            for edge, spec in plan.specs.items()
        }
        return (plan if takes_padding(plan, growing) else None), growing

    def _plan(self, shapes: Sequence[Shape]) -> Plan | None:
        request = self._request._replace(specs=tuple(map(BlobSpec, shapes)))
        try:
            return Program(self._net.graph, self._net.options, request, _infer).unoptimized
        except DataError:
            return None


def _changed_axes(shape: Shape, declared: Shape) -> Shape:
    """Returns the axes to pad: the first if it is not as declared, and the height and width if either is not."""
    if len(shape) != len(declared) or len(shape) not in (1, 2, 3, 4):
        return ()
    plane = (len(shape) - 2, len(shape) - 1) if len(shape) > 2 and shape[-2:] != declared[-2:] else ()
    return (0, *plane) if shape[0] not in (1, declared[0]) else plane


def _rounded(shapes: Sequence[Shape], axes: Sequence[Shape], work: float) -> tuple[Shape, ...]:
    """Rounds those axes up. A height or width that is a multiple of another input's stays that multiple of it.

    A count of anything but images, such as of regions, varies by itself, and so goes to a power of two.
    """
    image_counts = {shape[0] for shape in shapes if len(shape) > 2}

    def rounded(shape: Shape, axis: int) -> int:
        length, from_end = shape[axis], axis - len(shape)
        if not axis:
            return round_up(length, work if length in image_counts else 0)
        shortest = min(
            other[from_end]
            for other, own in zip(shapes, axes, strict=True)
            if len(other) > 2 and len(other) + from_end in own
        )
        unit = length if length % shortest else shortest
        return length // unit * round_up(unit, work)

    return tuple(
        tuple(rounded(shape, axis) if axis in own else length for axis, length in enumerate(shape))
        for shape, own in zip(shapes, axes, strict=True)
    )


def _holds(padded: Shape, real: Shape, axes: Shape) -> bool:
    """Tells whether a blob's real shape fits in its padded one, and differs from it along those axes alone."""
    return (
        len(real) == len(padded)
        and math.prod(real) > 0
        and all(
            own == size or (own < size and axis in axes)
            for axis, (size, own) in enumerate(zip(padded, real, strict=True))
        )
    )
