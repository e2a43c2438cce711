"""Carries a model's weights onto another definition, layer by layer."""

import dataclasses
import logging
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
from jax import Array

from jcaffe import compiler
from jcaffe.errors import DefinitionError, WeightsError, located, quoted, suggest
from jcaffe.formats.definition import Source, read_definition
from jcaffe.graph import Node, Role
from jcaffe.jax_internals import is_traced
from jcaffe.runtime import Model, Net, checked_key, compile, flatten, merged

log = logging.getLogger(__name__)

LayerWeights = dict[str, dict[str, np.ndarray]]
"""The arrays of each layer by its name, in Caffe's order. A shared array is listed under every layer that uses it."""


def transplant(
    model: Model,
    definition: Source,
    *,
    key: Array | None = None,
    fresh: Iterable[str] = (),
    renamed: Mapping[str, str] | None = None,
    **compile_options: Any,
) -> Model:
    """Returns a model of another definition, such as an edited `NetSpec`, with the weights of `model`.

    Layers match by name. A layer that `model` lacks starts from its fillers, and is named in a logged warning.

    Args:
        key: a JAX random key, which is needed if a layer starts from a random filler.
        fresh: layers that start from their fillers although `model` has weights of that name.
        renamed: the new name of any layer, by its name in `model`.
        compile_options: those of `compile`. Any that is left out is the model's, except that the definition decides
            the outputs and the shapes of its Input layers.

    Raises:
        WeightsError: a layer's weights do not fit it, or it needs a key.
    """
    weights, read = layer_weights(model), read_definition(definition)
    for old in (renamed := dict(renamed or {})):
        if old not in weights:
            raise WeightsError(f'renamed names "{old}", which is no layer with weights.{suggest(old, weights)}')
    kept = {name: arrays for name, arrays in weights.items() if name not in renamed}
    weights = kept | {new: weights[old] for old, new in renamed.items()}
    specs = [layer.spec for layer in read.layers]
    unsized = {top for spec in specs if not spec.bottom and not spec.input_param.shape for top in spec.top}
    shapes = {name: shape for name, shape in model.net.options.shapes if name in unsized}
    options: dict[str, Any] = options_of(model) | {"shapes": shapes, "outputs": None} | compile_options
    net = compile(read, **options)

    layers, fresh = [node.weights_name for node in net.graph if node.stored], compiler.listed(fresh)
    for old, new in renamed.items():
        if new not in layers:
            raise WeightsError(f'renamed gives "{old}" the name "{new}", which the net lacks.{suggest(new, layers)}')
    if weights and layers and weights.keys().isdisjoint(layers):
        raise WeightsError(
            f"The model has weights for {quoted(weights)}, but the definition's layers are {quoted(layers)}. Layers "
            "match by name. Give renamed={old: new} for those whose names have changed."
        )
    result = assemble(model, net, weights, key, fresh)
    if new_layers := [name for name in layers if name not in weights and name not in fresh]:
        log.warning("Starting from their fillers, as the model has no such layer: %s", quoted(new_layers, len(layers)))
    return result


def layer_weights(model: Model) -> LayerWeights:
    """Returns a model's stored arrays by layer. Raises an `Error` unless it is a `Model` with concrete weights."""
    if not isinstance(model, Model):
        raise DefinitionError(f"Surgery takes a Model, as from jcaffe.load, not a {type(model).__name__}.")
    if is_traced((model.params, model.state)):
        raise WeightsError("Surgery needs the values of the weights. Do it outside jit, grad and vmap.")
    weights = {}
    for node in model.net.graph:
        if arrays := compiler.weights.layer_blobs(node, model.params, model.state, model.net.options.dtype):
            weights[node.weights_name] = dict(zip(node.slots, map(np.asarray, arrays), strict=False))
    return weights


def options_of(model: Model) -> dict[str, Any]:
    """Returns the keywords with which `compile` built a model's net."""
    options = model.net.options
    values = {field.name: getattr(options, field.name) for field in dataclasses.fields(options)}
    return values | {"shapes": dict(options.shapes), "layers": dict(options.layers)}


def assemble(old: Model, net: Net, weights: LayerWeights, key: Array | None, fresh: Collection[str]) -> Model:
    """Returns `net` with `weights`. A layer that is `fresh`, or that `weights` lacks, starts from its fillers.

    A recurrent layer that has kept its name and its shapes keeps the state that it has in `old`.
    """
    layers, unwanted = compiler.weights.with_weights(net.graph), compiler.weights.fresh_places(net.graph, fresh)
    found: compiler.weights.Found = {}
    for name, node in layers.items():
        if name in weights and name not in fresh:
            with located(node):
                _add_arrays(found, node, list(weights[name].values()))
    found = {place: array for place, array in found.items() if place not in unwanted}
    if key is None and (drawn := [name for name in compiler.weights.lacking(net.graph, found) if _draws(layers[name])]):
        raise WeightsError(f"Starting {quoted(drawn)} from a random filler needs a key. Pass key=jax.random.key(seed).")
    params, state = compiler.weights.fill(net.graph, checked_key(key), found, net.options.dtype)

    held, old_slots = flatten(old.state), {slot for node in old.net.graph for slot in node.slots.values()}
    carries = (slot for node in net.graph for slot in node.slots.values() if slot.role is Role.CARRY)
    paths = [(slot.owner, slot.name) for slot in carries if slot in old_slots and slot.owner not in fresh]
    return Model(net, params, merged(state, {path: held[path] for path in paths if path in held}))


def _add_arrays(found: compiler.weights.Found, node: Node, arrays: list[np.ndarray]) -> None:
    wanted, given = [slot.shape for slot in node.stored], [array.shape for array in arrays]
    if wanted != given:
        raise WeightsError(
            f"it needs weights of the shapes {wanted}, but has {given}. To keep them, make the edit preserve the "
            f'shapes, as prune does. To start the layer again from its fillers, pass fresh=["{node.weights_name}"] '
            "and key=."
        )
    for slot, array in zip(node.stored, arrays, strict=True):
        earlier = found.setdefault((slot.owner, slot.name), array)
        if earlier is not array and not np.array_equal(earlier.ravel(), array.ravel(), equal_nan=True):
            raise WeightsError(
                f'it shares the "{slot.name}" of layer "{slot.owner}", but the two would have different values. '
                "Remove the name from its param, or give both the same values."
            )


def _draws(node: Node) -> bool:
    return any(blob.filler.is_random for blob in node.layer.blobs(*(edge.shape for edge in node.bottoms)).values())
