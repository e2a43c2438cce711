"""Defines what a kernel is compiled for: the platform and the precision."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jcaffe.jax_internals import not_inlined
from jcaffe.kernels.cpu.processor import Processor, host

T = TypeVar("T")

PLATFORMS = ("cpu", "gpu", "tpu")
PRECISIONS = {"float32": lax.Precision.HIGHEST, "tf32": lax.Precision.HIGH, "bfloat16": lax.Precision.DEFAULT}
"""The precisions for real work, with XLA's setting for each. "float64" is apart, as it is for gradient checks alone."""


@dataclass(frozen=True)
class Target:
    """The platform is a value, never the default back end, so that a program can be exported for another machine."""

    platform: str = "cpu"
    precision: str = "float32"
    plain: bool = False  # XLA's own operations only, with none of our gradient rules
    inference: bool = False  # the program will not be differentiated, and its weights are prepared once
    winograd: bool = True
    cpu: Processor | None = None  # in place of this machine's
    batch_axis: str | None = None  # an axis of `shard_map` or `vmap`, over which statistics of the batch are pooled

    @property
    def optimizes_for_cpu(self) -> bool:
        """Tells whether the program runs on a CPU, with our kernels and passes allowed."""
        return self.platform == "cpu" and not self.plain

    @property
    def optimizes_for_accelerator(self) -> bool:
        """Tells whether the program runs on a GPU or TPU, with our gradient rules and passes allowed."""
        return self.platform != "cpu" and not self.plain

    @property
    def processor(self) -> Processor | None:
        """Gives the processor to generate kernels for, or None if XLA's own operations are to run."""
        return (self.cpu or host()) if self.optimizes_for_cpu else None

    @property
    def dtype(self) -> Any:
        """Gives the type of weights, inputs and outputs."""
        return jnp.float64 if self.precision == "float64" else jnp.float32

    @property
    def is_mixed(self) -> bool:
        """Tells whether activations are kept in bfloat16. The CPU's kernels only round the operands of products."""
        return self.precision == "bfloat16" and not self.optimizes_for_cpu

    def rounded(self, x: Array) -> Array:
        """Rounds an operand of a product to this precision, for a kernel that works in float32."""
        return lax.reduce_precision(x, 8, 7) if self.precision == "bfloat16" else x

    def multiply(self, product: Callable[..., Array], left: Array, right: Array) -> Array:
        """Calls a convolution or matrix product at this precision. The result has the type of `left`."""
        operand = jnp.bfloat16 if self.precision == "bfloat16" else self.dtype
        precision = PRECISIONS.get(self.precision, lax.Precision.HIGHEST)
        return product(left.astype(operand), right.astype(operand), precision=precision).astype(left.dtype)


def at_least_float32(x: Array) -> Array:
    """Converts bfloat16 to float32, for arithmetic that needs the precision. float64 stays as it is."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def varying_as(tree: T, *others: Any) -> T:
    """Makes each array in `tree` vary over every `shard_map` axis that any here or in `others` varies over.

    A `custom_vjp` needs this of its replicated weights, and a `scan` of a carry that starts as a constant.
    """
    every = frozenset().union(*map(_varying_axes, jax.tree.leaves((tree, others))))

    def vary(array: Array) -> Array:
        missing = every - _varying_axes(array)
        return lax.pcast(array, tuple(missing), to="varying") if missing else array

    return jax.tree.map(vary, tree)


def _varying_axes(array: Array) -> frozenset[Any]:
    return jax.typeof(array).manual_axis_type.varying


def materialize(x: Array) -> Array:
    """Has the CPU compute `x` once, into memory. Otherwise XLA computes it anew inside each operation that reads it.

    A call that is not inlined does it. `lax.optimization_barrier` would be plainer, but JAX 0.10 drops that before it
    fuses operations, and a layout constraint cannot be exported.
    """
    with not_inlined():
        flat = _ravel(x)
    return flat.reshape(x.shape)


@jax.jit
def _ravel(x: Array) -> Array:
    return x.reshape(x.size)
