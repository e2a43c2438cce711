"""Exports the recurrent layers as a Scan. ONNX's own LSTM cannot start a new sequence in the middle of a stream."""

from typing import Any

from jcaffe.export.registry import Blobs, rule
from jcaffe.export.tensor import Body, Tensor, filled, op, ops
from jcaffe.layers.recurrent import LSTM, RNN, LSTMUnit, Recurrent


@rule(LSTM, RNN)
def recurrent(layer: Recurrent, blobs: Any, x: Tensor, cont: Tensor, *rest: Tensor) -> list[Tensor]:
    projected = x.reshape(0, 0, -1) @ blobs["weight"].T + blobs["bias"]
    if layer.has_static:
        projected += rest[0].reshape(0, -1) @ blobs["static_weight"].T
    given = rest[layer.has_static :] or [filled([1, x.shape[1], layer.size], blobs[name]) for name in layer.carried]
    first = [op("Squeeze", each, [0]) for each in given]

    step = _step(layer, blobs)
    *last, y = ops(len(first) + 1, "Scan", *first, projected, cont.reshape(0, 0, 1), body=step, num_scan_inputs=2)
    if isinstance(layer, RNN):
        y = op("Tanh", y @ blobs["output_weight"].T + blobs["output_bias"])
    return [y, *(op("Unsqueeze", each, [0]) for each in last)]


def _step(layer: Recurrent, blobs: Blobs) -> Body:
    state, step_input, cont = [Tensor() for _ in layer.carried], Tensor(), Tensor()
    gates = step_input + (state[0] * cont) @ blobs["hidden_weight"].T
    new = [op("Tanh", gates)] if isinstance(layer, RNN) else _lstm_cell(state[1], gates, cont, layer.size)[::-1]
    return Body([*state, step_input, cont], [*new, op("Identity", new[0])])


@rule(LSTMUnit)
def lstm_unit(layer: LSTMUnit, blobs: Blobs, cell: Tensor, gates: Tensor, cont: Tensor) -> list[Tensor]:
    return _lstm_cell(cell, gates, cont.reshape(0, 0, 1), int(cell.shape[2]))


def _lstm_cell(cell: Tensor, gates: Tensor, cont: Tensor, size: int) -> list[Tensor]:
    input_gate, forget_gate, output_gate, candidate = gates.split(-1, [size] * 4)
    cell = cont * op("Sigmoid", forget_gate) * cell + op("Sigmoid", input_gate) * op("Tanh", candidate)
    return [cell, op("Sigmoid", output_gate) * op("Tanh", cell)]
