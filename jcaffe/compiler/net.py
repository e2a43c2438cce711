"""`Net`: a compiled definition, as pure functions of its weights."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from jax import Array

from jcaffe.compiler import weights
from jcaffe.compiler.binding import build_graph
from jcaffe.compiler.options import Options, listed
from jcaffe.compiler.plan import Tree, is_input
from jcaffe.compiler.program import Blobs, Inputs, checked_key, program, request
from jcaffe.data.batches import Batches
from jcaffe.data.feeds import open_feeds
from jcaffe.data.hdf5_output import written_blobs
from jcaffe.errors import DataError, DefinitionError, WeightsError
from jcaffe.forking import check_not_forked
from jcaffe.formats.definition import Definition, Source, read_definition
from jcaffe.formats.files import StrPath
from jcaffe.graph import BlobRef, Graph
from jcaffe.layers import Layer
from jcaffe.layers.call import Sizes

Outputs = BlobRef | Iterable[BlobRef] | None


def compile(
    source: Source,
    *,
    phase: str = "test",
    level: int = 0,
    stages: Iterable[str] = (),
    shapes: Mapping[str, Sequence[int]] | None = None,
    outputs: Iterable[str] | None = None,
    layers: Mapping[str, type[Layer]] | None = None,
    precision: str = "float32",
    kernels: str = "tuned",
    platform: str | None = None,
    workspace: int = Sizes().workspace,
    room: int = 1,
    dialect: str | None = None,
) -> "Net":
    """Builds the net that a prototxt, a caffemodel, a `NetParameter` or a `NetSpec` defines.

    Args:
        phase, level, stages: choose the layers, by their include and exclude rules.
        shapes: the shape of any input or data-layer top, in place of the definition's.
        outputs: keeps only the layers that these blobs need.
        layers: classes that add or replace layer types, for this net alone.
        precision: "float32", "tf32" or "bfloat16", for the operands of convolutions and matrix products.
        kernels: "direct" does without Winograd's convolution. "plain" uses XLA's own operations, and no rewrites.
        platform: "cpu", "gpu" or "tpu", if the kernels are not for JAX's default back end, as in an export.
        workspace: the bytes that an octree convolution may gather at once. Results do not depend on it.
        room: multiplies the nodes that OctreeGrow has room for. A `Model` and a solver raise it when they must.
        dialect: "caffe", "hed" or "fcn", for a Crop with no settings. By default the net's padding tells.
    """
    check_not_forked()
    options = Options.of(
        phase, level, stages, shapes, outputs, layers, precision, kernels, platform, workspace, room, dialect
    )
    return build(read_definition(source), options)


def checked_net(net: object) -> None:
    if not isinstance(net, Net):
        raise DefinitionError(f"This needs a Net, from jcaffe.compile or model.net, not a {type(net).__name__}.")


def build(definition: Definition, options: Options) -> "Net":
    return Net(definition, options, build_graph(definition, options))


@dataclass(frozen=True, eq=False)
class Net:
    """A net without its weights. It is immutable, and compares, hashes and pickles by its definition and options."""

    definition: Definition
    options: Options
    graph: Graph

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The names of its inputs and data-layer tops, in file order."""
        edges = (edge for edge in self.graph.edges if is_input(edge))
        return tuple(edge.name for edge in edges if edge.consumers or edge.name in self.outputs)

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        """The names of the blobs that no layer reads or HDF5Output takes, sorted; or those it was compiled for."""
        names = {edge.name for edge in self.graph.outputs}.union(written_blobs(self.graph))
        return self.options.outputs or tuple(sorted(names))

    def init(self, key: Array) -> tuple[Tree, Tree]:
        """`params` and `state` from the definition's fillers."""
        check_not_forked()
        if checked_key(key) is None:
            raise DataError("init needs a key, such as jax.random.key(0).")
        return weights.fill(self.graph, key, {})

    def load_weights(
        self, path: StrPath | Sequence[StrPath], *, key: Array | None = None, fresh: Iterable[str] = ()
    ) -> tuple[Tree, Tree]:
        """`params` and `state` from a `.caffemodel` or HDF5 file, or from several, of which the later ones win.

        A layer that the file lacks is an error. With `key` it takes its filler instead, and is named in a logged
        warning. `fresh` names layers that take their fillers although the file has them.
        """
        check_not_forked()
        paths = listed(path)
        if not paths or not all(isinstance(each, str | os.PathLike) for each in paths):
            raise WeightsError(f"Weights come from the path of a file, not from a {type(path).__name__}.")
        return weights.load(self.graph, paths, checked_key(key), listed(fresh))

    def save_weights(self, path: StrPath, params: Tree, state: Tree) -> None:
        """Writes a `.caffemodel`, or HDF5 if `path` ends in `.h5`. The file is replaced only once it is whole."""
        check_not_forked()
        weights.save(self.graph, self.options.caffe_phase, path, params, state)

    def layer_blobs(self, params: Tree, state: Tree, name: str) -> list[Array]:
        """A layer's arrays in Caffe's order, shared ones included."""
        return weights.layer_blobs(self.graph[name], params, state)

    def apply(
        self, params: Tree, state: Tree, inputs: Inputs, *, key: Array | None = None, outputs: Outputs = None
    ) -> tuple[Blobs, Tree]:
        """The output blobs and the new state. Pure.

        `outputs` may name any blobs, and only the layers that they need run. A name means the blob's last value, and
        an `Edge` that very value. `inputs` may feed an inner blob, which cuts the graph there.
        """
        asked, arrays = request(inputs, outputs)
        compiled = program(self, asked)
        result = compiled.call(params, state, arrays, checked_key(key))
        return compiled.blobs(result), result.new_state(state)

    def loss(
        self, params: Tree, state: Tree, inputs: Inputs, *, key: Array | None = None, outputs: Outputs = None
    ) -> tuple[Array, tuple[Blobs, Tree]]:
        """Caffe's weighted total loss, and what `apply` gives. Pure, and shaped for `has_aux=True`."""
        asked, arrays = request(inputs, outputs, with_loss=True)
        compiled = program(self, asked)
        result = compiled.call(params, state, arrays, checked_key(key))
        assert result.loss is not None
        return result.loss, (compiled.blobs(result), result.new_state(state))

    def batches(
        self, *, seed: int = 0, start: int = 0, replicas: int = 1, share: Sequence[int] | None = None
    ) -> Batches:
        """The data layers as an endless iterator of `inputs`, which threads read ahead.

        A layer's batch number b depends on `seed` and b alone. Item k joins the batches `k * replicas + r` along axis
        0, for each r in `share`, which is all of `range(replicas)` unless given. The first item is number `start`.
        """
        return Batches(partial(open_feeds, self.graph, seed, self.definition.folder), start, replicas, share)

    @cached_property
    def _identity(self) -> tuple[Any, ...]:
        """The layers and shapes tell apart nets that differ only in the registered classes, or in files they read."""
        shapes = tuple(edge.shape for edge in self.graph.edges if is_input(edge))
        return self.definition, self.options, shapes, tuple(node.layer for node in self.graph)

    @cached_property
    def _hash(self) -> int:
        return hash(self._identity)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Net) and self._identity == other._identity)

    def __reduce__(self) -> tuple[Any, ...]:
        return build, (self.definition, self.options)

    def __repr__(self) -> str:
        return (
            f"Net({self.graph.name!r}, phase={self.options.phase!r}, {len(self.graph)} layers, "
            f"inputs={self.inputs}, outputs={self.outputs})"
        )
