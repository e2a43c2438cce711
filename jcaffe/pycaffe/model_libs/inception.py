"""Builds Inception-v3, with the layer names of TensorFlow's first release of it."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from jcaffe.pycaffe.model_libs.blocks import ConvBNLayer
from jcaffe.pycaffe.net_spec import NetSpec
from jcaffe.pycaffe.net_spec import layers as L

_Layer = dict[str, Any]
_Tower = list[_Layer]


def InceptionTower(
    net: NetSpec, from_layer: str, tower_name: str, layer_params: Iterable[Mapping[str, Any]], **bn_param: Any
) -> Any:
    """Adds a chain of layers called "<tower_name>/<name>", and returns its last top.

    Each of `layer_params` has a `name`, and the settings of Pooling if the whole name has "pool" in it, or else those
    of `ConvBNLayer`.
    """
    for params in layer_params:
        settings = dict(params)
        from_layer = _add(net, from_layer, f"{tower_name}/{settings.pop('name')}", settings, bn_param)
    return net[from_layer]


def InceptionV3Body(net: NetSpec, from_layer: str, output_pred: bool = False, **bn_param: Any) -> NetSpec:
    """Adds Inception-v3, up to mixed_10/join. `output_pred` adds its classifier, with 1,008 classes."""

    def chain(top: str, prefix: str, layers: _Tower) -> str:
        counts = {"conv": 0, "pool": 0}
        for settings in layers:
            kind = "pool" if "pool" in settings else "conv"
            top = _add(net, top, prefix + _numbered(kind, counts[kind]), settings, bn_param)
            counts[kind] += 1
        return top

    def joined(name: str, tops: Iterable[str]) -> str:
        net[name] = L.Concat(*(net[top] for top in tops), axis=1)
        return name

    stem = [_valid(32, 3, 2), _valid(32, 3), _same(64, 3), _HALVE, _valid(80, 1), _valid(192, 3), _HALVE]
    top = chain(from_layer, "", stem)
    for number, towers in enumerate(_modules()):
        module, ends = _numbered("mixed", number), []
        for tower, layers in towers:
            end = chain(top, prefix := f"{module}/{tower}/" if tower else f"{module}/", layers)
            if number > 8 and tower in ("tower", "tower_1"):  # these end in a row and a column, side by side
                halves = {"conv": _same(384, 1, 3), "conv_1": _same(384, 3, 1)}
                sides = [_add(net, end, f"{prefix}mixed/{name}", half, bn_param) for name, half in halves.items()]
                end = joined(f"{prefix}mixed", sides)
            ends.append(end)
        top = joined(f"{module}/join", ends)
    if output_pred:
        net["pool_3"] = L.Pooling(net[top], pool="AVE", kernel_size=8, pad=0, stride=1)
        net["softmax"] = L.InnerProduct(net["pool_3"], num_output=1008)
        net["softmax_prob"] = L.Softmax(net["softmax"])
    return net


def _modules() -> Iterator[Iterable[tuple[str, _Tower]]]:
    """Yields the towers of each of the eleven modules, with their names."""

    def four(channels: int, second: _Tower, third: _Tower, pooled: int, pool: str = "AVE") -> Any:
        fourth = [{"pool": pool, "kernel_size": 3, "pad": 1, "stride": 1}, _same(pooled, 1)]
        return ("", [_same(channels, 1)]), ("tower", second), ("tower_1", third), ("tower_2", fourth)

    for pooled in 32, 64, 64:
        yield four(64, [_same(48, 1), _same(64, 5)], [_same(64, 1), _same(96, 3), _same(96, 3)], pooled)
    yield ("", [_valid(384, 3, 2)]), ("tower", [_same(64, 1), _same(96, 3), _valid(96, 3, 2)]), ("", [_HALVE])
    for width in 128, 160, 160, 192:
        point, row, column = _same(width, 1), _same(width, 1, 7), _same(width, 7, 1)
        yield four(192, [point, row, _same(192, 7, 1)], [point, column, row, column, _same(192, 1, 7)], 192)
    yield ("tower", [point, _valid(320, 3, 2)]), ("tower_1", [point, row, column, _valid(192, 3, 2)]), ("", [_HALVE])
    for pool in "AVE", "MAX":
        yield four(320, [_same(384, 1)], [_same(448, 1), _same(384, 3)], 192, pool)


_HALVE: _Layer = {"pool": "MAX", "kernel_size": 3, "pad": 0, "stride": 2}


def _same(channels: int, *kernel: int) -> _Layer:
    return {"num_output": channels, "kernel_size": kernel, "pad": [size // 2 for size in kernel], "stride": 1}


def _valid(channels: int, kernel: int, stride: int = 1) -> _Layer:
    return {"num_output": channels, "kernel_size": kernel, "pad": 0, "stride": stride}


def _numbered(name: str, number: int) -> str:
    return f"{name}_{number}" if number else name


def _add(net: NetSpec, bottom: str, name: str, settings: _Layer, bn_param: dict[str, Any]) -> str:
    if "pool" in name:
        net[name] = L.Pooling(net[bottom], **settings)
    else:
        ConvBNLayer(net, bottom, name, use_bn=True, use_relu=True, use_scale=False, **settings | bn_param)
    return name
