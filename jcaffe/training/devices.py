"""Which devices train, and how arrays and work are spread over them and over hosts."""

import logging
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jcaffe import plugins
from jcaffe.compiler import listed
from jcaffe.errors import DataError, DefinitionError
from jcaffe.formats.schema import SolverParameter
from jcaffe.kernels.target import varying_as

log = logging.getLogger(__name__)

T = TypeVar("T")
Device = Any
Devices = str | int | Device | Iterable[int | Device] | None
"""`"all"`, how many, their numbers, or JAX's devices. Counts and numbers apply to each host."""

_AXIS = "replicas"


def choose(devices: Devices, settings: SolverParameter | None = None) -> list[Device]:
    """The devices of all hosts, host by host. Unless they are given, a cluster uses all, and a lone host one."""
    settings = settings or SolverParameter()
    given = () if devices is None else listed(devices)
    if given and all(isinstance(each, jax.Device) for each in given):
        return _distinct(sorted(given, key=lambda device: device.process_index))
    mode = settings.solver_mode if settings.HasField("solver_mode") else None
    backend = "cpu" if devices is None and mode == SolverParameter.CPU else jax.default_backend()
    hosts = [jax.local_devices(host, backend) for host in range(jax.process_count())]
    if devices is None:
        if mode == SolverParameter.GPU and backend == "cpu":
            log.warning("The mode is GPU, but JAX finds no GPU or TPU. Running on the CPU.")
        devices = "all" if len(hosts) > 1 else [0 if backend == "cpu" else settings.device_id]
    if devices == "all":
        return [device for local in hosts for device in local]
    try:
        numbers = (
            range(devices) if isinstance(devices, int | np.integer) else list(map(operator.index, listed(devices)))
        )
    except TypeError:
        numbers = []
    count = min(map(len, hosts))
    if not numbers or not all(0 <= number < count for number in numbers):
        raise DefinitionError(
            f"The devices {devices!r} cannot be used: JAX finds {count} {backend.upper()} device{'s' * (count > 1)} "
            'here. Give "all", or their numbers, which start at 0.'
        )
    return _distinct([local[number] for local in hosts for number in numbers])


def _distinct(devices: list[Device]) -> list[Device]:
    if len(set(devices)) < len(devices) or len({device.platform for device in devices}) > 1:
        raise DefinitionError(f"The devices must be of one kind, and none given twice, but they are {devices}.")
    return devices


class Replicas:
    """Devices that each hold all the weights and take a batch of their own."""

    def __init__(self, devices: list[Device]) -> None:
        self.devices, self.count = devices, len(devices)
        own = [place for place, device in enumerate(devices) if device.process_index == jax.process_index()]
        if not own:
            raise DefinitionError(f"None of the devices {devices} belongs to this host.")
        self.share = range(own[0], own[-1] + 1)  # this host's replicas
        self.spans_hosts, self.leads = len(own) < self.count, own[0] == 0
        self.device = devices[own[0]]
        self._mesh = Mesh(np.array(devices), (_AXIS,), axis_types=(AxisType.Auto,))
        self._whole, self._split = (
            NamedSharding(self._mesh, spec) if self.count > 1 else self.device
            for spec in (PartitionSpec(), PartitionSpec(_AXIS))
        )
        self._highest = self.jit(lambda values: values.max(0))

    def replicate(self, tree: T) -> T:
        """A copy on every device. All hosts must give the same."""
        if self.spans_hosts:
            return jax.make_array_from_process_local_data(self._whole, jax.tree.map(np.array, tree))
        return jax.device_put(tree, self._whole, may_alias=False)

    def scatter(self, batch: T) -> T:
        """Starts to copy this host's batches, which are joined along axis 0, each to its device."""
        if self.spans_hosts:
            batch = jax.tree.map(self._agreed, batch, is_leaf=plugins.is_structured)
        if self.count > 1:
            batch = jax.tree.map(_with_axes, batch, is_leaf=plugins.is_structured)
            check_divides(batch, len(self.share), "devices")
        if self.spans_hosts:
            return jax.make_array_from_process_local_data(self._split, batch)
        return jax.device_put(batch, self._split) if self.count > 1 else sent(batch, self.device)

    def _agreed(self, blob: Any) -> Any:
        """Octrees get the largest room that any host has."""
        if not plugins.is_structured(blob):
            return blob
        rooms = self.scatter(np.tile(np.array(blob.room, np.int32), (len(self.share), 1)))
        return plugins.owner(blob).with_capacity(blob, tuple(np.asarray(self._highest(rooms)).tolist()))

    def local(self, tree: T) -> T:
        """What `self.device` holds of a replicated tree."""
        return jax.tree.map(lambda array: array.addressable_data(0), tree) if self.count > 1 else tree

    def own_parts(self, tree: Any) -> list[np.ndarray]:
        """Returns what this host holds of each array in a tree."""
        leaves = jax.tree.leaves(tree)
        parts = ([shard.data for shard in x.addressable_shards] if isinstance(x, Array) else [x] for x in leaves)
        return [np.asarray(part) for each in parts for part in each]

    def jit(self, function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
        """Compiles a function whose results are replicated."""
        return jax.jit(function, **options, out_shardings=self._whole if self.count > 1 else None)

    def each(self, function: Callable[..., T], common: Any, scattered: Any) -> T:
        """Runs `function(replica, common, own part of scattered)` on every device, and stacks the results."""

        def on_device(common: Any, own: Any) -> T:
            replica = lax.axis_index(_AXIS) if self.count > 1 else jnp.int32(0)
            # Made to vary, the weights get each device's own gradient and not the sum over all.
            result = function(replica, varying_as(common, replica), own)
            return jax.tree.map(lambda array: array[None], result)

        if self.count == 1:
            return on_device(common, scattered)
        split = PartitionSpec(_AXIS)
        return jax.shard_map(on_device, mesh=self._mesh, in_specs=(PartitionSpec(), split), out_specs=split)(
            common, scattered
        )

    def highest(self, value: int) -> Array | int:
        """The highest value that any host gives. Every host must ask, and `int()` of the answer waits for them."""
        return self._highest(self.scatter(np.full(len(self.share), value, np.int32))) if self.spans_hosts else value


def sent(batch: T, device: Device) -> T:
    """Starts to copy a batch. Small NumPy arrays are left to the compiled call, which takes them in more cheaply."""
    sizes = (leaf.nbytes if isinstance(leaf, np.ndarray) else math.inf for leaf in jax.tree.leaves(batch))
    return batch if sum(sizes) < 2**18 else jax.device_put(batch, device)


def _with_axes(blob: Any) -> Any:
    """A host with one device has joined no octrees, so their counts lack the axis of devices."""
    return jax.tree.map(lambda x: x if x.ndim else x[None], blob) if plugins.is_structured(blob) else blob


def check_divides(batch: Any, parts: int, what: str) -> None:
    for path, array in jax.tree.leaves_with_path(batch):
        if not array.ndim or array.shape[0] % parts:
            raise DataError(
                f"The batch{jax.tree_util.keystr(path)} has the shape {array.shape}, but axis 0 must divide among "
                f"{parts} {what}. Join one batch for each."
            )
