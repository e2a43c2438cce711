"""Fuses a residual sum, an activation and a concatenation into the kernel before them.

`tables` says which layers take part. Each function in `_PATTERNS` recognises one kind of fusion.
"""

import itertools
from dataclasses import replace
from typing import Any

from jcaffe.compiler import tables
from jcaffe.compiler.plan import Plan
from jcaffe.compiler.steps import Fusion, Step
from jcaffe.graph import Edge, Node, Role
from jcaffe.kernels.epilogue import UNBOUNDED
from jcaffe.kernels.target import Target

Producers = list[Step | None]
"""For each bottom of a step, the step that makes it, if that could take over more work."""

Replacements = list[tuple[Step, Step]]
"""Producers, each before and after it has taken over a step's work. Empty if the pattern does not match."""

_ALL = (1, 1)


def fuse(plan: Plan, target: Target) -> Plan:
    """Returns the plan with its steps fused. A fused step runs in the place of the last of its nodes."""
    steps: dict[Step, None] = {}
    producers: dict[Edge, Step] = {}  # of the tops that can vanish into a fusion
    # A step that updates shared statistics must keep its place among those that read them.
    slots = (slot for step in plan.steps for slot in step.node.slots.values())
    shared = {slot.owner for slot in slots if slot.role is not Role.LEARNED and not slot.owned}
    for step in plan.steps:
        for old, new in _match(step, producers, plan, target) or [(step, step)]:
            steps.pop(old, None)
            steps[new] = None
            if _can_take_more(new, plan, target) and all(slot.owner not in shared for slot in new.node.slots.values()):
                producers[new.tops[0]] = new
    return replace(plan, steps=tuple(steps))


def _can_take_more(step: Step, plan: Plan, target: Target) -> bool:
    """Tells whether a step has an epilogue, and a top that only one other step needs."""
    if step.fusion.columns or not tables.holds(tables.EPILOGUES, step.layer, *plan.shapes(step.node)):
        return False
    if not (target.processor or _support(step).on_accelerators):
        return False
    return plan.readers[top := step.tops[0]] == 1 and top not in plan.fetches and top not in plan.feeds


def _match(step: Step, producers: dict[Edge, Step], plan: Plan, target: Target) -> Replacements:
    """Returns the replacements of the first pattern that matches."""
    # A bottom that is sampled must exist whole.
    pairs = zip(step.node.bottoms, step.every or itertools.repeat(_ALL), strict=False)
    before = [producers.get(edge) if taken == _ALL else None for edge, taken in pairs]
    if not any(before) or not all(step.node.propagate_down) or step.folded:
        return []
    return next(filter(None, (pattern(step, before, plan, target) for pattern in _PATTERNS)), [])


def _activation(step: Step, before: Producers, plan: Plan, target: Target) -> Replacements:
    rule, producer = tables.ACTIVATIONS.get(type(step.layer)), before[0]
    if not rule or not producer or producer.fusion.slope is not None or producer.fusion.bounds != UNBOUNDED:
        return []
    changes = rule(step.layer, step.node, target)
    # The gradient of a leaky activation cannot be told from its result.
    if not changes or ("slope" in changes and not (target.inference and _support(producer).leaky)):
        return []
    return [(producer, _with(producer, step.node, **changes))]


def _residual_sum(step: Step, before: Producers, plan: Plan, target: Target) -> Replacements:
    if not (_is_dense(step, plan) and tables.holds(tables.SUMS, step.layer, *plan.shapes(step.node))):
        return []
    for index, other in (1, 0), (0, 1):
        if (producer := before[index]) and producer.fusion == Fusion() and _support(producer).residual:
            every = (*(producer.every or [_ALL]), step.every[other]) if step.every else producer.every
            return [(producer, replace(_with(producer, step.node, residual=step.node.bottoms[other]), every=every))]
    return []


def _concatenation(step: Step, before: Producers, plan: Plan, target: Target) -> Replacements:
    """Has each producer write its channels into the array that the one before it has written to."""
    shapes = plan.shapes(step.node)
    if not (target.inference and _is_dense(step, plan) and tables.holds(tables.CONCATS, step.layer, *shapes)):
        return []
    parts = [each for each in before if each and _support(each).concat and not each.fusion.residual]
    if len(parts) < len(before):
        return []
    *starts, total = itertools.accumulate((shape[1] for shape in shapes), initial=0)
    writers = [
        replace(part, fusion=replace(part.fusion, columns=(start, total), into=into))
        for part, start, into in zip(parts, starts, [None, *step.node.bottoms], strict=False)
    ]
    return list(zip(parts, [*writers[:-1], _with(writers[-1], step.node)], strict=True))


_PATTERNS = _activation, _residual_sum, _concatenation


def _support(producer: Step) -> tables.EpilogueSupport:
    return tables.EPILOGUES[type(producer.layer)]


def _is_dense(step: Step, plan: Plan) -> bool:
    return all(plan.specs[edge].is_dense for edge in step.node.bottoms)


def _with(step: Step, node: Node, **changes: Any) -> Step:
    """Returns the step with one more node fused into it."""
    return replace(step, fusion=replace(step.fusion, nodes=(*step.fusion.nodes, node), **changes))
