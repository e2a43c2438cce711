"""Runs a model's request: whole, padded to a bucket or in tiles, as the shape policy says."""

import math
from collections import deque
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jcaffe import limits
from jcaffe.compiler import BlobSpec, Request
from jcaffe.errors import DataError
from jcaffe.graph import Shape
from jcaffe.jax_internals import is_inside_transformation, is_traced
from jcaffe.runtime.buckets import Bucket, choose_bucket
from jcaffe.runtime.calls import Result, block_if_aliased, copy_numpy
from jcaffe.runtime.compiled import CompiledProgram
from jcaffe.runtime.net import Net
from jcaffe.runtime.packed_weights import Weights
from jcaffe.runtime.shape_policy import SplitPlan, Tile, choose_split

_TILES_IN_FLIGHT = 4
_ALIGNMENT = 64  # bytes, at which XLA reads a NumPy array in place


def dispatch(net: Net, weights: Weights, request: Request, inputs: list[Any], key: Array | None) -> Result:
    """Runs a request on a model's weights. Under a transformation the weights are packed inside the traced function."""
    if weights.is_traced or is_traced(inputs):
        compiled = net.compiled(request._replace(inference=False))
        outputs = compiled.apply_with_names(weights.params, weights.state, copy_numpy(inputs), compiled.key_for(key))
        return Result.of(compiled.program.fetches, outputs, weights.state)
    split = choose_split(net, request)
    bucket = None if split and split.is_extended else choose_bucket(net, request)
    if (split or bucket) and not any(map(_is_sharded, inputs)) and not is_inside_transformation():
        if bucket:
            return _run_padded(net, weights, request, inputs, key, bucket)
        if split:
            return _run_split(net, weights, request, inputs, split)
    return _run_whole(net, weights, request, inputs, key)


def _run_whole(net: Net, weights: Weights, request: Request, inputs: list[Any], key: Array | None) -> Result:
    compiled = net.compiled(request)
    key = compiled.key_for(key)
    _check_memory(net, compiled)
    outputs = compiled.run_packed(weights.packed_for(compiled), inputs, key)
    block_if_aliased(outputs.blobs or outputs, inputs, weights.aliased)
    return Result.of(compiled.program.fetches, outputs, weights.state)


def _run_padded(
    net: Net, weights: Weights, request: Request, inputs: list[Any], key: Array | None, bucket: Bucket
) -> Result:
    padded = bucket.padded_feeds(inputs)
    request = request._replace(specs=tuple(map(BlobSpec.of, padded)), padded_axes=bucket.extents.axes)
    result = _run_whole(net, weights, request, [*padded, bucket.extents], key)
    for name, edge in net.compiled(request).program.fetches.items():
        result.blobs[name] = bucket.crop(edge, result.blobs[name])
    return result


def _is_sharded(x: Any) -> bool:
    return isinstance(x, Array) and len(x.sharding.device_set) > 1


def _check_memory(net: Net, compiled: CompiledProgram, joined: Iterable[Shape] = ()) -> None:
    """Raises `DataError` if the blobs could never fit. `joined` are the shapes that the host puts together."""
    on_host = compiled.program.peak_bytes if compiled.program.target.platform == "cpu" else 0
    limits.check_memory(on_host + 4 * sum(map(math.prod, joined)), f"{net.definition.origin}: the blobs", DataError)


def _run_split(net: Net, weights: Weights, request: Request, inputs: list[Any], split: SplitPlan) -> Result:
    """Pads each tile for one shared program, and keeps the real part of its outputs.

    For a CPU that is done with NumPy, as JAX would compile a slice for each size. An accelerator has only one tile,
    whose values stay on the device.
    """
    specs = tuple(map(BlobSpec, split.shapes))
    compiled = net.compiled(request._replace(specs=specs, is_extended=split.is_extended, microbatch=split.microbatch))
    program, on_cpu = compiled.program, compiled.program.target.platform == "cpu"
    shapes = [split.whole(i, program.unoptimized.specs[edge].shape) for i, edge in enumerate(program.fetches.values())]
    _check_memory(net, compiled, shapes if on_cpu else ())
    packed = weights.packed_for(compiled)

    def start(tile: Tile) -> Result:
        parts = [np.asarray(x)[tile.taken] if on_cpu else x for x in inputs]
        padded = [_padded(x, shape, split.microbatch) for x, shape in zip(parts, split.shapes, strict=True)]
        return Result.of(program.fetches, compiled.run_packed(packed, padded, None, tile.extent), weights.state)

    if len(split.tiles) == 1:
        result = start(split.tiles[0])
        for (name, blob), (part, _) in zip(list(result.blobs.items()), split.tiles[0].kept, strict=True):
            result.blobs[name] = np.asarray(blob)[part] if on_cpu else blob[part]
        return result if on_cpu else block_if_aliased(result, inputs, weights.aliased)

    joined = dict(zip(program.fetches, (np.empty(shape, np.float32) for shape in shapes), strict=True))
    running: deque[tuple[Tile, Result]] = deque()  # XLA computes these while the next ones are cut
    for tile in split.tiles:
        running.append((tile, start(tile)))
        while len(running) > (0 if tile is split.tiles[-1] else _TILES_IN_FLIGHT):
            done, result = running.popleft()
            for whole, blob, (part, place) in zip(joined.values(), result.blobs.values(), done.kept, strict=True):
                whole[place] = np.asarray(blob)[part]
    result.blobs.update(joined)
    return result


def _padded(x: Any, shape: Shape, microbatch: int) -> Any:
    """Pads each image with zeros, and a batch with copies of its last sample, which pass any check that it passes.

    If the program counts its samples, it reads only whole microbatches of them, so the rest is left unset.
    """
    if x.shape == shape:
        return x
    if isinstance(x, jax.Array):
        batch, *others = [(0, size - own) for size, own in zip(shape, x.shape, strict=True)]
        return jnp.pad(jnp.pad(x, [(0, 0), *others]), [batch, *[(0, 0)] * len(others)], mode="edge")
    padded, count = _aligned_empty(shape), len(x)
    if x.shape[1:] != shape[1:]:
        padded[:count] = 0
    padded[tuple(map(slice, x.shape))] = x
    padded[count : count + -count % microbatch if microbatch else None] = padded[count - 1]
    return padded


def _aligned_empty(shape: Shape) -> np.ndarray:
    memory = np.empty(math.prod(shape) + _ALIGNMENT // 4, np.float32)
    start = -memory.ctypes.data % _ALIGNMENT // 4
    return memory[start : start + math.prod(shape)].reshape(shape)
