"""Reads many of an LMDB's records, and finds the fields of their `Datum`s, in one kernel that holds no GIL.

It makes the checks of `formats/lmdb.py`, and stops before a record that fails one. That reader, which is also its
reference, then says what is wrong.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jcaffe.formats import lmdb
from jcaffe.formats.database import LMDB, Database, Record
from jcaffe.formats.schema import Datum
from jcaffe.kernels.cpu import processor
from jcaffe.kernels.cpu.direct_call import call
from jcaffe.kernels.cpu.emitter import BYTE, INT, INT32, Code, Pointer, Type, Value

_CHUNK, _WINDOW = 3 * 2**20, 2**18  # bytes: of a chunk's buffer, and the most that are read ahead
_COLUMNS = 10  # of the table that the kernel fills: see `Chunk`


class Chunk(NamedTuple):
    """N consecutive records in one buffer. A record is raw if it is a `Datum` that holds as many bytes as its shape."""

    buffer: np.ndarray
    bounds: np.ndarray  # (4, N): where each key starts and ends, and where its value does
    shapes: np.ndarray  # (3, N): channels, height and width, or zeros if the record is not raw
    starts: np.ndarray  # of a raw record's bytes
    labels: np.ndarray  # of a raw record
    is_new_shape: np.ndarray  # the record is the first, or its entry in `shapes` differs from the one before

    def records(self, rows: slice = slice(None)) -> Iterator[Record]:
        """Yields a copy of each record, or of those in `rows`."""
        data = self.buffer.data
        for key_start, key_end, start, end in self.bounds[:, rows].T.tolist():
            yield data[key_start:key_end].tobytes(), data[start:end].tobytes()


def read_chunks(database: Database, position: int, count: int) -> Iterator[Chunk]:
    """Yields `count` records from `position` on, a few megabytes at a time.

    It ends early if the kernel cannot run here, or cannot read this database or its next record.
    """
    if not isinstance(database, LMDB) or not (host := processor.host()):
        return

    def read(span: lmdb.Span) -> Chunk | None:
        buffer, table = np.empty(_CHUNK, np.uint8), np.empty((_COLUMNS, span.length), np.int64)
        leaves, meta = np.array(span.leaves, np.uint64), span.meta
        pages = min(meta.last_page + 1, span.file_size // meta.page_size + 1)
        sizes = _CHUNK, len(leaves), span.skipped, span.length, span.descriptor, meta.page_size, pages
        done = call(_read, host, (meta.header_size,), buffer, table, leaves, *sizes)
        return Chunk(buffer, table[:4, :done], table[4:7, :done], *table[7:, :done]) if done else None

    while count > 0 and (chunk := database.reader.read_span(position, count, read)):
        yield chunk
        position, count = position + len(chunk.labels), count - len(chunk.labels)


def _unsigned(at: Pointer, size: int) -> Value:
    """Loads a little-endian integer of `size` bytes."""
    value = at.of(Type(f"i{8 * size}")).load_unaligned(0, 0)
    return value if size == 8 else value.zero_extended(INT)


def _read(code: Code, header_size: int, *args: Value) -> Value:
    """Fills the table's columns for up to `count` records, and returns how many it has read."""
    buffer, table, leaves = args[0].pointer(BYTE), args[1].pointer(INT), args[2].pointer(INT)
    capacity, leaf_count, skipped, count, descriptor, page_size, pages = args[3:]
    base, key_padding = lmdb.LAYOUTS[header_size]
    done, used, first = code.variable(0), code.variable(0), code.variable(skipped)
    window, window_size = code.variable(0), code.variable(0)  # the part of the file that ends the buffer

    def require(condition: Value) -> None:
        with code.when(~condition):
            code.give(done.value)

    def load(number: Value, size: Value, kind: int) -> Value:
        """Returns where `size` bytes from the start of a page are. The window doubles while pages come in order."""
        require(number.within(pages))
        offset = number * page_size
        with code.when((offset < window.value) | (offset + size > window.value + window_size.value)):
            is_near = (offset - window.value).within(window_size.value + 2 * page_size)
            ahead = code.select(is_near & (size < _WINDOW // 8), (2 * window_size.value).at_most(_WINDOW), 0)
            wanted = ahead.at_least(size).at_most(capacity - used.value)
            require(wanted >= size)
            found = code.call("pread", INT, descriptor.to(INT32), buffer + used.value, wanted, offset)
            require(found >= size)
            window.value, window_size.value, used.value = offset, found, used.value + found
        at = used.value - window_size.value + offset - window.value
        require(_unsigned(buffer + at, 8).equals(number) & _unsigned(buffer + (at + header_size - 6), 2).equals(kind))
        return at

    previous = [code.variable(-1) for _ in range(3)]
    for index in code.range(leaf_count):
        leaf = load(leaves[index], page_size, lmdb.LEAF)
        free = _unsigned(buffer + (leaf + header_size - 4), 2) + base
        require((free >= header_size + 2) & (free <= page_size))
        for number in code.range(first.value, (free - header_size) // 2):
            require(done.value < count)
            offset = _unsigned(buffer + (leaf + header_size + 2 * number), 2) + base
            require((offset >= free) & (offset + 8 <= page_size))
            node = buffer + (leaf + offset)
            size, flags, key_size = _unsigned(node, 4), _unsigned(node + 4, 2), _unsigned(node + 6, 2)
            key = leaf + offset + 8
            start = code.variable(key + key_size + (key_size & key_padding))
            is_apart = flags.equals(lmdb.IN_OVERFLOW)
            require((is_apart | flags.equals(0)) & (start.value + code.select(is_apart, 8, size) <= leaf + page_size))
            with code.when(is_apart):
                at = load(_unsigned(buffer + start.value, 8), size + header_size, lmdb.OVERFLOW)
                require(size + header_size <= _unsigned(buffer + (at + header_size - 4), 4) * page_size)
                start.value = at + header_size
            *shape, data, label = _datum(code, buffer, start.value, end := start.value + size)
            is_new = (shape[0] ^ previous[0].value) | (shape[1] ^ previous[1].value) | (shape[2] ^ previous[2].value)
            for column, value in enumerate((key, key + key_size, start.value, end, *shape, data, label, is_new)):
                table[column * count + done.value] = value
            for variable, value in zip(previous, shape, strict=True):
                variable.value = value
            done.value += 1
        first.value = 0
    return done.value


def _datum(code: Code, buffer: Pointer, start: Value, end: Value) -> list[Value]:
    """Returns a raw record's channels, height and width, where its bytes start, and its label.

    The shape is zeros for any other record, and also unless the fields come in order, as protobuf writes them.
    """
    at = code.variable(start)

    def next_byte(otherwise: int) -> Value:
        return code.either(at.value < end, lambda: _unsigned(buffer + at.value, 1), lambda: code.value(otherwise))

    def field(number: int, wire_type: int = 0) -> Value:
        """Returns the varint after this field's tag and moves past it, or returns 0 if another field comes next."""
        value, factor = code.variable(0), code.variable(1)
        goes_on = code.variable(next_byte(0).equals(number << 3 | wire_type).to(INT))
        at.value += goes_on.value
        with code.loop(lambda: goes_on.value > 0):
            byte = next_byte(0)
            value.value += (byte & 0x7F) * factor.value
            at.value = code.select(factor.value.equals(0), end, at.value) + 1  # after ten bytes it is malformed
            factor.value, goes_on.value = factor.value * 0x80, byte & 0x80
        return value.value

    shape = [
        field(number) for number in (Datum.CHANNELS_FIELD_NUMBER, Datum.HEIGHT_FIELD_NUMBER, Datum.WIDTH_FIELD_NUMBER)
    ]
    size, data = field(Datum.DATA_FIELD_NUMBER, wire_type=2), at.value
    is_raw = (size > 0) & (size <= end - data) & (shape[0] * shape[1] * shape[2]).equals(size)
    for side in (*shape, shape[0] * shape[1]):  # so the product cannot have overflowed
        is_raw &= side.within(2**31)
    at.value = code.select(is_raw, data + size, end)
    label, encoded = field(Datum.LABEL_FIELD_NUMBER).to(INT32).to(INT), field(Datum.ENCODED_FIELD_NUMBER)
    is_raw &= at.value.equals(end) & encoded.equals(0)
    return [*(code.select(is_raw, side, 0) for side in shape), data, label]
