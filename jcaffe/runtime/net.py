"""Defines `Net`, which offers a definition as pure functions of its weights."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from jax import Array

from jcaffe.compiler import Options, Request, Tree, build_graph, input_names, is_input, listed, output_names, weights
from jcaffe.data.batches import Batches
from jcaffe.data.feeds import open_feeds
from jcaffe.errors import DataError, DefinitionError, WeightsError
from jcaffe.forking import check_not_forked
from jcaffe.formats.definition import Definition, Source, read_definition
from jcaffe.formats.files import StrPath
from jcaffe.graph import BlobRef, Graph
from jcaffe.jax_internals import is_traced
from jcaffe.layers import Layer
from jcaffe.layers.call import DEFAULT_CAPACITY, Capacity, Sizes
from jcaffe.plugins import display
from jcaffe.runtime.backward import Backward, vjp
from jcaffe.runtime.calls import Blobs, Fetches, Inputs, Result, block_if_aliased, checked_key, copy_numpy, make_request
from jcaffe.runtime.compiled import CompiledProgram, infer
from jcaffe.runtime.program_cache import programs
from jcaffe.runtime.trees import ParameterPath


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
    exact_shapes: bool = False,
    remat: bool = False,
    batch_axis: str | None = None,
) -> "Net":
    """Builds the net that a prototxt, a caffemodel, a `NetParameter` or a `NetSpec` defines.

    Args:
        phase, level, stages: choose the layers, by their include and exclude rules.
        shapes: the shape of any input or data-layer top, in place of the definition's.
        outputs: keeps only the layers that these blobs need.
        layers: classes that add or replace layer types, for this net alone.
        precision: "float32"; "tf32" for convolutions and matrix products; or "bfloat16" for mixed precision.
        kernels: "direct" does without Winograd's convolution. "plain" uses XLA's own operations, and no rewrites.
        platform: "cpu", "gpu" or "tpu", if the kernels are not for JAX's default back end, as in an export.
        workspace: the bytes that an octree convolution may gather at once. Results do not depend on it.
        room: multiplies the nodes that OctreeGrow has room for. A `Model` and a solver raise it when they must.
        dialect: "caffe", "hed" or "fcn", for a Crop with no settings. By default the net's padding tells.
        exact_shapes: has a `Model` compile each input shape as it is, and neither pad nor tile it.
        remat: has the backward pass compute most blobs again, which saves memory and costs another forward pass.
        batch_axis: the name of an axis of `shard_map` or `vmap`, over which BatchNorm pools its batch's statistics.

    Raises:
        DefinitionError: the definition or an option is wrong. The message gives the file, the line and the layer.
    """
    check_not_forked()
    options = Options.of(
        phase,
        level,
        stages,
        shapes,
        outputs,
        layers,
        precision,
        kernels,
        platform,
        workspace,
        room,
        dialect,
        exact_shapes,
        remat,
        batch_axis,
    )
    options.check_x64()
    return build(read_definition(source), options)


def checked_net(net: object) -> None:
    """Raises `DefinitionError` unless this is a `Net`."""
    if not isinstance(net, Net):
        raise DefinitionError(f"This needs a Net, from jcaffe.compile or model.net, not a {type(net).__name__}.")


def build(definition: Definition, options: Options) -> "Net":
    """Builds a net from a definition that has been read and options that have been checked."""
    return Net(definition, options, build_graph(definition, options, infer))


@dataclass(frozen=True, eq=False)
class Net:
    """A net without its weights. It is immutable, and compares, hashes and pickles by its definition and options."""

    definition: Definition
    options: Options
    graph: Graph

    _repr_html_ = display("net_html")

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """Gives the names of its inputs and data-layer tops, in file order."""
        return input_names(self.graph, self.options)

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        """Gives the names of the blobs that no layer reads or HDF5Output takes, sorted; or the option `outputs`."""
        return output_names(self.graph, self.options)

    @property
    def lr_mult(self) -> dict[str, dict[str, float]]:
        """Gives the factor on each weight's learning rate, as a tree of floats with the structure of `params`.

        It is 1 unless the definition says otherwise, and 0 for a frozen weight. Each access makes a new tree.
        """
        return self._multipliers("lr_mult")

    @property
    def decay_mult(self) -> dict[str, dict[str, float]]:
        """Gives the factor on each weight's decay, as a tree of floats with the structure of `params`.

        It is 1 unless the definition says otherwise. Each access makes a new tree.
        """
        return self._multipliers("decay_mult")

    def _multipliers(self, field: str) -> dict[str, dict[str, float]]:
        by_layer = self.graph.multipliers.items()
        return {owner: {name: getattr(each, field) for name, each in blobs.items()} for owner, blobs in by_layer}

    def init(self, key: Array) -> tuple[Tree, Tree]:
        """Returns `(params, state)`, drawn from the definition's fillers with a JAX random key."""
        check_not_forked()
        if checked_key(key) is None:
            raise DataError("init needs a key, such as jax.random.key(0).")
        return weights.fill(self.graph, key, {}, self.options.dtype)

    def load_weights(
        self, path: StrPath | Sequence[StrPath], *, key: Array | None = None, fresh: Iterable[str] = ()
    ) -> tuple[Tree, Tree]:
        """Returns `(params, state)` from a `.caffemodel` or HDF5 file, or from several, of which later ones win.

        A layer that the file lacks raises `WeightsError`. With `key` it takes its filler instead, and is named in a
        logged warning. `fresh` names layers that take their fillers although the file has them.
        """
        check_not_forked()
        if not (paths := weights.as_paths(path)):
            raise WeightsError("load_weights needs the path of at least one file.")
        return weights.load(self.graph, paths, checked_key(key), listed(fresh), dtype=self.options.dtype)

    def save_weights(self, path: StrPath, params: Tree, state: Tree) -> None:
        """Writes a `.caffemodel`, or HDF5 if `path` ends in `.h5`. The file is replaced only once it is whole."""
        check_not_forked()
        weights.save(self.graph, self.options.caffe_phase, path, params, state)

    def layer_blobs(self, params: Tree, state: Tree, name: str) -> list[Array]:
        """Returns a layer's arrays in Caffe's order, shared ones included."""
        return weights.layer_blobs(self.graph[name], params, state, self.options.dtype)

    def apply(
        self, params: Tree, state: Tree, inputs: Inputs, *, key: Array | None = None, outputs: Fetches = None
    ) -> tuple[Blobs, Tree]:
        """Runs the net forward, and returns the output blobs and the new state. It is a pure function.

        Args:
            inputs: arrays by blob name, or one bare array. Feeding an inner blob cuts the graph there.
            key: a JAX random key, which is needed if a layer draws random numbers.
            outputs: the blobs to compute, by default the net's own outputs. Only the layers that they need run. A name
                means the blob's last value, and an `Edge` that very value.

        Raises:
            DataError: an input is missing, or has a shape that the net cannot take.
            WeightsError: `params` or `state` lacks an array, or has one of the wrong shape.
        """
        result = self.run(params, state, inputs, key=key, outputs=outputs)
        return dict(result.blobs), result.state

    def loss(
        self, params: Tree, state: Tree, inputs: Inputs, *, key: Array | None = None, outputs: Fetches = None
    ) -> tuple[Array, tuple[Blobs, Tree]]:
        """Returns Caffe's weighted total loss and what `apply` returns, as `jax.grad(..., has_aux=True)` needs."""
        result = self.run(params, state, inputs, key=key, outputs=outputs, with_loss=True)
        return result.loss, (dict(result.blobs), result.state)

    def run(
        self,
        params: Tree,
        state: Tree,
        inputs: Inputs,
        *,
        key: Array | None = None,
        outputs: Fetches = None,
        with_loss: bool = False,
        capacity: Capacity = DEFAULT_CAPACITY,
    ) -> Result:
        """Runs the net forward, and returns its blobs, loss, new state and checks of the data. It is a pure function.

        `apply` and `loss` return parts of this, and take and raise the same. With `with_loss`, the layers that the loss
        needs run too. `capacity` sizes the octrees that the net grows.
        """
        request, fed = make_request(inputs, outputs, with_loss=with_loss, capacity=capacity)
        compiled = self.compiled(request)
        fed = copy_numpy(fed) if is_traced((params, state, fed)) else fed
        computed = compiled.apply_with_names(params, state, fed, compiled.key_for(checked_key(key)))
        return Result.of(compiled.program.fetches, block_if_aliased(computed, params, state, fed), state)

    def vjp(
        self,
        params: Tree,
        state: Tree,
        inputs: Inputs,
        *,
        key: Array | None = None,
        outputs: Fetches = None,
        with_loss: bool = False,
        capacity: Capacity = DEFAULT_CAPACITY,
        tops: Iterable[BlobRef] = (),
        blobs: Iterable[BlobRef] = (),
        parameters: Iterable[ParameterPath] | None = None,
    ) -> tuple[Result, Backward]:
        """Returns what `run` does, and a function for the backward pass, as `jax.vjp` does.

        `backward(*top_diffs, loss_diff=1.0)` takes a gradient for each of `tops`, and that of the loss if there is one.
        It returns the gradients as `(params, blobs)`.

        Args:
            tops: the blobs at which gradients enter. They are added to the outputs.
            blobs: those whose gradients are wanted, which may be inputs. They are added to the outputs too.
            parameters: the weights whose gradients are wanted, as `(layer, blob)` pairs. By default all are.
        """
        tops, blobs = listed(tops), listed(blobs)
        if tops or blobs:
            outputs = dict.fromkeys([*(self.outputs if outputs is None else listed(outputs)), *tops, *blobs])
        request, fed = make_request(inputs, outputs, with_loss=with_loss, capacity=capacity)
        compiled = self.compiled(request)
        edges, arguments = (
            compiled.program.fetches,
            (params, state, copy_numpy(fed), compiled.key_for(checked_key(key))),
        )
        wanted = {blob: edges[blob] for blob in blobs}
        computed, backward = vjp(compiled, arguments, [edges[top] for top in tops], wanted, parameters)
        return Result.of(edges, computed, state), backward

    def plan(
        self, inputs: Inputs, *, outputs: Fetches = None, with_loss: bool = False, capacity: Capacity = DEFAULT_CAPACITY
    ) -> CompiledProgram:
        """Returns the program that `run` would call, without compiling it. Ask it for `needs_key` or `shape(blob)`."""
        return self.compiled(make_request(inputs, outputs, with_loss=with_loss, capacity=capacity)[0])

    def compiled(self, request: Request) -> CompiledProgram:
        """Returns a request's program from the program cache, and plans it first if it is not there."""
        self.options.check_x64()
        return programs.get(
            (self, request), lambda: CompiledProgram(self.definition, self.options, self.graph, request)
        )

    def batches(
        self, *, seed: int = 0, start: int = 0, replicas: int = 1, share: Sequence[int] | None = None
    ) -> Batches:
        """Returns the data layers as an endless iterator of `inputs`, which threads read ahead.

        A layer's batch number b depends on `seed` and b alone. Item k joins the batches `k * replicas + r` along axis
        0, for each r in `share`, which is all of `range(replicas)` unless given. The first item is number `start`.
        """
        return Batches(partial(open_feeds, self.graph, seed, self.definition.folder), start, replicas, share)

    @cached_property
    def _identity(self) -> tuple[Any, ...]:
        """Gives what nets compare by. The layers and shapes depend on the registered classes, and on data files."""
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
