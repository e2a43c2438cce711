"""Runs a large batch on the CPU a few samples at a time, in a loop inside the program.

A microbatch's values stay in the cache, and reuse one piece of memory. Early layers have large values and small
weights, and late layers the reverse, so a net is cut into stages whose microbatches grow. Layers that mix samples
take the whole batch.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
from jax import Array, lax

from jcaffe.compiler.plan import Plan
from jcaffe.compiler.steps import Step
from jcaffe.compiler.values import BlobSpec
from jcaffe.errors import Error
from jcaffe.graph import Edge
from jcaffe.layers import Flow

_VALUES = 1_000_000  # for each thread, in a microbatch's largest blob


class Stage(NamedTuple):
    """Consecutive steps that run in one loop over microbatches."""

    steps: tuple[Step, ...]
    feeds: tuple[Edge, ...]
    fetches: tuple[Edge, ...]
    size: int  # of a microbatch


def stages(plan: Plan, threads: int) -> list[Stage]:
    """Returns the stages that run in microbatches. What they leave, and all of a small batch, runs whole."""
    batch = next((plan.specs[edge].shape[0] for edge in sorted(plan.feeds) if plan.specs[edge].shape), 0)
    steps = list(per_sample_steps(plan, batch, lambda step: not step.draws and not step.checks)) if batch > 1 else []
    # Once values have shrunk for good, microbatches can grow.
    largest = [max(math.prod(plan.specs[edge].shape[1:]) for edge in (*s.bottoms, *s.tops)) for s in steps]
    from_here_on = list(itertools.accumulate(largest[::-1], max))[::-1]
    sizes = {step: _size(count, batch, threads) for step, count in zip(steps, from_here_on, strict=True)}

    groups = itertools.groupby(steps, sizes.__getitem__)
    return [stage(plan, tuple(group), size) for size, group in groups if size < batch]


def stage(plan: Plan, steps: tuple[Step, ...], size: int) -> Stage:
    """Finds the blobs that enter and leave some of a plan's steps."""
    members, made = set(steps), dict.fromkeys(top for step in steps for top in step.tops if top not in plan.feeds)
    needed = plan.fetches.union(*(step.bottoms for step in plan.steps if step not in members))
    feeds = dict.fromkeys(edge for step in steps for edge in step.bottoms if edge not in made)
    return Stage(steps, tuple(feeds), tuple(edge for edge in made if edge in needed), size)


def _size(values: int, batch: int, threads: int) -> int:
    """Returns the microbatch size for samples of so many values. Sizes go up in fours, so there are few stages."""
    if values > 8 * _VALUES:  # one sample keeps all threads busy, and more would only take memory
        return 1
    most = threads * 4 ** max(int(math.log(_VALUES / max(values, 1), 4)), 0)
    # The last microbatch overlaps the one before, so take the size that repeats least.
    return (
        batch
        if batch <= most
        else min(range(most, most // 2 - 1, -1), key=lambda size: -batch % size if size else batch)
    )


def in_microbatches(function: Callable[[Any], Any], values: Any, size: int, count: Array | None = None) -> Any:
    """Applies a function to `size` samples of a tree of arrays at a time, and joins the results.

    With `count`, it stops once it has done so many samples.
    """
    batch, function = len(jax.tree.leaves(values)[0]), jax.jit(function, inline=True)  # so that it is traced once

    def of_one(start: Any) -> Any:  # a slice that would pass the end is moved back, here and below
        return function(jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, start, size), values))

    def turn(index: Array, results: Any) -> Any:
        put = functools.partial(lax.dynamic_update_slice_in_dim, start_index=index * size, axis=0)
        return jax.tree.map(put, results, of_one(index * size))

    def for_batch(y: jax.ShapeDtypeStruct) -> Array:  # on the mesh of the weights, if that has explicit axes
        return lax.empty((batch, *y.shape[1:]), y.dtype, out_sharding=y.sharding)

    empty = jax.tree.map(for_batch, jax.eval_shape(of_one, 0))
    return lax.fori_loop(0, ((batch if count is None else count) + size - 1) // size, turn, empty)


def per_sample_steps(plan: Plan, batch: int, allows: Callable[[Step], bool] = lambda step: True) -> Iterator[Step]:
    """Yields the steps that take samples one by one along axis 0, from the inputs or from other such steps."""
    apart = {edge for edge in plan.feeds if plan.specs[edge] == BlobSpec((batch, *plan.specs[edge].shape[1:]))}
    for step in plan.steps:
        if (
            step.bottoms
            and apart.issuperset(step.bottoms)
            and allows(step)
            and _takes_batches_of(batch + 1, step, plan)
        ):
            apart.update(step.tops)
            yield step


def _takes_batches_of(size: int, step: Step, plan: Plan) -> bool:
    def resized(edges: Sequence[Edge]) -> tuple[BlobSpec, ...]:
        return tuple(BlobSpec((size, *plan.specs[edge].shape[1:])) for edge in edges)

    node = step.node
    if node.layer.flow((0,) * len(node.bottoms), *plan.shapes(node)) != Flow(0):
        return False
    try:  # a Reshape may spell out the batch size
        return plan.infer(node.layer, resized(node.bottoms), len(node.tops), None).tops == resized(node.tops)
    except Error:
        return False
