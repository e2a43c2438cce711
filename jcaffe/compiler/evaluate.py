"""Runs one layer: gives it the layout and the type that it asks for, and follows padding and faults through it."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from jcaffe.compiler.precision import cast_bottoms
from jcaffe.compiler.values import BlobValue, Value
from jcaffe.errors import DefinitionError, advice
from jcaffe.layers import Call, Layer, Layout
from jcaffe.layers.call import axis_order
from jcaffe.padded import Padded
from jcaffe.plugins import StructuredBlob


def evaluate(layer: Layer, call: Call, bottoms: Sequence[Value], top_count: int, masks: bool = True) -> list[Value]:
    """Runs a layer, and returns its tops. The layer leaves its new state and its checks in `call`."""
    bottoms, dtype = cast_bottoms(layer, call.target, bottoms)
    bottoms = bottoms if layer.takes_padded else _of_one_length(layer, bottoms)
    shapes = [bottom.spec.shape for bottom in bottoms]
    layout = layer.layout(*shapes)
    follows = layout is not Layout.CAFFE and any(bottom.channels_last for bottom in bottoms)
    call.channels_last = layout is Layout.LAST or follows
    tops_last = call.channels_last and layout is not Layout.READS_EITHER
    if layer.takes_padded:
        count = top_axis = None
        result = layer.forward(call, *(bottom.blob(channels_last=call.channels_last) for bottom in bottoms))
    else:
        count, top_axis = _follow_padding(layer, call, bottoms)
        result = layer.forward(call, *(bottom.arranged(call.channels_last) for bottom in bottoms))
    tops: list[BlobValue] = list(result) if isinstance(result, Sequence) else [] if result is None else [result]
    if len(tops) < top_count:
        raise DefinitionError(f"it has {top_count} tops, but its forward method gives {len(tops)}.")

    values = []
    for top in tops[:top_count]:
        if count is not None and top_axis is not None and not isinstance(top, Padded | StructuredBlob) and top.ndim:
            top = Padded(top, count, axis_order(top.ndim, tops_last).index(top_axis))
        values.append(Value.of(top, tops_last, masks, dtype))
    if not call.checks:
        return values
    return _propagate_nan(values, jnp.stack([check.failed for check in call.checks.values()]).any())


def _propagate_nan(tops: Sequence[Value], failed: Array) -> list[Value]:
    """Turns the tops into NaN if a check has failed, as traced code cannot raise.

    They are multiplied by NaN so that their gradients become NaN too. If all is well they are left as they are, as
    even a factor of 1 would flush the bits of a small integer to zero.
    """
    factor = jnp.where(failed, jnp.nan, jnp.float32(1))
    return [top.map(lambda array: jnp.where(failed, array * factor.astype(array.dtype), array)) for top in tops]


def _of_one_length(layer: Layer, bottoms: Sequence[Value]) -> Sequence[Value]:
    """Pads bottoms whose entries are paired to one length, even one that had no padding, such as fed labels."""
    specs = [bottom.spec for bottom in bottoms]
    first = next((spec for spec in specs if spec.padded_axis is not None), None)
    if first is None or len(specs) == 1:
        return bottoms
    axes, shapes = tuple(spec.padded_axis for spec in specs), [spec.shape for spec in specs]
    if layer.flow(axes, *shapes) is None:
        by_rank = {1: 0, len(first.shape): first.padded_axis}
        axes = tuple(by_rank.get(len(spec.shape)) if spec.padded_axis is None else spec.padded_axis for spec in specs)
    length = max(shape[axis] for shape, axis in zip(shapes, axes, strict=True) if axis is not None)
    pairs = zip(bottoms, axes, strict=True)
    return [each if axis is None or each.is_structured else each.lengthened(axis, length) for each, axis in pairs]


def _follow_padding(layer: Layer, call: Call, bottoms: Sequence[Value]) -> tuple[Array | None, int | None]:
    """Returns the count of real entries that the tops inherit, and the axis that it applies to."""
    counts = [bottom.count for bottom in bottoms if bottom.count is not None]
    if not counts:
        return None, None
    axes = tuple(bottom.padded_axis for bottom in bottoms)
    flow = layer.flow(axes, *(bottom.spec.shape for bottom in bottoms))
    if flow is None:
        position = next(position for position, axis in enumerate(axes) if axis is not None)
        remedy = advice(
            python=" Take that blob as an output, and feed np.asarray(blob) to a second call.",
            pycaffe=" Put a Python layer that copies the blob between the two: it gets the real entries alone.",
        )
        raise DefinitionError(
            f"the length of bottom {position} along axis {axes[position]} depends on the data, and this layer would "
            f"mix the padding into its result.{remedy}"
        )
    if any(count is not counts[0] for count in counts):
        found = jnp.stack(counts)
        call.expect(found[jnp.argmax(found != counts[0])], counts[0], "its bottoms hold different numbers of entries.")
    first = bottoms[0].blob(channels_last=call.channels_last)
    call.padding = first if isinstance(first, Padded) else None
    return counts[0], flow.axis
