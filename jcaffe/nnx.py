"""Makes a `Model` a trainable part of a Flax NNX module."""

from typing import Any

import jax

from jcaffe.compiler import Tree
from jcaffe.errors import DataError
from jcaffe.extras import require
from jcaffe.interop.modules import Phases, copied, joined, split
from jcaffe.runtime import Blobs, Fetches, Inputs, Model, changed, flatten

require("flax", "flax")
from flax import nnx  # noqa: E402

__all__ = ["Frozen", "Module"]


class Frozen(nnx.Variable):
    """A weight that `lr_mult: 0` freezes. It is no `nnx.Param`, so gradients and optimizers pass it over."""


class Module(nnx.Module):
    """A model as a Flax NNX module.

    It starts in the phase that the model was loaded in. Flax's `train()` and `eval()` switch between Caffe's train and
    test phases.

    Args:
        model: the net and its weights, which the module copies.
        rngs: where to take Dropout's keys from in the train phase. A call can also be given `rngs`.

    Attributes:
        params: the weights that learn, as `nnx.Param`, by layer and blob.
        frozen: the weights with `lr_mult: 0`, as `Frozen`.
        state: BatchNorm's statistics and the state of recurrent layers, as `nnx.BatchStat`.
        deterministic: whether it is in the test phase.
    """

    def __init__(self, model: Model, *, rngs: nnx.Rngs | None = None) -> None:
        learning, frozen = split(model)
        self.params = nnx.data(_variables(nnx.Param, learning))
        self.frozen = nnx.data(_variables(Frozen, frozen))
        self.state = nnx.data(_variables(nnx.BatchStat, model.state))
        self.rngs = nnx.data(None if rngs is None else _dropout(rngs).fork())
        self.phases = nnx.static(Phases(model.net))
        self.deterministic = model.net.options.phase == "test"

    def __call__(self, inputs: Inputs, outputs: Fetches = None, *, rngs: nnx.Rngs | None = None) -> Blobs:
        """Returns the output blobs by name, and keeps the new state. `inputs` and `outputs` are as for `Net.apply`."""
        net, stream = self.phases.select(train=not self.deterministic), self.rngs if rngs is None else _dropout(rngs)
        key = None
        if net.plan(inputs, outputs=outputs).needs_key:
            if stream is None:
                raise DataError("The net draws random numbers. Give the module, or this call, rngs=nnx.Rngs(seed).")
            key = stream()
        params, state = self._weights()
        blobs, after = self.phases.apply(not self.deterministic, params, state, inputs, key=key, outputs=outputs)
        for (layer, blob), array in flatten(changed(state, after)).items():
            self.state[layer][blob].set_value(array)
        return blobs

    def set_view(self, deterministic: bool | None = None) -> None:
        """Chooses the phase, for `nnx.view`.

        Args:
            deterministic: True for the test phase, and False for the train phase.
        """
        if deterministic is not None:
            self.deterministic = deterministic

    def model(self) -> Model:
        """Returns a copy of the present weights as a `Model`, in the test phase."""
        return Model(self.phases.select(train=False), *copied(self._weights()))

    def _weights(self) -> tuple[Tree, Tree]:
        return joined(_arrays(self.params), _arrays(self.frozen)), _arrays(self.state)


def _dropout(rngs: nnx.Rngs) -> Any:
    if not isinstance(rngs, nnx.Rngs):
        raise DataError(f"rngs must be an nnx.Rngs, such as nnx.Rngs(0), not a {type(rngs).__name__}.")
    return rngs["dropout"]


def _variables(kind: type[nnx.Variable], tree: Tree) -> Any:
    return jax.tree.map(kind, copied(tree))


def _arrays(variables: Any) -> Tree:
    return {layer: {blob: each.get_value() for blob, each in blobs.items()} for layer, blobs in variables.items()}
