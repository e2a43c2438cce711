"""Work that can be saved around an octree's poolings. No blob that is wanted changes, nor does its gradient."""

from dataclasses import replace

from jcaffe.compiler.plan import Plan, Step
from jcaffe.layers.octree_convolution import OctreeConv
from jcaffe.layers.octree_levels import OctreePooling


def skip_empty_nodes(plan: Plan) -> Plan:
    """A pooling gives empty nodes zeros and takes no gradient from them, which halves the next backward convolution."""
    poolings = {s.tops[0]: (s, s.layer.depth - 1) for s in plan.steps if type(s.layer) is OctreePooling}

    def marked(step: Step) -> Step:
        if type(step.layer) is not OctreeConv or (edge := step.node.bottoms[0]) in plan.wanted | plan.fed:
            return step
        is_pooled = edge in poolings and _convolves(step, *poolings[edge])
        return replace(step, layer=replace(step.layer, is_pooled=is_pooled))

    return replace(plan, steps=tuple(map(marked, plan.steps)))


def _convolves(step: Step, pooling: Step, depth: int) -> bool:
    """Whether it is a convolution within this level of the pooling's octree."""
    is_within = type(step.layer) is OctreeConv and (step.layer.depth, step.layer.stride) == (depth, 1)
    return is_within and step.node.bottoms[-1] is pooling.node.bottoms[-1]
