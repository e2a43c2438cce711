"""The two slow parts of local response normalisation."""

from jax import Array, lax

from jcaffe.kernels.pooling import window_sum
from jcaffe.kernels.target import Target
from jcaffe.kernels.window import Window


def channel_window_sum(x: Array, size: int, target: Target) -> Array:
    """Each channel's sum with its neighbours, `size` in all, reading zeros beyond the ends."""
    window = Window((size,), (1,), ((size // 2, size // 2),), (1,))
    return window_sum(lax.collapse(x, 0, -1)[..., None], window, target).reshape(x.shape)


def inverse_power(x: Array, exponent: float) -> Array:
    """`x ** -exponent`. Nearly every net has 0.75, which square roots give several times faster than `pow`."""
    if exponent == 0.75:
        root = lax.rsqrt(x)
        return root * lax.sqrt(root)
    return x**-exponent
