"""Random operations with their operands, each a function of its seed."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jcaffe.kernels import lrn, pooling, product, statistics
from jcaffe.kernels.convolution import Convolution
from jcaffe.kernels.epilogue import UNBOUNDED, Epilogue
from jcaffe.kernels.operation import Operation
from jcaffe.kernels.target import Target
from jcaffe.kernels.window import Window
from jcaffe.limits import Shape
from jcaffe.ocnn.kernels import convolution as octree_convolution
from jcaffe.ocnn.kernels.stencils import Stencil


@dataclass(frozen=True)
class Case:
    """The masks say which values count: those of the first result, and of the first operand's gradient."""

    operation: Callable[[Target], Operation]
    operands: tuple[Any, ...]
    y_mask: Any = True
    dx_mask: Any = True
    has_gradients: bool = True
    winograd: int | None = None  # the side of the tiles, if a convolution must take Winograd's method
    tuning: dict[str, Any] = field(default_factory=dict)


class Draw:
    """Draws sizes that are often 1, and often just beside a multiple of a vector."""

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)

    def pick(self, *choices: Any) -> Any:
        return choices[self.random.integers(len(choices))]

    def between(self, low: int, high: int) -> int:
        return int(self.random.integers(low, high + 1))

    def chance(self, probability: float) -> bool:
        return bool(self.random.random() < probability)

    def channels(self, most: int = 70) -> int:
        return min(
            self.pick(1, self.between(2, 7), 8 * self.between(1, 8) + self.between(-1, 1), self.between(1, most)), most
        )

    def normal(self, *shape: int, deviation: float = 1) -> np.ndarray:
        return np.float32(deviation * self.random.standard_normal(shape))

    def window(self, rank: int, dilates: bool = True) -> Window:
        largest = (1, 7, 5, 3, 2)[rank]
        size = tuple(self.pick(1, min(3, largest), self.between(1, largest)) for _ in range(rank))
        stride = tuple(self.pick(1, 2, self.between(1, 4)) for _ in size) if self.chance(0.6) else (1,) * rank
        dilation = tuple(self.pick(1, 1, 1, 2, 3) if dilates else 1 for _ in size)
        return Window(size, stride, self.padding(rank), dilation)

    def padding(self, rank: int) -> tuple[tuple[int, int], ...]:
        most = 3 if rank < 3 else 1
        return tuple(
            (self.pick(0, 1, self.between(-1, most)), self.pick(0, 1, self.between(-2, most))) for _ in range(rank)
        )

    def spatial(self, window: Window) -> Shape:
        """Returns a size that holds at least one window, and of which negative padding leaves something."""
        more = (0, 40, 13, 4, 2)[len(window.size)]
        return tuple(
            max(extent - low - high, 1 - min(low, 0) - min(high, 0)) + self.pick(0, *[self.between(0, more)] * 4)
            for extent, (low, high) in zip(window.extent, window.padding, strict=True)
        )

    def bounds(self) -> tuple[float, float]:
        return self.pick(UNBOUNDED, UNBOUNDED, (0.0, math.inf), (0.0, 0.75), (-math.inf, 0.5))

    def epilogue(self, shape: Shape, inference: bool) -> tuple[Epilogue, Any]:
        """Also returns a mask of the columns that it defines."""

        def maybe(*shape: int) -> np.ndarray | None:
            return self.normal(*shape) if self.chance(0.5) else None

        width, steps, mask = shape[-1], {}, True
        if inference and self.chance(0.5):
            start = self.pick(0, self.between(1, 20))
            total = start + width + self.pick(0, self.between(1, 20))
            steps = {"columns": (start, total), "into": maybe(*shape[:-1], total)}
            mask = steps["into"] is not None or (np.arange(total) >= start) & (np.arange(total) < start + width)
        residual = None if steps else maybe(*shape)  # the compiler never fuses both
        return Epilogue(
            maybe(width), residual, maybe(width) if inference else None, bounds=self.bounds(), **steps
        ), mask


def _misleads_xla(window: Window) -> bool:
    """XLA's convolution reads beyond its input if padding such as (-1, 1) cancels on every axis. No layer has that."""
    return all(low == -high for low, high in window.padding) and any(low < 0 for low, _ in window.padding)


def _convolution(
    draw: Draw, window: Window, groups: int, inputs: int, outputs: int, transposed: bool = False, **options: Any
) -> Case:
    """`inputs` and `outputs` are those of one group."""
    batch, large, inference = draw.pick(1, 2, 3), draw.spatial(window), draw.chance(0.4)
    while any(map(_misleads_xla, (window, window.reversed(), window.fitted(large, window.positions(large))))):
        (low, high), *others = window.padding
        window = replace(window, padding=((low, high + 1), *others))
    small = window.positions(large)
    if transposed:
        window = window.fitted(large, small)
    x = draw.normal(batch, *(small if transposed else large), groups * inputs)
    counts = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)
    weight = draw.normal(*counts, *window.size, deviation=(inputs * window.tap_count) ** -0.5)
    epilogue, mask = draw.epilogue((batch, *(large if transposed else small), groups * outputs), inference)
    return Case(
        lambda target: Convolution.of(target, window, groups, x.shape, groups * outputs, transposed),
        (x, weight, epilogue),
        mask,
        has_gradients=not epilogue.is_for_inference,
        **options,
    )


def _any_window(draw: Draw) -> Window:
    return draw.window(draw.pick(0, 1, 2, 2, 2, 2, 3, 4))


def dense(draw: Draw) -> Case:
    return _convolution(draw, _any_window(draw), 1, draw.channels(), draw.channels(140))


def grouped(draw: Draw) -> Case:
    return _convolution(
        draw, _any_window(draw), draw.between(2, 5), draw.channels(20), draw.channels(35), draw.chance(0.3)
    )


def depthwise(draw: Draw) -> Case:
    return _convolution(draw, _any_window(draw), max(draw.channels(140), 2), 1, 1, draw.chance(0.3))


def transposed(draw: Draw) -> Case:
    return _convolution(draw, _any_window(draw), 1, draw.channels(), draw.channels(), transposed=True)


def winograd(draw: Draw) -> Case:
    size, side = draw.pick((3, 4), (3, 6), (5, 6))
    window = Window((size, size), (1, 1), draw.padding(2), (draw.pick(1, 1, 2), draw.pick(1, 1, 3)))
    tuning = {"WINOGRAD_CHANNELS": 1, "TRANSFORM_WORK": -1e9, "WINOGRAD_GRADIENT_CHANNELS": draw.pick(1, 1, 48)}
    counts = draw.pick(1, 1, 2, 3), max(draw.channels(40), 2), draw.channels()
    return _convolution(draw, window, *counts, draw.chance(0.2), winograd=side, tuning=tuning)


def surroundings(cells: np.ndarray, room: int) -> np.ndarray:
    """Returns the table of neighbours for groups of siblings at these places, with padding up to `room` groups."""
    numbers = {tuple(cell): number for number, cell in enumerate(cells)}
    steps = list(itertools.product((-1, 0, 1), repeat=3))
    rows = [[numbers.get(tuple(cell + step), -1) for step in steps] for cell in cells]
    return np.int32(rows + [[-1] * 27] * (room - len(cells)))


STENCILS = [
    each
    for kernel in [(2, 2, 2), *itertools.product((1, 3), repeat=3)]
    for stride in (1, 2)
    for each in (Stencil.of(kernel, stride), Stencil.of(kernel, stride).transposed)
    if not each.is_local
]


def octree(draw: Draw, stencil: Stencil | None = None) -> Case:
    stencil = stencil or draw.pick(*STENCILS)
    is_padded, inference = draw.chance(0.6), draw.chance(0.3)
    groups = draw.pick(1 - is_padded, 1, *[draw.between(2, 40)] * 4)
    room = groups + is_padded * draw.between(1, 4)
    around = surroundings(draw.random.permutation(list(np.ndindex(4, 4, 3)))[:groups], room)
    real_in, real_out = (
        np.arange(room * rows)[:, None] < groups * rows for rows in (stencil.rows_in, stencil.rows_out)
    )
    occupied = None
    if is_padded and stencil.rows_in == stencil.rows_out and draw.chance(0.6):
        real_in &= draw.random.random(real_in.shape) < 0.4
        nodes = np.flatnonzero(real_in)
        occupied = np.int32([*nodes, *[-1] * draw.between(1, 9)]), np.int32(len(nodes))
    level = octree_convolution.Structure(around, np.int32(groups) if is_padded else None, occupied)
    channels, outputs, taps = draw.channels(40), draw.channels(), len(stencil.offsets)
    x = draw.normal(len(real_in), channels) * real_in
    weight = draw.normal(taps, channels, outputs, deviation=(taps * channels) ** -0.5)
    epilogue, mask = draw.epilogue((len(real_out), outputs), inference)
    return Case(
        lambda target: octree_convolution._Convolution(target, stencil, 2**28),
        (x, weight, level, epilogue),
        real_out & mask,
        real_in,
        not epilogue.is_for_inference,
    )


def inner_product(draw: Draw) -> Case:
    rows, inputs, outputs = draw.pick(1, 2, 3, *[draw.between(4, 90)] * 3), draw.channels(300), draw.channels(300)
    is_transposed = draw.chance(0.5)
    weight = draw.normal(*((inputs, outputs) if is_transposed else (outputs, inputs)), deviation=inputs**-0.5)
    return Case(lambda target: product._Product(target, is_transposed), (draw.normal(rows, inputs), weight))


def _pooling(draw: Draw, kind: Any, window: Window | None = None) -> Case:
    window = window or draw.window(draw.pick(1, 2, 2, 2, 3), dilates=False)
    x = draw.normal(draw.between(1, 5), *draw.spatial(window), draw.channels(140))
    return Case(lambda target: kind(target, window), (x.round() if draw.chance(0.5) else x,))  # whole numbers tie


def max_pooling(draw: Draw) -> Case:
    return _pooling(draw, pooling._Max)


def sum_pooling(draw: Draw) -> Case:
    return _pooling(draw, pooling._Sum)


def _sliding_window(draw: Draw) -> Window:
    """Returns one of the windows that have a kernel of their own."""
    return Window((3, 3), draw.pick((1, 1), (2, 2)), draw.padding(2), (1, 1))


def sliding_depthwise(draw: Draw) -> Case:
    return _convolution(draw, _sliding_window(draw), max(draw.channels(140), 2), 1, 1, draw.chance(0.2))


def sliding_max(draw: Draw) -> Case:
    return _pooling(draw, pooling._Max, _sliding_window(draw))


def _image(draw: Draw, ranks: tuple[int, ...]) -> np.ndarray:
    spatial = [draw.pick(1, *[draw.between(2, 13)] * 3) for _ in range(draw.pick(*ranks))]
    return draw.normal(draw.between(1, 5), *spatial, draw.channels(140))


def global_pooling(draw: Draw) -> Case:
    return Case(pooling._PlaneSum, (_image(draw, (1, 2, 2)),))


def across_channels(draw: Draw) -> Case:
    size, beta = draw.pick((5, 0.75), (5, 0.75), (3, 0.5), (1, 1.0), (11, 0.75))
    alpha, k = draw.pick(1e-4, 0.7), draw.pick(1.0, 2.0)
    return Case(lambda target: lrn.AcrossChannels(target, size, alpha, beta, k), (_image(draw, (2,)),))


def batch_norm(draw: Draw) -> Case:
    x = _image(draw, (0, 1, 2, 2)) + np.float32(draw.pick(0, 3))
    rows, channels = x.size // x.shape[-1], x.shape[-1]
    count = draw.pick(None, None, None, *map(np.int32, (0, rows, draw.between(1, rows), draw.between(1, rows))))
    real = True if count is None else np.arange(rows).reshape(*x.shape[:-1], 1) < count
    epilogue = Epilogue(draw.normal(channels), draw.pick(None, draw.normal(*x.shape)), bounds=draw.bounds())
    # A large eps keeps a batch of two nearly equal values from magnifying the rounding.
    return Case(
        lambda target: statistics._Standardize(target, 0.1), (x * real, count, draw.normal(channels), epilogue), real
    )


KINDS: list[Callable[[Draw], Case]] = [
    *(dense, grouped, depthwise, transposed, winograd, octree, inner_product),
    *(max_pooling, sum_pooling, global_pooling, across_channels, batch_norm, sliding_depthwise, sliding_max),
]
