"""Reads an LMDB and validates each page.

LMDB's own library trusts every page, so a damaged one can kill the process. It also refuses to open a database that the
process has open already.

The file is a B+ tree of pages. The first two say where its root is, and the one with the later transaction counts. The
layouts are those of LMDB's mdb.c on a 64-bit, little-endian machine.
"""

import bisect
import functools
import os
import struct
import threading
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

from jcaffe.errors import DataError

T = TypeVar("T")

Record = tuple[bytes, bytes]
"""A key and its value."""

_MAGIC = bytes.fromhex("dec0efbe")
_HEADER_SIZES = {1: 16, 3: 24}  # of a page, by the version of the format: LMDB 0.9 writes 1, and LMDB 1.0 writes 3
# By that size: the base of a node's offset, and 1 if keys are padded to an even length.
LAYOUTS = {16: (0, 0), 24: (24, 1)}
_META = struct.Struct("<4xI16xI44x6xH24xQQQQ")  # from the magic on: the version, and the fields of `Meta`
_NODE = struct.Struct("<IHH")  # the size of the value, flags, and the size of the key, which comes next
BRANCH, LEAF, OVERFLOW = 1, 2, 4  # kinds of page
IN_OVERFLOW = 1  # the flag of a node that holds the number of its value's first page

_MAX_DEPTH = 32
_WINDOW = 2**16  # bytes that are read at once, as neighbouring records mostly lie in neighbouring pages
_CHUNK = 2**19  # bytes of records read between two checks of whether the database has changed
_ATTEMPTS = 100


class Meta(NamedTuple):
    """The file's layout, and the tree that one transaction has left."""

    header_size: int
    page_size: int
    depth: int
    records: int
    root: int
    last_page: int
    transaction: int


class Span(NamedTuple):
    """Where `length` consecutive records are: in these `leaves`, after the first `skipped` records of the first."""

    descriptor: int  # of the open file
    file_size: int
    meta: Meta
    leaves: list[int]
    skipped: int
    length: int


class Reader:
    """A thread-safe reader of `data.mdb`, by record position. It locks nothing and follows a writer's commits."""

    def __init__(self, path: Path) -> None:
        self._file = _File(path)
        self._tree = _Tree(self._file)
        # LMDB never writes pages that a transaction took and freed again, so a short file may still be whole.
        if self._file.size < (self._tree.meta.last_page + 1) * self._tree.meta.page_size:
            for _ in self.records():
                pass

    def __len__(self) -> int:
        return self._tree.meta.records

    def records(self) -> Iterator[Record]:
        """Yields each record once."""
        position = 0
        while position < len(self):
            yield from (chunk := self.chunk(position, len(self) - position))
            position += len(chunk)

    def chunk(self, position: int, most: int) -> list[Record]:
        """Returns at least one record and at most `most`, from `position` modulo the length on."""
        for _ in range(_ATTEMPTS):
            # A writer reuses old pages, so what was read counts only if nothing was committed meanwhile.
            tree = self._tree
            try:
                records = tree.chunk(position, most)
                if _read_meta(self._file) == tree.meta:
                    return records
            except DataError:
                if _read_meta(self._file) == tree.meta:
                    raise
            self._tree = _Tree(self._file)
        raise DataError("it changes faster than it can be read. Wait until the program that writes it is done.")

    def read_span(self, position: int, most: int, read: Callable[[Span], T | None]) -> T | None:
        """Returns what `read` makes of the span of up to `most` records, from `position` modulo the length on.

        Returns None if the database is empty or damaged, or has changed. `chunk` deals with those.
        """
        tree = self._tree
        try:
            result = read(tree.span(position, most)) if tree.meta.records else None
            return result if _read_meta(self._file) == tree.meta else None
        except DataError:
            return None


class _File:
    """A file that threads and forked processes may read at once. It closes when it is garbage-collected."""

    def __init__(self, path: Path) -> None:
        try:
            self._raw = path.open("rb", buffering=0)
        except OSError as error:
            raise DataError(f"{path.name} cannot be read: {error.strerror}.") from None
        self.descriptor, self._lock = self._raw.fileno(), threading.Lock()
        weakref.finalize(self, self._raw.close)

    @property
    def size(self) -> int:
        return os.fstat(self.descriptor).st_size

    def read(self, offset: int, size: int) -> bytes:
        try:
            if os.name != "nt":
                return os.pread(self.descriptor, size, offset)
            with self._lock:  # Windows has no pread, and no fork
                self._raw.seek(offset)
                return self._raw.read(size)
        except OSError as error:
            raise DataError(f"data.mdb cannot be read: {error.strerror}.") from None


def _read_meta(file: _File) -> Meta:
    first = _parse_meta(file.read(0, 256))
    return max(first, _parse_meta(file.read(first.page_size, 256)), key=lambda meta: meta.transaction)


@functools.lru_cache(64)
def _parse_meta(page: bytes) -> Meta:
    if (start := page.find(_MAGIC)) in _HEADER_SIZES.values() and len(page) >= start + _META.size:
        version, *fields = _META.unpack_from(page, start)
        meta = Meta(start, *fields)
        if _HEADER_SIZES.get(version) == start and 256 <= meta.page_size <= _WINDOW and meta.depth <= _MAX_DEPTH:
            return meta
    raise DataError(
        "cannot be read as LMDB: data.mdb is damaged or truncated, or was not written on a 64-bit, little-endian "
        "machine. Copy or convert it again."
    )


class _Tree:
    """The B+ tree as one transaction left it. Its leaves are listed lazily, as far as reads have reached."""

    def __init__(self, file: _File) -> None:
        self.meta = _read_meta(file)
        self._file, self._size = file, file.size
        self._lock = threading.Lock()
        self._leaves: list[int] = []
        self._starts = [0]  # the position of each listed leaf's first record, and of the next leaf's
        self._seen: set[int] = set()
        self._unlisted = [(self.meta.root, 1)] if self.meta.depth else []  # pages and their depths; the next is last

    def chunk(self, position: int, most: int) -> list[Record]:
        if not self.meta.records:
            raise DataError("the database has no records.")
        pages, position = _Pages(self._file, self.meta, self._size), position % self.meta.records
        end = min(position + most, self.meta.records)
        records: list[Record] = []
        with self._lock:
            self._list_until(position, pages)
            leaf = bisect.bisect(self._starts, position) - 1
        while position < end and pages.value_bytes < _CHUNK:
            if leaf == len(self._leaves):
                with self._lock:
                    self._list_until(position, pages)
            start = self._starts[leaf]
            records += (found := pages.records(self._leaves[leaf], position - start, end - start))
            position, leaf = position + len(found), leaf + 1
        return records

    def span(self, position: int, most: int) -> Span:
        position %= self.meta.records
        end = min(position + most, self.meta.records)
        with self._lock:
            if self._starts[-1] < end:
                self._list_until(end - 1, _Pages(self._file, self.meta, self._size))
            first, last = bisect.bisect(self._starts, position) - 1, bisect.bisect_left(self._starts, end)
            leaves, skipped = self._leaves[first:last], position - self._starts[first]
        return Span(self._file.descriptor, self._size, self.meta, leaves, skipped, end - position)

    def _list_until(self, position: int, pages: "_Pages") -> None:
        """Lists leaves until one of them holds the record at `position`. A failure leaves the list as it was."""
        while self._starts[-1] <= position:
            if not self._unlisted:
                raise _damaged(f"it declares {self.meta.records} records, but holds {self._starts[-1]}")
            number, depth = self._unlisted[-1]
            if number in self._seen:
                raise _damaged(f"page {number} is in its tree twice")
            if depth < self.meta.depth:
                self._unlisted[-1:] = [(child, depth + 1) for child in reversed(pages.children(number))]
            else:
                end = self._starts[-1] + len(pages.nodes(number, LEAF)[1])
                if end > self.meta.records or (end == self.meta.records and len(self._unlisted) > 1):
                    raise _damaged(f"it holds more than the {self.meta.records} records that it declares")
                self._starts.append(end)
                self._leaves.append(number)
                self._unlisted.pop()
            self._seen.add(number)


class _Pages:
    """Reads pages for one thread, and checks every number in them before it is used."""

    def __init__(self, file: _File, meta: Meta, size: int) -> None:
        self._file, self._size = file, size
        self._page_size, self._header_size, self._last_page = meta.page_size, meta.header_size, meta.last_page
        # A page starts with its own number and its kind. Then comes the end of its offsets, or the pages of its value.
        self._header = struct.Struct(f"<Q{meta.header_size - 14}xHH")
        self._overflow_header = struct.Struct(f"<Q{meta.header_size - 14}xHI")
        self._base, self._key_padding = LAYOUTS[meta.header_size]
        self._window, self._start = b"", 0
        self.value_bytes = 0  # read so far

    def nodes(self, number: int, kind: int) -> tuple[bytes, tuple[int, ...]]:
        """Returns a branch or a leaf, and the offsets of its nodes."""
        at, base = self._load(number, self._page_size), self._base
        page = self._window[at : at + self._page_size]
        own, found, end = self._header.unpack_from(page)
        if own != number or found != kind or not self._header_size + 2 <= end + base <= len(page):
            raise _damaged_page(number)
        offsets = struct.unpack_from(f"<{(end + base - self._header_size) // 2}H", page, self._header_size)
        if min(offsets) < end or max(offsets) + base + _NODE.size > len(page):
            raise _damaged_page(number)
        return page[base:], offsets

    def children(self, number: int) -> list[int]:
        page, offsets = self.nodes(number, BRANCH)
        return [int.from_bytes(page[at : at + 6], "little") for at in offsets]

    def records(self, number: int, first: int, end: int) -> list[Record]:
        """Returns a leaf's records from `first` to `end`, or fewer if they are large."""
        page, offsets = self.nodes(number, LEAF)
        records = []
        for at in offsets[first:end]:
            size, flags, key_size = _NODE.unpack_from(page, at)
            key_end = at + _NODE.size + key_size
            start = key_end + (key_size & self._key_padding)
            if flags == IN_OVERFLOW and start + 8 <= len(page):
                value = self._overflow(int.from_bytes(page[start : start + 8], "little"), size)
            elif not flags and start + size <= len(page):
                value = page[start : start + size]
            else:
                raise _damaged(f"page {number} holds something other than plain records, such as a named database")
            records.append((page[key_end - key_size : key_end], value))
            self.value_bytes += size
            if self.value_bytes >= _CHUNK:
                break
        return records

    def _overflow(self, number: int, size: int) -> bytes:
        """Returns a value that has pages of its own. A large one is read directly, which saves a copy."""
        skipped, is_small = self._header_size, size < _WINDOW // 4
        if is_small:
            at = self._load(number, skipped + size)
            own, kind, pages = self._overflow_header.unpack_from(self._window, at)
        else:
            own, kind, pages = self._overflow_header.unpack(self._read(number, 0, skipped))
        if own != number or kind != OVERFLOW or skipped + size > pages * self._page_size:
            raise _damaged_page(number)
        return self._window[at + skipped : at + skipped + size] if is_small else self._read(number, skipped, size)

    def _load(self, number: int, size: int) -> int:
        """Makes the window hold `size` bytes from the start of a page, and returns where in it they start."""
        if 0 <= (at := number * self._page_size - self._start) <= len(self._window) - size:
            return at
        self._window, self._start = self._read(number, 0, size, most=_WINDOW), number * self._page_size
        return 0

    def _read(self, number: int, skipped: int, least: int, most: int = 0) -> bytes:
        if number > self._last_page:
            raise _damaged(f"it refers to page {number}, but its last is {self._last_page}")
        offset = number * self._page_size + skipped
        data = self._file.read(offset, most or least) if offset + least <= self._size else b""
        if len(data) < least:
            raise DataError(
                f"data.mdb is truncated: it has {self._file.size} bytes, but needs at least {offset + least}. Copy or "
                "convert it again."
            )
        return data


def _damaged_page(number: int) -> DataError:
    return _damaged(f"page {number} is not what its tree says")


def _damaged(problem: str) -> DataError:
    return DataError(f"data.mdb is damaged: {problem}. Copy or convert it again.")
