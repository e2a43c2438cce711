"""The two cheap steps that follow nearly every convolution, arranged so that their gradients cost little memory."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jcaffe.kernels.target import Target, stored, varying_as


def rectify(x: Array, target: Target) -> Array:
    """`max(x, 0)`, with a gradient of 0 at 0."""
    return _rectify(x) if target.tuned else jax.nn.relu(x)


@jax.custom_jvp
def _rectify(x: Array) -> Array:
    return jnp.maximum(x, 0)


# A byte for each value waits for the backward pass. Left to itself, XLA would keep the floats.
_rectify.defjvps(lambda tangent, _, x: jnp.where(stored(x > 0), tangent, 0))


def add_to_channels(x: Array, bias: Array, target: Target) -> Array:
    """`x + bias` along the last axis."""
    return _add(*varying_as((x, bias))) if target.tuned else _add.fun(x, bias)


@jax.custom_vjp
def _add(x: Array, bias: Array) -> Array:
    return x + lax.expand_dims(bias, range(x.ndim - 1))


def _add_backward(_: None, dy: Array) -> tuple[Array, Array]:
    dy = stored(dy)  # or the sum and the convolution's gradients would each compute it
    return dy, lax.collapse(jnp.atleast_2d(dy), 0, -1).sum(0)


_add.defvjp(lambda x, bias: (_add(x, bias), None), _add_backward)
