"""Work that can be saved around an octree's poolings. No blob that is wanted changes, nor does its gradient."""

from dataclasses import replace

from jcaffe.compiler.plan import Plan, Step
from jcaffe.graph import Node
from jcaffe.kernels.target import Target
from jcaffe.layers.activation import ReLU
from jcaffe.layers.base import Layer
from jcaffe.layers.normalization import BatchNorm
from jcaffe.layers.octree_convolution import OctreeConv
from jcaffe.layers.octree_levels import OctreePooling
from jcaffe.layers.octree_norm import PooledBatchNorm


def around_poolings(plan: Plan, target: Target) -> Plan:
    return _skip_empty_nodes(_pool_early(plan) if target.tuned else plan)


def _pool_early(plan: Plan) -> Plan:
    """Between a convolution and a pooling, BatchNorm and ReLU need only work on the rows that win."""
    makers = {top: step for step in plan.steps for top in step.tops}

    def before(step: Step | None) -> Step | None:
        """The step whose top only this one reads."""
        edge = step.node.bottoms[0] if step and step.node.bottoms else None
        return makers.get(edge) if edge and plan.readers[edge] == 1 and edge not in plan.wanted | plan.fed else None

    layers: dict[Node, Layer] = {}
    for pooling in plan.steps:
        if not (type(pooling.layer) is OctreePooling and len(pooling.tops) == 1 and (step := before(pooling))):
            continue
        norm = before(step) if type(step.layer) is ReLU and step.layer.negative_slope >= 0 else step
        if norm and type(norm.layer) is BatchNorm and not norm.layer.use_global_stats:
            source = before(norm)  # it shows that the blob has the level's height
            if source and _convolves(source, pooling, pooling.layer.depth):
                layers[norm.node] = PooledBatchNorm(False, norm.layer.fraction, norm.layer.eps)
                layers[pooling.node] = replace(pooling.layer, has_maxima=True)
    return replace(plan, steps=tuple(replace(step, layer=layers.get(step.node, step.layer)) for step in plan.steps))


def _skip_empty_nodes(plan: Plan) -> Plan:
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
