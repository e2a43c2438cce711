"""Implements fillers, which are Caffe's weight initialisers."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jcaffe.errors import DefinitionError, quoted, suggest
from jcaffe.formats.schema import FillerParameter
from jcaffe.graph import Shape
from jcaffe.jax_internals import is_traced

_BLOCK = 2**15
_TYPES = ("bilinear", "constant", "gaussian", "msra", "positive_unitball", "uniform", "xavier")


@dataclass(frozen=True)
class Filler:
    """A weight initialiser, which Caffe calls a filler. Its fields are those of a `weight_filler { ... }` block.

    Attributes:
        type: "constant", "uniform", "gaussian", "xavier", "msra", "positive_unitball" or "bilinear".
        value: the value of a "constant" filler.
        min: the lower bound of a "uniform" filler.
        max: its upper bound.
        mean: the mean of a "gaussian" filler.
        std: its standard deviation.
        sparse: how many of each input's weights a "gaussian" filler leaves nonzero, on average, or -1 for all.
        variance_norm: what "xavier" and "msra" scale by: 0 for the fan-in, 1 for the fan-out, or 2 for their average.
    """

    type: str = "constant"
    value: float = 0.0
    min: float = 0.0
    max: float = 1.0
    mean: float = 0.0
    std: float = 1.0
    sparse: int = -1
    variance_norm: int = FillerParameter.FAN_IN

    def __post_init__(self) -> None:
        if self.type not in _TYPES:
            hint = suggest(str(self.type), _TYPES) or f" The types are {quoted(_TYPES)}."
            raise DefinitionError(f'there is no filler of type "{self.type}".{hint}')
        if self.sparse != -1 and (self.type != "gaussian" or self.sparse < 0):
            raise DefinitionError(f"its filler has sparse: {self.sparse}. Only a gaussian filler can be sparse.")

    @classmethod
    def parse(cls, spec: FillerParameter) -> Self:
        """Reads a `FillerParameter`. Raises `DefinitionError` for an unknown type, or a misplaced `sparse`."""
        return cls(*(getattr(spec, field.name) for field in fields(cls)))

    @property
    def is_random(self) -> bool:
        """Tells whether the filler needs a random key."""
        return self.type not in ("bilinear", "constant")

    def check(self, shape: Shape) -> None:
        """Raises `DefinitionError` if the filler cannot fill a blob of this shape."""
        if self.type == "bilinear" and (len(shape) != 4 or shape[2] != shape[3]):
            raise DefinitionError(f"a bilinear filler needs a square 2-D kernel, but the blob has the shape {shape}.")

    def __call__(self, shape: Shape, key: Array | None = None) -> Array:
        """Returns a float32 array of this shape. Only a random filler needs the key."""
        if key is None or not self.is_random:
            return _bilinear(shape) if self.type == "bilinear" else jnp.full(shape, self.value, jnp.float32)
        count, rows = math.prod(shape), shape[0] if shape else 1
        values = _draw(jax.random.normal if self.type in ("gaussian", "msra") else jax.random.uniform, key, count)
        match self.type:
            case "uniform":
                values = self.min + (self.max - self.min) * values
            case "xavier":
                values = (2 * values - 1) * math.sqrt(3 / self.fan(shape))
            case "msra":
                values *= math.sqrt(2 / self.fan(shape))
            case "positive_unitball":
                values = values.reshape(rows, -1)
                values /= values.sum(axis=1, keepdims=True)
            case "gaussian":
                values = self.mean + self.std * values
                if self.sparse >= 0:  # each input keeps, on average, `sparse` of its weights
                    values *= _draw(jax.random.uniform, jax.random.fold_in(key, 2**31 - 1), count) < self.sparse / rows
        return jax.device_put(values.reshape(shape))

    def fan(self, shape: Shape) -> float:
        """Returns the number of inputs or outputs of each unit, or their mean, by which xavier and msra scale."""
        fan_in, fan_out = (max(math.prod(shape[:axis] + shape[axis + 1 :]), 1) for axis in (0, 1))
        by_norm = {FillerParameter.FAN_IN: fan_in, FillerParameter.FAN_OUT: fan_out}
        return by_norm.get(self.variance_norm, (fan_in + fan_out) / 2)  # type: ignore[call-overload]


def _draw(distribution: Callable[..., Array], key: Array, count: int) -> Any:
    """Draws `count` random numbers, in blocks of one size that NumPy joins.

    JAX would otherwise compile once for each shape, which takes many seconds for a whole net.
    """
    numbers = np.arange(max(-(-count // _BLOCK), 1))
    if is_traced(first := _block(distribution, key, numbers[0])):
        return jax.vmap(partial(_block, distribution, key))(numbers).ravel()[:count]
    return np.concatenate([first, *(_block(distribution, key, number) for number in numbers[1:])])[:count]


@partial(jax.jit, static_argnums=0)
def _block(distribution: Callable[..., Array], key: Array, number: Any) -> Array:
    return distribution(jax.random.fold_in(key, number), (_BLOCK,), jnp.float32)


def _bilinear(shape: Shape) -> Array:
    """Returns the kernel with which a Deconvolution interpolates bilinearly, repeated for every pair of channels."""
    ramp = 1 - jnp.abs(jnp.arange(shape[3], dtype=jnp.float32) - (shape[3] - 1) / 2) / math.ceil(shape[3] / 2)
    return jnp.broadcast_to(jnp.outer(ramp, ramp), shape)
