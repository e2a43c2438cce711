"""Turns expressions into the nodes and constants of an ONNX model."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np

from jcaffe.export.tensor import FLOAT, Body, Tensor
from jcaffe.extras import require

OPSET, IR_VERSION = 18, 8

Dimensions = Sequence[int | str | None]


class Writer:
    """A builder of one ONNX model.

    It writes only the requested tops and what they need, so a rule may build tensors that it never uses.
    """

    def __init__(self, title: str, reserved: Iterable[str]) -> None:
        self._onnx = onnx = require("onnx", "onnx")
        self.model = onnx.ModelProto(ir_version=IR_VERSION, producer_name="jcaffe", producer_version=version("jcaffe"))
        self.model.opset_import.add(version=OPSET)
        self.model.graph.name = title
        self._names: dict[Tensor, str] = {}
        self._values = Counter(reserved)
        self._nodes: Counter[str] = Counter()

    def unused(self, name: str) -> str:
        """Reserves and returns a unique name for a value: `name`, with a number if that is taken."""
        return _unique(name, self._values)

    def add_input(self, name: str, shape: Dimensions, default: np.ndarray | None = None) -> Tensor:
        """Declares an input of the graph, which is optional if it has a `default`, and returns its tensor."""
        tensor = Tensor()
        self._names[tensor] = name
        self.model.graph.input.append(self._described(name, shape))
        if default is not None:
            self._store(name, default)
        return tensor

    def add_output(self, name: str, shape: Dimensions) -> None:
        self.model.graph.output.append(self._described(name, shape))

    def add_layer(self, layer: str, tops: Mapping[str, Tensor]) -> None:
        """Writes the operations that lead to `tops`, naming them after the layer."""
        graph = self.model.graph
        for name, top in tops.items():
            self._names.setdefault(top, name)
        written = {name: self._write(top, layer, graph) for name, top in tops.items()}
        for name, source in written.items():
            if source != name:
                graph.node.add(op_type="Identity", input=[source], output=[name], name=_unique(layer, self._nodes))

    def _write(self, value: Any, layer: str, graph: Any) -> str:
        if value is None:
            return ""
        if not isinstance(value, Tensor):
            return self._store(self.unused(f"{layer}/constant"), np.asarray(value))
        operation = value.operation
        if operation is not None:
            inputs = [self._write(each, layer, graph) for each in operation.inputs]
            for output in operation.outputs:
                output.operation = None  # to the operations that follow, it is now as good as an input
                if output not in self._names:
                    self._names[output] = self.unused(f"{layer}/{operation.type}")
            attributes = {
                name: self._subgraph(each, layer) if isinstance(each, Body) else each
                for name, each in operation.attributes.items()
            }
            outputs, name = [self._names[each] for each in operation.outputs], _unique(layer, self._nodes)
            graph.node.append(self._onnx.helper.make_node(operation.type, inputs, outputs, name, **attributes))
        return self._names[value]

    def _subgraph(self, body: Body, layer: str) -> Any:
        graph = self._onnx.GraphProto(name=f"{layer}/step")
        for tensor in body.inputs:
            self._names[tensor] = self.unused(f"{layer}/input")
            graph.input.append(self._described(self._names[tensor], None))
        graph.output.extend([self._described(self._write(tensor, layer, graph), None) for tensor in body.outputs])
        return graph

    def _store(self, name: str, array: np.ndarray) -> str:
        kind = {"f": np.float32, "i": np.int64}.get(array.dtype.kind, array.dtype)
        self.model.graph.initializer.append(self._onnx.numpy_helper.from_array(array.astype(kind, copy=False), name))
        return name

    def _described(self, name: str, shape: Dimensions | None) -> Any:
        return self._onnx.helper.make_tensor_value_info(name, FLOAT, shape)


def _unique(name: str, taken: Counter[str]) -> str:
    candidate = name
    while taken[candidate]:
        taken[name] += 1
        candidate = f"{name}_{taken[name]}"
    taken[candidate] += 1
    return candidate
