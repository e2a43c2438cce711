"""Describes where a convolution puts its results, and the epilogue that it applies to them."""

from typing import Any, Self

import numpy as np

from jcaffe.kernels.cpu.custom_call import Floats, Number, Output
from jcaffe.kernels.cpu.emitter import Code, Value
from jcaffe.kernels.epilogue import Epilogue
from jcaffe.kernels.pytrees import pytree
from jcaffe.limits import Shape


@pytree
class Results:
    """An `Epilogue` and its output, as a kernel takes them."""

    out: Floats
    pitch: Number  # floats in a row of `out`
    start: Number  # the first column that is written
    columns: Number
    bias: Floats
    residual: Floats
    slope: Floats
    low: Number
    high: Number

    @classmethod
    def of(cls, shape: Shape, epilogue: Epilogue) -> Self:
        """Describes results of `shape`, which are perhaps some columns of a wider array."""
        start, pitch = epilogue.columns or (0, shape[-1])
        out = Output((*shape[:-1], pitch), epilogue.into)
        return cls(
            out, pitch, start, shape[-1], epilogue.bias, epilogue.residual, epilogue.slope, *map(float, epilogue.bounds)
        )

    def arguments(self, code: Code, column: Value, is_first: Any = None, is_last: Any = None) -> dict[str, Any]:
        """Returns the fields of a `Strip` for a column. Several passes add up in `out`, and the last activates."""

        def only_if(condition: Value | None, value: Any, otherwise: Any) -> Any:
            return value if condition is None else code.select(condition, value, otherwise)

        def vector(condition: Value | None, values: Any) -> Any:
            return code.select(values.exists if condition is None else values.exists & condition, values + column, None)

        return {
            "column": self.start + column,
            "bias": vector(is_first, self.bias),
            "adds": only_if(is_first, code.select(self.residual.exists, 1, 0), 1),
            "addend": only_if(is_first, self.residual.address - self.out.address, 0),
            "slope": vector(is_last, self.slope),
            "low": only_if(is_last, self.low, -np.inf),
            "high": only_if(is_last, self.high, np.inf),
        }
