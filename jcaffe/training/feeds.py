"""Reads a run's batches from data layers, arrays or the user's iterator, and prefetches them to the devices."""

import itertools
import logging
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import jax
import numpy as np

from jcaffe import plugins
from jcaffe.compiler import BlobSpec
from jcaffe.data.arrays import array_batches, array_feeds, is_sample_list
from jcaffe.data.batches import Batches, Feed
from jcaffe.data.feeds import open_feeds
from jcaffe.errors import DataError, quoted
from jcaffe.layers.call import Check
from jcaffe.runtime import CapacityPlanner, Inputs, Net, as_blobs
from jcaffe.training.net_config import NetConfig, Shapes
from jcaffe.training.transfer import Transfer

log = logging.getLogger(__name__)

T = TypeVar("T")

Data = Mapping[str, Any] | Iterable[Mapping[str, Any]]
"""The user's data: a dict of arrays by input name, with a row for each sample, or an iterable of batches."""

Opener = Callable[..., Any]
"""A function that takes `as_bytes` and the keywords of `Net.batches`. Like `Batches`, its result has `shards`, `record`
and `close`."""


def layer_data(net: Net) -> Opener:
    """Returns the opener of a net's data layers."""
    return partial(_open_batches, partial(open_feeds, net.graph, folder=net.definition.folder))


def _open_batches(feeds_for: Callable[[int], Sequence[Feed]], *, seed: int, **options: Any) -> Batches:
    return Batches(partial(feeds_for, seed), **options)


@dataclass(frozen=True)
class UserData:
    """Data that the user passes in place of the data layers."""

    open: Opener
    shapes: Shapes  # of one batch
    length: int | None  # how many batches hold each sample once, if that is known


def user_data(
    data: Data,
    config: NetConfig,
    batch_size: int | None,
    shuffle: bool | None,
    single_pass: bool = False,
    is_test: bool = False,
) -> UserData:
    """Prepares the user's arrays or batches to feed the net of `config`. Raises `DataError` if they cannot.

    Where `batch_size` or `shuffle` is None, arrays are batched as the layer that they replace says. With `single_pass`
    the batches hold each sample once and in order, so the last one may be short.
    """
    if not isinstance(data, Mapping):
        found = _from_batches(data, is_test)
        _check_names(found.shapes, config)
        return found
    _check_names(data, config)
    data = {name: _samples(column) for name, column in data.items()}
    declared = (config.batching(name) for name in config.inputs if name in data)
    own_size, own_shuffle = next((found for found in declared if found[0]), (None, True))
    if (size := own_size if batch_size is None else batch_size) is None:
        raise DataError("the net gives no batch size for these arrays. Pass batch_size=.")
    with closing(array_batches(data, size)) as batches:
        first = next(batches)
    arrays = {name: column if is_sample_list(column) else np.asarray(column) for name, column in data.items()}
    rows, shapes = len(next(iter(arrays.values()))), {name: array.shape for name, array in first.items()}
    if single_pass:
        slices = [{name: column[at : at + size] for name, column in arrays.items()} for at in range(0, rows, size)]
        return UserData(partial(_ArraySlices, slices, size), shapes, len(slices))
    shuffle = own_shuffle if shuffle is None else shuffle
    return UserData(partial(_open_batches, partial(array_feeds, arrays, size, shuffle)), shapes, None)


def _check_names(names: Iterable[str], config: NetConfig) -> None:
    if unknown := [name for name in names if name not in config.inputs]:
        raise DataError(
            f"it has the key {quoted(unknown)}, but the net's inputs are {quoted(config.inputs)}. Name each array "
            "after its input. To train with labels, a net needs an input for them and a loss. A deploy net has none."
        )


def _samples(column: Any) -> Any:
    """Returns a column of the user's data with one entry for each sample."""
    return plugins.owner(column).unbatch(column) if plugins.is_structured(column) else column


def _from_batches(data: Iterable[Mapping[str, Any]], is_test: bool) -> UserData:
    if not isinstance(data, Iterable) or isinstance(data, str):
        raise DataError(f"it must be a dict of arrays or an iterator of batches, not a {type(data).__name__}.")
    if (first := next(iter(data), None)) is None:
        raise DataError("it holds no batch.")
    shapes = {name: BlobSpec.of(blob).shape for name, blob in _checked_copy(first).items()}
    batches = itertools.chain([first], data) if isinstance(data, Iterator) else data
    return UserData(partial(_UserBatches, batches, CapacityPlanner(), is_test), shapes, _length(data))


class _UserBatches:
    """Takes one of the user's batches for each of this host's devices. Data that can be iterated again is cycled."""

    def __init__(
        self,
        data: Iterable[Any],
        capacity: CapacityPlanner,
        is_test: bool,
        *,
        seed: int,
        start: int,
        replicas: int,
        share: Sequence[int],
        as_bytes: bool = False,
    ) -> None:
        self._capacity, self._replicas, self._share, self._as_bytes = capacity, replicas, share, as_bytes
        # Each test opens its data anew, and would have to read through a loader to reach `start`.
        self._batches = _cycle(data, 0 if is_test and not isinstance(data, Sequence) else start * len(share))

    def shards(self) -> list[Inputs]:
        """Returns the next batch for each device. Raises `StopIteration` if the data has ended."""
        shards = [_checked_copy(next(self._batches), self._as_bytes) for _ in self._share]
        shapes = [{name: _array_shapes(blob) for name, blob in shard.items()} for shard in shards]
        if any(each != shapes[0] for each in shapes):
            raise DataError("The devices' batches must have the same names and shapes. Drop a short last one.")
        for name in [name for name, blob in shards[0].items() if plugins.is_structured(blob)]:
            for shard, blob in zip(shards, self._capacity.align([shard[name] for shard in shards]), strict=True):
                shard[name] = blob
        return shards

    def record(self, k: int, row: int) -> str:
        return f"row {row} of batch {k * self._replicas + self._share[0]}"

    def close(self) -> None:
        """Does nothing, because the user owns the iterator."""


class _ArraySlices(_UserBatches):
    """Consecutive slices of the user's arrays, as batches for one device."""

    def __init__(self, slices: Sequence[Any], size: int, **position: Any) -> None:
        super().__init__(slices, CapacityPlanner(), True, **position)
        self._count, self._size = len(slices), size

    def record(self, k: int, row: int) -> str:
        return f"the arrays, row {k % self._count * self._size + row}"


def _array_shapes(blob: Any) -> list[tuple[int, ...]]:
    """Returns the shapes of a blob's arrays, or none for octrees, whose shapes depend on their capacity."""
    return [] if plugins.is_structured(blob) else [array.shape for array in jax.tree.leaves(blob)]


def _length(data: Iterable[Any]) -> int | None:
    with suppress(TypeError):  # as from PyTorch's loader of a stream
        if isinstance(data, Sized):
            return len(data)
    return None


def _cycle(data: Iterable[T], start: int) -> Iterator[T]:
    """Cycles through the batches, from number `start` on. An iterator cannot be rewound, so it is returned as it is."""
    if isinstance(data, Iterator):
        return data
    if isinstance(data, Sequence):
        return (data[number % len(data)] for number in itertools.count(start))
    return _epochs(data, start)


def _epochs(data: Iterable[T], start: int) -> Iterator[T]:
    """Yields the batches of a loader, epoch after epoch, from number `start` on.

    The batches before `start` are read and dropped. If the length of an epoch is known, only one batch of each skipped
    epoch is read. That one is needed because a loader may count its epochs, or draw a new order for each.
    """
    if start:
        log.info("Skipping ahead in the data to batch %d.", start)
    if length := _length(data):
        epochs, start = divmod(start, length)
        for _ in range(epochs):
            next(iter(data), None)
    while first := list(itertools.islice(epoch := iter(data), 1)):
        for batch in itertools.chain(first, epoch):
            if (start := start - 1) < 0:
                yield batch


def _checked_copy(batch: Any, as_bytes: bool = False) -> Inputs:
    """Checks that a batch is a dict, and copies it, as an iterator may refill arrays that a device still reads.

    Its arrays become float32, except for those of uint8 with `as_bytes`.
    """
    if not isinstance(batch, Mapping):
        raise DataError(
            f'a batch must be a dict of arrays, as in {{"data": x, "label": y}}, not a {type(batch).__name__}.'
        )
    kept = {name: x for name, x in batch.items() if as_bytes and isinstance(x, np.ndarray) and x.dtype == np.uint8}
    blobs = kept | as_blobs({name: x for name, x in batch.items() if name not in kept})
    return jax.tree.map(lambda array: array.copy() if isinstance(array, np.ndarray) else array, blobs)


@dataclass(frozen=True)
class DataSource:
    """The source of one net's batches, for `replicas` devices. `share` lists those of them that are on this host."""

    opener: Opener
    seed: int
    replicas: int = 1
    share: Sequence[int] = (0,)
    waiting: Callable[[], AbstractContextManager[None]] = nullcontext  # entered while a batch is read

    def items(self, start: int, count: int, transfer: Transfer) -> Generator[Inputs, None, None]:
        """Yields up to `count` batches from number `start` on, after `transfer` has sent each to the devices.

        It reads one batch ahead, so that the copy of the next batch overlaps the step on this one.
        """
        options = {"replicas": self.replicas, "share": self.share, "as_bytes": transfer.takes_bytes}
        with closing(self.opener(seed=self.seed, start=start, **options)) as batches:
            held: list[Inputs] = []
            try:
                for _ in range(count):
                    with self.waiting():
                        try:
                            shards = batches.shards()
                        except StopIteration:
                            break
                    held.append(transfer(shards))
                    if len(held) > 1:
                        yield held.pop(0)
            except Exception:  # the batch before the error is still used
                yield from held
                raise
            yield from held

    def raise_failed_checks(self, checks: Mapping[str, Check], start: int) -> None:
        """Raises `DataError`, with the name of the record, if a layer's check of the data has failed.

        The arrays in `checks` have the leading axes (batches, replicas). The first batch has the number `start`.
        """
        for message, check in checks.items():
            found, sample = check.failed, check.sample
            if np.asarray(found).any():  # on the host, or it would queue behind the next step
                offset, replica = np.argwhere(found)[0].tolist()
                item, row = start + offset, 0 if sample is None else int(np.asarray(sample)[offset, replica])
                with closing(
                    self.opener(seed=self.seed, start=item, replicas=self.replicas, share=[replica])
                ) as batches:
                    record = batches.record(item, row)
                message = check.describe(message, (offset, replica))
                raise DataError(f"{message} See {'the batch that starts at ' * (sample is None)}{record}.")
