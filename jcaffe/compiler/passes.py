"""Optimises a plan. Each pass is a function from plan to plan, and none removes a blob that is fetched."""

from collections import defaultdict
from dataclasses import replace

from jcaffe import plugins
from jcaffe.compiler import tables
from jcaffe.compiler.fusion import fuse
from jcaffe.compiler.plan import Plan
from jcaffe.compiler.steps import Step
from jcaffe.graph import Edge, Node, Role, Shape
from jcaffe.kernels.target import Target
from jcaffe.layers import Layer, Layout

_ALL: Shape = (1, 1)


def optimize(plan: Plan, target: Target, may_resize: bool) -> Plan:
    """Runs the passes that suit the target. Only if it `may_resize` can a blob that is not fetched change its size."""
    if target.plain:
        return plan
    plan = fold_affine(plan)
    if may_resize:
        plan = hoist_strides(plan, target)
    if target.processor or target.optimizes_for_accelerator:
        plan = fuse(plan, target)
    if target.is_mixed and target.inference:
        plan = round_weights(plan)
    for plugin in plugins.installed():
        plan = plugin.rewrite_plan(plan, target)
    return plan


def fold_affine(plan: Plan) -> Plan:
    """Folds BatchNorm, Scale and their like into the weights of the layer before them."""
    steps: list[Step] = []
    hosts: dict[Edge, int] = {}  # for a top that can vanish, the index of its step
    for step in plan.steps:
        node = step.node
        if _is_foldable(node, plan) and node.bottoms[0] in hosts:
            index = hosts.pop(node.bottoms[0])
            steps[index] = replace(steps[index], folded=(*steps[index].folded, node))
        else:
            index = len(steps)
            steps.append(step)
            if not tables.holds(tables.FOLDS, step.layer, *plan.shapes(node)):
                continue
        if plan.readers[top := node.tops[0]] == 1 and top not in plan.fetches:
            hosts[top] = index
    return replace(plan, steps=tuple(steps))


def _is_foldable(node: Node, plan: Plan) -> bool:
    # The owner of a shared statistic may update it earlier in the same pass.
    is_fixed = all(slot.owned or slot.role is Role.LEARNED for slot in node.slots.values())
    return is_fixed and all(node.propagate_down) and tables.holds(tables.AFFINE, node.layer, *plan.shapes(node))


def round_weights(plan: Plan) -> Plan:
    """Has the weights of products rounded to bfloat16 as they are prepared, so that no call has to."""
    steps = (
        replace(s, rounds_weights=tables.BFLOAT16.get(type(s.layer)) is tables.Rounding.BOTTOMS) for s in plan.steps
    )
    return replace(plan, steps=tuple(steps))


def hoist_strides(plan: Plan, target: Target) -> Plan:
    """Leaves out the pixels that only a strided 1x1 convolution would skip, as at the end of each stage of a ResNet.

    The plan's specs stay those of the whole blobs.
    """
    steps: list[Step] = []
    asked: dict[Edge, set[Shape]] = defaultdict(set, {edge: {_ALL} for edge in plan.fetches | plan.feeds})
    thin: set[Edge] = set()
    for step in reversed(plan.steps):
        wishes = set().union(*(asked[top] for top in step.tops))
        every = wishes.pop() if len(wishes) == 1 else _ALL
        layer, taken = _strided(step, every, plan) or (None, _ALL)
        if layer and max(every, taken) != _ALL:
            shapes = [(*s[:2], -(-s[2] // taken[0]), -(-s[3] // taken[1])) for s in plan.shapes(step.node)]
            step = replace(step, layer=tables.select_kernel(layer, target, *shapes), every=(taken,) * len(shapes))
            thin.update(step.tops if every != _ALL else ())
        for edge in step.node.bottoms:
            asked[edge].add(taken)
        steps.append(step)

    def skipping(step: Step) -> Step:
        pairs = zip(step.node.bottoms, step.every, strict=False)
        return replace(step, every=tuple(_ALL if edge in thin else taken for edge, taken in pairs))

    return replace(plan, steps=tuple(map(skipping, reversed(steps))))


def _strided(step: Step, every: Shape, plan: Plan) -> tuple[Layer, Shape] | None:
    layer, shapes = step.node.layer, plan.shapes(step.node)
    specs = [plan.specs[edge] for edge in (*step.node.bottoms, *step.tops)]
    if step.draws or not shapes or any(len(spec.shape) != 4 or not spec.is_dense for spec in specs):
        return None
    if strided := tables.strided(layer, every, *shapes):
        return strided
    if every == _ALL or layer.layout(*shapes) is not Layout.EITHER or len({spec.shape[2:] for spec in specs}) > 1:
        return None
    return (layer, every) if plan.keeps_planes(step.node) else None
