"""What a caller that runs a net again and again remembers of the room that its octrees need."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import numpy as np

from jcaffe.compiler.program import Inputs
from jcaffe.compiler.values import as_array, holds_octrees
from jcaffe.layers.call import Fault
from jcaffe.octree.batching import dealt
from jcaffe.octree.rooms import Rooms

T = TypeVar("T")


class Room:
    def __init__(self) -> None:
        self.factor = 1  # of the room that growing layers take
        self._rooms = Rooms()

    def fitted(self, inputs: Inputs, parts: int = 1) -> Inputs:
        """The inputs, with octrees cut into so many equal parts and padded to sizes that have been compiled for."""

        def fit(blob: Any) -> Any:
            return dealt(as_array(blob, "The input"), parts, self._rooms) if holds_octrees(blob) else blob

        return {name: fit(blob) for name, blob in inputs.items()} if isinstance(inputs, Mapping) else fit(inputs)

    def enough(self, run: Callable[[int], T], faults_of: Callable[[T], Mapping[str, Fault]]) -> T:
        """`run(factor)`, again with more room for as long as a layer runs out of it. Traced, it runs once."""
        while True:
            result = run(self.factor)
            shortfalls = [fault.shortfall for fault in faults_of(result).values() if fault.shortfall is not None]
            worst = max((np.max(np.asarray(x)) for x in shortfalls if not isinstance(x, jax.core.Tracer)), default=1)
            if worst <= 1:
                return result
            self.factor *= 2 ** math.ceil(math.log2(worst))
