"""What a caller that runs a net again and again remembers of the room that its octrees need."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import numpy as np

from jcaffe.compiler.program import Inputs
from jcaffe.compiler.values import as_array, holds_octrees
from jcaffe.layers.call import Fault
from jcaffe.octree.dealing import dealt
from jcaffe.octree.growth import Growth, Survey
from jcaffe.octree.rooms import Rooms

T = TypeVar("T")


class Room:
    def __init__(self) -> None:
        self._rooms, self._survey = Rooms(), Survey()
        self._factor = 1  # of the ample room that growing layers take

    def fitted(self, inputs: Inputs, parts: int = 1) -> Inputs:
        """The inputs, with octrees cut into so many equal parts and padded to sizes that have been compiled for."""

        def fit(blob: Any) -> Any:
            return dealt(as_array(blob, "The input"), parts, self._rooms) if holds_octrees(blob) else blob

        return {name: fit(blob) for name, blob in inputs.items()} if isinstance(inputs, Mapping) else fit(inputs)

    def enough(self, run: Callable[[Growth], T], faults_of: Callable[[T], Mapping[str, Fault]]) -> T:
        """`run(growth)`, again with more room for as long as a layer runs out of it. Traced, it gets ample room."""
        growth, spent = Growth(self._factor, self._survey.seen), 0.0
        while True:
            result = run(growth)
            reports = [fault.numbers for fault in faults_of(result).values() if fault.shortfall is not None]
            if not reports:
                return result
            if isinstance(reports[0], jax.core.Tracer):
                return run(Growth(self._factor)) if growth.seen else result
            rows, needed, depths, shapes = np.array([np.reshape(np.asarray(x), (-1, 4)).max(0) for x in reports]).T
            spent += (rows / shapes).sum()
            if (needed <= rows).all():
                self._survey.note({int(d): float((needed / shapes)[depths == d].max()) for d in depths}, spent)
                return result
            if not growth.seen:
                self._factor *= 2 ** math.ceil(math.log2((needed / rows).max()))
            growth = Growth(self._factor)
