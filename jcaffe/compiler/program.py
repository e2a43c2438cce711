"""Turns a request, such as "these outputs from inputs of these shapes", into pure functions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jcaffe.compiler import microbatches, passes, remat
from jcaffe.compiler.inference import Infer, infer_layer
from jcaffe.compiler.interpreter import Interpreter
from jcaffe.compiler.options import Options
from jcaffe.compiler.plan import make_plan
from jcaffe.compiler.signature import Request, resolve
from jcaffe.compiler.slots import Tree
from jcaffe.compiler.steps import Prepared, Step
from jcaffe.compiler.values import BlobSpec, BlobValue, Value
from jcaffe.errors import DefinitionError
from jcaffe.graph import Edge, Graph
from jcaffe.kernels.target import Target
from jcaffe.layers.call import Check, Sizes
from jcaffe.layers.data import FileSource
from jcaffe.lazy import lazy_property
from jcaffe.padded import Padded


class Outputs(NamedTuple):
    """What a program returns."""

    blobs: list[BlobValue]  # in the order of its `fetches`
    loss: Array | None
    updates: Tree  # the part of the state that has changed
    checks: dict[str, Check]  # by message


class Program:
    """The plan for one request, and the functions that run it. Making one traces shapes, but compiles nothing.

    Weights are always arguments of those functions: as constants, they make compilation many times slower.
    """

    def __init__(self, graph: Graph, options: Options, request: Request, infer: Infer = infer_layer) -> None:
        self.request, self._losses, self._edges = request, graph.losses, graph.edges
        self._has_remat = options.remat and not request.inference
        self.target = options.target(request.inference)
        if any(jax.export.is_symbolic_dim(size) for spec in request.specs for size in spec.shape):
            self.target = replace(self.target, plain=True)  # the CPU's kernels are chosen by size
        self.feeds, self.fetches, hidden = resolve(graph, options, request)
        specs = dict(zip(self.feeds, request.specs, strict=True))
        capacity = request.capacity._replace(factor=options.room * request.capacity.factor)
        self._sizes = Sizes(options.workspace, capacity, _batch_sizes(specs))
        self.unoptimized = make_plan(graph, specs, [*self.fetches.values(), *hidden], self.target, self._sizes, infer)
        _check_precision(self.target, self.unoptimized.specs)
        may_resize = request.inference and options.phase == "test" and not (request.is_extended or request.padded_axes)
        self.plan = passes.optimize(self.unoptimized, self.target, may_resize)

    @lazy_property
    def stages(self) -> list[microbatches.Stage]:
        """Lists the parts of the plan that run a microbatch at a time."""
        if self.request.microbatch:
            return [microbatches.stage(self.plan, self.plan.steps, self.request.microbatch)]
        processor, is_structured = self.target.processor, any(spec.structure for spec in self.plan.specs.values())
        may_split = (
            self.target.inference and not is_structured and not any(0 in axes for axes in self.request.padded_axes)
        )
        return microbatches.stages(self.plan, processor.threads) if processor and may_split else []

    @lazy_property
    def peak_bytes(self) -> int:
        """Estimates the most memory that its blobs take at one time."""
        shapes = {edge: spec.shape for edge, spec in self.plan.specs.items()}
        for stage in self.stages:
            for edge in {top for step in stage.steps for top in step.tops} - {*stage.fetches, *self.plan.feeds}:
                shapes[edge] = stage.size, *shapes[edge][1:]
        return self.plan.peak_bytes(shapes)

    def apply(
        self,
        params: Tree,
        state: Tree,
        inputs: Sequence[BlobValue],
        key: Array | None,
        perturbations: Mapping[Edge, Array] | None = None,
        names_blobs: bool = False,
    ) -> Outputs:
        """Prepares the weights and runs the plan. `perturbations` are zeros that are added to those blobs.

        If it `names_blobs`, the last value of each blob gets the blob's name as its `checkpoint_name`.
        """
        state = jax.lax.stop_gradient(state)  # or an optimiser would train BatchNorm's statistics
        prepared = [step.prepare(step.gather(params, state)) for step in self.plan.steps]
        return self.run(prepared, inputs, key, None, perturbations, names_blobs)

    def run(
        self,
        prepared: Sequence[Prepared],
        inputs: Sequence[Any],
        key: Array | None,
        extent: Array | None = None,
        perturbations: Mapping[Edge, Array] | None = None,
        names_blobs: bool = False,
    ) -> Outputs:
        """Runs the plan on weights that each step has prepared.

        `extent` tells how much of a padded input is real. It is the count of samples if the request has a `microbatch`.
        If the request `is_extended`, it is `(2, blobs)`: the height and width of each of `unoptimized.readers`.
        """
        meshes = [jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(inputs)]
        if any(mesh.explicit_axes for mesh in meshes):
            # Layers reshape freely, which explicit sharding forbids. Let XLA choose, and give whole results.
            run = partial(self.run, names_blobs=names_blobs)
            run = jax.sharding.auto_axes(run, out_sharding=jax.NamedSharding(meshes[0], jax.P()))
            return run(prepared, inputs, key, extent, perturbations)
        interpreter = Interpreter(self.target, key, self.request.keeps_state, perturbations or {}, self._sizes)
        if names_blobs:
            interpreter.named = frozenset({edge.name: edge for edge in self._edges}.values())
        if self.request.microbatch:
            interpreter.count = extent
        elif extent is not None:
            interpreter.planes = dict(zip(self.unoptimized.readers, extent.T, strict=True))
            (interpreter.extended,) = self.feeds
        if self.request.padded_axes:
            *inputs, extents = inputs
            interpreter.lengths = extents.by_edge(self._edges)
        for edge, blob in zip(self.feeds, inputs, strict=True):
            interpreter.put(edge, Value.of(blob, dtype=self.target.dtype))
        is_sharded = any(mesh.size > 1 for mesh in meshes)
        if self._has_remat:
            interpreter.run_with_remat(remat.segments(self.plan), prepared)
        else:
            interpreter.run(self.plan.steps, prepared, () if is_sharded else self.stages)

        values = {edge: interpreter.values[edge].astype(self.target.dtype) for edge in self.plan.fetches}
        checks = interpreter.checks
        terms = (edge.loss_weight * values[edge].array.sum() for edge in self._losses)
        return Outputs(
            [_reporting(values[edge].blob(edge.name), checks) for edge in self.fetches.values()],
            sum(terms, self.target.dtype(0)) if self.request.with_loss else None,
            interpreter.updates if self.request.keeps_state else {},
            checks or {},  # a plain dict costs less to return
        )

    def run_step(self, step: Step, blobs: dict[str, Array], bottoms: Sequence[Value], key: Array) -> list[Value]:
        """Runs one step of `unoptimized` alone, as a profiler does. Its bottoms and tops keep the net's layout."""
        interpreter = Interpreter(self.target, key, True, {}, self._sizes)
        interpreter.values |= zip(step.node.bottoms, bottoms, strict=True)
        interpreter.run([step], [step.prepare([blobs])])
        return [interpreter.values[edge] for edge in step.tops]


def _check_precision(target: Target, specs: Mapping[Edge, BlobSpec]) -> None:
    """Refuses octrees in float64. Their layers pass integers through float32 blobs, bit for bit."""
    for edge, spec in specs.items():
        if spec.structure and target.precision == "float64":
            raise DefinitionError(
                f'Not supported: precision="float64" with {spec.structure.cls.plural}, which the blob "{edge.name}" '
                'holds. Use precision="float32".'
            )


def _batch_sizes(feeds: Mapping[Edge, BlobSpec]) -> tuple[tuple[int, int], ...]:
    """Pairs each data layer's `batch_size` with the batch size that it is fed."""
    sources = ((edge.producer.node.layer, spec.shape) for edge, spec in feeds.items() if edge.producer and spec.shape)
    return tuple((layer.batch_size, shape[0]) for layer, shape in sources if isinstance(layer, FileSource))


def _reporting(blob: BlobValue, checks: Mapping[str, Check]) -> BlobValue:
    """Writes the first failed check into a padded blob's count, so that `np.asarray` can raise it."""
    if not isinstance(blob, Padded) or not checks:
        return blob
    failed = jnp.stack([check.failed for check in checks.values()])
    return replace(blob, count=jnp.where(failed.any(), ~failed.argmax(), blob.count), faults=tuple(checks))
