"""Finds the addresses of the rows that each result reads, above all for a sliding window.

A source divides the rows of a result into phases, whose rows all have the same taps. A convolution has one phase. A
transposed convolution has one for each remainder modulo its stride, so it multiplies no zeros between its inputs.
Rows are located `ENTRY` at a time, one in each lane of a vector.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jax import Array

from jcaffe.kernels.cpu.custom_call import Floats, Number, Table, ceil_div
from jcaffe.kernels.cpu.emitter import DOUBLE, INT, INT32, Code, Pointer, Value
from jcaffe.kernels.cpu.tile import ENTRY
from jcaffe.kernels.pytrees import pytree
from jcaffe.kernels.window import Window
from jcaffe.limits import Shape

Offset = tuple[int, ...]


class Located(NamedTuple):
    """Some rows of a phase."""

    results: Value  # their numbers among all rows of the result
    place: Any  # whatever `addresses` needs


Locate = Callable[[Value], Located]
"""Finds a vector of rows, all of which must exist."""


@pytree
class Source:
    x: Floats
    channels: Number  # in a row of `x`
    phases: Table  # for each: its number of rows, its first tap, the end of its taps, and more
    taps: Table  # for each: its number among the weights' taps, and more

    def locator(self, code: Code, phase: Value) -> Locate:
        """Returns the function that finds the rows of a phase."""
        raise NotImplementedError

    def addresses(self, code: Code, located: Located, tap: Value, padding: Pointer) -> Value:
        """Returns the address of what each row reads at one tap, which is `padding` if there is nothing."""
        raise NotImplementedError

    def each_tap(
        self, code: Code, located: Located, taps: Sequence[Any], padding: Pointer
    ) -> Iterator[tuple[Value, Value, Any]]:
        """Loops over a range of taps. Yields each with its addresses, and 1 if any of them is not padding, else 0."""
        for tap in code.range(*taps):
            addresses = self.addresses(code, located, tap, padding)
            yield tap, addresses, (~addresses.equals(padding.address)).any().to(INT)

    def row_count(self, code: Code, phase: Value) -> Value:
        return self._phase(phase)[0]

    def tap_range(self, phase: Value) -> tuple[Value, Value]:
        return self._phase(phase)[1], self._phase(phase)[2]

    def weight_index(self, tap: Value) -> Value:
        return self._tap(tap)[0]

    def _phase(self, phase: Value) -> Pointer:
        raise NotImplementedError

    def _tap(self, tap: Value) -> Pointer:
        raise NotImplementedError


def row_vector(code: Code, first: Any, end: Value) -> Value:
    """Returns `ENTRY` row numbers from `first` on. From `end` on the last one is repeated."""
    return (code.vector(range(ENTRY), INT32) + code.value(first).to(INT32)).at_most((end - 1).to(INT32))


def row_addresses(start: Pointer, rows: Value, pitch: Value) -> Value:
    """Returns the addresses of rows of `pitch` floats. The product has 64 bits."""
    return rows.to(INT) * (4 * pitch) + start.address


@pytree
class Windows(Source):
    """A phase's position p reads the pixels `p * stride + offset`, and is the result's pixel `p * step + origin`.

    A phase also lists its numbers of positions, its origin, and its least and greatest offsets. A tap also lists its
    offset in floats, and along each axis.
    """

    size: tuple[Number, ...]  # of x
    stride: tuple[Number, ...]
    result_size: tuple[Number, ...]
    step: tuple[Number, ...]

    @classmethod
    def sliding(cls, x: Array, window: Window) -> Self:
        """Makes the source of a convolution or a pooling of `x`, which is `(batch, *spatial, channels)`."""
        window = window.planar()
        positions, lows = window.positions(_spatial(x)), [low for low, _ in window.padding]
        taps = enumerate(np.subtract(window.offsets, lows).tolist())
        ones = (1,) * len(lows)
        return cls._of(x, [(positions, (0,) * len(lows), list(taps))], window.stride, positions, ones)

    @classmethod
    def rows(cls, x: Array) -> Self:
        """Makes the source in which each result reads its own row of the matrix `x`."""
        return cls.sliding(x, Window((), (), (), ()))

    @classmethod
    def transposed(cls, x: Array, window: Window) -> Self:
        """Makes the source of the transpose of `sliding`. Its taps are numbered from the last."""
        window = window.planar()
        size, lows = window.reached(_spatial(x)), [low for low, _ in window.padding]
        origins = itertools.product(*(range(min(stride, n)) for stride, n in zip(window.stride, size, strict=True)))
        taps: dict[Offset, list[tuple[int, Sequence[int]]]] = {origin: [] for origin in origins}
        shifts, remainders = np.divmod(np.subtract(window.offsets[::-1], lows), window.stride)
        for index, (shift, origin) in enumerate(zip((-shifts).tolist(), remainders.tolist(), strict=True)):
            taps.get(tuple(origin), []).append((index, shift))
        phases = [
            (ceil_div(np.subtract(size, origin), np.array(window.stride)), origin, taps[origin]) for origin in taps
        ]
        return cls._of(x, phases, (1,) * len(size), size, window.stride)

    @classmethod
    def _of(cls, x: Any, phases: Iterable[Any], stride: Shape, result_size: Shape, step: Shape, **more: Any) -> Self:
        batch, size, channels = x.shape[0], _spatial(x), x.shape[-1]
        pitches = [channels * math.prod(size[axis + 1 :]) for axis in range(len(size))]
        phase_rows: list[Offset] = []
        tap_rows: list[Offset] = []
        for positions, origin, taps in phases:
            rows, offsets = batch * math.prod(positions), np.array([offset for _, offset in taps] or [origin])
            phase_rows.append(
                (rows, len(tap_rows), len(tap_rows) + len(taps), *positions, *origin, *offsets.min(0), *offsets.max(0))
            )
            tap_rows += [(index, sum(map(int.__mul__, offset, pitches)), *offset) for index, offset in taps]
        return cls(
            x, channels, np.array(phase_rows), np.array(tap_rows, int), tuple(size), stride, result_size, step, **more
        )

    def locator(self, code: Code, phase: Value) -> Locate:
        rank, table = len(self.size), self._phase(phase)
        counts, origins, least, most = ([table[3 + part * rank + axis] for axis in range(rank)] for part in range(4))
        divisors = list(map(Divisor, counts))

        def locate(rows: Value) -> Located:
            positions: list[Value] = []
            for divisor in reversed(divisors):
                rows, position = divisor.divide(rows)
                positions.insert(0, position)
            corners = [self._corner(position, axis) for axis, position in enumerate(positions)]
            results = [
                p * step.to(INT32) + origin.to(INT32)
                for p, step, origin in zip(positions, self.step, origins, strict=True)
            ]
            start = row_addresses(self.x, _flat(rows, corners, self.size), self.channels)
            is_inside = ~(~(self._are_inside(corners, least) & self._are_inside(corners, most))).any()
            return Located(_flat(rows, results, self.result_size), (corners, start, is_inside))

        return locate

    def addresses(self, code: Code, located: Located, tap: Value, padding: Pointer) -> Value:
        (corners, start, _), table = located.place, self._tap(tap)
        inside = self._are_inside(corners, [table[2 + axis] for axis in range(len(corners))])
        return code.select(inside, start + 4 * table[1], padding.address)

    def each_tap(
        self, code: Code, located: Located, taps: Sequence[Any], padding: Pointer
    ) -> Iterator[tuple[Value, Value, Any]]:
        """Loops over the taps. Most windows lie wholly inside the input, and need no check for each tap."""
        _, start, is_inside = located.place
        with code.when(is_inside):
            for tap in code.range(*taps):
                yield tap, start + 4 * self._tap(tap)[1], 1
        with code.when(~is_inside):
            yield from super().each_tap(code, located, taps, padding)

    def _are_inside(self, corners: Sequence[Value], offsets: Sequence[Value]) -> Value:
        axes = zip(corners, offsets, self.size, strict=True)
        return functools.reduce(
            Value.__and__, [(at + offset.to(INT32)).within(size.to(INT32)) for at, offset, size in axes]
        )

    def _corner(self, position: Value, axis: int) -> Value:
        return position * self.stride[axis].to(INT32)

    def _phase(self, phase: Value) -> Pointer:
        return self.phases + phase * (3 + 4 * len(self.size))

    def _tap(self, tap: Value) -> Pointer:
        return self.taps + tap * (2 + len(self.size))


def _spatial(x: Array) -> Shape:
    """Gives an array at least two spatial axes, so that one with fewer needs no kernel of its own."""
    return (1,) * (4 - x.ndim) + x.shape[1:-1]


class Divisor:
    """Divides vectors of int32. No processor does that, but a product of doubles is exact enough."""

    def __init__(self, number: Value) -> None:
        self._number, self._inverse = number.to(INT32), 1.0 / number.to(DOUBLE)

    def divide(self, numbers: Value) -> tuple[Value, Value]:
        """Returns the quotients and the remainders."""
        quotients = ((numbers.to(DOUBLE) + 0.5) * self._inverse).to(INT32)
        return quotients, numbers - quotients * self._number


def _flat(samples: Value, coordinates: Sequence[Value], size: Sequence[Any]) -> Value:
    for coordinate, length in zip(coordinates, size, strict=True):
        samples = samples * length.to(INT32) + coordinate
    return samples
