"""Makes a `Model` a trainable part of an Equinox module."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jcaffe.compiler import Tree
from jcaffe.errors import DataError, quoted
from jcaffe.extras import require
from jcaffe.interop.modules import Phases, copied, joined, split
from jcaffe.runtime import Fetches, Inputs, Model, changed

require("equinox", "equinox")
import equinox as eqx  # noqa: E402

__all__ = ["Module"]


class Module(eqx.Module):
    """A model as an Equinox module. Unlike Equinox's own layers, it takes a whole batch.

    Equinox trains every floating-point array, and a gradient of zero does not keep weight decay away. So the module
    holds frozen weights and BatchNorm's statistics as integers with the same bits, which Equinox's filters pass over.
    Give an optimizer `eqx.filter(module, eqx.is_inexact_array)`.

    It starts in the phase that the model was loaded in. `eqx.nn.inference_mode` switches between Caffe's phases.

    Args:
        model: the net and its weights, which the module copies.

    Attributes:
        params: the weights that learn, by layer and blob.
        inference: whether it is in the test phase.
    """

    params: Tree
    inference: bool
    _frozen: Tree
    _statistics: Tree  # for calls without an `eqx.nn.State`
    _index: eqx.nn.StateIndex | None
    _phases: Phases = eqx.field(static=True)

    def __init__(self, model: Model) -> None:
        learning, frozen = split(model)
        self._frozen, self._statistics = (_as_bits(tree, model.net.options.dtype) for tree in (frozen, model.state))
        self.params = copied(learning)
        self._index = eqx.nn.StateIndex(copied(model.state)) if model.state else None
        self._phases, self.inference = Phases(model.net), model.net.options.phase == "test"

    def __call__(
        self, inputs: Inputs, state: eqx.nn.State | None = None, *, outputs: Fetches = None, key: Array | None = None
    ) -> Any:
        """Returns the output blobs by name or, if it is given a `state`, `(blobs, state)`.

        Args:
            inputs: as for `Net.apply`.
            state: from `eqx.nn.make_with_state`. It is needed if BatchNorm updates its statistics, as it does in the
                train phase, and by recurrent layers.
            outputs: as for `Net.apply`.
            key: as for `Net.apply`.
        """
        params, before = self._weights(state)
        blobs, after = self._phases.apply(not self.inference, params, before, inputs, key=key, outputs=outputs)
        if state is not None:
            return blobs, state if self._index is None else state.set(self._index, after)
        if updated := changed(before, after):
            raise DataError(
                f"The layers {quoted(updated)} update their state, which would be lost. Build the model with "
                "eqx.nn.make_with_state, and call blobs, state = module(inputs, state)."
            )
        return blobs

    def model(self, state: eqx.nn.State | None = None) -> Model:
        """Returns a copy of the weights as a `Model`, in the test phase. Pass the `state`, if you have one."""
        return Model(self._phases.select(train=False), *copied(self._weights(state)))

    def _weights(self, state: eqx.nn.State | None) -> tuple[Tree, Tree]:
        params = joined(self.params, _as_floats(self._frozen))
        if not isinstance(state, eqx.nn.State | None):
            raise DataError(f"state must be an eqx.nn.State, not {state!r:.60}. Give outputs= and key= by name.")
        if state is not None and self._index is not None:
            return params, state.get(self._index)
        if self._index is not None and not isinstance(self._index.init, dict):
            raise DataError("eqx.nn.make_with_state has moved the net's statistics to a state. Pass that state too.")
        return params, _as_floats(self._statistics)


def _as_bits(tree: Tree, dtype: Any) -> Tree:
    """Returns the bits of arrays in the net's own float type, which their size then tells."""
    return jax.tree.map(lambda x: jnp.asarray(x, dtype).view(f"uint{8 * jnp.dtype(dtype).itemsize}"), tree)


def _as_floats(tree: Tree) -> Tree:
    return jax.tree.map(lambda x: x.view(f"float{8 * x.itemsize}"), tree)
