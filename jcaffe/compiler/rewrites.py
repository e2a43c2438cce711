"""Functions from plan to plan that save work. None removes a blob that is wanted."""

from collections import Counter
from dataclasses import replace

from jcaffe.compiler.plan import Plan, Step
from jcaffe.graph import Edge, Node, Role


def fold_affine(plan: Plan) -> Plan:
    """Folds BatchNorm, Scale and their like into the weights of the layer before them."""
    readers = Counter(edge for step in plan.steps for edge in step.node.bottoms)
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
        if readers[top := node.tops[0]] == 1 and top not in plan.wanted:
            absorbing[top] = index
    return replace(plan, steps=tuple(steps))


def _is_foldable(node: Node, plan: Plan) -> bool:
    # The owner of a shared statistic may update it earlier in the same pass.
    is_fixed = all(slot.owned or slot.role is Role.LEARNED for slot in node.slots.values())
    return is_fixed and all(node.propagate_down) and node.layer.is_affine(*plan.shapes(node))
