"""Looks up a layer's blobs in `params` and `state`."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from jcaffe.errors import WeightsError
from jcaffe.graph import Role, Slot

Tree = dict[str, dict[str, Array]]
"""`params` or `state`: arrays by layer and blob."""


def find(slot: Slot, params: Tree, state: Tree) -> Array:
    """Returns the array for a slot, or raises `WeightsError` if the trees lack it."""
    which, tree = ("params", params) if slot.role is Role.LEARNED else ("state", state)
    try:
        return tree[slot.owner][slot.name]
    except (KeyError, TypeError):
        raise WeightsError(
            f'There is no {which}["{slot.owner}"]["{slot.name}"]. Get params and state, in that order, from net.init() '
            "or net.load_weights()."
        ) from None


def view(slot: Slot, array: Array, dtype: Any = jnp.float32) -> Array:
    """Returns an array as `dtype`, in the shape that the slot's layer declares. A recurrent state may have any size."""
    array = jnp.asarray(array, dtype)
    if slot.role is Role.CARRY or array.shape == slot.shape:
        return array
    if slot.owned or array.size != math.prod(slot.shape):
        raise WeightsError(f'its "{slot.name}" needs the shape {slot.shape}, but was given {array.shape}.')
    return array.reshape(slot.shape)
