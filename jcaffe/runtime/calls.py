"""Defines what goes into a call of a net and what comes out: inputs, keys and results."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jcaffe.compiler import BlobSpec, Extents, Outputs, Request, Tree, as_blob, is_x64_enabled, listed
from jcaffe.errors import DataError
from jcaffe.forking import check_not_forked
from jcaffe.graph import BlobRef, Edge
from jcaffe.jax_internals import is_traced
from jcaffe.layers.call import Check
from jcaffe.plugins import StructuredBlob

T = TypeVar("T")

Inputs = Any
"""Arrays by blob name or edge, or a bare array if one input is needed."""

Fetches = BlobRef | Iterable[BlobRef] | None
"""The names or edges of the blobs to compute, or None for the net's own outputs."""

Blobs = dict[BlobRef, Any]
"""Arrays, or `Padded` ones, under the names or edges that they were asked for by."""


class Bucketed(NamedTuple):
    """Inputs that are padded to a bucket. `Net.run` and `Net.vjp` take them, and then give padded blobs."""

    inputs: Inputs
    extents: Extents


class Result(NamedTuple):
    """All that one forward pass gives, as a pytree. `Net.run` and `Model.run` return it.

    Attributes:
        blobs: the output blobs, under the names or edges that they were asked for by.
        loss: the weighted sum of the net's losses, or None unless the call had `with_loss=True`.
        state: the state after the pass.
        checks: the layers' checks on the data, such as that each label is in range, by their error messages. Each has
            a boolean array `failed`.
    """

    blobs: Blobs
    loss: Any
    state: Tree
    checks: dict[str, Check]

    @classmethod
    def of(cls, fetches: Iterable[BlobRef], outputs: Outputs, state: Tree) -> Self:
        """Builds a result from a program's outputs and the state that it was given. It is for jcaffe's own use."""
        updated = {owner: {**state[owner], **blobs} for owner, blobs in outputs.updates.items()}
        blobs = OrderedDict(zip(fetches, outputs.blobs, strict=True))  # JAX would sort a plain dict
        return cls(blobs, outputs.loss, {**(state or {}), **updated}, outputs.checks)

    @property
    def arrays(self) -> Blobs:
        """Gives the blobs that hold numbers, which leaves out octrees."""
        return {name: blob for name, blob in self.blobs.items() if not isinstance(blob, StructuredBlob)}

    def raise_failed_checks(self) -> None:
        """Raises `DataError` for the first check that failed.

        Under `jax.jit` or `jax.vmap` it cannot see the outcome and does nothing. There a failed check shows as NaN in
        the outputs.
        """
        for message, check in self.checks.items():
            if not is_traced(check.failed) and check.failed:
                where = "" if check.sample is None else f" See sample {check.sample} of the batch."
                raise DataError(check.describe(message) + where)


def as_blobs(inputs: Inputs) -> Inputs:
    """Converts each of the inputs to floats, or to a batch of octrees. Raises `DataError` if one is neither.

    As in JAX, float64 stays float64 in 64-bit mode. A program converts its inputs to its own type.
    """
    keeps_float64 = is_x64_enabled()
    if isinstance(inputs, Mapping):
        return {name: as_blob(blob, f'The input "{name}"', keeps_float64) for name, blob in inputs.items()}
    return as_blob(inputs, "The input", keeps_float64)


def make_request(inputs: Inputs, outputs: Fetches, **fields: Any) -> tuple[Request, list[Any]]:
    """Checks a call's arguments. Returns its request, which has these other `fields`, and the blobs that it feeds."""
    if isinstance(inputs, Bucketed):
        request, blobs = make_request(inputs.inputs, outputs, padded_axes=inputs.extents.axes, **fields)
        return request, [*blobs, inputs.extents]
    check_not_forked()
    inputs = as_blobs(inputs)
    names, given = (tuple(inputs), inputs.values()) if isinstance(inputs, dict) else (None, [inputs])
    fed: list[Any] = [blob.single() if isinstance(blob, StructuredBlob) else blob for blob in given]
    fetches = None if outputs is None else listed(outputs)
    if fetches and not all(isinstance(blob, str | Edge) for blob in fetches):
        raise DataError(
            "outputs must be names of blobs, or edges. To feed several inputs, pass a dict of them by name."
        )
    return Request(names, tuple(map(BlobSpec.of, fed)), fetches, **fields), fed


def checked_key(key: Any) -> Array | None:
    """Returns the key. Raises `DataError` unless it is None or one JAX random key."""
    if key is not None and not (hasattr(key, "dtype") and _is_one_key(key)):
        raise DataError(f"key must be one JAX random key, such as jax.random.key(0), not {key!r}.")
    return key


def _is_one_key(key: Array) -> bool:
    return key.ndim == 0 if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) else (key.dtype, key.ndim) == ("uint32", 1)


def block_if_aliased(result: T, *arguments: Any) -> T:
    """Returns `result`, and first waits for it if any of the arguments is a NumPy array.

    JAX may read such an array in place, after the call has returned, and by then its owner may have refilled it.
    """
    is_aliased = any(isinstance(leaf, np.ndarray) for leaf in jax.tree.leaves(arguments))
    return jax.block_until_ready(result) if is_aliased else result


def copy_numpy(blobs: Iterable[Any]) -> list[Any]:
    """Copies the NumPy arrays among the blobs, which a backward pass may read after their owner has refilled them."""
    return [blob.copy() if isinstance(blob, np.ndarray) else blob for blob in blobs]
