"""The files from which every engine runs one net: its definition, random weights and random inputs."""

import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import jcaffe
from benchmarks import nets
from benchmarks.description import Undescribed, describe
from jcaffe.netspec import L, NetSpec

SOLVER = {"base_lr": 1e-4, "momentum": 0.9, "weight_decay": 5e-4}

Arrays = dict[str, dict[str, np.ndarray]]


def write(name: str, batches: Sequence[int], folder: Path, training: bool) -> Iterator[dict[str, Any]]:
    """Fills `folder` for each batch size in turn, and yields what an engine needs to know of it."""
    random, spec = np.random.default_rng(0), nets.definition(name)
    case: dict[str, Any] = {"title": spec.to_proto().name, "training": training, "solver": SOLVER}
    files = {"definition": "net.prototxt", "weights": "net.caffemodel", "solver_file": "solver.prototxt"}
    files |= {"inputs": "inputs.npz", "description": "net.json", "arrays": "net.npz"}
    case |= {role: str(folder / file) for role, file in files.items()}
    solver = SOLVER | {"net": case["definition"], "lr_policy": "fixed"}
    Path(case["solver_file"]).write_text("".join(f"{field}: {json.dumps(v)}\n" for field, v in solver.items()))

    for index, batch in enumerate(batches):
        sized = with_batch(spec, batch)
        Path(case["definition"]).write_text(str(with_loss(sized) if training else sized))
        net = jcaffe.compile(case["definition"], phase="train" if training else "test")
        if index == 0:
            _write_weights(case, net, random)
        np.savez(case["inputs"], **{edge.name: _random_input(edge, random) for edge in net.graph.inputs})
        learned = [node.name for node in net.graph if "weight" in node.slots]
        producers = [edge.producer.node.name for edge in net.graph.outputs if edge.producer]
        yield case | {"batch": batch, "outputs": net.outputs, "output_layers": producers, "learned": learned}


def with_batch(spec: NetSpec, batch: int) -> NetSpec:
    sized = NetSpec(spec)
    for layer in sized.layers.values():
        for shape in layer.input_param.shape:
            shape.dim[0] = batch
    return sized


def with_loss(spec: NetSpec) -> NetSpec:
    """A classifier's last Softmax gives way to a loss, and every blob learns at one rate."""
    graph = jcaffe.compile(spec).graph
    last = graph.nodes[-1]
    scores = last.bottoms[0] if last.type == "Softmax" else last.tops[0]
    if last.type == "Softmax":
        del spec[last.name]
    for layer in spec.layers.values():
        layer.ClearField("param")
        if layer.type == "Dropout":  # each engine still draws and applies a mask, but all get the same result
            layer.dropout_param.dropout_ratio = 1e-9
    spec.label = L.Input(shape=(scores.shape[0], *scores.shape[2:]))
    spec.loss = L.SoftmaxWithLoss(scores.name, spec.label)
    return spec


def _random_input(edge: jcaffe.Edge, random: np.random.Generator) -> np.ndarray:
    if edge.name == "label":
        classes = edge.consumers[0].node.bottoms[0].shape[1]
        return random.integers(classes, size=edge.shape).astype(np.float32)
    return random.standard_normal(edge.shape, np.float32)


def _write_weights(case: dict[str, Any], net: jcaffe.Net, random: np.random.Generator) -> None:
    params, state = random_weights(net.graph, random)
    net.save_weights(case["weights"], params, state)
    try:
        description, arrays = describe(net.graph, params | state, fold=not case["training"])
    except Undescribed as error:
        case["undescribed"] = str(error)
    else:
        Path(case["description"]).write_text(json.dumps(description))
        np.savez(case["arrays"], **arrays)


def random_weights(graph: jcaffe.Graph, random: np.random.Generator) -> tuple[Arrays, Arrays]:
    """`params` and `state` that keep every blob's values near 1, by following an estimate of their mean square."""
    params: Arrays = {}
    state: Arrays = {}
    squares = dict.fromkeys(graph.inputs, 1.0)
    for node in graph:
        incoming = [squares[edge] for edge in node.bottoms]
        square = _gain(node) * (sum(incoming) if node.type == "Eltwise" else max(incoming, default=1.0))
        for name, slot in node.slots.items():
            values = 2 * random.random(slot.shape, np.float32) - 1
            if len(slot.shape) > 1 and node.type != "BN":  # whose vectors have four axes
                values *= math.sqrt(3 / (square * math.prod(slot.shape[1:])))
            else:
                values = values / 10 + (name not in ("bias", "mean", "mean_sum"))
            if slot.owned:
                tree = params if name in graph.multipliers.get(node.name, ()) else state
                tree.setdefault(node.name, {})[name] = values
        has_matrix = any(len(slot.shape) > 1 for slot in node.slots.values())
        squares |= dict.fromkeys(node.tops, 1.0 if has_matrix else square)
    return params, state


def _gain(node: jcaffe.Node) -> float:
    """Roughly what a layer multiplies the mean square by. A residual sum is mostly positive, so ReLU leaves it be."""
    if node.type == "ReLU":
        return 1.0 if any(before.type == "Eltwise" for before in node.previous) else 0.5
    return 2.0 if node.type == "Pooling" and node.layer.pool == "MAX" else 1.0
