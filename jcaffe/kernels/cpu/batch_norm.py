"""Normalises each channel by a batch's statistics: two passes over the values, and two for the gradients."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jcaffe.kernels.cpu.emitter import Value
from jcaffe.kernels.cpu.processor import Processor
from jcaffe.kernels.cpu.rowwise import rowwise, within_bounds
from jcaffe.kernels.epilogue import UNBOUNDED, Epilogue

_SAMPLED_ROWS = 32


def moments(x: Array, count: Array | None, processor: Processor) -> tuple[Array, Array]:
    """Returns the mean and the biased variance of each channel, over the first `count` rows or all.

    The sums are of distances from the mean of a few rows. That takes one pass, and is as accurate as two.
    """
    rows, total = lax.collapse(x, 0, -1), _total(x, count)
    sample = (jnp.arange(_SAMPLED_ROWS, dtype=jnp.float32) * (total / _SAMPLED_ROWS)).astype(jnp.int32)
    guess = rows.take(sample, axis=0, mode="clip").mean(0)
    first, second = (
        each / total for each in rowwise(_distances, processor, {"x": x, "guess": guess}, sums=2, count=count)
    )
    return guess + first, jnp.maximum(second - first * first, 0)


def normalize(
    x: Array, count: Array | None, mean: Array, gain: Array, epilogue: Epilogue, processor: Processor
) -> Array:
    """Returns `epilogue((x - mean) * gain)`. The epilogue has a bias."""
    operands = {"x": x, "mean": mean, "gain": gain, "bias": epilogue.bias, "residual": epilogue.residual}
    return rowwise(_normalized, processor, operands | _bounds(epilogue), results=1, count=count)[0]


def gradients(
    x: Array,
    count: Array | None,
    mean: Array,
    inverse: Array,
    scale: Array,
    epilogue: Epilogue,
    y: Array,
    dy: Array,
    processor: Processor,
) -> tuple[Array, Array, Epilogue]:
    """Returns the gradients of `x`, of `scale` and of the epilogue's arrays. `inverse` is 1 over the deviation."""
    operands, d_residual = {"x": x, "dy": dy, "mean": mean, "gain": scale * inverse}, None
    if epilogue.bounds == UNBOUNDED:
        d_bias, moment = rowwise(_gradient_sums, processor, operands, sums=2, count=count)
        d_residual = None if epilogue.residual is None else dy
    elif epilogue.residual is None:  # to compute y again costs less than to read it
        operands |= {"bias": epilogue.bias} | _bounds(epilogue)
        d_bias, moment = rowwise(_gradient_sums, processor, operands, sums=2, count=count)
    else:
        d_residual, d_bias, moment = rowwise(
            _gradient_sums, processor, operands | {"y": y} | _bounds(epilogue), 1, 2, count
        )
        operands["dy"] = d_residual
    total, d_scale = _total(x, count), moment * inverse
    operands |= {"offset": d_bias / total, "slope": d_scale * inverse / total}
    overwrites = "dy" if d_residual is None else None
    (dx,) = rowwise(_input_gradient, processor, operands, results=1, count=count, overwrites=overwrites)
    return dx, d_scale, Epilogue(d_bias, d_residual, bounds=epilogue.bounds)


def _total(x: Array, count: Array | None) -> Any:
    return x.size // x.shape[-1] if count is None else jnp.maximum(count, 1).astype(jnp.float32)


def _bounds(epilogue: Epilogue) -> dict[str, Any]:
    return dict(zip(("low", "high"), map(float, epilogue.bounds), strict=True))


def _distances(x: Value, guess: Value) -> Any:
    return [], [distance := x - guess, distance * distance]


def _normalized(x: Value, mean: Value, gain: Value, bias: Value, low: Value, high: Value, residual: Any = None) -> Any:
    y = (x - mean) * gain + bias
    return [(y if residual is None else y + residual).at_least(low).at_most(high)], []


def _unclipped(
    x: Value, dy: Value, mean: Value, gain: Value, bias: Any = None, y: Any = None, **bounds: Value
) -> Value:
    return within_bounds(dy, (x - mean) * gain + bias if y is None else y, **bounds) if bounds else dy


def _gradient_sums(**operands: Value) -> Any:
    dy = _unclipped(**operands)
    return [dy], [dy, dy * (operands["x"] - operands["mean"])]


def _input_gradient(offset: Value, slope: Value, **operands: Value) -> Any:
    return [(_unclipped(**operands) - offset - (operands["x"] - operands["mean"]) * slope) * operands["gain"]], []
