"""Evaluates a test net on its batches."""

import itertools
import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jcaffe.compiler import BlobSpec
from jcaffe.layers.forks.detection_evaluate import DetectionEvaluate
from jcaffe.runtime import Inputs, Model, Net
from jcaffe.training.average_precision import curves
from jcaffe.training.devices import Device, Replicas
from jcaffe.training.feeds import DataSource
from jcaffe.training.transfer import Transfer

log = logging.getLogger(__name__)

Values = dict[str, np.ndarray]
"""Output blobs by name."""


def detection_outputs(net: Net) -> list[str]:
    """Names the net's outputs that come from a DetectionEvaluate layer."""
    producers = ((name, net.graph.edge(name).producer) for name in net.outputs)
    return [name for name, port in producers if port and isinstance(port.node.layer, DetectionEvaluate)]


class Evaluator:
    """Runs one test, and averages its loss and outputs, weighting each batch by its rows.

    `model` is replaced after each batch, so that it holds the latest state. `count` is the number of batches so far.
    `collected` holds each batch's value of the blobs named in `collects`.
    """

    def __init__(
        self, model: Model, device: Device, ap_version: str = "Integral", collects: Iterable[str] = ()
    ) -> None:
        self.collected: dict[str, list[np.ndarray]] = {name: [] for name in collects}
        self.model, self._transfer = model, Transfer(Replicas([device]))
        self.count, self._rows, self._loss = 0, 0, 0.0
        self._sums: dict[str, np.ndarray | None] = {}
        self._ap_version, self._detections = (
            ap_version,
            {name: list[np.ndarray]() for name in detection_outputs(model.net)},
        )

    def run(self, data_source: DataSource, start: int, count: int) -> Iterator[Values]:
        """Yields the outputs of `count` batches, from batch number `start` on.

        The next batch is already on the device when one batch's outputs are read. Raises `DataError` if a layer's check
        of the data fails.
        """
        with closing(data_source.items(start, count, self._transfer)) as batches:
            passes = (self._forward(batch, data_source.seed, number) for number, batch in enumerate(batches, start))
            for (rows, passed), _ in itertools.pairwise(itertools.chain(passes, [(0, None)])):
                loss, blobs, checks = jax.device_get(passed)
                data_source.raise_failed_checks(jax.tree.map(lambda x: x[None, None], checks), start + self.count)
                values = {name: np.asarray(blob) for name, blob in blobs.items()}
                for name, each in self.collected.items():
                    each.append(values[name] if name in self.model.net.outputs else values.pop(name))
                for name, tops in self._detections.items():
                    tops.append(values.pop(name))
                self._add(rows, float(loss), values)
                yield values

    def means(self) -> tuple[float, Values]:
        """Returns the mean loss, and the mean of each output that had the same shape in every batch.

        For a DetectionEvaluate layer's top it is the mean average precision.
        """
        sums = {name: total for name, total in self._sums.items() if total is not None}
        means = {name: np.asarray(total / self._rows) for name, total in sums.items()}
        means |= {name: np.asarray(np.mean([*each.values()])) for name, each in self.average_precisions().items()}
        return self._loss / self._rows, means

    def average_precisions(self) -> dict[str, dict[int, float]]:
        """Returns, for the top of each DetectionEvaluate layer, the average precision of each class."""
        return {
            name: {label: curve.average_precision(self._ap_version) for label, curve in curves(tops).items()}
            for name, tops in self._detections.items()
        }

    def _forward(self, batch: Inputs, seed: int, number: int) -> tuple[int, Any]:
        key: Any = np.array([~seed, number]).astype(np.uint32)
        outputs = dict.fromkeys([*self.model.net.outputs, *self.collected]) if self.collected else None
        result = self.model.run(batch, outputs, key, with_loss=True)
        self.model = replace(self.model, state=result.state)
        sizes = (size for name in self.model.net.inputs if name in batch for size in BlobSpec.of(batch[name]).shape)
        return next(sizes, 1), (result.loss, result.arrays, result.checks)

    def _add(self, rows: int, loss: float, values: Mapping[str, np.ndarray]) -> None:
        self.count, self._rows, self._loss = self.count + 1, self._rows + rows, self._loss + rows * loss
        for name, value in values.items():
            total = self._sums.setdefault(name, np.zeros(value.shape))
            if total is not None and total.shape == value.shape:
                total += rows * value.astype(np.float64)
            elif total is not None:
                log.warning('The output "%s" changes its shape from batch to batch, so it has no mean.', name)
                self._sums[name] = None
