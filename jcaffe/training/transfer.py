"""Sends batches to the devices that train."""

import math
from typing import Any, TypeVar

import jax
import numpy as np

from jcaffe import plugins
from jcaffe.errors import DataError
from jcaffe.training.devices import Device, Replicas

T = TypeVar("T")


def scatter(batch: T, replicas: Replicas) -> T:
    """Starts to copy each of this host's batches to its device. `batch` joins them along axis 0."""
    if replicas.spans_hosts:
        batch = jax.tree.map(lambda blob: _with_common_capacity(blob, replicas), batch, is_leaf=plugins.is_structured)
    if replicas.count > 1:
        batch = jax.tree.map(_with_device_axis, batch, is_leaf=plugins.is_structured)
        check_divides(batch, len(replicas.share), "devices")
    if replicas.spans_hosts:
        return jax.make_array_from_process_local_data(replicas.sharded, batch)
    return jax.device_put(batch, replicas.sharded) if replicas.count > 1 else prefetch(batch, replicas.device)


def _with_common_capacity(blob: Any, replicas: Replicas) -> Any:
    """Pads a batch of octrees to the largest capacity that any host has. Other blobs are returned as they are."""
    if not plugins.is_structured(blob):
        return blob
    return plugins.owner(blob).with_capacity(blob, tuple(np.asarray(replicas.max_over_hosts(blob.room)).tolist()))


def prefetch(batch: T, device: Device) -> T:
    """Starts to copy a batch to a device, and returns it.

    A small batch of NumPy arrays is returned as it is, because the compiled call transfers it more cheaply.
    """
    sizes = (leaf.nbytes if isinstance(leaf, np.ndarray) else math.inf for leaf in jax.tree.leaves(batch))
    return batch if sum(sizes) < 2**18 else jax.device_put(batch, device)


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
