"""Sends batches to the devices that train. Nothing here waits for a device."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jcaffe import plugins
from jcaffe.data.transform import Pixels, Transform
from jcaffe.errors import DataError
from jcaffe.runtime import Inputs
from jcaffe.training.devices import Device, Replicas, gathered_from_hosts

T = TypeVar("T")

_SMALL_BATCH = 2**18  # bytes; the compiled call transfers less than this more cheaply than `device_put` does


def takes_bytes(device: Device) -> bool:
    """Tells whether uint8 data should travel to this device as it is. The CPU reads the host's floats in place."""
    return device.platform != "cpu"


class Transfer:
    """Sends each of this host's devices its own batch, where bytes become floats and are normalized.

    `pad` is then applied to each batch.
    """

    def __init__(self, replicas: Replicas, pad: Callable[[Inputs], Inputs] = lambda batch: batch) -> None:
        self._pad, self._replicas, self._devices = pad, replicas, [replicas.devices[index] for index in replicas.share]
        self.takes_bytes = takes_bytes(replicas.device)
        self._constants: dict[tuple[Transform, Device], tuple[Array, Array]] = {}

    def __call__(self, shards: Sequence[Inputs]) -> Inputs:
        """Starts to copy one batch to each device. Returns arrays that join all hosts' batches along axis 0."""
        replicas = self._replicas
        shards = [
            self._pad({name: self._as_floats(blob, device) for name, blob in shard.items()})
            for shard, device in zip(shards, self._devices, strict=True)
        ]
        if replicas.count == 1:
            sizes = (leaf.nbytes if isinstance(leaf, np.ndarray) else math.inf for leaf in jax.tree.leaves(shards))
            return shards[0] if sum(sizes) < _SMALL_BATCH else jax.device_put(shards[0], replicas.device)
        if replicas.spans_hosts:
            shards = _with_common_capacity(shards)
        leaves = [[x if x.ndim else x[None] for x in jax.tree.leaves(shard)] for shard in shards]
        arrays = (
            jax.make_array_from_single_device_arrays(
                (replicas.count * len(parts[0]), *parts[0].shape[1:]), replicas.sharded, list(parts)
            )
            for parts in zip(*jax.device_put(leaves, self._devices), strict=True)
        )
        return jax.tree.unflatten(jax.tree.structure(shards[0]), arrays)

    def _as_floats(self, blob: Any, device: Device) -> Any:
        """Sends a blob of bytes to the device, and converts it there. Other blobs are returned as they are."""
        if isinstance(blob, Pixels):
            if (key := (blob.transform, device)) not in self._constants:
                self._constants[key] = jax.device_put((blob.transform.mean, blob.transform.scale), device)
            return _normalized(jax.device_put(blob.values, device), blob.offsets, *self._constants[key])
        if isinstance(blob, np.ndarray) and blob.dtype == np.uint8:
            return _converted(jax.device_put(blob, device))
        return blob


@jax.jit
def _converted(values: Array) -> Array:
    return values.astype(jnp.float32)


@jax.jit
def _normalized(values: Array, offsets: Array, mean: Array, scale: Array) -> Array:
    """Returns `(values - mean) * scale` for the fields of `Pixels`. A mean image is cropped and mirrored alike."""

    def window(offset: Array) -> Array:
        cropped = lax.dynamic_slice(mean, (jnp.int32(0), offset[0], offset[1]), values.shape[1:])
        return jnp.where(offset[2] == 1, cropped[..., ::-1], cropped)

    means = jax.vmap(window)(offsets) if mean.ndim == 3 else mean[None, :, None, None]
    return (values.astype(jnp.float32) - means) * scale[None, :, None, None]


def scatter(batch: T, replicas: Replicas) -> T:
    """Starts to copy each of this host's batches to one of several devices. `batch` joins them along axis 0."""
    if replicas.spans_hosts:
        (batch,) = _with_common_capacity([batch])
    batch = jax.tree.map(_with_device_axis, batch, is_leaf=plugins.is_structured)
    check_divides(batch, len(replicas.share), "devices")
    if replicas.spans_hosts:
        # The hosts may have different numbers of devices, so JAX cannot tell the whole shape itself.
        shapes = jax.tree.map(lambda x: (len(x) // len(replicas.share) * replicas.count, *x.shape[1:]), batch)
        return jax.tree.map(partial(jax.make_array_from_process_local_data, replicas.sharded), batch, shapes)
    return jax.device_put(batch, replicas.sharded)


def _with_common_capacity(batches: Sequence[T]) -> list[T]:
    """Pads the octrees in this host's batches, which have one capacity, to the largest that any host has.

    The hosts agree on it without their devices, on which it would queue behind the step.
    """
    blobs, structure = jax.tree.flatten(batches[0], is_leaf=plugins.is_structured)
    own = [list(map(int, blob.room)) if plugins.is_structured(blob) else [] for blob in blobs]
    if not any(own):
        return list(batches)
    rooms = [tuple(map(max, zip(*each, strict=True))) for each in zip(*gathered_from_hosts(own), strict=True)]

    def padded(blob: Any, room: tuple[int, ...]) -> Any:
        return plugins.owner(blob).with_capacity(blob, room) if room else blob

    leaves = (jax.tree.leaves(batch, is_leaf=plugins.is_structured) for batch in batches)
    return [jax.tree.unflatten(structure, map(padded, each, rooms)) for each in leaves]


def _with_device_axis(blob: Any) -> Any:
    """Adds the device axis to the scalar counts of octrees, which lack it on a host that has only one device."""
    return jax.tree.map(lambda x: x if x.ndim else x[None], blob) if plugins.is_structured(blob) else blob


def check_divides(batch: Any, parts: int, what: str) -> None:
    """Raises `DataError` unless axis 0 of each array divides into `parts`. `what` names the parts in the message."""
    for path, array in jax.tree.leaves_with_path(batch):
        if not array.ndim or array.shape[0] % parts:
            raise DataError(
                f"The batch{jax.tree_util.keystr(path)} has the shape {array.shape}, but axis 0 must divide among "
                f"{parts} {what}. Join one batch for each."
            )
