"""Builds ResNet-101 and ResNet-152, with the layer names of their published weights."""

from typing import Any

from jcaffe.pycaffe.model_libs.blocks import ConvBNLayer
from jcaffe.pycaffe.net_spec import NetSpec
from jcaffe.pycaffe.net_spec import layers as L


def ResBody(
    net: NetSpec, from_layer: str, block_name: str, out2a: int, out2b: int, out2c: int, stride: int,
    use_branch1: bool, dilation: int = 1, **bn_param: Any,
) -> None:  # fmt: skip
    """Adds the bottleneck block "res<block_name>". With `use_branch1` its shortcut is a projection."""
    names: dict[str, Any] = {"conv_prefix": f"res{block_name}_", "bn_prefix": f"bn{block_name}_", "bn_postfix": ""}
    names |= {"scale_prefix": f"scale{block_name}_", "scale_postfix": ""}

    def branch(number: str, bottom: str, use_relu: bool, channels: int, **changes: Any) -> str:
        window: dict[str, Any] = {"kernel_size": 1, "pad": 0, "stride": 1} | changes
        ConvBNLayer(net, bottom, f"branch{number}", True, use_relu, channels, **window, **names, **bn_param)
        return f"res{block_name}_branch{number}"

    shortcut = branch("1", from_layer, False, out2c, stride=stride) if use_branch1 else from_layer
    top = branch("2a", from_layer, True, out2a, stride=stride)
    top = branch("2b", top, True, out2b, kernel_size=3, pad=dilation, dilation=dilation)
    top = branch("2c", top, False, out2c)
    total = net[f"res{block_name}"] = L.Eltwise(net[shortcut], net[top])
    net[f"res{block_name}_relu"] = L.ReLU(total, in_place=True)


def ResNet101Body(
    net: NetSpec, from_layer: str, use_pool5: bool = True, use_dilation_conv5: bool = False, **bn_param: Any
) -> NetSpec:
    """Adds ResNet-101, up to res5c or pool5. `use_dilation_conv5` dilates the last stage in place of its stride."""
    return _resnet(net, from_layer, (3, 4, 23, 3), use_pool5, use_dilation_conv5, bn_param)


def ResNet152Body(
    net: NetSpec, from_layer: str, use_pool5: bool = True, use_dilation_conv5: bool = False, **bn_param: Any
) -> NetSpec:
    """Adds ResNet-152, with the options of `ResNet101Body`."""
    return _resnet(net, from_layer, (3, 8, 36, 3), use_pool5, use_dilation_conv5, bn_param)


def _resnet(
    net: NetSpec, top: str, depths: tuple[int, ...], pools: bool, dilates: bool, bn_param: dict[str, Any]
) -> NetSpec:
    names: dict[str, Any] = {"bn_prefix": "bn_", "bn_postfix": "", "scale_prefix": "scale_", "scale_postfix": ""}
    ConvBNLayer(net, top, "conv1", True, True, 64, 7, 3, 2, **names, **bn_param)
    net[top := "pool1"] = L.Pooling(net["conv1"], pool="MAX", kernel_size=3, stride=2)
    for stage, depth in enumerate(depths, start=2):
        width, dilation = 16 << stage, 2 if stage == 5 and dilates else 1
        for block in "abc" if depth == 3 else ["a", *(f"b{number}" for number in range(1, depth))]:
            stride = 2 if block == "a" and stage > 2 and dilation == 1 else 1
            ResBody(net, top, f"{stage}{block}", width, width, 4 * width, stride, block == "a", dilation, **bn_param)
            top = f"res{stage}{block}"
    if pools:
        net["pool5"] = L.Pooling(net[top], pool="AVE", global_pooling=True)
    return net
