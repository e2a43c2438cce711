"""Holds the optimisation passes for octree nets. They change no fetched blob, nor its gradient."""

from dataclasses import replace

from jcaffe.compiler import Plan, Step
from jcaffe.layers.normalization import BatchNorm
from jcaffe.ocnn.layers.convolution import OctreeConv
from jcaffe.ocnn.layers.levels import OctreePooling


def skip_empty_nodes(plan: Plan) -> Plan:
    """Marks each convolution that reads a pooling's top, so that its backward pass skips the empty nodes.

    A pooling gives empty nodes zeros and takes no gradient from them, so this halves that work.
    """
    poolings = {s.tops[0]: (s, s.layer.depth - 1) for s in plan.steps if type(s.layer) is OctreePooling}

    def marked(step: Step) -> Step:
        if type(step.layer) is not OctreeConv or (edge := step.node.bottoms[0]) in plan.fetches | plan.feeds:
            return step
        is_pooled = edge in poolings and _convolves(step, *poolings[edge])
        return replace(step, layer=replace(step.layer, is_pooled=is_pooled))

    return replace(plan, steps=tuple(map(marked, plan.steps)))


def _convolves(step: Step, pooling: Step, depth: int) -> bool:
    """Tells whether `step` is a convolution at stride 1 in the level `depth` of the pooling's octree."""
    is_within = type(step.layer) is OctreeConv and (step.layer.depth, step.layer.stride) == (depth, 1)
    return is_within and step.node.bottoms[-1] is pooling.node.bottoms[-1]


def skip_masks(plan: Plan) -> Plan:
    """Turns off the masking of padding after the layers whose CPU kernels leave it zero."""

    def normalizes(step: Step) -> bool:
        return type(step.layer) is BatchNorm and not step.layer.use_global_stats

    normalized = {step.node.bottoms[0] for step in plan.steps if normalizes(step)} - plan.fetches

    def is_clear(step: Step) -> bool:
        if type(step.layer) is OctreeConv:
            has_bias = step.layer.filters.bias_filler is not None or step.folded
            return not has_bias and step.tops[0] in normalized and plan.readers[step.tops[0]] == 1
        return normalizes(step) or (type(step.layer) is OctreePooling and len(step.tops) == 1)

    return replace(plan, steps=tuple(replace(step, masks=False) if is_clear(step) else step for step in plan.steps))
