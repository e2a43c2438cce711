"""Fuses a residual sum, an activation and a concatenation into the kernel before them, on the CPU.

The tables are keyed by exact class, so a subclass, which may compute something else, is never fused.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from jcaffe.compiler.plan import Fusion, Plan, Step
from jcaffe.compiler.values import Form
from jcaffe.graph import Edge, Node, Role
from jcaffe.kernels.epilogue import UNBOUNDED
from jcaffe.kernels.target import Target
from jcaffe.layers import Layout
from jcaffe.layers.activation import CappedReLU, PReLU, ReLU
from jcaffe.layers.arithmetic import Eltwise
from jcaffe.layers.checks import axis_index
from jcaffe.layers.convolution import Convolution, ConvolutionDepthwise, Deconvolution
from jcaffe.layers.normalization import BatchNorm
from jcaffe.layers.octree_convolution import OctreeConv
from jcaffe.layers.shape import Concat

_CONVOLUTIONS = (Convolution, ConvolutionDepthwise, Deconvolution)
_ALL = (1, 1)


def _clipped(slope: float, cap: float) -> dict[str, Any]:
    return {"slope": slope, "bounds": (-math.inf, cap)} if slope else {"bounds": (0.0, cap)}


_ACTIVATIONS: dict[type, Callable[[Any, Node], dict[str, Any] | None]] = {
    ReLU: lambda layer, node: _clipped(layer.negative_slope, math.inf),
    CappedReLU: lambda layer, node: _clipped(layer.negative_slope, layer.cap) if layer.cap > 0 else None,
    PReLU: lambda layer, node: {"slope": node.slots["weight"]},
}


def fuse(plan: Plan, target: Target) -> Plan:
    """Returns the plan with those steps fused. A fused step runs in the place of the last of them."""
    steps: dict[Step, None] = {}
    makers: dict[Edge, Step] = {}  # of the tops that can vanish into a fusion
    # A step that updates shared statistics must keep its place among those that read them.
    slots = (slot for step in plan.steps for slot in step.node.slots.values())
    shared = {slot.owner for slot in slots if slot.role is not Role.LEARNED and not slot.owned}
    for step in plan.steps:
        for old, new in _fused(step, makers, plan, target) or [(step, step)]:
            steps.pop(old, None)
            steps[new] = None
            top = new.tops[0] if new.tops else None
            may_move = all(slot.owner not in shared for slot in new.node.slots.values())
            if (
                top
                and may_move
                and _has_epilogue(new, plan)
                and plan.readers[top] == 1
                and top not in plan.wanted | plan.fed
            ):
                makers[top] = new
    return replace(plan, steps=tuple(steps))


def _has_epilogue(step: Step, plan: Plan) -> bool:
    layer, shapes = step.layer, plan.shapes(step.node)
    if type(layer) in _CONVOLUTIONS:
        return len(shapes) == 1 and layer.layout(*shapes) is Layout.LAST and step.fusion.columns is None
    if type(layer) is BatchNorm:
        return not layer.use_global_stats and len(shapes[0]) > 1
    return type(layer) is OctreeConv and layer.stride == 1


def _fused(step: Step, makers: dict[Edge, Step], plan: Plan, target: Target) -> list[tuple[Step, Step]] | None:
    """Returns the steps that would take over the work of `step`, before and after, or None if there are none."""
    node, layer, every = step.node, step.layer, step.every or (_ALL,) * len(step.node.bottoms)
    # A bottom that is sampled must exist whole.
    before = [makers.get(edge) if taken == _ALL else None for edge, taken in zip(node.bottoms, every, strict=True)]
    if not any(before) or not all(node.propagate_down) or step.folded:
        return None

    if type(layer) in _ACTIVATIONS and (maker := before[0]) and not _activates(maker.fusion):
        changes = _ACTIVATIONS[type(layer)](layer, node)
        # The gradient of a leaky activation cannot be told from its result.
        if changes and ("slope" not in changes or (target.inference and type(maker.layer) is not BatchNorm)):
            return [(maker, _with(maker, node, **changes))]
    if any(plan.forms[edge] != Form(plan.forms[edge].shape) for edge in node.bottoms):  # it has padding
        return None

    if type(layer) is Eltwise and (layer.operation, layer.coefficients) == ("SUM", (1, 1)):
        for index in (1, 0):
            if (maker := before[index]) and maker.fusion == Fusion() and type(maker.layer) is not OctreeConv:
                sampled = (*(maker.every or [_ALL]), every[1 - index]) if step.every else maker.every
                return [(maker, replace(_with(maker, node, residual=node.bottoms[1 - index]), every=sampled))]

    shapes = plan.shapes(node)
    if type(layer) is Concat and target.inference and axis_index(layer.axis, shapes[0]) == 1:
        parts = [
            maker for maker in before if maker and type(maker.layer) in _CONVOLUTIONS and not maker.fusion.residual
        ]
        if len(parts) == len(before):
            *starts, total = itertools.accumulate((shape[1] for shape in shapes), initial=0)
            writers = [
                replace(part, fusion=replace(part.fusion, columns=(start, total), into=into))
                for part, start, into in zip(parts, starts, [None, *node.bottoms], strict=False)
            ]
            return list(zip(parts, [*writers[:-1], _with(writers[-1], node)], strict=True))
    return None


def _activates(fusion: Fusion) -> bool:
    return fusion.slope is not None or fusion.bounds != UNBOUNDED


def _with(step: Step, node: Node, **changes: Any) -> Step:
    return replace(step, fusion=replace(step.fusion, nodes=(*step.fusion.nodes, node), **changes))
