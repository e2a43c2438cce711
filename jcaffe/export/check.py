"""Checks that an exported model, run by ONNX Runtime, agrees with the model that it came from."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from jcaffe.errors import DataError, Error
from jcaffe.export.dynamic_axes import plan_for
from jcaffe.export.translate import Translation
from jcaffe.extras import require
from jcaffe.graph import Edge, Node, Role, Shape
from jcaffe.layers.activation import Threshold
from jcaffe.layers.forks.boxes import Detector
from jcaffe.layers.forks.regions import Proposal, RegionPooling
from jcaffe.layers.linear import Embed
from jcaffe.layers.pooling import Pooling
from jcaffe.layers.selection import ArgMax, Filter
from jcaffe.padded import Padded
from jcaffe.runtime import Model

TOLERANCE = 1e-3
"""The largest difference allowed, as a fraction of a blob's largest value.

Rounding alone gives about 1e-6, and a hundred times that after a steep Softmax.
"""

Arrays = dict[Edge, np.ndarray]


def check(model: Model, translation: Translation) -> float:
    """Compares the two models on random inputs, and returns their largest difference, relative to a blob's maximum.

    Rounding can change the result of a discontinuous layer, such as ArgMax. So its bottoms are compared first, and then
    both sides run it on the same values. Raises `Error` if the difference is above `TOLERANCE`.
    """
    model = _as_exported(model)
    stages = [*(node.bottoms for node in translation.nodes if _is_discontinuous(node)), translation.outputs]
    compared = [
        edge for edge in dict.fromkeys(sum(map(tuple, stages), ())) if edge not in translation.dynamic_axes.axes
    ]
    largest = 0.0
    for inputs, found in _runs(translation, compared, list(_inputs(model, translation))):
        known = dict(inputs)
        for stage in stages:
            if fetches := [edge for edge in stage if edge not in known]:
                expected, _ = model.step(known, fetches)
                largest = max(
                    largest, *(_difference(edge, found[edge], np.asarray(expected[edge])) for edge in fetches)
                )
                known |= {edge: _padded_like(expected[edge], found[edge]) for edge in fetches}
    return largest


def _as_exported(model: Model) -> Model:
    """Returns the model in float32, and at the start of a sequence.

    It uses the plain kernels, because they compile fastest and each program runs only once.
    """
    net, state = model.net, {owner: dict(blobs) for owner, blobs in model.state.items()}
    for slot in (slot for node in net.graph for slot in node.slots.values() if slot.role is Role.CARRY):
        state[slot.owner][slot.name] = jnp.zeros(slot.shape)
    return Model(replace(net, options=replace(net.options, precision="float32", kernels="plain")), model.params, state)


def _is_discontinuous(node: Node) -> bool:
    kinds = ArgMax | Detector | Filter | Proposal | RegionPooling | Threshold
    return isinstance(node.layer, kinds) or (isinstance(node.layer, Pooling) and node.layer.with_mask)


def _padded_like(ours: Any, theirs: np.ndarray) -> Any:
    """Returns ONNX Runtime's values, with our padding if there is any."""
    if not isinstance(ours, Padded):
        return theirs
    margins = [(0, capacity - size) for capacity, size in zip(ours.data.shape, theirs.shape, strict=True)]
    return replace(ours, data=jnp.pad(theirs, margins))


def _inputs(model: Model, translation: Translation) -> Iterator[Arrays]:
    """Yields random inputs at the declared sizes and, if any axes are dynamic, at other sizes."""
    dynamic_axes, random = translation.dynamic_axes, np.random.default_rng(0)
    declared = dynamic_axes.shapes()
    other = dynamic_axes.shapes(batch=1, steps=1)
    with suppress(DataError):
        plan_for(model.net.graph, wider := dynamic_axes.shapes(batch=1, steps=1, margin=32), translation.outputs)
        other = wider
    for shapes in [declared] if other == declared else [declared, other]:
        yield {edge: _sample(edge, shapes, random) for edge in shapes}


def _sample(edge: Edge, shapes: Mapping[Edge, Shape], random: np.random.Generator) -> np.ndarray:
    """Returns random values for one input.

    Values from 0 to 1 suit any layer, even as indices. They are spread out where that would test too little.
    """
    values = random.random(shapes[edge], np.float32)
    image_size = next((shape[2:] for shape in shapes.values() if len(shape) == 4), (1, 1))
    for node, position in edge.consumers:
        rows = values.reshape(*values.shape[:1], -1)
        if isinstance(node.layer, Embed):
            return np.floor(values * node.layer.input_dim)
        if isinstance(node.layer, Proposal) and position == 2:
            rows[:, :3] = (*image_size, 1)
        if isinstance(node.layer, RegionPooling) and position == 1:
            rows[:, 1:] = np.sort(rows[:, 1:]) * min(image_size)
    return values


def _runs(translation: Translation, edges: Sequence[Edge], samples: Sequence[Arrays]) -> list[tuple[Arrays, Arrays]]:
    """Runs each sample in ONNX Runtime, and pairs it with the values of `edges`."""
    runtime, onnx, names = require("onnxruntime", "onnx"), require("onnx", "onnx"), translation.names
    inner = [onnx.ValueInfoProto(name=names[edge]) for edge in edges if edge not in translation.outputs]
    # Messages that are joined merge, which spares a copy of the weights.
    data = translation.onnx.SerializeToString() + onnx.ModelProto(graph={"output": inner}).SerializeToString()
    options = runtime.SessionOptions()
    options.log_severity_level = 4
    try:
        session = runtime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
        feeds = ({names[edge]: x for edge, x in inputs.items()} for inputs in samples)
        results = [session.run([names[edge] for edge in edges], feed) for feed in feeds]
    except Exception as error:  # its errors have no base of their own
        raise Error(f"ONNX Runtime cannot run the exported model: {error}") from None
    return [(inputs, dict(zip(edges, found, strict=True))) for inputs, found in zip(samples, results, strict=True)]


def _difference(edge: Edge, found: np.ndarray, expected: np.ndarray) -> float:
    """Returns one blob's relative difference. Raises `Error` if that is too large, or the shapes differ."""
    node = edge.producer and edge.producer.node
    where = f'{node}: under ONNX Runtime its top "{edge.name}"'
    if found.shape != expected.shape:
        raise Error(f"{where} has the shape {found.shape}, but should have {expected.shape}.")
    finite = np.isfinite(expected)
    if finite.size and not finite.any():
        raise Error(f'{node}: its top "{edge.name}" is all NaN or infinite, so it cannot be checked. See the weights.')
    if node and isinstance(node.layer, Detector):
        found = _align_ties(expected[0, 0], found[0, 0])[None, None]
    same = (found == expected) | (np.isnan(found) & np.isnan(expected))
    gaps = np.abs(np.subtract(found, expected, out=np.zeros_like(found), where=~same))
    difference = float(gaps.max(initial=0) / np.abs(expected[finite]).max(initial=1e-30))
    if not difference <= TOLERANCE:
        raise Error(f"{where} is off by {difference:.2g} of its largest value, and at most {TOLERANCE} is allowed.")
    return difference


def _align_ties(expected: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Reorders those detections whose scores differ by rounding alone."""
    runs = np.cumsum(np.abs(np.diff(expected[:, :3:2], axis=0, prepend=0)).max(1) > 1e-6)
    ours, theirs = (np.lexsort((rows[:, 3:] @ np.sqrt([1, 2, 3, 5]), runs)) for rows in (expected, found))
    return found[theirs[np.argsort(ours)]]
