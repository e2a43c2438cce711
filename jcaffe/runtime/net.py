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
    """Builds a `Net`, which has no weights, from its definition. XLA compiles nothing until the net is first called.

    Args:
        source: the path of a prototxt or of a caffemodel that describes its net, a `NetParameter` or a `NetSpec`.
        phase: "test" or "train". It selects layers, and sets how Dropout and BatchNorm behave.
        level: the number to which the layers' `include` and `exclude` rules compare `min_level` and `max_level`.
        stages: the names to which those rules compare `stage` and `not_stage`.
        shapes: the shapes of inputs or of data layers' tops, by name, in place of the definition's.
        outputs: the names of the blobs to return by default. Only the layers that they need are kept.
        layers: layer classes by type name, which add or replace layer types for this net alone.
        precision: "float32"; "tf32" for convolutions and matrix products; "bfloat16" for mixed precision; or
            "float64" for gradient checks, which needs `jax_enable_x64` and implies plain kernels and exact shapes.
        kernels: "tuned" for jcaffe's own kernels; "direct" for those without Winograd's convolution; or "plain" for
            XLA's own operations, with no layer folded or fused.
        platform: "cpu", "gpu" or "tpu", to build for another back end than JAX's default, as an export may.
        workspace: the bytes that an octree convolution may gather at once. Results do not depend on it.
        room: a factor on the number of nodes that OctreeGrow can make. A `Model` and a solver raise it as needed.
        dialect: the fork of Caffe whose meaning an ambiguous layer has: "caffe", "hed", "fcn" or "ocnn". By default
            it is inferred from the net.
        exact_shapes: whether a `Model` compiles each input shape as it is, and neither pads nor tiles it.
        remat: whether the backward pass computes most blobs again, which saves memory and costs a forward pass.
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
    """A net without its weights, as pure functions that JAX can transform. Get one from `compile` or `model.net`.

    The weights are arguments. `params` holds what is learned, as `{layer: {"weight": array, "bias": array}}`, and
    `state` holds the rest, such as BatchNorm's statistics. A blob is an array that passes between layers, and an image
    blob's axes are (batch, channels, height, width). A net is immutable, and it compares, hashes and pickles by its
    definition and options, so it can be a static argument of `jax.jit`.

    Attributes:
        definition: the prototxt that it was built from, parsed.
        options: the options that `compile` was given.
        graph: its layers, and the blobs that connect them.
    """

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
        """Gives the names of the blobs that `apply` returns by default.

        They are the option `outputs`, or else the blobs that no layer reads or that HDF5Output takes, sorted by name.
        """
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
        """Returns new `(params, state)`, drawn from the definition's fillers (initialisers) with a JAX random key."""
        check_not_forked()
        if checked_key(key) is None:
            raise DataError("init needs a key, such as jax.random.key(0).")
        return weights.fill(self.graph, key, {}, self.options.dtype)

    def load_weights(
        self, path: StrPath | Sequence[StrPath], *, key: Array | None = None, fresh: Iterable[str] = ()
    ) -> tuple[Tree, Tree]:
        """Reads `(params, state)` from a `.caffemodel` or HDF5 file. Layers are matched by name.

        Args:
            path: the file, or several files, of which later ones win.
            key: a JAX random key. With it, a layer that the file lacks starts from its filler, with a logged warning.
            fresh: the names of layers that start from their fillers although the file has them. It needs `key`.

        Raises:
            WeightsError: the file cannot be read, an array has the wrong shape, or a layer is missing and there is no
                `key`.
        """
        check_not_forked()
        if not (paths := weights.as_paths(path)):
            raise WeightsError("load_weights needs the path of at least one file.")
        return weights.load(self.graph, paths, checked_key(key), listed(fresh), dtype=self.options.dtype)

    def save_weights(self, path: StrPath, params: Tree, state: Tree) -> None:
        """Writes a `.caffemodel` in float32, or HDF5 if `path` ends in `.h5`. A failure leaves an old file intact."""
        check_not_forked()
        weights.save(self.graph, self.options.caffe_phase, path, params, state)

    def layer_blobs(self, params: Tree, state: Tree, name: str) -> list[Array]:
        """Returns the weights and statistics of the layer `name` in Caffe's order, shared ones included."""
        return weights.layer_blobs(self.graph[name], params, state, self.options.dtype)

    def apply(
        self, params: Tree, state: Tree, inputs: Inputs, *, key: Array | None = None, outputs: Fetches = None
    ) -> tuple[Blobs, Tree]:
        """Runs the net forward, and returns `(blobs, new_state)`, where `blobs` has the outputs by name.

        It is a pure function, so it works under `jax.jit`, `jax.grad` and `jax.vmap`.

        Args:
            params: the learned weights, from `init` or `load_weights`.
            state: the arrays that are not learned, from the same call or from the last `apply`.
            inputs: arrays by blob name, or one bare array. Feeding an inner blob skips the layers before it.
            key: a JAX random key, which is needed if a layer draws random numbers, as Dropout does in training.
            outputs: the blobs to compute, by default the net's own outputs. Only the layers that they need run. Where
                layers overwrite a blob in place, its name means the last value, and an `Edge` picks any one value.

        Raises:
            DataError: an input is missing, or has a shape that the net cannot take.
            WeightsError: `params` or `state` lacks an array, or has one of the wrong shape.
        """
        result = self.run(params, state, inputs, key=key, outputs=outputs)
        return dict(result.blobs), result.state

    def loss(
        self, params: Tree, state: Tree, inputs: Inputs, *, key: Array | None = None, outputs: Fetches = None
    ) -> tuple[Array, tuple[Blobs, Tree]]:
        """Returns `(loss, (blobs, new_state))`, which is the form that `jax.grad(..., has_aux=True)` needs.

        The loss is the sum of the net's losses, each times its `loss_weight`. The arguments are those of `apply`.
        """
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
        """Runs the net forward, and returns a `Result` with its blobs, loss, new state and checks of the data.

        It is a pure function. `apply` and `loss` return parts of its result, and `apply` describes the other arguments.

        Args:
            with_loss: whether to compute the loss too.
            capacity: the sizes of the octrees that the net grows.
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
        """Runs the net forward, and returns `(result, backward)`, as `jax.vjp` does. `run` has the other arguments.

        `backward(*top_diffs, loss_diff=1.0)` takes a gradient for each of `tops`, and that of the loss if there is one.
        It returns `(param_grads, blob_grads)`.

        Args:
            tops: the blobs at which gradients enter the net. They are added to the outputs.
            blobs: the blobs whose gradients are wanted, which may be inputs. They are added to the outputs too.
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
        """Describes the program that `run` would call for these arguments, without compiling it.

        The result's `needs_key` tells whether a call needs a random key, and its `shape(blob)` gives a blob's shape.
        """
        return self.compiled(make_request(inputs, outputs, with_loss=with_loss, capacity=capacity)[0])

    def compiled(self, request: Request) -> CompiledProgram:
        """Returns a request's program from the program cache, or plans it. It is for jcaffe's own use: call `plan`."""
        self.options.check_x64()
        return programs.get(
            (self, request), lambda: CompiledProgram(self.definition, self.options, self.graph, request)
        )

    def batches(
        self, *, seed: int = 0, start: int = 0, replicas: int = 1, share: Sequence[int] | None = None
    ) -> Batches:
        """Returns an endless iterator of `inputs` from the net's data layers, which threads read ahead.

        A layer's batch number b depends on `seed` and b alone. Item k joins the batches `k * replicas + r` along axis
        0, for each r in `share`.

        Args:
            seed: the seed for shuffling and augmentation.
            start: the number of the first item, for resuming.
            replicas: the number of devices, each of which takes one batch at each step.
            share: the devices whose batches this process reads. By default it is all of `range(replicas)`.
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
