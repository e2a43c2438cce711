"""Locates and transforms Winograd's tiles, and tells when that is numerically safe."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import Array

from jcaffe.kernels.cpu import tuning
from jcaffe.kernels.cpu.custom_call import Number, ceil_div
from jcaffe.kernels.cpu.emitter import FLOAT, INT32, Code, Pointer, Value
from jcaffe.kernels.cpu.sources import Divisor, Windows, row_vector
from jcaffe.kernels.cpu.tile import ENTRY
from jcaffe.kernels.pytrees import pytree
from jcaffe.kernels.window import Window
from jcaffe.limits import Shape

# By the side of a tile, with infinity as the last. Those for six round four times less than 0, 1, -1, 2, -2. The worst
# error is then near 5e-6 of the results' deviation. Tiles of eight would err six times more, and gain under a tenth.
_POINTS = {4: (0, 1, -1), 6: (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)}

Pixel = Callable[[Any, Any], Pointer]
"""The address of a tile's pixel, by its row and column."""


class Energies(NamedTuple):
    """Sums of squares over the channels."""

    total: Value  # of a tile's pixels
    probes: list[Value]  # of the few pixels of which every window holds one


@dataclass(frozen=True)
class Transform:
    """F(outputs, size), along each of two axes."""

    outputs: int
    size: int

    @classmethod
    def choices(cls, size: int) -> list[Self]:
        return [cls(side - size + 1, size) for side in _POINTS if size in (3, 5) and side > size]

    @property
    def side(self) -> int:
        return self.outputs + self.size - 1

    @property
    def points(self) -> int:
        return self.side**2

    @functools.cached_property
    def matrices(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Gives the matrices A', G and B'. Each row of B' is scaled to end in 1, which saves a product."""

        def powers(count: int) -> np.ndarray:
            return np.vstack([np.vander(_POINTS[self.side], count, increasing=True), np.eye(count)[-1]])

        inputs = np.linalg.inv(powers(self.side)).T
        scale = np.array([row[np.abs(row) > 1e-9][-1] for row in inputs])[:, None]
        return powers(self.outputs).T, powers(self.size) * scale, inputs / scale

    @functools.cached_property
    def _butterfly(self) -> np.ndarray:
        """Points come in pairs of opposite signs, whose sums and differences save a quarter of the work."""
        matrix = np.eye(self.side)
        for i in range(1, self.side - 1, 2):
            matrix[i : i + 2, i : i + 2] = [[1, 1], [1, -1]]
        return matrix

    def of_inputs(self, x: Sequence[Value]) -> list[Value]:
        return _times(self._butterfly, _times(np.linalg.solve(self._butterfly, self.matrices[2]), x))

    def of_outputs(self, products: Sequence[Value]) -> list[Value]:
        return _times(self.matrices[0] @ np.linalg.inv(self._butterfly), _times(self._butterfly, products))

    def of_weights(self, weights: Sequence[Value]) -> list[Value]:
        return _times(self.matrices[1], weights)

    def of_output_gradients(self, dy: Sequence[Value]) -> list[Value]:
        return _times(self.matrices[0].T, dy)

    def of_weight_gradients(self, sums: Sequence[Value]) -> list[Value]:
        return _times(self.matrices[1].T, sums)

    def transform_inputs(self, code: Code, pixel: Pixel, channels: Value, store: Callable[..., None]) -> Energies:
        """Transforms a tile, and calls `store(row, column, channel, count, vector)` with each result."""
        probes = list(itertools.product(sorted({self.size - 1, max(self.outputs, self.size) - 1}), repeat=2))
        rows, at_probes = (
            [code.variable(code.value(0.0, code.floats)) for _ in each] for each in (range(self.side), probes)
        )
        for channel, count in code.vectors(channels):

            def load(i: int, j: Any) -> Value:
                x = pixel(i, j).load(channel, count)
                rows[i].value += x * x
                return x

            square = transform_unrolled if count is None else functools.partial(transform_square, code)
            for i, row in square(self.of_inputs, self.side, load):
                for j, value in enumerate(row):
                    store(i, j, channel, count, value)
            for energy, probe in zip(at_probes, probes, strict=True):
                energy.value += (x := pixel(*probe).load(channel, count)) * x
        return Energies(
            functools.reduce(Value.__add__, [row.value for row in rows]).sum(),
            [energy.value.sum() for energy in at_probes],
        )


def is_safe(
    code: Code, transform: Transform, energies: Energies, pixel: Pixel, exists: Callable[..., Value], channels: Value
) -> Value:
    """Tells whether the tile is finite, and no window whose output `exists` is far weaker than the whole tile.

    Mostly the probes show that. Only if one is weak, as in the padding, are the windows added up.
    """
    side, size, least = transform.side, transform.size, energies.total * (1 / tuning.WINOGRAD_RANGE)
    safe = code.variable(functools.reduce(Value.__and__, [probe >= least for probe in energies.probes]))
    with code.when(~safe.value):
        pixels, safe.value = code.stack(FLOAT, side * side), ~safe.value
        for point in code.range(side * side):
            energy, at = code.variable(code.value(0.0, code.floats)), pixel(*divmod(point, side))
            for channel, count in code.vectors(channels):
                energy.value += (x := at.load(channel, count)) * x
            pixels[point] = energy.value.sum()
        for i in code.range(transform.outputs):
            for j in code.range(transform.outputs):
                window = sum(pixels[(i + a) * side + j + b] for a in range(size) for b in range(size))
                safe.value &= (window >= least) | ~exists(i, j)
    return safe.value & (energies.total < np.inf)


def transform_square(
    code: Code, transform: Callable[[Sequence[Value]], list[Value]], side: int, load: Callable[[int, Value], Value]
) -> Iterator[tuple[Value, list[Value]]]:
    """Transforms the columns of a square of vectors, and then loops over its rows. Yields each row, transformed."""
    between = code.stack(code.floats, side * max(_POINTS))
    for j in code.range(side):
        column = transform([load(i, j) for i in range(side)])
        for i, value in enumerate(column):
            between[i * side + j] = value
    for row in code.range(len(column)):
        yield row, transform([between[row * side + j] for j in range(side)])


def transform_unrolled(
    transform: Callable[[Sequence[Value]], list[Value]], side: int, load: Callable[[int, int], Value]
) -> Iterator[tuple[int, list[Value]]]:
    """Does what `transform_square` does, with no loop. It runs faster, and takes longer to compile."""
    columns = [transform([load(i, j) for i in range(side)]) for j in range(side)]
    return ((i, transform(row)) for i, row in enumerate(zip(*columns, strict=True)))


def _times(matrix: np.ndarray, values: Sequence[Value]) -> list[Value]:
    """Multiplies by a small constant matrix, with no product for a factor of 0, 1 or -1."""

    def combined(factors: np.ndarray) -> Value:
        terms = [(float(np.float32(f)), value) for f, value in zip(factors, values, strict=True) if abs(f) > 1e-9]
        (factor, value), *others = sorted(terms, key=lambda term: term[0] != 1)
        total = value if factor == 1 else value * factor
        for factor, value in others:
            total = total + value if factor == 1 else total - value if factor == -1 else value * factor + total
        return total

    return list(map(combined, matrix))


@pytree
class Tiles(Windows):
    """Its rows are tiles, and its taps their pixels. Under a dilation of d, each d tiles along an axis interleave."""

    dilation: tuple[Number, ...]

    @staticmethod
    def counts(window: Window, positions: Shape, transform: Transform) -> Shape:
        """Returns how many tiles cover the positions along each axis."""
        return tuple(ceil_div(n, transform.outputs * d) * d for n, d in zip(positions, window.dilation, strict=True))

    @classmethod
    def of_inputs(cls, x: Array, window: Window, transform: Transform) -> Self:
        return cls._tiled(x, window, window.positions(x.shape[1:-1]), transform, transform.side)

    @classmethod
    def of_outputs(cls, shape: Shape, window: Window, transform: Transform) -> Self:
        """Makes the tiles of a result of `shape`. `at` says where that lies."""
        unpadded, result = replace(window, padding=((0, 0), (0, 0))), jax.ShapeDtypeStruct(shape, np.float32)
        return cls._tiled(result, unpadded, shape[1:-1], transform, transform.outputs).at(None)

    @classmethod
    def _tiled(cls, x: Any, window: Window, positions: Shape, transform: Transform, side: int) -> Self:
        counts, lows = cls.counts(window, positions, transform), [low for low, _ in window.padding]
        taps = list(enumerate(np.subtract(replace(window, size=(side, side)).offsets, lows).tolist()))
        stride = tuple(transform.outputs * d for d in window.dilation)
        return cls._of(x, [(counts, (0, 0), taps)], stride, counts, (1, 1), dilation=window.dilation)

    def at(self, x: Any) -> Self:
        return replace(self, x=x)

    def list_addresses(
        self, code: Code, first: Value, count: Value, outside: Pointer, table: Pointer, stride: Any
    ) -> None:
        """Fills a table, with a row of `stride` words for each pixel, for `count` tiles."""
        phase = code.value(0)
        locate = self.locator(code, phase)
        for t in code.range(0, count, ENTRY):
            located = locate(row_vector(code, first + t, first + count))
            for tap, addresses, _ in self.each_tap(code, located, self.tap_range(phase), outside):
                table[tap * stride + t] = addresses

    def _corner(self, position: Value, axis: int) -> Value:
        number, remainder = Divisor(self.dilation[axis]).divide(position)
        return number * self.stride[axis].to(INT32) + remainder
