"""Folds batch normalisation into the weights of the layer before it."""

import logging
from collections import defaultdict

import numpy as np

from jcaffe.compiler import tables
from jcaffe.errors import DefinitionError, quoted
from jcaffe.graph import Edge, Node, Role
from jcaffe.layers.checks import axis_index
from jcaffe.layers.convolution import Convolution, Deconvolution
from jcaffe.layers.forks.batch_norm import ScaledNorm
from jcaffe.layers.forks.convolution import ConvolutionDepthwise
from jcaffe.layers.linear import InnerProduct
from jcaffe.layers.normalization import BatchNorm
from jcaffe.netspec.standalone import phases_of
from jcaffe.runtime import Model
from jcaffe.surgery.draft import Draft, shapes_of

log = logging.getLogger(__name__)

_NORMS = BatchNorm, ScaledNorm


def fold_batch_norm(model: Model, *layers: str) -> Model:
    """Returns the model with BatchNorm layers folded into the Convolution, Deconvolution or InnerProduct before each.

    The Scale and Bias layers next to a BatchNorm are folded with it. The outputs stay the same, but for rounding. With
    no layer named, it folds all that it can, and names the others in a logged warning.

    Raises:
        DefinitionError: a layer that was named cannot be folded. The message says why.
    """
    draft = Draft(model)
    norms = [draft.node(name) for name in layers] or [node for node in draft.graph if type(node.layer) in _NORMS]
    chains, left = {}, defaultdict(list)
    for norm in norms:
        try:
            host, *folded = _chain(draft, norm)
            chains[host] = folded
        except DefinitionError as reason:
            if layers:
                raise DefinitionError(f'Layer "{norm.name}" ({norm.type}) cannot be folded: {reason}') from None
            left[str(reason)].append(norm.name)
    for why, names in left.items():
        log.warning("Not folded: %s. For each, %s", quoted(names), why)
    for host, folded in chains.items():
        _fold(draft, host, folded)
    return draft.finish()


def _chain(draft: Draft, norm: Node) -> list[Node]:
    """Returns the layer to fold a BatchNorm into, followed by all the layers to fold.

    Raises `DefinitionError` with the reason if the BatchNorm cannot be folded.
    """
    if type(norm.layer) not in _NORMS:
        raise DefinitionError("it is not a BatchNorm or BN layer.")
    if not _is_affine(draft, norm):
        raise DefinitionError("it depends on the batch's statistics, or has a loss weight. Fold deploy(model) instead.")
    chain = [norm]
    while not _is_host(chain[0]):
        edge = chain[0].bottoms[0]
        if not edge.producer or not (_is_host(edge.producer.node) or _is_affine(draft, edge.producer.node)):
            raise DefinitionError("no Convolution, Deconvolution or InnerProduct comes directly before it.")
        if not _can_vanish(draft, edge):
            raise DefinitionError("its bottom is needed elsewhere too.")
        chain.insert(0, edge.producer.node)
    while _can_vanish(draft, top := chain[-1].tops[0]) and _is_affine(draft, top.consumers[0].node):
        chain.append(top.consumers[0].node)
    names = {node.weights_name for node in chain}
    if sum(node.weights_name in names for node in draft.graph if node.stored) > len(chain):
        raise DefinitionError("several layers around it have one name. Give each its own.")
    if not _is_alike_in_all_phases(draft, chain):
        raise DefinitionError("the layers around it differ between the phases. Fold deploy(model) instead.")
    return chain


def _is_host(node: Node) -> bool:
    if type(node.layer) is InnerProduct:
        return axis_index(node.layer.axis, node.bottoms[0].shape) == 1
    is_convolution = type(node.layer) in (Convolution, ConvolutionDepthwise, Deconvolution)
    return is_convolution and node.layer.is_single(*shapes_of(node))


def _is_affine(draft: Draft, node: Node) -> bool:
    """Tells whether a layer is a fixed scale and shift of each channel, whose statistics no other layer updates."""
    statistics = {(slot.owner, slot.name) for slot in node.stored if slot.role is Role.STATISTIC}
    users = [each for each in draft.graph if any((slot.owner, slot.name) in statistics for slot in each.stored)]
    is_fixed = all(tables.holds(tables.AFFINE, each.layer, *shapes_of(each)) for each in (node, *users))
    return is_fixed and not node.tops[0].loss_weight


def _can_vanish(draft: Draft, edge: Edge) -> bool:
    """Tells whether only one layer needs a value, so that folding that layer may remove it."""
    return len(edge.consumers) == 1 and not edge.loss_weight and not draft.is_output(edge)


def _is_alike_in_all_phases(draft: Draft, chain: list[Node]) -> bool:
    """Tells whether each phase has all of these layers or none, and no layer of its own that reads between them."""
    twins = [draft.with_twins(node) for node in chain]
    phases = {frozenset(p for entry in each for p in phases_of(entry.spec, draft.model.net)) for each in twins}
    own, last_top = {entry for each in twins for entry in each}, chain[-1].tops[0].name
    inner, end = {node.tops[0].name for node in chain[:-1]}, max(map(draft.entries.index, own))
    for position, entry in enumerate(draft.entries):
        blobs = inner | {last_top} if position < end else inner - {last_top}
        if not entry.is_active and entry not in own and not blobs.isdisjoint(entry.spec.bottom):
            return False
    wirings = ({(*entry.spec.bottom, None, *entry.spec.top) for entry in each} for each in twins)
    return len(phases) == 1 and all(len(each) == 1 for each in wirings)


def _fold(draft: Draft, host: Node, folded: list[Node]) -> None:
    arrays = draft.weights[host.weights_name]
    weight, count = arrays["weight"], host.layer.filters.count
    scale, bias = np.ones(count), arrays.get("bias", np.zeros(count))
    for node in folded:
        affine = tables.AFFINE[type(node.layer)].apply(node.layer, draft.weights[node.weights_name])
        factor, shift = (np.asarray(each, np.float64) for each in affine)
        scale, bias = scale * factor, bias * factor + shift
    scaled = _scaled(host, weight, scale)
    draft.weights[host.weights_name] = {"weight": scaled.astype(weight.dtype), "bias": bias.astype(weight.dtype)}

    for spec in (entry.spec for entry in draft.with_twins(host)):
        spec.top[0] = folded[-1].tops[0].name
        block = spec.inner_product_param if type(host.layer) is InnerProduct else spec.convolution_param
        block.ClearField("bias_term")
        for param in spec.param:  # its weights now differ from those of any layer that shared them
            param.ClearField("name")
        if "bias" not in arrays and spec.param:  # a frozen layer stays frozen
            spec.param.add(lr_mult=spec.param[0].lr_mult, decay_mult=0)
    draft.delete([entry for node in folded for entry in draft.with_twins(node)])


def _scaled(host: Node, weight: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Returns the weight with the filter of each output channel multiplied by its scale."""
    if isinstance(host.layer, Deconvolution):
        group = host.layer.group
        factors = np.repeat(scale.reshape(group, -1), len(weight) // group, axis=0)
    else:
        factors = scale[None] if getattr(host.layer, "transpose", False) else scale[:, None]
    return weight * factors.reshape(factors.shape + (1,) * (weight.ndim - 2))
