"""Runs one layer: gives it the layout that it asks for, and follows padding and faults through it."""

import functools
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
from jax import Array

from jcaffe.compiler import cache
from jcaffe.compiler.values import BlobValue, Form, Value
from jcaffe.errors import DefinitionError, advice
from jcaffe.kernels.target import Target
from jcaffe.layers import Blob, Call, Layer, Layout
from jcaffe.layers.call import Sizes, axis_order
from jcaffe.octree.batches import Batch
from jcaffe.padded import Padded


def evaluate(layer: Layer, call: Call, bottoms: Sequence[Value], top_count: int, masks: bool = True) -> list[Value]:
    """The tops. The layer leaves its new state and the faults that it found in `call`."""
    bottoms = bottoms if layer.takes_padded else _of_one_length(layer, bottoms)
    shapes = [bottom.form.shape for bottom in bottoms]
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
        if count is not None and top_axis is not None and not isinstance(top, Padded | Batch) and top.ndim:
            top = Padded(top, count, axis_order(top.ndim, tops_last).index(top_axis))
        values.append(Value.of(top, tops_last, masks))
    if not call.faults:
        return values
    # Traced code cannot raise. A factor, unlike a choice, spoils the gradients as well.
    # Sound values are chosen all the same, as even a factor of 1 would flush the bits of a small integer to zero.
    found = jnp.stack([fault.found for fault in call.faults.values()]).any()
    spoil = jnp.where(found, jnp.nan, jnp.float32(1))
    return [value.map(lambda array: jnp.where(found, array * spoil, array)) for value in values]


def _of_one_length(layer: Layer, bottoms: Sequence[Value]) -> Sequence[Value]:
    """Bottoms whose entries are paired get the same padding, even one that has none, such as labels that are fed."""
    forms = [bottom.form for bottom in bottoms]
    first = next((form for form in forms if form.padded_axis is not None), None)
    if first is None or len(forms) == 1:
        return bottoms
    axes, shapes = tuple(form.padded_axis for form in forms), [form.shape for form in forms]
    if layer.flow(axes, *shapes) is None:
        by_rank = {1: 0, len(first.shape): first.padded_axis}
        axes = tuple(by_rank.get(len(form.shape)) if form.padded_axis is None else form.padded_axis for form in forms)
    length = max(shape[axis] for shape, axis in zip(shapes, axes, strict=True) if axis is not None)
    pairs = zip(bottoms, axes, strict=True)
    return [each if axis is None or each.is_octree else each.lengthened(axis, length) for each, axis in pairs]


def _follow_padding(layer: Layer, call: Call, bottoms: Sequence[Value]) -> tuple[Array | None, int | None]:
    """The count of real entries that the tops inherit, and along which axis."""
    counts = [bottom.count for bottom in bottoms if bottom.count is not None]
    if not counts:
        return None, None
    axes = tuple(bottom.padded_axis for bottom in bottoms)
    flow = layer.flow(axes, *(bottom.form.shape for bottom in bottoms))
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


def infer(
    layer: Layer, forms: tuple[Form, ...], top_count: int, sizes: Sizes | None = None
) -> tuple[Mapping[str, Blob], tuple[Form, ...]]:
    """A layer's blobs and the forms of its tops. These come from its mathematics, so no shape rule is written twice."""
    return _infer(layer, forms, top_count, sizes)[:2]  # one spelling of the arguments, for the caches


def effects(layer: Layer, forms: tuple[Form, ...], top_count: int, sizes: Sizes | None = None) -> tuple[bool, bool]:
    """Tells whether the layer takes its random key, and whether it checks its data, on bottoms of these forms."""
    return _infer(layer, forms, top_count, sizes)[2:]


@functools.lru_cache(maxsize=4096)
@cache.remembered
def _infer(
    layer: Layer, forms: tuple[Form, ...], top_count: int, sizes: Sizes | None
) -> tuple[Mapping[str, Blob], tuple[Form, ...], bool, bool]:
    shapes, target = [form.shape for form in forms], Target(plain=True)
    has_drawn = has_checked = False

    def run(blobs: dict[str, Array], bottoms: list[Value], key: Array) -> list[Value]:
        nonlocal has_checked

        def make_key() -> Array:
            nonlocal has_drawn
            has_drawn = True
            return key

        tuned = layer.tuned(target, *shapes)
        call = Call(tuned.prepare(blobs), target, make_key=make_key, sizes=sizes or Sizes())
        tops, has_checked = evaluate(tuned, call, bottoms, top_count), bool(call.faults)
        return tops

    try:
        declared = layer.blobs(*shapes)
        if not (isinstance(declared, Mapping) and all(isinstance(blob, Blob) for blob in declared.values())):
            raise DefinitionError(f"its blobs method must return a dict of jcaffe.Blob by name, not {declared!r}.")
        blobs = {name: jax.ShapeDtypeStruct(blob.shape, jnp.float32) for name, blob in declared.items()}
        tops = jax.eval_shape(run, blobs, [form.abstract() for form in forms], _abstract_key())
    except (TypeError, ValueError, IndexError, AttributeError) as error:
        if any(form.octrees for form in forms) and not layer.takes_padded:
            raise DefinitionError("it is given an octree. Read its values with an OctreeProperty layer.") from None
        raise DefinitionError(f"it fails on bottoms of shape {' and '.join(map(str, shapes))}: {error}") from error
    return declared, tuple(top.form for top in tops), has_drawn, has_checked


@functools.cache
def _abstract_key() -> jax.ShapeDtypeStruct:
    return jax.eval_shape(jax.random.key, 0)
