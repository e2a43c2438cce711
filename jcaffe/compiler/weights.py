"""Makes `params` and `state` from fillers, from files and from other nets, and writes them back to files."""

import logging
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jcaffe import limits
from jcaffe.compiler.options import listed
from jcaffe.compiler.slots import Tree, find, view
from jcaffe.errors import DefinitionError, WeightsError, advice, located, quoted, suggest
from jcaffe.formats import schema
from jcaffe.formats.blobs import StoredBlob, inline_blobs
from jcaffe.formats.files import StrPath
from jcaffe.formats.weights import Reader, Repeated, Weights, read_weights, write_weights
from jcaffe.graph import Graph, Node, Role, Shape
from jcaffe.layers.arithmetic import Scale
from jcaffe.layers.weighted import ForkLayer

log = logging.getLogger(__name__)

Found = dict[tuple[str, str], np.ndarray]
"""Arrays by owner and name."""


def fill(graph: Graph, key: Array | None, found: Found, dtype: Any = jnp.float32) -> tuple[Tree, Tree]:
    """Returns `(params, state)`. Each blob comes from `found`, or else the definition, or else its filler."""
    _check_memory(graph)
    found = inline_weights(graph) | found
    params: Tree = {}
    state: Tree = {}
    for node in graph:
        declared = node.layer.blobs(*(edge.shape for edge in node.bottoms))
        for index, (name, slot) in enumerate(node.slots.items()):
            if not slot.owned:
                continue
            if (slot.owner, slot.name) in found:
                # A copy: the array is a view of the whole file.
                array = jax.device_put(found[slot.owner, slot.name].reshape(slot.shape), may_alias=False)
            elif key is not None and declared[name].filler.is_random:
                array = declared[name].filler(
                    slot.shape, jax.random.fold_in(jax.random.fold_in(key, node.place), index)
                )
            else:
                array = declared[name].filler(slot.shape)
            array = array if array.dtype == dtype else array.astype(dtype)
            (params if slot.role is Role.LEARNED else state).setdefault(slot.owner, {})[slot.name] = array
    return params, state


def inline_weights(graph: Graph) -> Found:
    """Returns the weights that are written in the definition, as `blobs { ... }` in a layer."""
    found: Found = {}
    for node in graph:
        if node.spec.blobs:
            with located(node, DefinitionError):
                for name, array in _inline_arrays(node).items():
                    slot = node.slots[name]
                    earlier = found.setdefault((slot.owner, slot.name), array)
                    if earlier.tobytes() != array.tobytes():
                        raise DefinitionError(
                            f'its blobs give the shared "{name}" other values than an earlier layer\'s do. Keep one.'
                        )
    return found


def _inline_arrays(node: Node) -> dict[str, np.ndarray]:
    blobs, shapes = inline_blobs(node.spec), [slot.shape for slot in node.stored]
    # Caffe's Scale alone makes a bias that is left out (scale_layer.cpp).
    if len(blobs) != len(shapes) and not (isinstance(node.layer, Scale) and len(blobs) < len(shapes)):
        raise DefinitionError(
            f"it takes {len(shapes)} blobs, but {len(blobs)} are written in it. Check settings such as bias_term."
        )
    if isinstance(node.layer, ForkLayer):
        blobs = node.layer.convert_blobs(blobs, shapes)
    arrays = {}
    for index, blob in blobs.items():
        name, shape = list(node.slots)[index], shapes[index]
        is_flat = len(blob.shape) < 2 and not blob.legacy
        if blob.values.size != math.prod(shape) or not (is_flat or blob.reshaped(shape).shape == shape):
            raise DefinitionError(
                f'its "{name}" needs {math.prod(shape)} values in the shape {shape}, but the blobs entry for it has '
                f"{blob.values.size} in the shape {blob.shape}."
            )
        arrays[name] = blob.values.reshape(shape)
    if len(arrays) == len(shapes):
        _check_values(node, arrays)
    return arrays


def _check_values(node: Node, arrays: Mapping[str, np.ndarray]) -> None:
    """Lets a layer that has a `check_blobs` method refuse values from a file that make no sense."""
    if hasattr(node.layer, "check_blobs"):
        node.layer.check_blobs(arrays)


def lacking(graph: Graph, found: Found) -> list[str]:
    """Returns the names of the layers that have a blob which neither `found` nor the definition gives."""
    places = found.keys() | inline_weights(graph).keys()
    names = (node.weights_name for node in graph if any((slot.owner, slot.name) not in places for slot in node.stored))
    return list(dict.fromkeys(names))


def _check_memory(graph: Graph) -> None:
    """Raises `DefinitionError` if the weights could never fit. Drawing a blob takes twice its size besides."""
    sizes = {node: sum(math.prod(slot.shape) for slot in node.slots.values() if slot.owned) for node in graph}
    if largest := max(sizes, key=sizes.__getitem__, default=None):
        what = f"{largest}: with its {sizes[largest]} values, making the net's weights"
        limits.check_memory(4 * (sum(sizes.values()) + 2 * sizes[largest]), what, DefinitionError)


def as_paths(given: Any) -> tuple[StrPath, ...]:
    """Returns the path of a weights file, or several, as a tuple. Raises `WeightsError` for anything else."""
    paths = (given,) if isinstance(given, Mapping) else listed(given)
    if not all(isinstance(each, str | os.PathLike) for each in paths):
        raise WeightsError(
            f"Weights come from the path of a file, not from a {type(given).__name__}. First call save_weights."
        )
    return paths


def load(
    graph: Graph,
    paths: Sequence[StrPath],
    key: Array | None,
    fresh: Iterable[str],
    read: Reader = read_weights,
    dtype: Any = jnp.float32,
) -> tuple[Tree, Tree]:
    """Reads `(params, state)` from files, of which later ones win. `Net.load_weights` describes the rest."""
    layers, fresh = with_weights(graph), dict.fromkeys(fresh)
    unwanted = fresh_places(graph, fresh)
    if fresh and key is None:
        raise WeightsError(f"Starting {quoted(fresh)} afresh needs a key. Pass key=jax.random.key(seed).")

    found: Found = {}
    skipped: dict[str, None] = {}
    for path in paths:
        stored = _by_weights_name(graph, read(path), path)
        if layers and not stored.keys() & layers.keys():
            raise WeightsError(
                f"{path} has weights for {quoted(stored) or 'no layer'}, but the net's layers are {quoted(layers)}. "
                "Layers match by name, so these may be another net's weights."
            )
        skipped |= dict.fromkeys(name for name in stored if name not in layers)
        found |= matched(graph, {name: blobs for name, blobs in stored.items() if name not in fresh}, path)
    found = {place: array for place, array in found.items() if place not in unwanted}

    files = " or ".join(map(str, paths))
    loaded = [name for name, node in layers.items() if all((slot.owner, slot.name) in found for slot in node.stored)]
    unfilled = lacking(graph, found)
    if unfilled and key is None:
        raise WeightsError(
            f"{layers[unfilled[0]]}: {files} has no weights for {quoted(unfilled)}.{suggest(unfilled[0], skipped)} "
            "Give the weights that were trained with this definition."
            + advice(
                python=" To fine-tune from the fillers, use net.load_weights(path, key=jax.random.key(0)).",
                command=" To fine-tune from the fillers, use jcaffe train -weights.",
            )
        )
    for level, names in (logging.WARNING, [name for name in unfilled if name not in fresh]), (logging.INFO, fresh):
        if names:
            log.log(level, "Starting from their fillers, not from %s: %s", files, quoted(names, len(layers)))
    if skipped:
        log.info("Skipped, as the net has no such layer: %s", quoted(skipped, len(skipped)))
    log.info("Loaded from %s: %s", files, quoted(loaded, len(layers)))
    return fill(graph, key, found, dtype)


def with_weights(graph: Graph) -> dict[str, Node]:
    """Returns the layers that a weights file has blobs for, under the names that they have there."""
    return {node.weights_name: node for node in graph if node.stored}


def fresh_places(graph: Graph, fresh: Iterable[str]) -> set[tuple[str, str]]:
    """Returns where these layers' blobs are, shared ones too. Raises `WeightsError` if one has none."""
    layers, fresh = with_weights(graph), list(fresh)
    for name in fresh:
        if name not in layers:
            raise WeightsError(f'fresh names "{name}", which is no layer with weights.{suggest(name, layers)}')
    return {(slot.owner, slot.name) for name in fresh for slot in layers[name].stored}


def matched(graph: Graph, stored: Weights, path: StrPath) -> Found:
    """Returns a file's blobs for the layers that the net has too. Raises `WeightsError` if any does not fit."""
    layers = ((graph[name], blobs) for name, blobs in _by_weights_name(graph, stored, path).items() if name in graph)
    return {place: array for node, blobs in layers for place, array in _match(node, blobs, path).items()}


def _by_weights_name(graph: Graph, stored: Weights, path: StrPath) -> Weights:
    """Hands the copies of a name in a file to the layers of that name, in order, if these have different weights."""
    result: Weights = {}
    namesakes = _by_name(graph)
    for name, blobs in stored.items():
        nodes = namesakes.get(name, [])
        if isinstance(blobs, Repeated) and _differ(nodes) and blobs.in_order and len(blobs.copies) == len(nodes):
            result |= {node.weights_name: copy for node, copy in zip(nodes, blobs.copies, strict=True)}
            continue
        if isinstance(blobs, Repeated):
            is_ambiguous = _differ(nodes) or (blobs.in_order and not blobs.are_equal())
        else:  # HDF5 has them by `weights_name`
            is_ambiguous = f"{name}'" in stored and f"{name}'" not in graph
        if nodes and is_ambiguous:
            raise WeightsError(
                f"{nodes[0]}: {path} has weights for several layers of this name, and they cannot be told apart. Give "
                "each layer its own name, in the definition and in the weights."
            )
        result[name] = blobs
    return result


def _by_name(graph: Graph) -> dict[str, list[Node]]:
    """Returns the layers that have weights, by name."""
    nodes: dict[str, list[Node]] = {}
    for node in graph:
        if node.stored:
            nodes.setdefault(node.name, []).append(node)
    return nodes


def _differ(namesakes: Sequence[Node]) -> bool:
    return len({node.weights_name for node in namesakes}) > 1


def _match(node: Node, blobs: Mapping[int, StoredBlob], path: StrPath) -> Found:
    slots = node.stored
    if isinstance(node.layer, ForkLayer):
        blobs = node.layer.convert_blobs(blobs, [slot.shape for slot in slots])
    required = {index for index, slot in enumerate(slots) if slot.owned}
    with located(node):
        if not required <= blobs.keys() <= set(range(len(slots))):
            raise WeightsError(
                f"it has {len(slots)} blobs, but {path} holds {len(blobs)}. Check settings such as bias_term, "
                "scale_bias or norm_param against the definition that the weights were trained with."
            )
        arrays = {}
        for index, blob in blobs.items():
            name, shape = list(node.slots)[index], slots[index].shape
            if not blob.fits(shape):
                raise WeightsError(
                    f'its "{name}" needs the shape {shape}, but {path} holds {blob.shape}. To reuse the weights, make '
                    f"the definition match; to train the layer from scratch, rename it"
                    + advice(
                        python=f' or pass fresh=["{node.weights_name}"].',
                        train=f" or give -fresh {node.weights_name}.",
                        otherwise=".",
                    )
                )
            with located(path):
                arrays[name] = blob.array()
        if len(arrays) == len(slots):
            with located(path):
                _check_values(node, arrays)
    return {(node.slots[name].owner, node.slots[name].name): array for name, array in arrays.items()}


def layer_blobs(node: Node, params: Tree, state: Tree, dtype: Any = jnp.float32) -> list[Array]:
    """Returns a node's arrays in Caffe's order."""
    with located(node):
        return [view(slot, find(slot, params, state), dtype) for slot in node.stored]


def shared(giver: Graph, given: tuple[Tree, Tree], taker: Graph, own: tuple[Tree, Tree]) -> tuple[Tree, Tree]:
    """Returns the taker's `own` params and state, with the giver's arrays for each layer that both nets have."""
    params, state = ({owner: dict(blobs) for owner, blobs in tree.items()} for tree in own)
    for node, source in counterparts(giver, taker).items():
        check_shareable(node, *([slot.shape for slot in each.stored] for each in (node, source)))
        for slot, array in zip(node.stored, layer_blobs(source, *given), strict=True):
            blobs = (params if slot.role is Role.LEARNED else state).setdefault(slot.owner, {})
            blobs[slot.name] = array if slot.owned else array.reshape(blobs[slot.name].shape)
    return params, state


def check_shareable(node: Node, wanted: Sequence[Shape], held: Sequence[Shape]) -> None:
    """Raises `DefinitionError` unless a node's blobs have the shapes of those that it is to share."""
    if wanted != held:
        raise DefinitionError(
            f"{node}: its blobs have the shapes {wanted}, but it shares those of the other net's layer of that name, "
            f"which have {held}. Make the two layers, and the shapes of their bottoms, agree."
        )


def counterparts(giver: Graph, taker: Graph) -> dict[Node, Node]:
    """Maps the taker's layers to those of the giver whose weights they take.

    Layers match by name. Where several of one name have different weights, their tops must match too.
    """
    pairs: dict[Node, Node] = {}
    offered = _by_name(giver)
    for name, nodes in _by_name(taker).items():
        sources = offered.get(name, [])
        if not (_differ(nodes) or _differ(sources)):
            pairs |= {node: source for node in nodes for source in sources[:1]}
            continue
        for node in nodes:
            if source := next((each for each in sources if each.spec.top == node.spec.top), None):
                sources.remove(pairs.setdefault(node, source))
    return {node: pairs[node] for node in taker if node in pairs}


def save(graph: Graph, phase: schema.Phase, path: StrPath, params: Tree, state: Tree) -> None:
    """Writes the weights to a file, which also describes the net, as Caffe's do."""
    net = schema.NetParameter(name=graph.name, force_backward=graph.force_backward or None)
    blobs: list[Sequence[Array]] = []
    owned: dict[str, dict[int, Array]] = {}
    if graph.inputs:
        shapes = schema.InputParameter(shape=[schema.BlobShape(dim=edge.shape) for edge in graph.inputs])
        net.layer.add(name="input", type="Input", top=[edge.name for edge in graph.inputs], input_param=shapes)
        blobs.append([])
    for node in graph:
        net.layer.append(node.spec)
        blobs.append(layer_blobs(node, params, state))
        if node.stored:  # of twins, the first owns the blobs
            owned.setdefault(node.weights_name, {i: blob for i, blob in enumerate(blobs[-1]) if node.stored[i].owned})
    for spec, held in zip(net.layer, blobs, strict=True):
        spec.ClearField("blobs")  # the values that it started from
        spec.phase = spec.phase if spec.HasField("phase") else phase
        while not held and spec.name in owned:  # Caffe would take it for the layer with blobs, and abort
            spec.name += "'"
    write_weights(path, net, blobs, owned)
