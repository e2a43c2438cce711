"""Running a test net over its batches."""

import itertools
import logging
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

import jax
import numpy as np

from jcaffe.compiler.net import Net
from jcaffe.compiler.plan import Tree
from jcaffe.compiler.prepared import PreparedWeights
from jcaffe.compiler.program import Inputs, Program, Result, program, request
from jcaffe.compiler.room import Room
from jcaffe.compiler.values import Form
from jcaffe.octree.growth import Growth
from jcaffe.training.devices import Device, sent
from jcaffe.training.feeds import Supply

log = logging.getLogger(__name__)

Values = dict[str, np.ndarray]
"""Output blobs by name."""


class Scorer:
    """One test: `count` batches from number `start`. Each counts by its rows. `state` follows the passes."""

    def __init__(self, net: Net, params: Tree, state: Tree, device: Device, room: Room | None = None) -> None:
        self._net, self.params, self.state, self._device = net, params, state, device
        self._prepared, self._room = PreparedWeights(), room or Room()
        self.count, self._rows, self._loss = 0, 0, 0.0
        self._sums: dict[str, np.ndarray | None] = {}

    def run(self, supply: Supply, start: int, count: int) -> Iterator[Values]:
        """Each batch's outputs. The next batch is already on the device when one is read."""
        with closing(supply.items(start, count, lambda batch: sent(batch, self._device))) as batches:
            passes = (self._forward(batch, supply.seed, number) for number, batch in enumerate(batches, start))
            for (rows, passed), _ in itertools.pairwise(itertools.chain(passes, [(0, None)])):
                loss, blobs, faults = jax.device_get(passed)
                supply.raise_faults(jax.tree.map(lambda x: x[None, None], faults), start + self.count)
                values = {name: np.asarray(blob) for name, blob in blobs.items()}
                self._add(rows, float(loss), values)
                yield values

    def means(self) -> tuple[float, Values]:
        """Of the loss, and of each output that kept its shape."""
        sums = {name: total for name, total in self._sums.items() if total is not None}
        return self._loss / self._rows, {name: np.asarray(total / self._rows) for name, total in sums.items()}

    def _forward(self, batch: Inputs, seed: int, number: int) -> tuple[int, Any]:
        asked, arrays = request(batch, None, with_loss=True, inference=True)

        def run(room: Growth) -> tuple[Program, Result]:
            compiled = program(self._net, asked._replace(room=room))
            prepared = self._prepared.of(self.params, self.state).for_program(compiled)
            return compiled, compiled.run(prepared, arrays, np.array([~seed, number]).astype(np.uint32))

        compiled, result = self._room.enough(run, lambda ran: ran[1].faults)
        self.state = result.new_state(self.state)
        sizes = (size for name in self._net.inputs if name in batch for size in Form.of(batch[name]).shape)
        return next(sizes, 1), (result.loss, compiled.arrays(result), result.faults)

    def _add(self, rows: int, loss: float, values: Mapping[str, np.ndarray]) -> None:
        self.count, self._rows, self._loss = self.count + 1, self._rows + rows, self._loss + rows * loss
        for name, value in values.items():
            total = self._sums.setdefault(name, np.zeros(value.shape))
            if total is not None and total.shape == value.shape:
                total += rows * value.astype(np.float64)
            elif total is not None:
                log.warning('The output "%s" changes its shape from batch to batch, so it has no mean.', name)
                self._sums[name] = None
