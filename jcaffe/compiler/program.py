"""A request, such as "these outputs from inputs of these shapes", as compiled pure functions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jcaffe.compiler import cache, microbatches, rewrites
from jcaffe.compiler.ends import ends
from jcaffe.compiler.options import listed
from jcaffe.compiler.plan import Tree, make_plan
from jcaffe.compiler.recent import Recent
from jcaffe.compiler.run import Pass, Prepared
from jcaffe.compiler.values import BlobValue, Form, Value, as_array, settled
from jcaffe.errors import DataError
from jcaffe.forking import check_not_forked
from jcaffe.graph import BlobRef, Edge, Shape
from jcaffe.layers.call import Fault, Sizes
from jcaffe.layers.data import FileSource
from jcaffe.limits import CORES
from jcaffe.octree.batches import Batch
from jcaffe.octree.growth import Growth
from jcaffe.padded import Padded

if TYPE_CHECKING:
    from jcaffe.compiler.net import Net

Inputs = Any
"""Arrays by blob name or edge, or a bare array if one input is needed."""

Blobs = dict[BlobRef, Any]
"""Arrays, or `Padded` ones, under the names or edges that they were asked for by."""

_SHARED_VALUES = 2**21  # in a blob, from which it pays XLA to share a loop among the cores
_WHOLE_LOOPS: dict[str, Any] = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
if jax.__version_info__ < (0, 11):  # whose older code generator is as good, and takes a third less time
    _WHOLE_LOOPS["xla_cpu_use_fusion_emitters"] = False


class Request(NamedTuple):
    names: tuple[BlobRef, ...] | None  # of the blobs that are fed. None for a bare array
    forms: tuple[Form, ...]
    outputs: tuple[BlobRef, ...] | None  # None for the net's own
    with_loss: bool = False
    keeps_state: bool = True
    inference: bool = False
    room: Growth = Growth()  # the option of that name multiplies it
    is_extended: bool = False  # the input is a tile, or a picture that has been made larger
    microbatch: int = 0  # if given, the program takes a count of the real samples, and runs them so many at a time


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Packed:
    """The prepared weights of each step, already flat, as walking their tree would take much of a small net's call."""

    leaves: tuple[Any, ...]
    structure: Any = field(metadata={"static": True})

    @classmethod
    def of(cls, prepared: Sequence[Prepared]) -> Self:
        leaves, structure = jax.tree.flatten(prepared)
        return cls(tuple(leaves), structure)


class Result(NamedTuple):
    outputs: list[BlobValue]
    loss: Array | None
    updates: Tree
    faults: dict[str, Fault]  # by message

    def new_state(self, state: Tree) -> Tree:
        return {**(state or {}), **{owner: {**state[owner], **blobs} for owner, blobs in self.updates.items()}}

    def raise_faults(self) -> None:
        """Under a transformation there is nothing to raise from, and the NaN in the outputs must tell."""
        for message, fault in self.faults.items():
            if not isinstance(fault.found, jax.core.Tracer) and fault.found:
                where = "" if fault.sample is None else f" See sample {fault.sample} of the batch."
                raise DataError(fault.worded(message) + where)


def request(
    inputs: Inputs, outputs: BlobRef | Iterable[BlobRef] | None, **kind: Any
) -> tuple[Request, list[BlobValue]]:
    """What a call asks for, and the arrays that it feeds."""
    check_not_forked()
    if isinstance(inputs, Mapping):
        names, arrays = tuple(inputs), [as_array(blob, f'The input "{name}"') for name, blob in inputs.items()]
    else:
        names, arrays = None, [as_array(inputs, "The input")]
    arrays = [blob.single() if isinstance(blob, Batch) else blob for blob in arrays]
    wanted = None if outputs is None else listed(outputs)
    if not all(isinstance(blob, str | Edge) for blob in wanted or ()):
        raise DataError(
            "outputs must be names of blobs, or edges. To feed several inputs, pass a dict of them by name."
        )
    return Request(names, tuple(map(Form.of, arrays)), wanted, **kind), arrays


class Program:
    """Weights are always arguments, never constants: baked in, they make compilation many times slower."""

    def __init__(self, net: Net, request: Request) -> None:
        self._net, self._graph, self._request = net, net.graph, request
        self.target = net.options.target(request.inference)
        if is_symbolic := any(jax.export.is_symbolic_dim(size) for form in request.forms for size in form.shape):
            self.target = replace(self.target, plain=True)  # the CPU's kernels are chosen by size
        self.fed, self.outputs, hidden = ends(net, request)
        forms = dict(zip(self.fed, request.forms, strict=True))
        self._sizes = Sizes(net.options.workspace, net.options.room * request.room, _batch_sizes(forms))
        self.unfolded = make_plan(net.graph, forms, [*self.outputs.values(), *hidden], self.target, self._sizes)
        may_resize = request.inference and net.options.phase == "test" and not request.is_extended
        self.plan = rewrites.tuned(self.unfolded, self.target, may_resize)
        self.layer_count, self.used = len(self.plan.steps), 0.0

        values = [math.prod(form.shape) for form in self.plan.forms.values() if not is_symbolic]
        is_small = max(values, default=0) * CORES <= _SHARED_VALUES
        self.compiler_options = _WHOLE_LOOPS if request.inference and self.target.tuned and is_small else {}
        self.run = cache.jit(self._run, self._identity, self.compiler_options)
        self.apply = jax.jit(self._apply)
        self.preparer = functools.lru_cache(8)(self._preparer)

    @functools.cached_property
    def output_shapes(self) -> list[Shape]:
        return [self.unfolded.forms[edge].shape for edge in self.outputs.values()]

    @functools.cached_property
    def blob_bytes(self) -> int:
        """The most that the blobs which it makes take at one time."""
        sizes = {edge: math.prod(form.shape) for edge, form in self.plan.forms.items()}
        for stage in self.stages:
            for edge in {top for step in stage.steps for top in step.tops} - {*stage.wanted, *self.plan.fed}:
                sizes[edge] = stage.size * math.prod(self.plan.forms[edge].shape[1:])
        alive, most = set(self.plan.wanted), 0
        for step in reversed(self.plan.steps):
            alive.update(step.bottoms)
            most = max(most, sum(4 * sizes[edge] for edge in alive - self.plan.fed))
            alive.difference_update(step.tops)
        return most

    @functools.cached_property
    def stages(self) -> list[microbatches.Stage]:
        if self._request.microbatch:
            return [microbatches.stage(self.plan, self.plan.steps, self._request.microbatch)]
        has_octrees, processor = any(form.octrees for form in self.plan.forms.values()), self.target.processor
        may_split = self.target.inference and not has_octrees
        return microbatches.stages(self.plan, processor.threads) if processor and may_split else []

    def blobs(self, result: Result) -> Blobs:
        return dict(zip(self.outputs, result.outputs, strict=True))

    def arrays(self, result: Result) -> Blobs:
        """The blobs that hold numbers, and no octree."""
        return {name: blob for name, blob in self.blobs(result).items() if not isinstance(blob, Batch)}

    def call(self, params: Tree, state: Tree, inputs: list[BlobValue], key: Array | None) -> Result:
        """`apply`, after which the caller may refill its NumPy arrays."""
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((params, state, inputs))):
            # There is nothing to wait for here, and a backward pass will read them later still.
            inputs = [x.copy() if isinstance(x, np.ndarray) else x for x in inputs]
        return settled(self.apply(params, state, inputs, key), params, state, inputs)

    def _identity(self) -> tuple[Any, ...]:
        """All that it is made from. The message of a fault names the file and the line."""
        net = self._net
        layers = [(str(node), node.layer, node.tops) for node in net.graph]
        return net.definition.serialized, net.options, net.graph.inputs, layers, self._request, self.target

    def _preparer(self, places: tuple[int, ...]) -> Callable[[list[Any]], list[Prepared]]:
        """A function of what the steps at these places gather."""
        steps = [self.plan.steps[place] for place in places]

        def prepare(gathered: list[Any]) -> list[Prepared]:
            return [step.prepare(blobs) for step, blobs in zip(steps, gathered, strict=True)]

        return cache.jit(prepare, lambda: (self._identity(), places), {})

    def _run(
        self, packed: Packed, inputs: Sequence[BlobValue], key: Array | None, extent: Array | None = None
    ) -> Result:
        """`extent` is the count of samples, or the real heights and then widths of the blobs that `unfolded` reads."""
        return self._pass(jax.tree.unflatten(packed.structure, packed.leaves), inputs, key, None, extent)

    def _apply(
        self,
        params: Tree,
        state: Tree,
        inputs: Sequence[BlobValue],
        key: Array | None,
        nudges: Mapping[Edge, Array] | None = None,
    ) -> Result:
        state = jax.lax.stop_gradient(state)  # or an optimiser would train BatchNorm's statistics
        return self._pass([step.prepare(step.gather(params, state)) for step in self.plan.steps], inputs, key, nudges)

    def _pass(
        self,
        prepared: Sequence[Prepared],
        inputs: Sequence[BlobValue],
        key: Array | None,
        nudges: Mapping[Edge, Array] | None = None,
        extent: Array | None = None,
    ) -> Result:
        if any(jax.typeof(leaf).sharding.mesh.explicit_axes for leaf in jax.tree.leaves(inputs)):
            # Layers reshape freely, which explicit sharding forbids. Let XLA choose, and give whole results.
            mesh = jax.typeof(jax.tree.leaves(inputs)[0]).sharding.mesh
            run = jax.sharding.auto_axes(self._pass, out_sharding=jax.NamedSharding(mesh, jax.P()))
            return run(prepared, inputs, key, nudges, extent)
        forward = Pass(self.target, key, self._request.keeps_state, nudges or {}, self._sizes)
        if self._request.microbatch:
            forward.count = extent
        elif extent is not None:
            forward.planes = dict(zip(self.unfolded.read, extent.T, strict=True))
            (forward.extended,) = self.fed
        for edge, blob in zip(self.fed, inputs, strict=True):
            forward.put(edge, Value.of(blob))
        is_sharded = any(jax.typeof(leaf).sharding.mesh.size > 1 for leaf in jax.tree.leaves(inputs))
        forward.run(self.plan.steps, prepared, () if is_sharded else self.stages)
        terms = (edge.loss_weight * forward.values[edge].array.sum() for edge in self._graph.losses)
        return Result(
            [_reporting(forward.values[edge].blob(edge.name), forward.faults) for edge in self.outputs.values()],
            sum(terms, jnp.float32(0)) if self._request.with_loss else None,
            forward.updates if self._request.keeps_state else {},
            forward.faults or {},  # a plain dict costs less to return
        )


program = Recent(Program)


def _batch_sizes(fed: Mapping[Edge, Form]) -> tuple[tuple[int, int], ...]:
    sources = ((edge.producer.node.layer, form.shape) for edge, form in fed.items() if edge.producer and form.shape)
    return tuple((layer.batch_size, shape[0]) for layer, shape in sources if isinstance(layer, FileSource))


def _reporting(blob: BlobValue, faults: Mapping[str, Fault]) -> BlobValue:
    """A padded blob's count tells of the first fault, so that `np.asarray` can raise it."""
    if not isinstance(blob, Padded) or not faults:
        return blob
    found = jnp.stack([fault.found for fault in faults.values()])
    return replace(blob, count=jnp.where(found.any(), ~found.argmax(), blob.count), faults=tuple(faults))


def checked_key(key: Any) -> Array | None:
    if key is not None and not (hasattr(key, "dtype") and _is_one_key(key)):
        raise DataError(f"key must be one JAX random key, such as jax.random.key(0), not {key!r}.")
    return key


def _is_one_key(key: Array) -> bool:
    return key.ndim == 0 if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) else (key.dtype, key.ndim) == ("uint32", 1)
