"""Tests by orientation pooling, as in the O-CNN paper: the scores of an object's poses are pooled, then evaluated."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from jcaffe.errors import DataError, DefinitionError
from jcaffe.formats.database import open_database
from jcaffe.graph import Edge, Graph, Node
from jcaffe.ocnn.layers.data import OctreeDataBase
from jcaffe.runtime import Model

POOLINGS: dict[str, Any] = {"max": np.max, "avg": np.mean}
_POSE = re.compile(rb"\d+_(.*)_\d{3}(\.upgrade)?\.octree")


def vote(model: Model, poses: int, pooling: str, batches: int | None) -> tuple[int, float, dict[str, np.ndarray]]:
    """Evaluates a model with the scores of each object's `poses` pooled by "max" or "avg".

    It makes one pass over the database, or over its first `batches`. Returns the number of objects, the loss and the
    outputs. Raises `DataError` if an object has another number of poses or several labels, and `DefinitionError` if the
    net scores no labels from an OctreeDataBase.
    """
    source, label, score_edges = _find_scores(model.net.graph)
    objects: dict[object, list[tuple[int, list[np.ndarray]]]] = {}
    seen = 0  # poses are grouped by their files' names, or else by being consecutive
    for name, truth, scores in _scores(model, source, score_edges, batches):
        objects.setdefault((name, truth) if name else seen // poses, []).append((truth, scores))
        seen += 1
    is_cut_short = batches is not None and seen == batches * source.tops[1].shape[0]
    for object_id, results in objects.items():
        labels = sorted({truth for truth, _ in results})
        if len(labels) > 1 or len(results) > poses or (len(results) < poses and not is_cut_short):
            which = f'the object "{object_id[0]}"' if isinstance(object_id, tuple) else f"object number {object_id}"
            if len(labels) > 1:
                raise DataError(
                    f"{source.layer.source}: {which} has the labels {labels}. Give -vote its count of poses."
                )
            raise DataError(
                f"{source.layer.source}: {which} has {len(results)} poses, but the vote needs {poses}. Give -vote "
                f"{len(results)}, or build the octrees with -rot_num {poses}."
            )
    if not (whole := [results for results in objects.values() if len(results) == poses]):
        raise DataError(f"No object has all its {poses} poses in the first {batches} batches. Leave out -iterations.")
    pooled = {
        edge: POOLINGS[pooling]([[scores[index] for _, scores in results] for results in whole], axis=1)
        for index, edge in enumerate(score_edges)
    }
    inputs = {**pooled, label: [results[0][0] for results in whole]}
    outputs = {str(name): np.asarray(blob) for name, blob in model(inputs).items()}
    loss = sum(model.net.graph.edge(name).loss_weight * float(blob.sum()) for name, blob in outputs.items())
    return len(whole), loss, outputs


def _find_scores(graph: Graph) -> tuple[Node, Edge, list[Edge]]:
    """Returns the data layer, its labels, and the scores that are compared with them."""
    for node in graph:
        if isinstance(node.layer, OctreeDataBase):
            readers = (port.node for port in node.tops[1].consumers if port.position == 1 and port.node.tops)
            if score_edges := list(dict.fromkeys(reader.bottoms[0] for reader in readers)):
                return node, node.tops[1], score_edges
    raise DefinitionError("A vote needs an OctreeDataBase layer whose labels go to an Accuracy or a loss layer.")


def _scores(
    model: Model, source: Node, score_edges: list[Edge], batches: int | None
) -> Iterator[tuple[str | None, int, list[np.ndarray]]]:
    """Yields, for each record, its object's name (or None if the key does not tell), its label and its scores."""
    layer, size = source.layer, source.tops[1].shape[0]
    records = open_database(layer.source, layer.backend).scan()
    with model.net.batches() as feed:
        for inputs in itertools.islice(feed, batches):
            if not (keys := [key for key, _ in itertools.islice(records, size)]):
                return
            scores = [np.asarray(blob) for blob in model(inputs, score_edges).values()]
            for row, key in enumerate(keys):
                name = (match := _POSE.fullmatch(key)) and match[1].decode(errors="replace")
                yield name, int(inputs[source.tops[1].name][row]), [each[row] for each in scores]
