"""Moves an in-place layer that was added on an inner blob to where the blob's readers see its result."""

from collections.abc import Collection, Mapping, Sequence

from jcaffe.formats.schema import LayerParameter
from jcaffe.netspec.layers import LayerSpec

Messages = Mapping[LayerSpec, LayerParameter]


def before_readers(messages: Messages, fixed: Collection[LayerSpec]) -> dict[LayerSpec, LayerParameter]:
    """Returns `messages` with each in-place layer, and what it needs, ahead of the layers that read its blob.

    `fixed` are the layers that have their place from a file. If the blob's only earlier readers were built in Python,
    and a later layer reads it too, each has been given the value that it is meant to read, and nothing moves.
    """
    given, order = list(messages), list[LayerSpec]()
    for position, layer in enumerate(given):
        blobs = set() if layer in fixed else _overwritten(messages[layer])
        readers = _readers(blobs, order, messages)
        needed = _needed_by(layer, order, messages) if readers else set()
        readers = [each for each in readers if each not in needed]
        later = (set(messages[each].bottom) - _overwritten(messages[each]) for each in given[position + 1 :])
        if readers and (any(each in fixed for each in readers) or all(map(blobs.isdisjoint, later))):
            start = min(map(order.index, readers))
            passed = order[start:]
            order[start:] = [*(x for x in passed if x in needed), layer, *(x for x in passed if x not in needed)]
        else:
            order.append(layer)
    return {layer: messages[layer] for layer in order}


def _overwritten(message: LayerParameter) -> set[str]:
    return set(message.top) & set(message.bottom)


def _readers(blobs: set[str], order: Sequence[LayerSpec], messages: Messages) -> list[LayerSpec]:
    """Returns the layers in `order` that read the last value of any of `blobs`."""
    readers, unwritten = [], set(blobs)
    for layer in reversed(order):
        unwritten -= set(messages[layer].top)
        if not unwritten:
            break
        if not unwritten.isdisjoint(messages[layer].bottom):
            readers.append(layer)
    return readers


def _needed_by(layer: LayerSpec, order: Sequence[LayerSpec], messages: Messages) -> set[LayerSpec]:
    """Returns the layers in `order` that the bottoms of `layer` depend on."""
    needed, blobs = set(), set(messages[layer].bottom)
    for each in reversed(order):
        if not blobs.isdisjoint(messages[each].top):
            needed.add(each)
            blobs.update(messages[each].bottom)
    return needed
