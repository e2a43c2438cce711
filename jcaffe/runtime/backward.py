"""Differentiates one forward pass with respect to weights and inner blobs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jcaffe.compiler import BlobValue, Outputs, Tree, as_blob
from jcaffe.errors import DataError, DefinitionError, WeightsError
from jcaffe.graph import BlobRef, Edge
from jcaffe.kernels.target import varying_as
from jcaffe.padded import Padded, resized
from jcaffe.runtime.calls import Blobs, block_if_aliased
from jcaffe.runtime.compiled import CompiledProgram
from jcaffe.runtime.trees import Flat, ParameterPath, flatten, merged


class Gradients(NamedTuple):
    """What a backward pass gives."""

    params: Tree  # of those that were differentiated
    blobs: Blobs


Backward = Callable[..., Gradients]
"""Takes the gradient of each of the tops, in order, and optionally `loss_diff=1`, that of the loss."""


def vjp(
    compiled: CompiledProgram,
    arguments: tuple[Tree, Tree, list[BlobValue], Array | None],
    tops: Sequence[Edge],
    blobs: Mapping[BlobRef, Edge],
    parameters: Iterable[ParameterPath] | None,
) -> tuple[Outputs, Backward]:
    """Runs `compiled.apply(*arguments)`, whose fetches include `tops` and `blobs`. `Net.vjp` describes the rest."""
    (params, state, inputs, key), specs = arguments, compiled.program.plan.specs
    for edge in (*blobs.values(), *tops):
        if structure := specs[edge].structure:
            raise DefinitionError(f'The blob "{edge.name}" holds {structure.cls.plural}, which have no gradient.')
    positions = {edge: index for index, edge in enumerate(compiled.program.fetches.values())}

    def forward(chosen: Any, perturbations: dict[Edge, Array]) -> tuple[Any, Outputs]:
        outputs = compiled.apply(merged(params, chosen), state, inputs, key, perturbations)
        return (outputs.loss, [_data(outputs.blobs[positions[top]]) for top in tops]), outputs

    flat = flatten(params)
    chosen = flat if parameters is None else _chosen(flat, parameters)
    dtype = compiled.program.target.dtype
    if dtype == jnp.float64:  # or JAX would round the gradients of float32 weights
        chosen = {path: jnp.asarray(array, dtype) for path, array in chosen.items()}
    # The zeros vary as the inputs do. Under shard_map, the gradient of constant ones would be summed over devices.
    zeros = varying_as({edge: jnp.zeros(specs[edge].shape, dtype) for edge in blobs.values()}, inputs)
    (loss, _), pull_back, outputs = jax.vjp(forward, chosen, zeros, has_aux=True)

    def backward(*top_diffs: Any, loss_diff: Any = 1.0) -> Gradients:
        if len(top_diffs) != len(tops):
            raise DataError(f"The backward pass takes a gradient for each of {len(tops)} tops, not {len(top_diffs)}.")
        diffs = [_like(outputs.blobs[positions[top]], diff, top) for top, diff in zip(tops, top_diffs, strict=True)]
        of_params, of_edges = pull_back((None if loss is None else jnp.full_like(loss, loss_diff), diffs))
        of_blobs = {blob: _with_data(outputs.blobs[positions[edge]], of_edges[edge]) for blob, edge in blobs.items()}
        block_if_aliased((of_params, of_edges), params, state, top_diffs)
        return Gradients(merged({}, of_params), of_blobs)

    return block_if_aliased(outputs, params, state), backward


def _chosen(flat: Flat, parameters: Iterable[Any]) -> Flat:
    """Returns the weights at these paths. Raises `WeightsError` if one is not a path in `params`."""
    paths = [tuple(path) if isinstance(path, list | tuple) else path for path in parameters]
    for path in paths:
        if path not in flat:
            raise WeightsError(
                f"parameters names {path!r}, which params lacks. Give a list of (layer, blob) pairs, such as "
                f"{list(flat)[:2]}."
            )
    return {path: flat[path] for path in paths}


def _data(blob: Any) -> Array:
    return blob.data if isinstance(blob, Padded) else blob


def _with_data(blob: Any, data: Array) -> Any:
    return replace(blob, data=data) if isinstance(blob, Padded) else data


def _like(top: Any, diff: Any, edge: Edge) -> Array:
    """Returns a top's gradient as a cotangent. That of a padded top need cover only the real entries."""
    diff = jnp.asarray(_data(as_blob(diff, f'The gradient of "{edge.name}"', keeps_float64=True)), _data(top).dtype)
    if isinstance(top, Padded) and diff.ndim == top.data.ndim:
        diff = resized(diff, top.data.shape[top.axis], top.axis)
    if diff.shape != _data(top).shape:
        raise DataError(f'top_diffs gives "{edge.name}" the shape {diff.shape}, but the blob has {_data(top).shape}.')
    return varying_as(diff, _data(top))
