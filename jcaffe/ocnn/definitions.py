"""Rewrites a definition so that the octree is a blob like any other.

In O-CNN, a layer with no octree among its bottoms takes a global one.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from jcaffe.formats.definition import LayerDefinition
from jcaffe.formats.schema import LayerParameter
from jcaffe.graph.ir import AUTOMATIC
from jcaffe.layers import Layer, registry
from jcaffe.ocnn.layers.base import OctreeLayer
from jcaffe.ocnn.layers.data import AS_XYZ, OctreeDataBase
from jcaffe.octree import Batch

OCTREE = Batch.input_name
"""The input that takes a batch of octrees."""


def with_octree_bottoms(layers: Sequence[LayerDefinition], classes: Mapping[str, type[Layer]]) -> list[LayerDefinition]:
    """Returns the layers with each octree layer's octree as an explicit bottom. A net in this form is unchanged."""
    result: list[LayerDefinition] = []
    last: list[LayerDefinition] = []
    octree = None
    for layer in layers:
        spec, cls = layer.spec, classes.get(registry.type_name(layer.spec), Layer)
        if issubclass(cls, OctreeDataBase) and 1 <= len(spec.top) <= 3 and not spec.bottom:
            if spec.top[0] == AUTOMATIC:
                octree = spec.top[-1]
                result.append(layer)
                continue
            octree = _input_name(layer, layers, is_first=octree is None)
            result += _data_layers(layer, octree)
            for name in spec.top[2:]:
                copy = _layer(layer, type="Split", bottom=[octree], top=[name])
                if not any(name in other.spec.bottom for other in layers):
                    last.append(copy)  # so that it stays an output
                elif name != octree:
                    result.append(copy)
        elif issubclass(cls, OctreeLayer) and len(spec.bottom) == cls.blob_count:
            if octree is None:
                octree = _input_name(layer, layers, is_first=True)
                result.append(_source_without_files(layer, layers, octree))
            result.append(_with_bottom(layer, octree))
        else:
            result.append(layer)
    return _with_guides(_with_comparable_keys(result + last))


def _with_bottom(layer: LayerDefinition, name: str) -> LayerDefinition:
    spec = _copy(layer.spec)
    spec.bottom.append(name)
    spec.propagate_down.extend([False] * bool(spec.propagate_down))
    return replace(layer, spec=spec)


def _with_guides(layers: list[LayerDefinition]) -> list[LayerDefinition]:
    """Gives each OctreeGrow that follows the splits of a fed octree that octree as a second bottom.

    The new level has as many nodes as that octree has there, so its capacity is known.
    """
    # For each blob of splits, and each octree that follows one: the octree that the splits are from, and their level.
    sources: dict[str, tuple[str, int]] = {}
    for index, layer in enumerate(layers):
        spec, param, source = layer.spec, layer.spec.octree_param, None
        followed = sources.get(spec.bottom[-1]) if spec.bottom else None
        if spec.type == "OctreeProperty" and "split" in param.content_flag.lower():
            source = spec.bottom[-1], param.curr_depth
        elif spec.type == "OctreeUpdateLabel" and param.mask[:1] == [1]:
            source = followed
        elif spec.type == "OctreeGrow" and len(spec.bottom) == 1 and followed and followed[1] == param.curr_depth - 1:
            layers[index] = _with_bottom(layer, followed[0])
        sources = {name: each for name, each in sources.items() if name not in spec.top and each[0] not in spec.top}
        sources |= dict.fromkeys(spec.top[-1:], source) if source else {}
    return layers


def _with_comparable_keys(layers: list[LayerDefinition]) -> list[LayerDefinition]:
    """Makes the keys that an OctreeIntersection compares x, y and z bytes, whichever form each octree was built in."""
    compared = {name for layer in layers if layer.spec.type == "OctreeIntersection" for name in layer.spec.bottom[::2]}
    for index, layer in enumerate(layers):
        if layer.spec.type == "OctreeProperty" and compared.intersection(layer.spec.top):
            layers[index] = replace(layer, spec=_copy(layer.spec))
            flags = layer.spec.octree_param.content_flag or "key child"
            layers[index].spec.octree_param.content_flag = f"{flags} {AS_XYZ}"
    return layers


def _input_name(layer: LayerDefinition, layers: Sequence[LayerDefinition], is_first: bool) -> str:
    own = layer.spec.top[2:] if layer.spec.type == "OctreeDataBase" else []
    is_free = not any(OCTREE in other.spec.top for other in layers)
    return OCTREE if OCTREE in own or (is_first and is_free) else next(iter(own), f"{layer.spec.name}.{OCTREE}")


def _data_layers(layer: LayerDefinition, octree: str) -> Iterator[LayerDefinition]:
    """Splits a data layer in two: a source of the labels and the octree, and an OctreeProperty for the features."""
    source, (data, *others) = _copy(layer.spec), layer.spec.top
    source.top[:] = [AUTOMATIC, others[0] if others else AUTOMATIC, octree]
    yield replace(layer, spec=source)
    features = _layer(layer, type="OctreeProperty", bottom=[octree], top=[data], octree_param=source.octree_param)
    features.spec.octree_param.content_flag = "feature"
    yield features


def _source_without_files(layer: LayerDefinition, layers: Sequence[LayerDefinition], octree: str) -> LayerDefinition:
    """Returns a data layer with no database, for a net that has none and whose octrees the user must feed."""
    params = [other.spec.octree_param for other in layers]
    channels = next((param.signal_channel for param in params if "feature" in param.content_flag.lower()), 3)
    size = next((param.batch_size for param in params if param.batch_size > 1), 1)
    settings = {"data_param": {"batch_size": size}, "octree_param": {"signal_channel": channels}}
    return _layer(layer, name=octree, type="OctreeDataBase", top=[AUTOMATIC, AUTOMATIC, octree], **settings)


def _copy(spec: LayerParameter) -> LayerParameter:
    return LayerParameter.FromString(spec.SerializeToString())


def _layer(beside: LayerDefinition, **fields: Any) -> LayerDefinition:
    return LayerDefinition(LayerParameter(**{"name": beside.spec.name, **fields}), beside.origin, beside.line)
