"""Finds the neighbours of an octree's nodes from those of their parents.

Nodes come in groups of eight siblings. The 27 directions from a group count with z fastest, so 13 is the group itself.
"""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jcaffe.kernels.target import materialize

ITSELF = 13


def located(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Maps (n, 3) positions, relative to a group's first node, to their group's direction and their index in it."""
    return (((positions >> 1) + 1) @ [9, 3, 1]).astype(np.int32), ((positions & 1) @ [4, 2, 1]).astype(np.int32)


def blocks(around: Array) -> Array:
    """Expands the groups around each group, (groups, 27), to the nodes in its 4x4x4 block: (groups, 64), or -1."""
    directions, places = located(np.array(list(np.ndindex(4, 4, 4))) - 1)
    groups = around[:, directions]
    return jnp.where(groups < 0, -1, groups * 8 + places[None])


@partial(jax.jit, static_argnums=0)
def surroundings(batch_size: int, links: Sequence[tuple[Array | None, Array | None]]) -> Array:
    """Returns (groups, 27): the group in each direction from each group of a level, or -1.

    From level 1 on, `links` has a pair for each step down: the upper level's ranks and the lower one's parents. None
    stands for counting up from 0. Every layer computes this table again, and XLA merges the equal computations.
    """
    around = jnp.where(np.arange(27)[None] == ITSELF, jnp.arange(batch_size, dtype=jnp.int32)[:, None], -1)
    window = (np.array(list(np.ndindex(3, 3, 3))) @ [16, 4, 1]).astype(np.int32)
    for ranks, parents in links:
        near = materialize(blocks(around) if ranks is None else take(ranks, blocks(around), -1))
        nodes = jnp.arange(8 * len(near), dtype=jnp.int32) if parents is None else parents
        corners = (nodes >> 3) * 64 + (nodes & 4) * 4 + (nodes & 2) * 2 + (nodes & 1)  # below 0 for padding
        around = materialize(take(near.ravel(), corners[:, None] + window[None], -1))
    return around


def take(x: Array, index: Array, fill: int = 0) -> Array:
    """Returns the rows of `x` at `index`, or `fill` where that is negative or out of range."""
    return jnp.asarray(x).at[index].get(mode="fill", fill_value=fill, wrap_negative_indices=False)
