"""Which record comes at each position of an endless run. It depends on the seed and the position alone."""

import functools
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jcaffe.errors import DataError


@dataclass(frozen=True)
class Chance:
    """One data layer's random numbers."""

    seed: int
    name: str

    def __post_init__(self) -> None:
        if not isinstance(self.seed, int | np.integer):
            raise DataError(f"seed must be an integer, not {self.seed!r}.")

    def generator(self, purpose: str, number: int = 0) -> np.random.Generator:
        return np.random.default_rng([zlib.crc32(f"{self.name}/{purpose}".encode()), number, int(self.seed) % 2**64])


class Order:
    """Epoch after epoch of records that lie in groups of `sizes`. A shuffle moves the groups, and mixes each one."""

    def __init__(self, sizes: Sequence[int], chance: Chance, shuffle: bool, rand_skip: int = 0) -> None:
        self.starts = np.cumsum([0, *sizes])
        self._length = int(self.starts[-1])
        self._skip = int(chance.generator("skip").integers(rand_skip)) if rand_skip else 0
        self.is_shuffled = shuffle
        self._epoch = functools.lru_cache(2)(functools.partial(_shuffled, self.starts, chance)) if shuffle else None

    def indices(self, position: int, count: int) -> np.ndarray:
        (epoch, place), parts = divmod(position + self._skip, self._length), []
        while count > 0:
            end = min(place + count, self._length)
            parts.append(self._epoch(epoch)[place:end] if self._epoch else np.arange(place, end))
            epoch, place, count = epoch + 1, 0, count - (end - place)
        return np.concatenate(parts)

    def index(self, position: int) -> int:
        return int(self.indices(position, 1)[0])


def _shuffled(starts: np.ndarray, chance: Chance, epoch: int) -> np.ndarray:
    generator, sizes = chance.generator("shuffle", epoch), np.diff(starts)
    return np.concatenate([starts[g] + generator.permutation(sizes[g]) for g in generator.permutation(len(sizes))])
