"""Runs a batch on the CPU a few samples at a time, with a thread for each core.

A chunk's values stay in the cache and reuse one piece of memory, and no core waits for another inside a layer. Batches
of any size also share one compiled program. Early layers have large values and small weights, and late layers the
reverse, so a net is cut into stages whose chunks grow. Layers that mix samples take the whole batch.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jcaffe.compiler import threads
from jcaffe.compiler.evaluate import infer
from jcaffe.compiler.plan import Plan, Step
from jcaffe.compiler.values import Form
from jcaffe.errors import Error
from jcaffe.graph import Edge
from jcaffe.layers import Flow
from jcaffe.limits import CORES

_SMALL_BATCH = 500_000  # values in a batch's largest blob, below which threads cost more than they save
_CHUNK = 1_000_000  # values in a chunk's largest blob

Arrays = dict[Edge, Any]


class Stage(NamedTuple):
    fed: tuple[Edge, ...]
    wanted: tuple[Edge, ...]
    size: int


def stages(plan: Plan) -> list[Stage]:
    """The stages that run in chunks. What they leave, and all of a small batch, runs whole."""
    batch = next((plan.forms[edge].shape[0] for edge in sorted(plan.fed) if plan.forms[edge].shape), 0)
    steps = list(per_sample_steps(plan, batch)) if batch > 1 else []
    # Once values have shrunk for good, chunks can grow.
    largest = [max(math.prod(plan.forms[edge].shape[1:]) for edge in (*s.node.bottoms, *s.tops)) for s in steps]
    from_here_on = list(itertools.accumulate(largest[::-1], max))[::-1]
    sizes = {step: _chunk_size(count, batch) for step, count in zip(steps, from_here_on, strict=True)}

    found: list[Stage] = []
    for size, group in itertools.groupby(steps, sizes.__getitem__):
        if size < batch:
            members = dict.fromkeys(group)
            made = dict.fromkeys(top for step in members for top in step.tops if top not in plan.fed)
            needed = plan.wanted.union(*(step.node.bottoms for step in plan.steps if step not in members))
            fed = dict.fromkeys(edge for step in members for edge in step.node.bottoms if edge not in made)
            found.append(Stage(tuple(fed), tuple(edge for edge in made if edge in needed), size))
    return found


def _chunk_size(values: int, batch: int) -> int:
    """For samples of this many values: a power of four that fits, unless that would leave a core idle."""
    if values * batch <= _SMALL_BATCH:
        return batch
    fitting = 4 ** max(int(math.log(_CHUNK / values, 4)), 0)
    return min(fitting, 2 ** int(math.log2(max(batch // CORES, 1))))


def per_sample_steps(plan: Plan, batch: int) -> Iterator[Step]:
    """The steps that take samples one by one along axis 0, from the inputs or from other such steps."""
    apart = {edge for edge in plan.fed if plan.forms[edge] == Form((batch, *plan.forms[edge].shape[1:]))}
    for step in plan.steps:
        if step.node.bottoms and apart.issuperset(step.node.bottoms) and _takes_batches_of(batch + 1, step, plan):
            apart.update(step.tops)
            yield step


def _takes_batches_of(size: int, step: Step, plan: Plan) -> bool:
    def resized(edges: Sequence[Edge]) -> tuple[Form, ...]:
        return tuple(Form((size, *plan.forms[edge].shape[1:])) for edge in edges)

    node = step.node
    if node.layer.flow((0,) * len(node.bottoms), *plan.shapes(node)) != Flow(0):
        return False
    try:  # a Reshape may spell out the batch size
        return infer(node.layer, resized(node.bottoms), len(node.tops))[1] == resized(node.tops)
    except Error:
        return False


def run(
    stage: Stage, values: Mapping[Edge, Any], bind: Callable[[Arrays, Sequence[Edge]], Callable[..., Any]]
) -> Arrays:
    """The stage's blobs for the whole batch. `bind(chunk, wanted)` gives the compiled function for such a chunk."""
    arrays = [np.asarray(values[edge]) for edge in stage.fed]
    chunks = {start: [x[start : start + stage.size] for x in arrays] for start in range(0, len(arrays[0]), stage.size)}
    by_length = {len(chunk[0]): dict(zip(stage.fed, chunk, strict=True)) for chunk in chunks.values()}
    functions = {length: bind(chunk, stage.wanted) for length, chunk in by_length.items()}

    results: dict[int, Any] = dict.fromkeys(chunks)

    def work(start: int) -> None:
        result = functions[len(chunks[start][0])](chunks[start], None)
        result.raise_faults(first_sample=start)
        results[start] = [np.asarray(blob) for blob in result.outputs]

    threads.for_each(work, list(chunks))
    return dict(zip(stage.wanted, map(np.concatenate, zip(*results.values(), strict=True)), strict=True))
