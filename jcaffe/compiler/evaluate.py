"""Runs one layer: gives it the layout that it asks for, and follows padding and faults through it."""

import functools
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
from jax import Array

from jcaffe.compiler.values import BlobValue, Form, Value
from jcaffe.errors import DefinitionError
from jcaffe.kernels.target import Target
from jcaffe.layers import Blob, Call, Layer, Layout
from jcaffe.layers.call import axis_order
from jcaffe.padded import Padded


def evaluate(layer: Layer, call: Call, bottoms: Sequence[Value], top_count: int) -> list[Value]:
    """The tops. The layer leaves its new state and the faults that it found in `call`."""
    shapes = [bottom.form.shape for bottom in bottoms]
    layout = layer.layout(*shapes)
    follows = layout is not Layout.CAFFE and any(bottom.channels_last for bottom in bottoms)
    call.channels_last = layout is Layout.LAST or follows
    tops_last = call.channels_last and layout is not Layout.READS_EITHER
    count, top_axis = _follow_padding(layer, call, bottoms)

    result = layer.forward(call, *(bottom.arranged(call.channels_last) for bottom in bottoms))
    tops: list[BlobValue] = list(result) if isinstance(result, Sequence) else [] if result is None else [result]
    if len(tops) < top_count:
        raise DefinitionError(f"it has {top_count} tops, but its forward method gives {len(tops)}.")

    values = []
    for top in tops[:top_count]:
        if count is not None and top_axis is not None and not isinstance(top, Padded) and top.ndim:
            top = Padded(top, count, axis_order(top.ndim, tops_last).index(top_axis))
        values.append(Value.of(top, tops_last))
    if not call.faults:
        return values
    # Traced code cannot raise. A factor, unlike a choice, spoils the gradients as well.
    spoil = jnp.where(jnp.stack([fault.found for fault in call.faults.values()]).any(), jnp.nan, jnp.float32(1))
    return [value.map(lambda array: array * spoil) for value in values]


def _follow_padding(layer: Layer, call: Call, bottoms: Sequence[Value]) -> tuple[Array | None, int | None]:
    """The count of real entries that the tops inherit, and along which axis."""
    counts = [bottom.count for bottom in bottoms if bottom.count is not None]
    if not counts:
        return None, None
    axes = tuple(bottom.padded_axis for bottom in bottoms)
    flow = layer.flow(axes, *(bottom.form.shape for bottom in bottoms))
    if flow is None:
        position = next(position for position, axis in enumerate(axes) if axis is not None)
        raise DefinitionError(
            f"the length of bottom {position} along axis {axes[position]} depends on the data, and this layer would "
            "mix the padding into its result. Take that blob as an output, and feed np.asarray(blob) to a second call."
        )
    if any(count is not counts[0] for count in counts):
        call.fault(jnp.any(jnp.stack(counts) != counts[0]), "its bottoms hold different numbers of entries.")
    first = bottoms[0].blob(channels_last=call.channels_last)
    call.padding = first if isinstance(first, Padded) else None
    return counts[0], flow.axis


@functools.lru_cache(maxsize=4096)
def infer(layer: Layer, forms: tuple[Form, ...], top_count: int) -> tuple[Mapping[str, Blob], tuple[Form, ...]]:
    """A layer's blobs and the forms of its tops. These come from its mathematics, so no shape rule is written twice."""
    shapes, target = [form.shape for form in forms], Target(plain=True)

    def run(blobs: dict[str, Array], bottoms: list[Value], key: Array) -> list[Value]:
        tuned = layer.tuned(target, *shapes)
        return evaluate(tuned, Call(tuned.prepare(blobs), target, seed=(key, 0)), bottoms, top_count)

    try:
        declared = layer.blobs(*shapes)
        blobs = {name: jax.ShapeDtypeStruct(blob.shape, jnp.float32) for name, blob in declared.items()}
        tops = jax.eval_shape(run, blobs, [form.abstract() for form in forms], _abstract_key())
    except (TypeError, ValueError, IndexError) as error:
        raise DefinitionError(f"it fails on bottoms of shape {' and '.join(map(str, shapes))}: {error}") from error
    return declared, tuple(top.form for top in tops)


@functools.cache
def _abstract_key() -> jax.ShapeDtypeStruct:
    return jax.eval_shape(jax.random.key, 0)
