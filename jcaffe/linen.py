"""Makes a `Model` a trainable part of a Flax Linen module."""

from collections.abc import Mapping
from typing import Any

from jcaffe.compiler import Tree
from jcaffe.errors import WeightsError
from jcaffe.extras import require
from jcaffe.interop.modules import Phases, copied, joined, split
from jcaffe.runtime import Blobs, Fetches, Inputs, Model, changed, flatten

require("flax", "flax")
from flax import linen  # noqa: E402

__all__ = ["Module"]


class Module(linen.Module):
    """A model as a Flax Linen module, whose `init` gives the model's weights.

    Those that learn are in the collection "params", those with `lr_mult: 0` in "frozen", and BatchNorm's statistics in
    "batch_stats". Dropout draws from the "dropout" stream.

    Attributes:
        pretrained: the net and the weights to start from.
    """

    pretrained: Model

    @linen.compact
    def __call__(self, inputs: Inputs, outputs: Fetches = None, *, train: bool = False) -> Blobs:
        """Returns the output blobs by name, in Caffe's train phase if `train`, and else in its test phase."""
        learning, frozen = split(self.pretrained)
        initial = {"params": learning, "frozen": frozen, "batch_stats": self.pretrained.state}
        held = {
            collection: {layer: self.variable(collection, layer, copied, blobs) for layer, blobs in tree.items()}
            for collection, tree in initial.items()
        }
        learning, frozen, state = ({layer: dict(each.value) for layer, each in tree.items()} for tree in held.values())
        phases = Phases(self.pretrained.net)
        key = self.make_rng("dropout") if phases.select(train).plan(inputs, outputs=outputs).needs_key else None
        blobs, after = phases.apply(train, joined(learning, frozen), state, inputs, key=key, outputs=outputs)
        for layer in () if self.is_initializing() else changed(state, after):
            held["batch_stats"][layer].value = after[layer]
        return blobs

    @linen.nowrap
    def model(self, variables: Any, *path: str) -> Model:
        """Returns the weights in `variables` as a `Model`, in the test phase.

        Args:
            variables: all the collections, as `init` returns them.
            *path: the names of the modules that lead to this one, such as "backbone". None if it is the outermost.
        """
        found = [_below(variables.get(collection, {}), path) for collection in ("params", "frozen", "batch_stats")]
        model = Model(Phases(self.pretrained.net).select(train=False), joined(found[0], found[1]), found[2])
        wanted, held = ({*flatten(each.params), *flatten(each.state)} for each in (self.pretrained, model))
        if lacking := wanted - held:
            raise WeightsError(
                f'The variables have no weights for layer "{min(lacking)[0]}" under the path {path}. Give all the '
                "collections, and the module's name in its parent."
            )
        return model


def _below(collection: Any, path: tuple[str, ...]) -> Tree:
    for name in path:
        collection = collection.get(name, {})
    return {layer: dict(blobs) for layer, blobs in collection.items() if isinstance(blobs, Mapping)}
