"""Functions from plan to plan that save work. None removes a blob that is wanted."""

from collections import defaultdict
from dataclasses import replace

from jcaffe.compiler.fusion import fuse
from jcaffe.compiler.octree_rewrites import skip_empty_nodes, skip_masks
from jcaffe.compiler.plan import Plan, Step
from jcaffe.compiler.values import Form
from jcaffe.graph import Edge, Node, Role, Shape
from jcaffe.kernels.target import Target
from jcaffe.layers import Layer, Layout

_ALL: Shape = (1, 1)


def tuned(plan: Plan, target: Target, may_resize: bool) -> Plan:
    """All that suit the target. Only if it `may_resize` can a blob that is not wanted come out at another size."""
    if target.plain:
        return plan
    plan = skip_empty_nodes(fold_affine(plan))
    plan = hoist_strides(plan, target) if may_resize else plan
    return skip_masks(fuse(plan, target)) if target.processor else plan


def fold_affine(plan: Plan) -> Plan:
    """Folds BatchNorm, Scale and their like into the weights of the layer before them."""
    steps: list[Step] = []
    absorbing: dict[Edge, int] = {}  # for a top that can vanish, the index of its step
    for step in plan.steps:
        node = step.node
        if _is_foldable(node, plan) and node.bottoms[0] in absorbing:
            index = absorbing.pop(node.bottoms[0])
            steps[index] = replace(steps[index], folded=(*steps[index].folded, node))
        else:
            index = len(steps)
            steps.append(step)
            if not step.layer.absorbs(*plan.shapes(node)):
                continue
        if plan.readers[top := node.tops[0]] == 1 and top not in plan.wanted:
            absorbing[top] = index
    return replace(plan, steps=tuple(steps))


def _is_foldable(node: Node, plan: Plan) -> bool:
    # The owner of a shared statistic may update it earlier in the same pass.
    is_fixed = all(slot.owned or slot.role is Role.LEARNED for slot in node.slots.values())
    return is_fixed and all(node.propagate_down) and node.layer.is_affine(*plan.shapes(node))


def hoist_strides(plan: Plan, target: Target) -> Plan:
    """Leaves out the pixels that only a strided 1x1 convolution would skip, as at the end of each stage of a ResNet.

    The plan's forms stay those of the whole blobs.
    """
    steps: list[Step] = []
    asked: dict[Edge, set[Shape]] = defaultdict(set, {edge: {_ALL} for edge in plan.wanted | plan.fed})
    thin: set[Edge] = set()
    for step in reversed(plan.steps):
        wishes = set().union(*(asked[top] for top in step.tops))
        every = wishes.pop() if len(wishes) == 1 else _ALL
        layer, taken = _strided(step, every, plan) or (None, _ALL)
        if layer and max(every, taken) != _ALL:
            shapes = [(*s[:2], -(-s[2] // taken[0]), -(-s[3] // taken[1])) for s in plan.shapes(step.node)]
            step = replace(step, layer=layer.tuned(target, *shapes), every=(taken,) * len(shapes))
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
    forms = [plan.forms[edge] for edge in (*step.node.bottoms, *step.tops)]
    if step.draws or not shapes or any(len(form.shape) != 4 or form != Form(form.shape) for form in forms):
        return None
    if strided := layer.strided(every, *shapes):
        return strided
    if every == _ALL or layer.layout(*shapes) is not Layout.EITHER or len({form.shape[2:] for form in forms}) > 1:
        return None
    return (layer, every) if plan.keeps_planes(step.node) else None
