"""Maps each position in an endless sequence of epochs to a record. The map depends only on the seed."""

import functools
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jcaffe.errors import DataError
from jcaffe.kernels.cpu import processor
from jcaffe.kernels.cpu.uniform import uniform


@dataclass(frozen=True)
class RandomSource:
    """One data layer's source of random numbers, keyed by the seed and a name."""

    seed: int
    name: str

    def __post_init__(self) -> None:
        if not isinstance(self.seed, int | np.integer):
            raise DataError(f"seed must be an integer, not {self.seed!r}.")

    def generator(self, purpose: str, number: int = 0) -> np.random.Generator:
        """Returns a generator that depends only on the seed, the name, `purpose` and `number`."""
        return np.random.default_rng([self._key(purpose), number, int(self.seed) % 2**64])

    def uniform(self, purpose: str, numbers: range, count: int) -> np.ndarray:
        """Returns a row for each of `numbers`: the first `count` draws in [0, 1) of its generator."""
        if numbers[-1] >= 2**32 or not (host := processor.host()):
            return np.array([self.generator(purpose, number).random(count) for number in numbers])
        key, (high, low) = self._key(purpose), divmod(int(self.seed) % 2**64, 2**32)
        return uniform(host, np.array([(key, number, low, high) for number in numbers], np.uint32), count)

    def _key(self, purpose: str) -> int:
        return zlib.crc32(f"{self.name}/{purpose}".encode())


class Order:
    """The order of records over successive epochs. They lie in groups of `sizes`, such as one group for each file.

    `shuffle` permutes the groups, and the records within each, for every epoch. A random number of records below
    `rand_skip` is skipped at the start.
    """

    def __init__(self, sizes: Sequence[int], random_source: RandomSource, shuffle: bool, rand_skip: int = 0) -> None:
        self.starts = np.cumsum([0, *sizes])
        self._length = int(self.starts[-1])
        self._skip = int(random_source.generator("skip").integers(rand_skip)) if rand_skip else 0
        self.is_shuffled = shuffle
        self._epoch = (
            functools.lru_cache(2)(functools.partial(_shuffled, self.starts, random_source)) if shuffle else None
        )

    def __len__(self) -> int:
        return self._length

    def indices(self, position: int, count: int) -> np.ndarray:
        """Returns the indices of the `count` records from `position` on."""
        (epoch, place), parts = divmod(position + self._skip, self._length), []
        while count > 0:
            end = min(place + count, self._length)
            parts.append(self._epoch(epoch)[place:end] if self._epoch else np.arange(place, end))
            epoch, place, count = epoch + 1, 0, count - (end - place)
        return np.concatenate(parts)

    def index(self, position: int) -> int:
        """Returns the index of the record at `position`."""
        return int(self.indices(position, 1)[0])


def _shuffled(starts: np.ndarray, random_source: RandomSource, epoch: int) -> np.ndarray:
    generator, sizes = random_source.generator("shuffle", epoch), np.diff(starts)
    return np.concatenate([starts[g] + generator.permutation(sizes[g]) for g in generator.permutation(len(sizes))])
