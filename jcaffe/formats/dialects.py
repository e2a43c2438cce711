"""Resolves layer types whose meaning differs between forks, using the layer's blobs, the net or the caller's choice."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace

from google.protobuf.message import Message

from jcaffe.errors import DefinitionError, located
from jcaffe.formats import crops
from jcaffe.formats.blobs import StoredBlob, inline_blobs
from jcaffe.formats.definition import Definition, LayerDefinition
from jcaffe.formats.files import StrPath
from jcaffe.formats.schema import BatchNormParameter, LayerParameter
from jcaffe.formats.weights import Reader, read_weights

DIALECTS = ("caffe", "hed", "fcn", "ocnn")
"""The values of `dialect`. HED and the first FCNs have their own Crop. HED and O-CNN each have a loss of their own."""

SEGNET_BN = frozenset({"bn_mode", "scale_filler", "shift_filler"})
PSPNET_BN = frozenset({"slope_filler", "bias_filler", "momentum", "eps", "frozen"})
NVCAFFE_BATCH_NORM = frozenset({"scale_bias", "scale_filler", "bias_filler"})
INTEL_BATCH_NORM = frozenset({"use_weight_bias", "bias_term", "filler"})


def disambiguate(definition: Definition, weights: StrPath, read: Reader = read_weights) -> Definition:
    """Returns the definition with a setting added to each ambiguous layer, to match its blobs in the file `weights`."""
    net = definition.net
    if not (ambiguous := [spec for spec in net.layer if _is_ambiguous(spec)]):
        return definition
    stored = read(weights)
    for spec in ambiguous:
        _resolve(spec, stored.get(spec.name, {}))
    return replace(definition, serialized=net.SerializeToString(deterministic=True))


def resolve_dialects(layers: Sequence[LayerDefinition], dialect: str | None) -> list[LayerDefinition]:
    """Returns the layers with the meanings that their inline blobs, the net or the caller's `dialect` give them."""
    is_ocnn = dialect == "ocnn" if dialect else any(_implies_ocnn(layer.spec) for layer in layers)
    dialect, resolved = dialect or crops.implied_dialect(layers), []
    void_labels = _segnets_void_labels([layer.spec for layer in layers])
    for layer in layers:
        spec = layer.spec
        if spec.blobs and _is_ambiguous(spec):
            spec = copy.deepcopy(spec)
            with located(layer, DefinitionError):
                _resolve(spec, inline_blobs(spec))
        elif spec.type == "EuclideanLoss" and not is_ocnn:  # only O-CNN's applies a normalization
            spec = copy.deepcopy(spec)
            spec.ClearField("loss_param")
        elif (
            spec.type == "SigmoidCrossEntropyLoss"
            and dialect == "hed"
            and not spec.loss_param.HasField("balance_classes")
        ):
            spec = copy.deepcopy(spec)
            spec.loss_param.balance_classes = True
        elif (
            spec.type == "Accuracy"
            and (void_label := void_labels.get(tuple(spec.bottom[1:]))) is not None
            and given(spec.accuracy_param).isdisjoint({"ignore_label", "void_label"})
        ):
            spec = copy.deepcopy(spec)
            spec.accuracy_param.void_label = void_label
        resolved.append(replace(layer, spec=spec))
    return crops.with_offsets(resolved, "caffe" if dialect == "ocnn" else dialect)


def _segnets_void_labels(specs: Sequence[LayerParameter]) -> dict[tuple[str, ...], int]:
    """Returns the label that the loss ignores in each label blob, if this is a SegNet, whose Accuracy is not told."""
    if not any(spec.type == "DenseImageData" or spec.loss_param.weight_by_label_freqs for spec in specs):
        return {}
    losses = (spec for spec in specs if spec.loss_param.HasField("ignore_label"))
    return {tuple(spec.bottom[1:]): spec.loss_param.ignore_label for spec in losses}


def _implies_ocnn(spec: LayerParameter) -> bool:
    """Tells whether this is an octree layer, or an input in the shape of an octree's level: (N, C, nodes, 1)."""
    shapes = (shape.dim for shape in spec.input_param.shape)
    return spec.type.startswith("Octree") or any(len(dim) == 4 and dim[2] > dim[3] == 1 for dim in shapes)


def given(block: Message) -> set[str]:
    """Returns the names of the fields that are set in a message."""
    return {field.name for field, _ in block.ListFields()}


def has_scale(param: BatchNormParameter) -> bool:
    """Tells whether a BatchNorm has a learned scale of its own, after its three blobs."""
    if given(param) & INTEL_BATCH_NORM:
        return param.use_weight_bias
    return param.scale_bias or bool(given(param) & {"scale_filler", "bias_filler"})


def is_in_old_order(blobs: Mapping[int, StoredBlob]) -> bool:
    """Tells whether a BatchNorm's blobs are scale, bias, mean, variance and a count, as in NVCaffe until 0.15."""
    return blobs.keys() == set(range(5)) and blobs[4].values.size == 1 < blobs[2].values.size


def _is_ambiguous(spec: LayerParameter) -> bool:
    match spec.type:
        case "BN":
            return given(spec.bn_param).isdisjoint(SEGNET_BN | PSPNET_BN)
        case "BatchNorm":
            return given(spec.batch_norm_param).isdisjoint(NVCAFFE_BATCH_NORM | INTEL_BATCH_NORM)
    return spec.type == "Normalize" and not spec.HasField("norm_param")


def _resolve(spec: LayerParameter, blobs: Mapping[int, StoredBlob]) -> None:
    match spec.type, len(blobs):
        case "BN", 2:
            spec.bn_param.bn_mode = spec.bn_param.LEARN
        case "BN", 4:
            spec.bn_param.frozen = False
        case "Normalize", 1:
            spec.norm_param.SetInParent()
        # Intel's has five blobs too, but divides by the third. Where that is 1 the two agree.
        case "BatchNorm", 5 if is_in_old_order(blobs) or (2 in blobs and (blobs[2].raw or all(blobs[2].values == 1))):
            spec.batch_norm_param.scale_bias = True
