"""Chooses the devices that train, and spreads arrays and work over them and over hosts (data parallelism)."""

import itertools
import json
import logging
import operator
import zlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jcaffe.compiler import listed
from jcaffe.errors import DefinitionError
from jcaffe.formats.schema import SolverParameter
from jcaffe.jax_internals import cluster_client
from jcaffe.kernels.target import varying_as

log = logging.getLogger(__name__)

T = TypeVar("T")
Device = Any
Devices = str | int | Device | Iterable[int | Device] | None
"""A choice of devices: `"all"`, a count, their numbers, or JAX's devices. Counts and numbers are a host's own."""

AXIS = "replicas"
_BUCKET_BYTES = 2**25  # large enough to fill the links, and small enough that some overlap the backward pass
_TIMEOUT = 600_000  # milliseconds that a host waits for the others
_gatherings = itertools.count()


def choose(devices: Devices, settings: SolverParameter | None = None) -> list[Device]:
    """Returns the chosen devices of all hosts, ordered by host.

    If `devices` is None, a cluster uses all devices and a single host uses one, as the solver's `settings` say. Raises
    `DefinitionError` if a device does not exist or is given twice, or if the devices are of different kinds.
    """
    settings = settings or SolverParameter()
    given = () if devices is None else listed(devices)
    if given and all(isinstance(each, jax.Device) for each in given):
        return _distinct(sorted(given, key=lambda device: device.process_index))
    mode = settings.solver_mode if settings.HasField("solver_mode") else None
    backend = "cpu" if devices is None and mode == SolverParameter.CPU else jax.default_backend()
    if devices is None:
        if mode == SolverParameter.GPU and backend == "cpu":
            log.warning("The mode is GPU, but JAX finds no GPU or TPU. Running on the CPU.")
        devices = "all" if jax.process_count() > 1 else [0 if backend == "cpu" else settings.device_id]
    hosts = enumerate(gathered_from_hosts(_numbers(devices, backend)))
    return _distinct([jax.local_devices(host, backend)[number] for host, numbers in hosts for number in numbers])


def _numbers(devices: Devices, backend: str) -> list[int]:
    """Returns the numbers of this host's devices that are chosen."""
    count = jax.local_device_count(backend)
    try:
        chosen = count if isinstance(devices, str) and devices == "all" else devices
        numbers = list(range(chosen) if isinstance(chosen, int | np.integer) else map(operator.index, listed(chosen)))
    except TypeError:
        numbers = []
    if not numbers or not all(0 <= number < count for number in numbers):
        raise DefinitionError(
            f"The devices {devices!r} cannot be used: JAX finds {count} {backend.upper()} device{'s' * (count > 1)} "
            'here. Give "all", or their numbers, which start at 0.'
        )
    return numbers


def gathered_from_hosts(value: Any) -> list[Any]:
    """Returns the value, which JSON must be able to hold, that each host passes. All must call it, in the same order.

    It goes through the cluster's key-value store, and so uses no device.
    """
    if jax.process_count() == 1:
        return [value]
    store, number, own = cluster_client(), next(_gatherings), jax.process_index()
    key = "jcaffe/gathered/{}/{}".format
    store.key_value_set(key(number, own), json.dumps(value))
    values = [store.blocking_key_value_get(key(number, host), _TIMEOUT) for host in range(jax.process_count())]
    if number:  # every host has read the last one by now
        store.key_value_delete(key(number - 1, own))
    return list(map(json.loads, values))


def _distinct(devices: list[Device]) -> list[Device]:
    if len(set(devices)) < len(devices) or len({device.platform for device in devices}) > 1:
        raise DefinitionError(f"The devices must be of one kind, and none given twice, but they are {devices}.")
    return devices


class Replicas:
    """The devices of a data-parallel run. Each holds all the weights and takes a batch of its own."""

    def __init__(self, devices: list[Device]) -> None:
        self.devices, self.count = devices, len(devices)
        own = [index for index, device in enumerate(devices) if device.process_index == jax.process_index()]
        if not own:
            raise DefinitionError(f"None of the devices {devices} belongs to this host.")
        self.share = range(own[0], own[-1] + 1)  # this host's replicas
        self.spans_hosts, self.is_leader = len(own) < self.count, own[0] == 0
        self.device = devices[own[0]]
        self._mesh = Mesh(np.array(devices), (AXIS,), axis_types=(AxisType.Auto,))
        self._replicated, self.sharded = (
            NamedSharding(self._mesh, spec) if self.count > 1 else self.device
            for spec in (PartitionSpec(), PartitionSpec(AXIS))
        )
        self._max = jax.jit(lambda values: values.max(0), **self.jit_options)

    def replicate(self, tree: T) -> T:
        """Copies a pytree to every device. All hosts must pass the same values."""
        if self.spans_hosts:
            arrays = jax.tree.map(np.array, tree)
            return jax.tree.map(
                lambda x: jax.make_array_from_callback(x.shape, self._replicated, x.__getitem__), arrays
            )
        return jax.device_put(tree, self._replicated, may_alias=False)

    def local(self, tree: T) -> T:
        """Returns the copy of a replicated pytree that `self.device` holds."""
        return jax.tree.map(lambda array: array.addressable_data(0), tree) if self.count > 1 else tree

    def local_shards(self, tree: Any) -> list[np.ndarray]:
        """Returns this host's shards of each array in a pytree."""
        leaves = jax.tree.leaves(tree)
        parts = ([shard.data for shard in x.addressable_shards] if isinstance(x, Array) else [x] for x in leaves)
        return [np.asarray(part) for each in parts for part in each]

    @property
    def jit_options(self) -> dict[str, Any]:
        """Gives the options of `jax.jit` for a function whose results are replicated."""
        return {"out_shardings": self._replicated} if self.count > 1 else {}

    def map(self, function: Callable[..., T], common: Any, scattered: Any) -> T:
        """Runs `function(replica, common, shard of scattered)` on every device.

        Its results must be the same on all of them, as those of `mean`, `first` and `stack` are.
        """
        if self.count == 1:
            return function(jnp.int32(0), common, scattered)

        def on_device(common: Any, own: Any) -> T:
            # Marking the weights as varying gives each device its own gradient, and not the sum over all devices.
            return function(replica := lax.axis_index(AXIS), varying_as(common, replica), own)

        specs: Any = {"in_specs": (PartitionSpec(), PartitionSpec(AXIS)), "out_specs": PartitionSpec()}
        return jax.shard_map(on_device, mesh=self._mesh, **specs)(common, scattered)

    def mean(self, tree: T) -> T:
        """Averages a pytree of float32 arrays over the devices, inside `map`.

        Consecutive arrays are joined into buckets, each of which is one all-reduce. XLA would join only a few itself.
        """
        if self.count == 1:
            return tree
        leaves, structure = jax.tree.flatten(varying_as(tree, lax.axis_index(AXIS)))
        means = []
        for bucket in _buckets(leaves):
            joined, split = ravel_pytree(bucket)
            means += split(lax.pmean(joined, AXIS))
        return jax.tree.unflatten(structure, means)

    def first(self, x: Array) -> Array:
        """Returns the first device's array, inside `map`."""
        return x if self.count == 1 else _selected(x, lax.axis_index(AXIS) == 0)

    def stack(self, x: Array) -> Array:
        """Stacks the devices' small arrays along a new first axis, inside `map`."""
        if self.count == 1:
            return x[None]
        return _selected(x[None], lax.expand_dims(jnp.arange(self.count) == lax.axis_index(AXIS), range(1, x.ndim + 1)))

    def max_over_hosts(self, value: Any) -> Any:
        """Returns the largest value that any host passes. All hosts must call it; `int(result)` waits for them."""
        if not self.spans_hosts:
            return value
        own = np.array([value], np.int32)
        return self._max(jax.make_array_from_callback((self.count, *own.shape[1:]), self.sharded, lambda _: own))

    def disagreements(self, values: Mapping[str, Any]) -> list[str]:
        """Names the values, which JSON must be able to hold, that differ between hosts. All hosts must call it."""
        hashes = np.array([zlib.crc32(json.dumps(value).encode()) >> 1 for value in values.values()])
        highest, negated_lowest = np.asarray(self.max_over_hosts([hashes, -hashes]))
        return list(itertools.compress(values, highest != -negated_lowest))


def _buckets(arrays: list[Array]) -> list[list[Array]]:
    """Groups consecutive arrays, until each group holds `_BUCKET_BYTES`. An array as large as that stays alone."""
    buckets: list[list[Array]] = []
    size = _BUCKET_BYTES
    for x in arrays:
        if max(size, x.nbytes) >= _BUCKET_BYTES:
            buckets.append([])
            size = 0
        buckets[-1].append(x)
        size += x.nbytes
    return buckets


def _selected(x: Array, is_chosen: Array) -> Array:
    """Gives all devices each value of `x` from the one device where it `is_chosen`, bit for bit.

    It is a sum, so that XLA can join it with others into one all-reduce. It could not join an all-gather.
    """
    is_float = x.dtype == jnp.float32
    bits = lax.bitcast_convert_type(x, jnp.int32) if is_float else x.astype(jnp.int32)
    total = lax.psum(jnp.where(is_chosen, bits, 0), AXIS)
    return lax.bitcast_convert_type(total, x.dtype) if is_float else total.astype(x.dtype)
