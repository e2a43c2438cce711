"""Removes output channels of a layer, and every weight elsewhere that belongs to them."""

import logging
import numbers
from collections import defaultdict

import numpy as np
from numpy.typing import ArrayLike

from jcaffe.errors import DefinitionError, located
from jcaffe.formats.schema import LayerParameter
from jcaffe.graph import Node
from jcaffe.layers.convolution import Convolution, Deconvolution
from jcaffe.layers.linear import InnerProduct
from jcaffe.layers.shape import Reshape, Slice
from jcaffe.runtime import Model
from jcaffe.surgery.channels import Channels, WeightLabels, is_depthwise
from jcaffe.surgery.draft import POINTWISE_TYPES, Draft

log = logging.getLogger(__name__)


def prune(model: Model, layer: str, *, keep: ArrayLike | None = None, fraction: float | None = None) -> Model:
    """Returns the model with fewer output channels in a Convolution, Deconvolution or InnerProduct layer.

    The channels also go from every layer that reads them, and from every layer whose channels are added to them. The
    result computes what `model` would if the weights that read those channels were zero.

    Args:
        keep: the indices of the channels that stay. They keep the order that they have in the layer.
        fraction: the share of the channels to remove instead, those whose filters have the smallest L1 norm.

    Raises:
        DefinitionError: the channels reach a layer through which they cannot be followed. The message names it.
    """
    draft = Draft(model)
    node, channels = draft.node(layer), Channels(model.net.graph)
    with located(f'Layer "{layer}" ({node.type}) cannot be pruned'):
        if (keep is None) == (fraction is None):
            raise DefinitionError("give either keep= or fraction=.")
        if not _makes_channels(node, channels):
            raise DefinitionError("only a Convolution, Deconvolution or InnerProduct with its outputs on axis 1 can.")
        dropped = _weakest(draft, channels, node, fraction) if keep is None else _not_kept(channels, node, keep)
        if obstacle := channels.obstacle(dropped):
            raise DefinitionError(f"its channels must stay, because {obstacle}.")
        _drop(draft, channels, dropped)
    if fraction and not dropped.size:
        log.warning('Layer "%s" keeps all its channels, as %s of those in each group rounds to none.', layer, fraction)
    return draft.finish()


def _makes_channels(node: Node, channels: Channels) -> bool:
    return isinstance(node.layer, Convolution | InnerProduct) and "weight" in channels.weights[node]


def _not_kept(channels: Channels, node: Node, keep: ArrayLike) -> np.ndarray:
    """Returns the numbers of the channels whose indices are not in `keep`."""
    own, indices = channels.numbers(node.tops[0]), np.asarray(keep)
    is_valid = indices.ndim == 1 and indices.size and indices.dtype.kind in "iu"
    if not is_valid or indices.min() < 0 or indices.max() >= len(own) or len(set(indices.tolist())) < len(indices):
        raise DefinitionError(f"keep must list different indices from 0 to {len(own) - 1}, not {keep!r}.")
    dropped = np.delete(own, indices)
    if tied := [index for index in indices.tolist() if own[index] in dropped]:
        together = np.flatnonzero(own == own[tied[0]]).tolist()
        raise DefinitionError(f"its channels {together} are tied together. Keep all of them, or none.")
    return dropped


def _weakest(draft: Draft, channels: Channels, node: Node, fraction: float | None) -> np.ndarray:
    """Returns the numbers of the channels with the smallest filters: an equal share from each group of a convolution.

    A channel's size is the L1 norm of all the filters that make it, which are several in a residual net.
    """
    if not isinstance(fraction, numbers.Real) or not 0 <= float(fraction) < 1:
        raise DefinitionError(f"fraction must be at least 0 and below 1, not {fraction!r}.")
    own = np.unique(channels.numbers(node.tops[0]))
    norms, groups = dict.fromkeys(own.tolist(), 0.0), defaultdict(list)
    for other in (each for each in draft.graph if _makes_channels(each, channels)):
        made, labels = channels.numbers(other.tops[0]), channels.weights[other]["weight"]
        if np.isin(made, own).any() and (other is node or not is_depthwise(other)):
            sizes = _filter_norms(other, draft.weights[other.weights_name]["weight"])
            for number, size in zip(made.tolist(), sizes.tolist(), strict=True):
                if number in norms:
                    norms[number] += size
        for axis in labels.axes.values() if labels.groups > 1 else ():
            for group, members in enumerate(np.split(channels.numbers(axis), labels.groups)):
                for number in np.intersect1d(members, own).tolist():
                    groups[number].append((other, group))
    alike = defaultdict(list)
    for number in sorted(norms, key=norms.__getitem__):
        alike[tuple(groups[number])].append(number)
    share = float(fraction)
    return np.array([n for each in alike.values() for n in each[: min(round(share * len(each)), len(each) - 1)]], int)


def _filter_norms(node: Node, weight: np.ndarray) -> np.ndarray:
    """Returns the L1 norm of the weights that make each output channel."""
    sizes = np.abs(weight).reshape(*weight.shape[:2], -1).sum(2, dtype=np.float64)
    if isinstance(node.layer, Deconvolution):
        return sizes.reshape(node.layer.group, -1, sizes.shape[1]).sum(1).ravel()
    return sizes.sum(0 if getattr(node.layer, "transpose", False) else 1)


def _drop(draft: Draft, channels: Channels, dropped: np.ndarray) -> None:
    """Cuts channels out of all the weights, and updates the settings that count them."""
    kept = {edge: int((~np.isin(channels.numbers(edge), dropped)).sum()) for edge in draft.graph.edges}
    changed = {edge for edge, count in kept.items() if count < len(channels.numbers(edge))}
    if emptied := min((edge for edge in changed if not kept[edge]), default=None):
        raise DefinitionError(f'the blob "{emptied.name}" would have no channel left. Keep more.')
    draft.check_other_phases({edge.name for edge in changed}, _passes_channels_on, _takes_any_channels)
    cut = {}
    for node in (node for node in draft.graph if not changed.isdisjoint((*node.bottoms, *node.tops))):
        arrays, labels = draft.weights.get(node.weights_name, {}) if node.stored else {}, channels.weights[node]
        with located(f'layer "{node.name}" ({node.type})'):
            if arrays:
                cut[node.weights_name] = {
                    name: _without(array, labels.get(name, WeightLabels()), channels, dropped)
                    for name, array in arrays.items()
                }
        if not changed.isdisjoint(node.tops):
            for entry in draft.with_twins(node):
                _resize(entry.spec, node, channels, kept[node.bottoms[0]], [kept[edge] for edge in node.tops])
    draft.weights |= cut


def _without(array: np.ndarray, labels: WeightLabels, channels: Channels, dropped: np.ndarray) -> np.ndarray:
    """Returns an array of weights without the entries that belong to the dropped channels."""
    masks = {axis: ~np.isin(channels.numbers(each), dropped) for axis, each in labels.axes.items()}
    if labels.groups == 1:
        for axis, mask in masks.items():
            array = array if mask.all() else np.compress(mask, array, axis)
        return array
    rows, columns = (masks[axis].reshape(labels.groups, -1) for axis in (0, 1))
    for counts in rows.sum(1).tolist(), columns.sum(1).tolist():
        if len(set(counts)) > 1:
            raise DefinitionError(
                f"its {labels.groups} groups must keep equally many channels, but would keep {counts}. Choose as "
                "many from each group."
            )
    blocks = zip(np.split(array, labels.groups), rows, columns, strict=True)
    return np.concatenate([block[row][:, column] for block, row, column in blocks])


def _resize(spec: LayerParameter, node: Node, channels: Channels, inputs: int, outputs: list[int]) -> None:
    """Updates the settings of a layer whose tops now have `outputs` channels."""
    if _makes_channels(node, channels):
        block = spec.inner_product_param if isinstance(node.layer, InnerProduct) else spec.convolution_param
        block.num_output = outputs[0]
        if is_depthwise(node) and spec.convolution_param.HasField("group"):
            spec.convolution_param.group = inputs
    elif isinstance(node.layer, Slice) and node.tops[0].shape[1] != node.bottoms[0].shape[1]:
        spec.slice_param.slice_point[:] = np.cumsum(outputs[:-1]).tolist()
    elif isinstance(node.layer, Reshape) and node.layer.dims[1] > 0:
        spec.reshape_param.shape.dim[1] = outputs[0]


def _passes_channels_on(spec: LayerParameter) -> bool:
    return len(spec.bottom) == 1 and spec.type in (*POINTWISE_TYPES, "Pooling", "Flatten", "Split")


def _takes_any_channels(spec: LayerParameter) -> bool:
    return (
        spec.type in ("Convolution", "Deconvolution", "InnerProduct", "Silence") and spec.convolution_param.group == 1
    )
