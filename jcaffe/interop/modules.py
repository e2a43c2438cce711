"""Holds what the Flax and Equinox modules share: a net in both phases, and its weights split by what trains."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp

from jcaffe.compiler import Tree
from jcaffe.errors import DefinitionError, WeightsError, quoted
from jcaffe.formats.schema import TEST, TRAIN, NetState
from jcaffe.runtime import Blobs, Inputs, Model, Net, build, flatten, merged
from jcaffe.training.net_config import NetConfig


@dataclass(frozen=True)
class Phases:
    """A net, and the same definition in the other phase, which is built at its first use."""

    net: Net

    def select(self, train: bool) -> Net:
        """Returns the net in the train phase, or in the test phase."""
        return self.net if train == (self.net.options.phase == "train") else self._other

    def apply(self, train: bool, params: Tree, state: Tree, inputs: Inputs, **options: Any) -> tuple[Blobs, Tree]:
        """Calls `Net.apply` in a phase. Raises `WeightsError` if that needs a layer which the model's phase lacks."""
        net = self.select(train)
        try:
            return net.apply(params, state, inputs, **options)
        except WeightsError:
            if own := [node.name for node in net.graph if node.stored and node.name not in self.net.graph]:
                raise WeightsError(
                    f"The layers {quoted(own)} are only in the {net.options.phase} phase, so the model has no weights "
                    f'for them. Load it with phase="{net.options.phase}", or leave them out with outputs=.'
                ) from None
            raise

    @cached_property
    def _other(self) -> Net:
        net, options = self.net, self.net.options
        phase = "test" if options.phase == "train" else "train"
        state = NetState(phase=options.caffe_phase, level=options.level, stage=options.stages)
        config = NetConfig(net.definition, state).in_phase(TEST if phase == "test" else TRAIN)
        shapes = tuple(
            (name, net.graph.edge(name, first=True).shape) for name in sorted({*net.inputs} & {*config.inputs})
        )
        return build(config.definition, replace(options, phase=phase, shapes=shapes))


def split(model: Model) -> tuple[Tree, Tree]:
    """Returns a model's params as two trees: those that learn, and those that `lr_mult: 0` freezes."""
    if not isinstance(model, Model):
        raise DefinitionError(
            f"A module is made from a Model, not from a {type(model).__name__}. Use jcaffe.load, or "
            "jcaffe.Model(net, *net.init(key))."
        )
    params, lr_mult = flatten(model.params), flatten(model.net.lr_mult)
    learning = {path: params[path] for path, multiplier in lr_mult.items() if multiplier}
    return merged({}, learning), merged({}, {path: params[path] for path in lr_mult if path not in learning})


def joined(learning: Tree, frozen: Tree) -> Tree:
    """Returns the params that `split` took apart."""
    return merged(learning, flatten(frozen))


def copied(tree: Any) -> Any:
    """Copies a pytree's arrays, so that donating a module to a training step leaves a `Model` whole."""
    return jax.tree.map(jnp.array, tree)
