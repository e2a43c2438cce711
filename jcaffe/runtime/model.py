"""Defines `Model`: a net with its weights, which it packs once, for inputs of any shape."""

import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import numpy as np
from jax import Array

from jcaffe import compiler
from jcaffe.compiler import Tree
from jcaffe.errors import DefinitionError, WeightsError, advice, memory_errors, quoted
from jcaffe.forking import check_not_forked
from jcaffe.formats.definition import Source, read_definition
from jcaffe.formats.dialects import disambiguate
from jcaffe.formats.files import StrPath, replacing
from jcaffe.formats.unknown import net_text
from jcaffe.formats.weights import read_weights
from jcaffe.layers.call import Capacity
from jcaffe.netspec.standalone import standalone
from jcaffe.plugins import display
from jcaffe.runtime.calls import Blobs, Fetches, Inputs, Result, checked_key, make_request
from jcaffe.runtime.capacity import CapacityPlanner
from jcaffe.runtime.dispatcher import dispatch
from jcaffe.runtime.net import Net, build, checked_net, compile
from jcaffe.runtime.packed_weights import PackedWeightsCache


def load(definition: Source, weights: StrPath | None = None, **compile_options: Any) -> "Model":
    """Compiles a definition, loads its weights and returns them as a `Model`.

    A `.caffemodel` that describes its net can serve as both. `compile_options` are those of `compile`.

    Raises:
        DefinitionError: the definition or an option is wrong.
        WeightsError: the weights cannot be read, or do not fit the net.
    """
    read: Any = functools.cache(read_weights)
    if isinstance(weights, str | os.PathLike):
        if str(weights).endswith(".prototxt"):
            raise WeightsError(f"{weights}: this is a prototxt. Give the definition first, and then the weights.")
        definition = disambiguate(read_definition(definition), weights, read)
    net = compile(definition, **compile_options)
    if isinstance(weights, str | os.PathLike):
        return Model(net, *compiler.weights.load(net.graph, [weights], None, (), read, net.options.dtype))
    if weights is not None:
        return Model(net, *net.load_weights(weights))
    if not (needing := compiler.weights.lacking(net.graph, {})):
        return Model(net, *compiler.weights.fill(net.graph, None, {}, net.options.dtype))
    if net.definition.has_weights:
        return Model(net, *net.load_weights(net.definition.origin))
    remedy = advice(
        python="Give a caffemodel too, or start from the fillers with jcaffe.Model(net, *net.init(key)).",
        command="Give a caffemodel too, with -weights.",
        otherwise="Give a caffemodel too.",
    )
    raise WeightsError(f"{net.definition.origin}: the layers {quoted(needing)} need weights. {remedy}")


@jax.tree_util.register_pytree_with_keys_class
@dataclass(frozen=True, eq=False)
class Model:
    """A net with its weights. Call it on inputs to get blobs.

    It is a pytree whose leaves are those of `params` and `state`, so it can be an argument of `jit`, `grad` or `vmap`.
    """

    net: Net
    params: Tree
    state: Tree
    capacity: CapacityPlanner = field(default_factory=CapacityPlanner, repr=False)  # how it pads octrees
    _packed: PackedWeightsCache = field(default_factory=PackedWeightsCache, repr=False)

    _repr_html_ = display("net_html")

    def __post_init__(self) -> None:
        checked_net(self.net)

    def __call__(self, inputs: Inputs, outputs: Fetches = None, key: Array | None = None) -> Blobs:
        """Returns the output blobs as JAX arrays. The arguments are those of `Net.apply`.

        The state stays as it is, so continuing a recurrent sequence is refused: use `step` for that.

        Raises:
            DataError: an input does not fit, or a layer finds a fault in the data, such as a label out of range.
        """
        blobs = self.blobs(inputs, outputs, key)
        if np.ndarray in map(type, blobs.values()):
            return dict(zip(blobs, jax.device_put(list(blobs.values())), strict=True))
        return blobs

    def blobs(self, inputs: Inputs, outputs: Fetches = None, key: Array | None = None) -> Blobs:
        """Returns what a call does, but a blob may be a NumPy array. That saves a copy if you want one anyway."""
        result = self.run(inputs, outputs, key, keeps_state=False)
        result.raise_failed_checks()
        return dict(result.blobs)

    def step(self, inputs: Inputs, outputs: Fetches = None, key: Array | None = None) -> tuple[Blobs, "Model"]:
        """Returns the output blobs, and a model with the state that they leave."""
        result = self.run(inputs, outputs, key)
        result.raise_failed_checks()
        blobs = {name: jax.device_put(x) if type(x) is np.ndarray else x for name, x in result.blobs.items()}
        return blobs, replace(self, state=result.state)

    def run(
        self,
        inputs: Inputs,
        outputs: Fetches = None,
        key: Array | None = None,
        *,
        with_loss: bool = False,
        keeps_state: bool = True,
    ) -> Result:
        """Returns what `Net.run` does, from the packed weights. A check that fails is returned, not raised.

        Unless it `keeps_state`, the result has the model's own state. A blob may be a NumPy array.
        """
        check_not_forked()
        weights, key = self._packed.of(self.params, self.state), checked_key(key)
        inputs = self.capacity.pad(inputs)

        def at_capacity(capacity: Capacity) -> Result:
            request, fed = make_request(
                inputs, outputs, with_loss=with_loss, keeps_state=keeps_state, inference=True, capacity=capacity
            )
            return dispatch(self.net, weights, request, fed, key)

        with memory_errors(self.net.definition.origin, "Feed a smaller batch or image."):
            return self.capacity.retry(at_capacity, lambda result: result.checks)

    def save(self, definition: StrPath, weights: StrPath) -> None:
        """Writes the net as a prototxt and its weights as a caffemodel, which Caffe and `jcaffe.load` both read.

        The options `shapes`, `outputs`, `level`, `stages` and `dialect` are written into the prototxt. `weights` is
        HDF5 if it ends in `.h5`. Neither file is replaced until both are whole.

        Raises:
            DefinitionError: the prototxt cannot be written.
            WeightsError: the weights cannot be written.
        """
        is_swapped = str(definition).endswith((".caffemodel", ".h5", ".hdf5")) or str(weights).endswith(".prototxt")
        if is_swapped or os.path.realpath(definition) == os.path.realpath(weights):
            raise DefinitionError(f"save takes a prototxt and then a caffemodel, not {definition} and {weights}.")
        message, options = standalone(self.net), self.net.options
        tops = {top for layer in message.layer for top in layer.top}
        shapes = tuple((name, shape) for name, shape in options.shapes if name in tops)
        saved = build(read_definition(message), replace(options, shapes=shapes, outputs=None, level=0, stages=()))
        with replacing(definition, DefinitionError) as draft:
            draft.write_text(net_text(message), encoding="utf-8")
            saved.save_weights(weights, self.params, self.state)

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Tree]], Net]:
        name = jax.tree_util.GetAttrKey
        return [(name("params"), self.params), (name("state"), self.state)], self.net

    @classmethod
    def tree_unflatten(cls, net: Net, children: Sequence[Tree]) -> Self:
        return cls(net, children[0], children[1])

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.net, self.params, self.state)

    def __repr__(self) -> str:
        return f"Model({self.net!r})"
