"""Reads a LevelDB without modifying it. LevelDB's own library locks, logs to and compacts whatever it opens.

The manifest lists the tables, which are sorted, and the logs hold what is not in a table yet. Of the entries for one
key, the latest counts. The formats are those of LevelDB's doc/log_format.md and doc/table_format.md.
"""

import bisect
import functools
import heapq
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from operator import itemgetter
from pathlib import Path
from typing import BinaryIO, NamedTuple

from google.protobuf.message import DecodeError

from jcaffe.errors import DataError
from jcaffe.extras import require
from jcaffe.formats import wire

Entry = tuple[bytes, int, bytes | None]
"""A key, its negated sequence number, and its value, or None if the key was deleted. The latest sorts first."""

_PAGE, _LOG_HEADER = 2**15, struct.Struct("<IHB")
_WHOLE, _FIRST, _LAST = 1, 2, 4  # kinds of fragment in a log
_LOG_NAME, _TABLE_ENDINGS = re.compile(r"([0-9]+)\.log"), (".ldb", ".sst")
_FOOTER, _MAGIC = 48, bytes.fromhex("57fb808b247547db")
_SNAPPY_RATIO = 22  # Snappy's highest compression ratio

# The fields of each kind of version edit in a manifest: n is a number, and s a string.
_VERSION_EDITS = {1: "s", 2: "n", 3: "n", 4: "n", 5: "ns", 6: "nn", 7: "nnnss", 9: "n"}
_COMPARATOR, _LOG, _DELETED, _ADDED, _PREVIOUS_LOG = 1, 2, 6, 7, 9


class _Table(NamedTuple):
    first: bytes
    last: bytes
    path: Path


class Reader:
    """A snapshot of a database at the time it was opened. It holds no file open between iterations."""

    def __init__(self, folder: Path) -> None:
        with _reading(folder / "CURRENT") as file:
            manifest = folder / Path(file.read(64).decode().strip()).name
        tables, logs = _read_manifest(manifest)
        self._memtable = sorted({entry[0]: entry for log in logs for entry in _read_log(log)}.values())
        self._index = functools.lru_cache(64)(_read_index)
        self._runs: list[list[_Table]] = []  # in each, the tables follow one another
        for table in sorted(tables):
            if not (run := next((run for run in self._runs if run[-1].last < table.first), [])):
                self._runs.append(run)
            run.append(table)

    def records(self, start: bytes) -> Iterator[tuple[bytes, bytes]]:
        """Yields each key and its value in order, from the key `start` on."""
        recent = range(bisect.bisect_left(self._memtable, (start,)), len(self._memtable))
        sources = [map(self._memtable.__getitem__, recent), *(self._entries(run, start) for run in self._runs)]
        previous = None
        for key, _, value in heapq.merge(*sources, key=itemgetter(0, 1)):
            if key >= start and key != previous and value is not None:
                yield key, value
            previous = key

    def _entries(self, run: list[_Table], start: bytes) -> Iterator[Entry]:
        """Yields the entries of a run of tables, from the block that holds `start` on."""
        for number in range(bisect.bisect_left(run, start, key=lambda table: table.last), len(run)):
            index = self._index(run[number].path)
            with _reading(run[number].path) as file:
                for _, handle in index[bisect.bisect_left(index, (start,)) :]:
                    for key, value in _read_block(file, handle):
                        yield key[:-8], -int.from_bytes(key[-7:], "little"), value if key[-8] else None


def _read_manifest(path: Path) -> tuple[list[_Table], list[Path]]:
    """Returns the tables and the logs that are in use, the oldest log first."""
    tables, settings = {}, {}
    with _reading(path) as file:
        for record in _log_records(file):
            at = 0
            while at < len(record):
                kind, at = wire.read_varint(record, at)
                fields: list = []
                for form in _VERSION_EDITS[kind]:
                    field, at = _read_string(record, at) if form == "s" else wire.read_varint(record, at)
                    fields.append(field)
                if kind == _ADDED:
                    level, number, _, first, last = fields
                    tables[level, number] = first[:-8], last[:-8]
                elif kind == _DELETED:
                    tables.pop(tuple(fields), None)
                else:
                    settings[kind] = fields[0]
        if settings[_COMPARATOR] != b"leveldb.BytewiseComparator":
            raise DataError("its keys are in an order of their own, so it was not written for Caffe.")
        first_log, names = settings[_LOG], {each.name for each in path.parent.iterdir()}
    # As in LevelDB, the logs are those that are there: an empty one is often left out of a copy.
    logs = sorted((int(match[1]), name) for name in names if (match := _LOG_NAME.fullmatch(name)))
    live = [name for number, name in logs if number >= first_log or number == settings.get(_PREVIOUS_LOG)]
    found = []
    for (_, number), keys in tables.items():
        if not (present := [name for ending in _TABLE_ENDINGS if (name := f"{number:06d}{ending}") in names]):
            raise DataError(f"its table {number:06d}.ldb is missing. Copy or convert it again.")
        found.append(_Table(*keys, path.parent / present[0]))
    return found, [path.parent / name for name in live]


def _read_log(path: Path) -> Iterator[Entry]:
    with _reading(path) as file:
        for batch in _log_records(file):
            (sequence, count), at = struct.unpack_from("<QI", batch), 12
            for number in range(sequence, sequence + count):
                has_value, (key, at) = batch[at], _read_string(batch, at + 1)
                value, at = _read_string(batch, at) if has_value else (None, at)
                yield key, -number, value


def _log_records(file: BinaryIO) -> Iterator[bytes]:
    """Yields the complete records of a log or a manifest. Each is stored in fragments that never cross a page.

    As in LevelDB, a last record that its writer never finished does not count. Any other damage is an error, where
    LevelDB would skip the damaged records.
    """
    fragments: list[bytes] = []
    while page := file.read(_PAGE):
        at = 0
        while at + _LOG_HEADER.size <= len(page):
            if (fragment := _fragment(page, at)) is None:
                if not _is_torn(page, at, file.read()):
                    raise ValueError
                return
            kind, at = fragment[0], at + _LOG_HEADER.size + len(fragment) - 1
            fragments = [fragment[1:]] if kind in (_WHOLE, _FIRST) else [*fragments, fragment[1:]]
            if kind in (_WHOLE, _LAST):
                yield b"".join(fragments)


def _fragment(page: bytes, at: int) -> bytes | None:
    """Returns the kind, as one byte, and the contents of the fragment at this offset, or None if it is not intact."""
    checksum, size, kind = _LOG_HEADER.unpack_from(page, at)
    if not _WHOLE <= kind <= _LAST or (end := at + _LOG_HEADER.size + size) > len(page):
        return None
    return fragment if _checksum(fragment := page[end - size - 1 : end]) == checksum else None


def _is_torn(page: bytes, at: int, later: bytes) -> bool:
    """Tells whether a broken fragment is a torn write: it ends early or in zeros, and nothing intact follows."""
    end = at + _LOG_HEADER.size + _LOG_HEADER.unpack_from(page, at)[1]
    if any(page[end - 1 :]) or any(later):
        return False
    return not any(_fragment(page, start) for start in range(at + 1, len(page) - _LOG_HEADER.size))


def _read_index(path: Path) -> list[tuple[bytes, bytes]]:
    """Returns a table's index: for each block, an upper bound of its keys, and its handle (offset and size)."""
    with _reading(path) as file:
        file.seek(max(file.seek(0, 2) - _FOOTER, 0))
        if not (footer := file.read()).endswith(_MAGIC):
            raise ValueError
        _, at = wire.read_varint(footer, wire.read_varint(footer, 0)[1])  # the first handle is that of the filters
        return [(key[:-8], handle) for key, handle in _read_block(file, footer[at:])]


def _read_block(file: BinaryIO, handle: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yields a block's keys and values. A key is stored as the length shared with the previous key, and the rest."""
    offset, at = wire.read_varint(handle, 0)
    size, _ = wire.read_varint(handle, at)
    if offset + size > file.seek(0, 2):
        raise ValueError
    file.seek(offset)
    if _checksum(stored := file.read(size + 1)) != int.from_bytes(file.read(4), "little"):
        raise ValueError
    block, length = (unpacked := _decompress(memoryview(stored)[:-1]), len(unpacked)) if stored[-1] else (stored, size)
    key, at, end = b"", 0, length - 4 - 4 * int.from_bytes(block[length - 4 : length], "little")
    while at < end:
        shared, rest, size, high = block[at : at + 4]
        if shared | rest | high < 0x80 <= size:  # as for most small images: varints of one, one and two bytes
            size, at = size & 0x7F | high << 7, at + 4
        else:
            shared, at = wire.read_varint(block, at)
            rest, at = wire.read_varint(block, at)
            size, at = wire.read_varint(block, at)
        key, at = key[:shared] + block[at : at + rest], at + rest + size
        yield key, block[at - size : at]


def _decompress(block: memoryview) -> bytes:
    cramjam = require("cramjam", "leveldb")
    try:
        if cramjam.snappy.decompress_raw_len(block) > _SNAPPY_RATIO * len(block):
            raise ValueError
        return bytes(cramjam.snappy.decompress_raw(block))
    except cramjam.DecompressionError:
        raise ValueError from None


def _checksum(data: bytes) -> int:
    """Returns the checksum as it is stored: rotated and offset."""
    checksum = require("google_crc32c", "leveldb").value(data)
    return ((checksum >> 15 | checksum << 17) + 0xA282EAD8) % 2**32


def _read_string(data: bytes, at: int) -> tuple[bytes, int]:
    size, at = wire.read_varint(data, at)
    return data[at : at + size], at + size


@contextmanager
def _reading(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise DataError(f"its file {path.name} cannot be read: {error.strerror}.") from None
    except (ValueError, LookupError, struct.error, DecodeError):
        raise DataError(f"its file {path.name} is damaged or truncated. Copy or convert it again.") from None
