"""Follows the batch axis through a plan, to tell where samples are still apart."""

from collections.abc import Iterator, Mapping

from jcaffe.compiler.plan import Plan
from jcaffe.compiler.steps import Step
from jcaffe.graph import Edge
from jcaffe.layers import Flow


def follow_samples(plan: Plan, axes: dict[Edge, int]) -> Iterator[tuple[Step, Flow | None]]:
    """Yields each step that reads samples, with its `Flow`. It adds the tops' batch axes to `axes`."""
    for step in plan.steps:
        bottom_axes = tuple(axes.get(edge) for edge in step.node.bottoms)
        if set(bottom_axes) <= {None}:
            continue
        flow = step.layer.flow(bottom_axes, *plan.shapes(step.node))
        yield step, flow
        if flow is not None and flow.axis is not None:
            axes.update((top, flow.axis) for top in step.tops if plan.specs[top].shape)


def batch_axes(shapes: Mapping[Edge, tuple[int, ...]]) -> tuple[int, dict[Edge, int]]:
    """Returns the batch size, which is the length of the first blob, and axis 0 for each blob of that length."""
    batch = next((shape[0] for shape in shapes.values() if shape), 0)
    return batch, {edge: 0 for edge, shape in shapes.items() if shape[:1] == (batch,)}
