"""`Model`: a net with its weights, which does its work on the weights once."""

import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import numpy as np
from jax import Array

from jcaffe.compiler.buckets import Buckets
from jcaffe.compiler.eager import Eager
from jcaffe.compiler.net import Net, Outputs, checked_net, compile
from jcaffe.compiler.plan import Tree
from jcaffe.compiler.prepared import PreparedWeights, Weights
from jcaffe.compiler.program import Blobs, Inputs, Program, Request, Result, checked_key, program, request
from jcaffe.compiler.room import Room
from jcaffe.compiler.shortcuts import Shortcuts, signature
from jcaffe.compiler.values import settled
from jcaffe.compiler.weights import fill, lacking
from jcaffe.compiler.weights import load as load_weights
from jcaffe.errors import DataError, WeightsError, advice, quoted
from jcaffe.forking import check_not_forked
from jcaffe.formats.definition import Source, read_definition
from jcaffe.formats.files import StrPath
from jcaffe.formats.meanings import told_apart
from jcaffe.formats.weights import read_weights
from jcaffe.octree.growth import Growth


def load(definition: Source, weights: StrPath | None = None, **compile_options: Any) -> "Model":
    """Compiles a definition and loads its weights. A `.caffemodel` that describes its net can serve as both."""
    read: Any = functools.cache(read_weights)
    if isinstance(weights, str | os.PathLike):
        if str(weights).endswith(".prototxt"):
            raise WeightsError(f"{weights}: this is a prototxt. Give the definition first, and then the weights.")
        definition = told_apart(read_definition(definition), weights, read)
    net = compile(definition, **compile_options)
    if isinstance(weights, str | os.PathLike):
        return Model(net, *load_weights(net.graph, [weights], None, (), read))
    if weights is not None:
        return Model(net, *net.load_weights(weights))
    if not (needing := lacking(net.graph, {})):
        return Model(net, *fill(net.graph, None, {}))
    if net.definition.has_weights:
        return Model(net, *net.load_weights(net.definition.origin))
    remedy = advice(
        python="Give a caffemodel too, or start from the fillers with jcaffe.Model(net, *net.init(key)).",
        command="Give a caffemodel too, with -weights.",
        otherwise="Give a caffemodel too.",
    )
    raise WeightsError(f"{net.definition.origin}: the layers {quoted(needing)} need weights. {remedy}")


@dataclass(frozen=True)
class _Memory:
    """What a model keeps from call to call, to save work."""

    weights: PreparedWeights = field(default_factory=PreparedWeights)
    buckets: dict[tuple[Any, ...], Buckets] = field(default_factory=dict)
    room: Room = field(default_factory=Room)
    shortcuts: Shortcuts = field(default_factory=Shortcuts)


@jax.tree_util.register_pytree_with_keys_class
@dataclass(frozen=True, eq=False)
class Model:
    """A pytree whose leaves are those of `params` and `state`, so it can be an argument of `jit`, `grad` or `vmap`."""

    net: Net
    params: Tree
    state: Tree
    _memory: _Memory = field(default_factory=_Memory, repr=False)

    def __post_init__(self) -> None:
        checked_net(self.net)

    @property
    def room(self) -> Room:
        """How it pads octrees. Another program that is to draw the same random numbers must pad them alike."""
        return self._memory.room

    def __call__(self, inputs: Inputs, outputs: Outputs = None, key: Array | None = None) -> Blobs:
        """The output blobs. The state stays as it is, so continuing a recurrent sequence is refused: use `step`."""
        blobs = self.blobs(inputs, outputs, key)
        if np.ndarray in map(type, blobs.values()):
            return dict(zip(blobs, jax.device_put(list(blobs.values())), strict=True))
        return blobs

    def blobs(self, inputs: Inputs, outputs: Outputs = None, key: Array | None = None) -> Blobs:
        """As a call, for one who wants NumPy's arrays in the end: blobs that were joined on the host stay there."""
        return self._forward(inputs, outputs, key, keeps_state=False)[0]

    def step(self, inputs: Inputs, outputs: Outputs = None, key: Array | None = None) -> tuple[Blobs, "Model"]:
        """The output blobs, and the model with the state that they leave."""
        blobs, result = self._forward(inputs, outputs, key, keeps_state=True)
        return blobs, Model(self.net, self.params, result.new_state(self.state), self._memory)

    def _forward(self, inputs: Inputs, outputs: Outputs, key: Array | None, keeps_state: bool) -> tuple[Blobs, Result]:
        check_not_forked()
        memory, key = self._memory, checked_key(key)
        weights = memory.weights.of(self.params, self.state)
        kind, arrays, are_safe = signature(inputs, outputs, (self.net, keeps_state, key is None))
        try:
            if not weights.is_traced and (compiled := memory.shortcuts.get(kind)):
                result = compiled.run(weights.for_program(compiled), arrays, key)
            else:
                are_safe = False
                asked, arrays = request(memory.room.fitted(inputs), outputs, keeps_state=keeps_state)
                compiled, result, is_direct = self._run(weights, asked, arrays, key)
                if is_direct:
                    memory.shortcuts.add(kind, compiled)
            if weights.borrowed or not are_safe:
                settled(result.outputs or result, arrays, weights.borrowed)
        except (MemoryError, jax.errors.JaxRuntimeError) as error:
            if not isinstance(error, MemoryError) and "out of memory" not in str(error).lower():
                raise
            origin = self.net.definition.origin
            raise DataError(f"{origin}: memory ran out. Feed a smaller batch or picture. {error}") from None
        result.raise_faults()
        return compiled.blobs(result), result

    def _run(
        self, weights: Weights, asked: Request, arrays: list[Any], key: Array | None
    ) -> tuple[Program, Result, bool]:
        is_traced = weights.is_traced or any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arrays))

        def run(room: Growth) -> tuple[Program, Result, bool]:
            sized = asked._replace(room=room, inference=not is_traced)
            if not is_traced:
                return Eager(self.net, weights, self._memory.buckets).run(sized, arrays, key)
            compiled = program(self.net, sized)
            return compiled, compiled.call(self.params, self.state, arrays, key), False

        return self.room.enough(run, lambda ran: ran[1].faults)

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
