"""A graph as plain operations on plain arrays, from which the engines that read no Caffe files build their nets."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jcaffe import Edge, Graph, Node

Blobs = dict[str, np.ndarray]


class Undescribed(Exception):
    """The net has a layer, or a setting, that the description lacks."""


def describe(graph: Graph, blobs: Mapping[str, Blobs], fold: bool) -> tuple[dict[str, Any], Blobs]:
    """The description and the arrays that it names. With `fold`, BatchNorm and Scale join a convolution before them."""
    producers: dict[Edge, dict[str, Any]] = {}
    for node in graph:
        own = {name: blobs[slot.owner][slot.name] for name, slot in node.slots.items()}
        operation = {"type": node.type, "name": node.name, "inputs": [*map(_name, node.bottoms)], "blobs": own}
        operation |= _settings(node, own)
        before = producers.get(node.bottoms[0]) if len(node.bottoms[0].consumers) == 1 else None
        if before and _joins(before, operation, fold):
            operation = producers.pop(node.bottoms[0])
        producers[node.tops[0]] = operation | {"output": _name(node.tops[0])}

    arrays: Blobs = {}
    for index, operation in enumerate(producers.values()):
        arrays |= {f"{index}.{name}": array for name, array in operation["blobs"].items()}
        operation["blobs"] = {name: f"{index}.{name}" for name in operation["blobs"]}
    outputs = {edge.name: _name(edge) for edge in graph.outputs}
    inputs = {edge.name: _name(edge) for edge in graph.inputs}
    return {"inputs": inputs, "operations": list(producers.values()), "outputs": outputs}, arrays


def _name(edge: Edge) -> str:
    return f"{edge.name}:{edge.version}"


def _settings(node: Node, blobs: Blobs) -> dict[str, Any]:
    layer, shape = node.layer, node.bottoms[0].shape if node.bottoms else ()
    match node.type if len(node.tops) == 1 else None:
        case "Convolution" if len(shape) == 4:
            window = layer.geometry.window(shape)
            pad = [low for low, _ in window.padding]
            return {"stride": window.stride, "pad": pad, "dilation": window.dilation, "group": layer.group}
        case "Pooling" if layer.pool != "STOCHASTIC":
            kernel = layer.kernel or shape[2:]
            window = {"kernel": kernel, "stride": layer.stride, "pad": layer.pad, "round_up": layer.round_up}
            return window | {"pool": layer.pool, "whole": kernel == shape[2:] and not any(layer.pad)}
        case "BatchNorm":
            stored = {name: blobs[f"{name}_sum"] / blobs["factor"] for name in ("mean", "variance")}
            return {"blobs": stored, "eps": layer.eps, "training": not layer.use_global_stats}
        case "Scale" if layer.is_affine(*(edge.shape for edge in node.bottoms)):
            return {"channel_shape": (-1, *(1,) * (len(shape) - 2))}
        case "LRN" if layer.across_channels:
            return {"size": layer.size, "alpha": layer.alpha, "beta": layer.beta, "k": layer.k}
        case "ReLU":
            edge = node.bottoms[0]
            is_fresh = edge.producer and edge.producer.node.type in ("BatchNorm", "Convolution", "Eltwise", "Scale")
            return {"slope": layer.negative_slope, "in_place": bool(is_fresh) and len(edge.consumers) == 1}
        case "Concat" | "Softmax":
            return {"axis": layer.axis}
        case "Dropout":
            return {"ratio": layer.ratio}
        case "Eltwise" if layer.operation == "SUM" and set(layer.coefficients) == {1}:
            return {}
        case "InnerProduct" if layer.axis == 1 and not layer.transpose:
            return {}
        case "SoftmaxWithLoss":
            return {}
    raise Undescribed(f'the benchmark cannot translate layer "{node.name}" ({node.type})')


def _joins(first: dict[str, Any], second: dict[str, Any], fold: bool) -> bool:
    """Makes `first` do the work of `second` too, if it can."""
    blobs, added = first["blobs"], second["blobs"]
    match first["type"], second["type"]:
        case "BatchNorm", "Scale" if "weight" not in blobs:
            first["name"] = second["name"]
            blobs |= added
            return True
        case "Convolution", "BatchNorm" if fold and not second["training"]:
            scale = 1 / np.sqrt(added["variance"] + second["eps"])
            shift = -added["mean"] * scale
        case "Convolution", "Scale" if fold:
            scale, shift = added["weight"], added.get("bias", 0)
        case _:
            return False
    blobs |= {"weight": blobs["weight"] * scale[:, None, None, None], "bias": blobs.get("bias", 0) * scale + shift}
    return True
