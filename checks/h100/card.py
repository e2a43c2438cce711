"""Describes an H100 to XLA's CUDA compiler, which then needs no card. What it compiles cannot be run."""

import jax
import numpy as np
from jax.experimental import topologies

# From NVIDIA's data sheet for the H100 SXM, and the limits of compute capability 9.0.
_DEVICE = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "memory_bandwidth": 3_350_000_000_000,
    "device_memory_size": 84_942_979_072,
    "l2_cache_size": 50 * 2**20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "registers_per_core_limit": 2**16,
    "registers_per_block_limit": 2**16,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
}
_TARGET = (
    'platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3" dnn_version_info { major: 9 minor: 10 } '
    "gpu_device_info { cuda_compute_capability { major: 9 } "
    + " ".join(f"{name}: {value}" for name, value in _DEVICE.items())
    + " }"
)


def devices(count=1):
    """Returns so many cards of one host."""
    return topologies.get_topology_desc("h100", "cuda", topology=f"1x1x{count}", target_config=_TARGET).devices


def placed(tree, cards, split=False):
    """Returns the shapes of a pytree, as if each card held all of it or, with `split`, its part of axis 0."""
    sharding = jax.NamedSharding(
        jax.sharding.Mesh(np.array(cards), ("replicas",)), jax.P("replicas" if split else None)
    )
    whole = sharding.update(spec=jax.P())
    return jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding if x.shape else whole),
        jax.eval_shape(lambda x: x, tree),
    )


def compile(function, *arguments, **options):
    """Compiles a function for arguments that have been `placed`. Autotuning is off, as it would run kernels."""
    return jax.jit(function, **options).lower(*arguments).compile({"xla_gpu_autotune_level": 0})
