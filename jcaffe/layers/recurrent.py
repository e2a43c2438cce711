"""Defines the recurrent layers.

Time is axis 0, and the batch of independent streams is axis 1. `cont` is 0 where a stream starts a new sequence.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jcaffe.errors import DefinitionError
from jcaffe.formats.schema import LayerParameter
from jcaffe.graph import Role, Shape
from jcaffe.kernels.product import linear
from jcaffe.kernels.target import Target, varying_as
from jcaffe.layers.base import MANY, Blob, Layer
from jcaffe.layers.call import Call
from jcaffe.layers.checks import positive
from jcaffe.layers.fillers import Filler
from jcaffe.layers.registry import layer

State = list[Array]
Cell = Callable[..., State]


@dataclass(frozen=True)
class Recurrent(Layer):
    """The base of RNN and LSTM, which scan a cell over time.

    The bottoms are x (T, N, ...), cont (T, N), and optionally a static input (N, ...). The top is (T, N, num_output).

    The state after the last step is carried to the next call. With `expose_hidden` it comes instead as further bottoms,
    each (1, N, num_output), and leaves as further tops.
    """

    size: int
    weight_filler: Filler
    bias_filler: Filler
    has_static: bool
    expose_hidden: bool

    bottom_count = range(2, MANY)
    top_count = range(1, MANY)
    gates: ClassVar[int]
    carried: ClassVar[tuple[str, ...]]

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param = spec.recurrent_param
        exposed = len(cls.carried) * param.expose_hidden
        if len(spec.bottom) - exposed not in (2, 3) or len(spec.top) != 1 + exposed:
            raise DefinitionError(
                f"it has {len(spec.bottom)} bottoms and {len(spec.top)} tops. With expose_hidden: "
                f"{str(param.expose_hidden).lower()} it needs {2 + exposed} or {3 + exposed}, and {1 + exposed}."
            )
        fillers = Filler.parse(param.weight_filler), Filler.parse(param.bias_filler)
        return cls(
            positive(param.num_output, "num_output"), *fillers, len(spec.bottom) - exposed == 3, param.expose_hidden
        )

    def blobs(self, *shapes: Shape) -> dict[str, Blob]:
        x, cont, *rest = shapes
        if len(x) < 2 or cont != x[:2]:
            raise DefinitionError(f"it needs x of shape (T, N, ...) and cont of shape (T, N), not {x} and {cont}.")
        rows, state = self.gates * self.size, (1, x[1], self.size)
        blobs = {"weight": Blob((rows, math.prod(x[2:])), self.weight_filler), "bias": Blob((rows,), self.bias_filler)}
        if self.has_static:
            static = rest.pop(0)
            if static[:1] != x[1:2]:
                raise DefinitionError(f"its static input has the shape {static}, but needs {x[1]} rows, as in {x}.")
            blobs["static_weight"] = Blob((rows, math.prod(static[1:])), self.weight_filler)
        if set(rest) - {state}:
            raise DefinitionError(f"its state bottoms need the shape {state}, not {' and '.join(map(str, rest))}.")
        blobs["hidden_weight"] = Blob((rows, self.size), self.weight_filler)
        carries = {} if self.expose_hidden else dict.fromkeys(self.carried, Blob(state, role=Role.CARRY))
        return blobs | self.output_blobs() | carries

    def forward(self, call: Call, x: Array, cont: Array, *rest: Array) -> list[Array]:
        blobs, target = call.blobs, call.target
        projections = linear(lax.collapse(x, 2), blobs["weight"], target) + blobs["bias"][None, None]
        if self.has_static:
            projections += linear(lax.collapse(rest[0], 1), blobs["static_weight"], target)[None]
        first = rest[self.has_static :] if self.expose_hidden else self._carried(call, cont)
        state = [value[0].astype(target.dtype) for value in first]
        operands = varying_as((blobs["hidden_weight"], projections, state, cont[..., None]))
        last, hiddens = (_scan if target.plain else _scan_with_rule)(self.cell, target, *operands)
        if not self.expose_hidden:
            call.updates.update(zip(self.carried, (value[None] for value in last), strict=True))
        return [self.output(call, hiddens), *(value[None] for value in last)]

    def _carried(self, call: Call, cont: Array) -> list[Array]:
        """Returns the state that the last call left, or zeros if the number of streams has changed."""
        state, continued = [call.blobs[name] for name in self.carried], jnp.any(cont[:1] != 0)
        if not call.keeps_state:
            call.fault(continued, "cont is not 0 at the first step, so it continues a sequence. Use model.step().")
        if (streams := state[0].shape[1]) == cont.shape[1]:
            return state
        message = f"it cannot continue {streams} streams as {cont.shape[1]}. Start anew, with cont 0 at the first step."
        call.fault(continued & jnp.any(jnp.stack(state) != 0), message)
        return [jnp.zeros((1, cont.shape[1], self.size), call.target.dtype)] * len(state)

    def cell(self, gates: Array, cont: Array, *others: Array) -> list[Array]:
        """Returns the state after one step, hidden value first, from the gates' pre-activations (N, gates * size)."""
        raise NotImplementedError

    def output_blobs(self) -> dict[str, Blob]:
        return {}

    def output(self, call: Call, hiddens: Array) -> Array:
        return hiddens

    def multiply_adds(self, bottoms: Sequence[Shape], tops: Sequence[Shape]) -> int:
        steps, streams = bottoms[1]
        matrices = {name: blob for name, blob in self.blobs(*bottoms).items() if name.endswith("weight")}
        return streams * sum(
            math.prod(b.shape) * (1 if name == "static_weight" else steps) for name, b in matrices.items()
        )


@layer("RNN")
class RNN(Recurrent):
    """Runs a plain recurrent net over a sequence, with the same bottoms as LSTM.
    Its hidden state is h = tanh(W x + b + W_hidden h_before), and its top is tanh(W_output h + b_output).
    """

    gates = 1
    carried = ("hidden",)

    def cell(self, gates: Array, cont: Array, *others: Array) -> list[Array]:
        return [jnp.tanh(gates)]

    def output_blobs(self) -> dict[str, Blob]:
        return {
            "output_weight": Blob((self.size, self.size), self.weight_filler),
            "output_bias": Blob((self.size,), self.bias_filler),
        }

    def output(self, call: Call, hiddens: Array) -> Array:
        return jnp.tanh(
            linear(hiddens, call.blobs["output_weight"], call.target) + call.blobs["output_bias"][None, None]
        )


@layer("LSTM")
class LSTM(Recurrent):
    """Runs a long short-term memory over a sequence, and gives its hidden state at each step.
    Its bottoms are the sequence, (T, N, ...), and cont, (T, N), which is 0 where a new sequence starts and 1 elsewhere.
    The gates are in the order input, forget, output, candidate.
    """

    gates = 4
    carried = ("hidden", "cell")

    def cell(self, gates: Array, cont: Array, *others: Array) -> list[Array]:
        return _lstm_cell(gates, cont, *others)


@layer("LSTMUnit")
@dataclass(frozen=True)
class LSTMUnit(Layer):
    """Runs one step of an LSTM, and gives the new cell state and hidden state.
    Its bottoms are the cell state, (1, N, D), the gates' inputs, (1, N, 4D), and cont, (1, N).
    """

    bottom_count = 3
    top_count = 2

    def forward(self, call: Call, cell: Array, gates: Array, cont: Array) -> list[Array]:
        if cell.ndim != 3 or gates.shape != (*cell.shape[:2], 4 * cell.shape[2]) or cont.shape != cell.shape[:2]:
            raise DefinitionError(
                f"it needs the shapes (1, N, D), (1, N, 4D) and (1, N), not {cell.shape}, {gates.shape}, {cont.shape}."
            )
        return _lstm_cell(gates, cont[..., None], cell)[::-1]


def _scan(
    cell: Cell, target: Target, weight: Array, projections: Array, first: State, cont: Array
) -> tuple[State, Array]:
    """Runs the cell over projections (T, N, gates * size) and cont (T, N, 1). Returns the last state and every h."""

    def step(state: State, inputs: tuple[Array, Array]) -> tuple[State, Array]:
        projection, keep = inputs
        hidden, *others = (_continued(value, keep) for value in state)
        state = cell(projection + linear(keep * hidden, weight, target), keep, *others)
        return state, state[0]

    if target.optimizes_for_accelerator:  # storing each gate for the gradient would take a kernel a step
        step = jax.checkpoint(step, prevent_cse=False, policy=jax.checkpoint_policies.dots_saveable)
    return lax.scan(step, first, (projections, cont))


def _cast(weight: Array, target: Target) -> Array:
    """Returns weights in the type in which they are multiplied."""
    return weight.astype(jnp.bfloat16) if target.is_mixed else weight


def _continued(state: Array, cont: Array) -> Array:
    """Returns the state, or 0 where a sequence starts. Unlike a product with `cont`, this ends a NaN too."""
    return jnp.where(cont == 0, 0, state)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _scan_with_rule(cell: Cell, target: Target, weight: Array, *operands: Any) -> tuple[State, Array]:
    """Runs `_scan` with no work on the weights inside the loop: neither their cast nor the sum of their gradient."""
    return _scan(cell, target, _cast(weight, target), *operands)


@_scan_with_rule.defjvp
def _scan_jvp(cell: Cell, target: Target, primals: Any, tangents: Any) -> Any:
    # A change in the weights acts as a change in the projections, which is one product for all the steps.
    (weight, projections, first, cont), (d_weight, d_projections, *d_others) = primals, tangents
    (last, hiddens), push = jax.linearize(partial(_scan, cell, target, _cast(weight, target)), projections, first, cont)
    before = cont * _continued(jnp.concatenate([first[0][None], hiddens])[:-1], cont)
    _, d_products = jax.jvp(lambda weight: linear(before, weight, target), (weight,), (d_weight,))
    return (last, hiddens), push(d_projections + d_products, *d_others)


def _lstm_cell(gates: Array, cont: Array, cell: Array) -> list[Array]:
    input_gate, forget_gate, output_gate, candidate = jnp.split(gates, 4, axis=-1)
    cell = _forget_gate(forget_gate, cont) * cell + jax.nn.sigmoid(input_gate) * jnp.tanh(candidate)
    return [jax.nn.sigmoid(output_gate) * jnp.tanh(cell), cell]


@jax.custom_jvp
def _forget_gate(x: Array, cont: Array) -> Array:
    return cont * jax.nn.sigmoid(x)


@_forget_gate.defjvp
def _forget_gate_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    # Caffe takes f (1 - f) for the slope (lstm_unit_layer.cpp). That is the derivative where cont is 0 or 1.
    f = _forget_gate(*primals)
    return f, f * (1 - f) * tangents[0] + jax.nn.sigmoid(primals[0]) * tangents[1]
