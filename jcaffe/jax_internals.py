"""Holds every use of a private or experimental interface of JAX, so that a new JAX can break only this module.

`tests/test_jax_internals.py` checks that each still works.
"""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax
from jax._src import clusters, distributed, xla_bridge
from jax.ad_checkpoint import checkpoint_name
from jax.experimental import serialize_executable
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Primitive, find_top_trace
from jax.interpreters import ad, batching, mlir, xla

Rule = Callable[..., Any]

with jax.core.eval_context():
    _EAGER = find_top_trace(())

instantiate_zeros = ad.instantiate_zeros
is_undefined_primal = ad.is_undefined_primal


def is_traced(tree: Any) -> bool:
    """Tells whether any leaf of a pytree is a tracer, as under `jit`, `grad` or `vmap`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def is_concrete(leaf: object) -> bool:
    """Tells whether this is a JAX array that holds values."""
    return isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer)


def is_inside_transformation() -> bool:
    """Tells whether JAX is tracing the caller. Inside `jit`, even a function of constants gives a tracer."""
    return find_top_trace(()) is not _EAGER


def is_staged() -> bool:
    """Tells whether the caller is being traced into a jaxpr, as under `jit` or `checkpoint`, but not `grad` alone."""
    return is_inside_transformation() and is_traced(checkpoint_name(False, "probe"))


def has_started() -> bool:
    """Tells whether XLA has started its threads. It takes no lock, so it is safe just after a fork."""
    return bool(xla_bridge._backends)


def cluster_client() -> Any:
    """Returns the client of the key-value store that `jax.distributed.initialize` has joined."""
    return distributed.global_state.client


def not_inlined() -> AbstractContextManager[Any]:
    """Returns a context in which XLA keeps each call of a jitted function as a call."""
    return set_xla_metadata(inlineable="false")


def detect_slurm() -> tuple[Any, Any, Any, Any]:
    """Returns what JAX reads from Slurm's variables: host 0's address, the hosts, this one's index, and its GPUs.

    Outside a job step of Slurm's, all are None.
    """
    if not clusters.SlurmCluster.is_env_present():
        return None, None, None, None
    return clusters.ClusterEnv.auto_detect_unset_distributed_params(None, None, None, None, "slurm", None)


def devices_of(sharding: Any) -> tuple[Any, ...]:
    """Returns the devices of a sharding, in the order of its shards."""
    return sharding._device_assignment


def serialize(executable: Any) -> Any:
    """Turns a compiled function into a value that can be pickled."""
    devices = executable._executable._unloaded_executable.device_list  # those of all hosts
    return devices[0].platform, [device.id for device in devices], serialize_executable.serialize(executable)


def deserialize(serialized: Any) -> Any:
    """Loads the compiled function that `serialize` was given, on the same devices."""
    back_end, numbers, (code, in_tree, out_tree) = serialized
    devices = [device for number in numbers for device in jax.devices(back_end) if device.id == number]
    return serialize_executable.deserialize_and_load(code, in_tree, out_tree, back_end, devices)


def is_zero_tangent(tangent: Any) -> bool:
    """Tells whether a tangent is JAX's symbolic zero."""
    return isinstance(tangent, ad.Zero)


def define_primitive(
    name: str,
    *,
    abstract_eval: Rule,
    lowering: Rule,
    vmap: Rule,
    jvp: Rule,
    transpose: Rule | None = None,
    choose_cpu_lowering: Rule | None = None,
) -> Primitive:
    """Defines a primitive with several results. `lowering` computes them with JAX's own operations.

    `choose_cpu_lowering(avals, runs_whole, **params)` returns the function to use on a CPU instead. It is given the
    types of all operands and results, and whether one device of this process computes the whole operation.
    """
    primitive = Primitive(name)
    primitive.multiple_results = True
    primitive.def_impl(functools.partial(xla.apply_primitive, primitive))
    primitive.def_abstract_eval(abstract_eval)
    mlir.register_lowering(primitive, mlir.lower_fun(lowering))
    batching.primitive_batchers[primitive], ad.primitive_jvps[primitive] = vmap, jvp
    if transpose:
        ad.primitive_transposes[primitive] = transpose
    if choose_cpu_lowering:
        mlir.register_lowering(primitive, functools.partial(_lower_for_cpu, choose_cpu_lowering), platform="cpu")
    return primitive


def _lower_for_cpu(choose: Rule, context: Any, *values: Any, **params: Any) -> Sequence[Any]:
    module, axes = context.module_context, context.module_context.axis_context
    if hasattr(axes, "manual_axes"):
        is_partitioned = any(size > 1 for name, size in axes.mesh.shape.items() if name not in axes.manual_axes)
    else:
        is_partitioned = getattr(axes, "num_devices", 1) > 1
    runs_whole = not (module.lowering_parameters.for_export or is_partitioned)
    function = choose([*context.avals_in, *context.avals_out], runs_whole, **params)
    return mlir.lower_fun(function)(context, *values, **params)
