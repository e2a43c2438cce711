"""Convolution, with gradients that are fast on the CPU too."""

import functools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array, lax

from jcaffe.kernels.direct import Direct
from jcaffe.kernels.methods import Depthwise, fastest
from jcaffe.kernels.target import Target, stored, varying_as
from jcaffe.kernels.transposed import Spread, Transposed
from jcaffe.kernels.window import Window
from jcaffe.kernels.winograd import FOR_GRADIENTS
from jcaffe.limits import Shape


def choose(window: Window, groups: int, target: Target, shape: Shape, outputs: int) -> Direct:
    """The fastest method for an input of `shape`."""
    method = fastest(window, groups, target, shape, outputs)
    return Trainable(window, groups, target, method) if target.tuned and not target.inference else method


@dataclass(frozen=True)
class Trainable(Direct):
    """A method with gradients of our own. Those that XLA derives are two to fifteen times slower."""

    method: Direct

    def lay_out(self, weight: Array) -> Array:
        return weight

    def __call__(self, x: Array, weight: Array) -> Array:
        return _convolve(self, *varying_as((x, weight)))

    def weight_gradient(self, x: Array, dy: Array) -> Array:
        return _for_gradients(self.window, self.groups, self.target, x.shape, dy.shape[-1]).weight_gradient(x, dy)

    def input_gradient(self, dy: Array, weight: Array, shape: Shape) -> Array:
        window, spatial = self.window, shape[1:-1]
        if isinstance(self.method, Depthwise):
            spread = Spread(window, spatial)
            return spread(dy, spread.lay_out(weight)).reshape(*shape, len(weight) // self.groups).sum(-1)
        if window.tap_count == 1 and self.groups == 1:
            dx = self.target.multiply(jnp.dot, lax.collapse(dy, 0, -1), lax.collapse(weight, 1))
            dx = dx.reshape(*dy.shape[:-1], shape[-1])
            return dx if window.is_identity else window.spread(lambda tap, dx: jnp.where(tap, 0, dx), spatial, dx)
        fitted = window.fitted(spatial, dy.shape[1:-1])
        method = Transposed.of(fitted, self.groups, self.target, dy.shape, shape[-1], _for_gradients)
        return method(dy, method.lay_out(weight))


_for_gradients = functools.partial(fastest, largest_tile=FOR_GRADIENTS)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _convolve(trainable: Trainable, x: Array, weight: Array) -> Array:
    return trainable.method(x, trainable.method.lay_out(weight))


def _backward(trainable: Trainable, operands: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    (x, weight), dy = operands, stored(dy)
    return trainable.input_gradient(dy, weight, x.shape), trainable.weight_gradient(x, dy)


_convolve.defvjp(lambda trainable, x, weight: (_convolve(trainable, x, weight), (x, weight)), _backward)
