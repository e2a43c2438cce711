"""Defines the convolution block from which the fork's builders make their nets."""

from collections.abc import Sequence
from typing import Any

from jcaffe.errors import DefinitionError, suggest
from jcaffe.pycaffe.net_spec import NetSpec
from jcaffe.pycaffe.net_spec import layers as L

Sizes = int | Sequence[int]  # one for both axes, or a height and a width

FROZEN = {"lr_mult": 0, "decay_mult": 0}
_BATCH_NORM = {"eps": 0.001, "moving_average_fraction": 0.999, "use_global_stats": False}


def UnpackVariable(var: Any, num: int) -> list[Any]:
    """Returns a list of `num` values: those in `var`, or its only value repeated."""
    values = as_list(var)
    if len(values) not in (1, num):
        raise DefinitionError(f"expected one value or {num}, not {var!r}.")
    return values * num if len(values) == 1 else values


def as_list(value: Any) -> list[Any]:
    """Returns the values of a list or a tuple, or else a list of this one value."""
    return list(value) if isinstance(value, list | tuple) else [value]


def with_bias(lr_mult: float = 1) -> dict[str, Any]:
    """Returns the settings of a convolution whose bias learns twice as fast as its weights, and does not decay."""
    return {
        "param": [{"lr_mult": lr_mult, "decay_mult": 1}, {"lr_mult": 2 * lr_mult, "decay_mult": 0}],
        "weight_filler": {"type": "xavier"},
        "bias_filler": _constant(0),
    }


def ConvBNLayer(
    net: NetSpec, from_layer: str, out_layer: str, use_bn: bool, use_relu: bool, num_output: int,
    kernel_size: Sizes, pad: Sizes, stride: Sizes, dilation: int = 1, use_scale: bool = True, lr_mult: float = 1,
    conv_prefix: str = "", conv_postfix: str = "", bn_prefix: str = "", bn_postfix: str = "_bn",
    scale_prefix: str = "", scale_postfix: str = "_scale", bias_prefix: str = "", bias_postfix: str = "_bias",
    **bn_params: Any,
) -> None:  # fmt: skip
    """Adds a convolution and, in place after it, an optional BatchNorm with a Scale or a Bias, and an optional ReLU.

    Each layer is called `out_layer`, between its own prefix and postfix. `bn_params` are `eps`,
    `moving_average_fraction` and `use_global_stats`, which also freezes the Scale or the Bias.
    """
    for unknown in sorted(bn_params.keys() - _BATCH_NORM.keys()):
        raise DefinitionError(f'ConvBNLayer has no setting "{unknown}".{suggest(unknown, _BATCH_NORM)}')
    name, window = f"{conv_prefix}{out_layer}{conv_postfix}", _window(kernel_size, pad, stride)
    window |= {"dilation": dilation} if dilation > 1 else {}
    settings = with_bias(lr_mult)
    if use_bn:
        settings = {"param": settings["param"][:1], "weight_filler": {"type": "gaussian", "std": 0.01}}
        settings["bias_term"] = False
    net[name] = L.Convolution(net[from_layer], num_output=num_output, **window, **settings)
    if use_bn:
        statistics = _BATCH_NORM | bn_params
        is_frozen = statistics["use_global_stats"]
        del statistics["moving_average_fraction" if is_frozen else "use_global_stats"]
        top = L.BatchNorm(net[name], in_place=True, param=[FROZEN] * 3, **statistics)
        net[f"{bn_prefix}{out_layer}{bn_postfix}"] = top
        rate = {"lr_mult": 0 if is_frozen else lr_mult, "decay_mult": 0}
        if use_scale:
            net[f"{scale_prefix}{out_layer}{scale_postfix}"] = L.Scale(
                top, in_place=True, bias_term=True, param=[rate] * 2, filler=_constant(1), bias_filler=_constant(0)
            )
        else:
            net[f"{bias_prefix}{out_layer}{bias_postfix}"] = L.Bias(top, in_place=True, param=rate, filler=_constant(0))
    if use_relu:
        net[f"{name}_relu"] = L.ReLU(net[name], in_place=True)


def _window(kernel_size: Sizes, pad: Sizes, stride: Sizes) -> dict[str, int]:
    """Returns a convolution's geometry. It is written for each axis only if the axes differ."""
    pairs = {"kernel": UnpackVariable(kernel_size, 2), "pad": UnpackVariable(pad, 2)}
    pairs["stride"] = UnpackVariable(stride, 2)
    if all(height == width for height, width in pairs.values()):
        return {"kernel_size": pairs["kernel"][0], "pad": pairs["pad"][0], "stride": pairs["stride"][0]}
    return {f"{name}_{axis}": size for name, pair in pairs.items() for axis, size in zip("hw", pair, strict=True)}


def _constant(value: float) -> dict[str, Any]:
    return {"type": "constant", "value": value}
