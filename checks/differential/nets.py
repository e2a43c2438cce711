"""Random nets that Caffe runs rightly, each a function of its seed, with random weights and inputs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from random import Random
from typing import Any, Self

import jax
import numpy as np

import jcaffe
from checks.differential import moves, windows
from checks.differential.draft import Blob, Draw, Move, PendingDatabase, Shape
from checks.differential.heads import HEADS
from jcaffe.formats.schema import NetParameter
from jcaffe.graph import Role
from jcaffe.layers.base import multiply_adds

_MOVES = moves.MOVES | windows.MOVES
_STARTS = ["tiles"] * 4 + ["volume", "groups", "enlarging", "enlarging", "stem", "few rows", "any window"]
_STARTS = [*_STARTS * 3, "large image", "large batch"]  # the last two cost the most
_MOST_VALUES = 100_000  # in a blob that is read by more than a loss


@dataclass(frozen=True)
class RandomNet:
    definition: NetParameter
    phase: str
    inputs: Mapping[str, tuple[Shape, Draw]]
    differentiable: list[str]  # of the inputs
    tips: list[str]  # the blobs that end its branches

    @classmethod
    def of(cls, seed: int | str, large: bool = True) -> Self:
        """Without `large`, it is too small for Winograd's kernels, and has no large image or batch."""
        draft = PendingDatabase(Random(seed))
        x = _large_start(draft) if large and draft.chance(0.3) else draft.input(_small_shape(draft))
        for _ in range(draft.between(1, 4) if x.size < 2000 else draft.between(0, 2)):
            if x.size <= _MOST_VALUES:
                x = _moved(draft, _MOVES, x if x in draft.blobs and draft.chance(0.8) else draft.pick(*draft.blobs))
        tips = [blob for blob in draft.blobs if not blob.read]
        for index, tip in enumerate(reversed(tips)):
            if index and draft.chance(0.3):
                draft.aside("Silence", [tip], [])
            else:
                _moved(draft, HEADS, tip)
        phase = draft.pick("train", "test")
        return cls(draft.net, phase, draft.inputs, draft.differentiable, [tip.name for tip in tips])

    def compiled(self, **options: Any) -> jcaffe.Net:
        """By way of its text, which is what Caffe reads."""
        return jcaffe.compile(jcaffe.parse_net(str(self.definition)), phase=self.phase, **options)

    def batch(self, random: np.random.Generator) -> dict[str, np.ndarray]:
        return {name: np.asarray(draw(random, shape), np.float32) for name, (shape, draw) in self.inputs.items()}


def random_model(net: jcaffe.Net, random: np.random.Generator) -> jcaffe.Model:
    """With weights that keep values near 1, and statistics that are not a fresh BatchNorm's."""
    params: dict[str, dict[str, Any]] = {}
    state: dict[str, dict[str, Any]] = {}
    for node in net.graph:
        for name, slot in node.slots.items():
            if slot.role is Role.CARRY:
                values = np.zeros(slot.shape)
            elif name in ("variance_sum", "factor"):
                values = random.uniform(0.5, 2, slot.shape)
            elif name.endswith("weight") and (work := _multiply_adds(node)):
                values = random.standard_normal(slot.shape) * math.sqrt(math.prod(node.tops[0].shape) / work)
            else:
                values = random.standard_normal(slot.shape)
            if slot.owned:
                tree = params if slot.role is Role.LEARNED else state
                tree.setdefault(slot.owner, {})[name] = jax.device_put(np.asarray(values, np.float32))
    return jcaffe.Model(net, params, state)


def _multiply_adds(node: Any) -> int:
    return multiply_adds(node.layer, [edge.shape for edge in node.bottoms], [edge.shape for edge in node.tops])


def _moved(draft: PendingDatabase, choices: Mapping[Move, float], x: Blob) -> Blob:
    while True:
        (move,) = draft.random.choices(list(choices), list(choices.values()))
        if top := move(draft, x):
            return top


def _small_shape(draft: PendingDatabase) -> Shape:
    rank = draft.pick(2, 3, 4, 4, 4, 4, 4, 4, 5)
    return (
        draft.between(1, 4),
        draft.between(1, 6),
        *(draft.between(2, 12 if rank < 5 else 6) for _ in range(rank - 2)),
    )


def _large_start(draft: PendingDatabase) -> Blob:
    """An input and a convolution of the sizes at which the CPU's kernels differ (jcaffe/kernels/cpu/convolution.py)."""

    def image(batch: int, channels: int, low: int, high: int) -> Blob:
        return draft.input((batch, channels, draft.between(low, high), draft.between(low, high)))

    batch, wide, kind = draft.between(1, 3), 2 * draft.between(16, 36), draft.pick(*_STARTS)
    if kind == "tiles":  # Winograd's
        x, group = image(batch, 2 * draft.between(12, 36), 10, 18), draft.pick(1, 1, 1, 2)
        y = windows.square(draft, x, wide, draft.pick(2, 3, 3, 3, 4, 5), group=group, dilation=draft.pick(1, 1, 2, 3))
    elif kind == "volume":
        x = draft.input((1, draft.between(16, 40), *(draft.between(4, 11) for _ in range(3))))
        y = windows.square(draft, x, wide, 3)
    elif kind == "groups":
        group = draft.pick(5, 8, 16, 32)
        x = image(batch, group * draft.between(2, 4), 6, 14)
        y = windows.square(draft, x, group * draft.between(1, 4), draft.pick(1, 3, 3), draft.pick(1, 1, 2), group)
    elif kind == "enlarging":
        kernel, stride = draft.pick((2, 2), (3, 1), (3, 2), (4, 2), (4, 2), (6, 2), (8, 4))
        x, group = image(batch, wide, 6, 14), draft.pick(1, 1, wide)
        y = windows.square(draft, x, wide, kernel, stride, group, kind="Deconvolution")
    elif kind == "stem":  # a tap reads a whole row of the window
        kernel, stride = draft.pick((3, 2), (5, 2), (7, 2), (7, 3), (11, 4))
        y = windows.square(draft, image(batch, draft.between(3, 4), 40, 64), wide, kernel, stride)
    elif kind == "few rows":
        y = windows.square(draft, image(1, draft.between(64, 200), 2, 7), draft.between(64, 200), draft.pick(1, 3))
    elif kind == "any window":
        y = windows.block(draft, image(batch, draft.between(16, 64), 8, 18))
    elif kind == "large image":
        y = windows.square(draft, image(1, 16, 118, 130), 64, 3)
    else:  # a large batch
        y = windows.square(draft, image(draft.between(9, 14), 6, 60, 70), 16, 3)
    return windows.finished(draft, y) or draft.blobs[-1]
