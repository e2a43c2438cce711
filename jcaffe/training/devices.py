"""Chooses the devices that train, and spreads arrays and work over them and over hosts (data parallelism)."""

import logging
import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jcaffe.compiler import listed
from jcaffe.errors import DefinitionError
from jcaffe.formats.schema import SolverParameter
from jcaffe.kernels.target import varying_as

log = logging.getLogger(__name__)

T = TypeVar("T")
Device = Any
Devices = str | int | Device | Iterable[int | Device] | None
"""A choice of devices: `"all"`, a count, their numbers, or JAX's devices. Counts and numbers apply to each host."""

_AXIS = "replicas"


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
    """The devices of a data-parallel run. Each holds all the weights and takes a batch of its own."""

    def __init__(self, devices: list[Device]) -> None:
        self.devices, self.count = devices, len(devices)
        own = [index for index, device in enumerate(devices) if device.process_index == jax.process_index()]
        if not own:
            raise DefinitionError(f"None of the devices {devices} belongs to this host.")
        self.share = range(own[0], own[-1] + 1)  # this host's replicas
        self.spans_hosts, self.is_leader = len(own) < self.count, own[0] == 0
        self.device = devices[own[0]]
        self._mesh = Mesh(np.array(devices), (_AXIS,), axis_types=(AxisType.Auto,))
        self._replicated, self.sharded = (
            NamedSharding(self._mesh, spec) if self.count > 1 else self.device
            for spec in (PartitionSpec(), PartitionSpec(_AXIS))
        )
        self._max = self.jit(lambda values: values.max(0))

    def replicate(self, tree: T) -> T:
        """Copies a pytree to every device. All hosts must pass the same values."""
        if self.spans_hosts:
            return jax.make_array_from_process_local_data(self._replicated, jax.tree.map(np.array, tree))
        return jax.device_put(tree, self._replicated, may_alias=False)

    def local(self, tree: T) -> T:
        """Returns the copy of a replicated pytree that `self.device` holds."""
        return jax.tree.map(lambda array: array.addressable_data(0), tree) if self.count > 1 else tree

    def local_shards(self, tree: Any) -> list[np.ndarray]:
        """Returns this host's shards of each array in a pytree."""
        leaves = jax.tree.leaves(tree)
        parts = ([shard.data for shard in x.addressable_shards] if isinstance(x, Array) else [x] for x in leaves)
        return [np.asarray(part) for each in parts for part in each]

    def jit(self, function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
        """Compiles a function whose results are replicated."""
        return jax.jit(function, **options, out_shardings=self._replicated if self.count > 1 else None)

    def map(self, function: Callable[..., T], common: Any, scattered: Any) -> T:
        """Runs `function(replica, common, shard of scattered)` on every device, and stacks the results."""

        def on_device(common: Any, own: Any) -> T:
            replica = lax.axis_index(_AXIS) if self.count > 1 else jnp.int32(0)
            # Marking the weights as varying gives each device its own gradient, and not the sum over all devices.
            result = function(replica, varying_as(common, replica), own)
            return jax.tree.map(lambda array: array[None], result)

        if self.count == 1:
            return on_device(common, scattered)
        split = PartitionSpec(_AXIS)
        return jax.shard_map(on_device, mesh=self._mesh, in_specs=(PartitionSpec(), split), out_specs=split)(
            common, scattered
        )

    def max_over_hosts(self, value: Any) -> Any:
        """Returns the largest value that any host passes. All hosts must call it; `int(result)` waits for them."""
        if not self.spans_hosts:
            return value
        own = np.array([value] * len(self.share), np.int32)
        return self._max(jax.make_array_from_process_local_data(self.sharded, own))
