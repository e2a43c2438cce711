"""Freezes a layer, so that training leaves it unchanged. In Caffe that takes an `lr_mult` of 0 for each blob."""

from jcaffe.errors import DefinitionError
from jcaffe.formats import dialects, schema
from jcaffe.formats.schema import LayerParameter
from jcaffe.layers import Layer, registry
from jcaffe.netspec.settings import CONVOLUTIONS, blocks_of


def freeze(layer: LayerParameter, bottom_count: int, blob_count: int | None = None) -> None:
    """Sets every `lr_mult` of `layer` to 0, and makes a batch normalization use its stored statistics.

    Raises `DefinitionError` for a user's type that may have weights, unless `blob_count` says how many.
    """
    layer.param.extend([schema.ParamSpec()] * (_learned_blobs(layer, bottom_count, blob_count) - len(layer.param)))
    for param in layer.param:
        param.lr_mult = 0
    if layer.type == "BatchNorm":
        layer.batch_norm_param.use_global_stats = True
    elif layer.type == "BN" and not dialects.given(layer.bn_param) & dialects.SEGNET_BN:
        layer.bn_param.frozen = True


def _learned_blobs(layer: LayerParameter, bottom_count: int, blob_count: int | None) -> int:
    """Returns how many `param` entries cover all of a layer's learned blobs.

    The layer's class cannot be asked, because it needs the bottoms' shapes, which are not known yet.
    """
    cls = registry.available().get(registry.type_name(layer))
    if cls is None or not registry.is_built_in(cls):
        if blob_count is not None:
            return blob_count
        if not layer.param and (cls is None or cls.blobs is not Layer.blobs):
            raise DefinitionError(
                f'the number of blobs of the type "{registry.type_name(layer)}" is not known, so it cannot be frozen. '
                "Give it param=[{}, ...] with an entry for each, or name the other layers in freeze(...)."
            )
        return len(layer.param)
    match layer.type:
        case kind if kind in (*CONVOLUTIONS, "Embed", "InnerProduct"):
            return 1 + blocks_of(layer)[0].bias_term
        case "Bias" | "Scale":
            return (bottom_count == 1) + layer.scale_param.bias_term
        case "LSTM" | "RNN":
            blobs, states = (3, 2) if layer.type == "LSTM" else (5, 1)
            return blobs + (bottom_count > 2 + states * layer.recurrent_param.expose_hidden)  # a static input
        case "BatchNorm":
            return (4 + layer.batch_norm_param.bias_term) * dialects.has_scale(layer.batch_norm_param)
        case "BN":
            return 2
    return layer.type in ("CenterLoss", "NormalizeBBox", "Parameter", "PReLU") or layer.HasField("norm_param")
