"""Chooses between bfloat16 and float32 for each blob, in mixed precision.

Only a convolution or a matrix product starts a run of bfloat16 blobs, so labels and indices are never rounded. The run
goes on through the layers in `tables.BFLOAT16`. Any other layer, such as a loss or one of the user's, gets float32.
"""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp

from jcaffe.compiler.tables import BFLOAT16, Rounding
from jcaffe.compiler.values import Value
from jcaffe.kernels.target import Target
from jcaffe.layers import Layer


def cast_bottoms(layer: Layer, target: Target, bottoms: Sequence[Value]) -> tuple[Sequence[Value], Any]:
    """Returns the bottoms as the layer takes them, and the type for its tops, which is None if they keep their own."""
    if not target.is_mixed:
        return bottoms, target.dtype
    rounding = BFLOAT16.get(type(layer))
    if rounding is Rounding.NONE:
        return bottoms, None
    if rounding is Rounding.BOTTOMS:
        return [bottom.astype(jnp.bfloat16) for bottom in bottoms], jnp.bfloat16
    rounds = rounding is Rounding.TOPS and all(bottom.array.dtype == jnp.bfloat16 for bottom in bottoms)
    return [bottom.astype(jnp.float32) for bottom in bottoms], jnp.bfloat16 if rounds else jnp.float32
