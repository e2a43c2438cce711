"""Reading LMDB and LevelDB databases by position, in the byte order of their keys."""

import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

from jcaffe.errors import DataError, Error, located
from jcaffe.extras import require
from jcaffe.formats.files import StrPath

Record = tuple[bytes, bytes]
"""A key and its value."""

_STRIDE = 64


class Database(ABC):
    """An endless run of records, in which the first follows the last. Threads may share it.

    Neither library can seek to a position. So every 64th key is noted, as far as anyone has asked to read.
    """

    title: ClassVar[str]
    telltale: ClassVar[str]  # a file that every such database has

    def __init__(self, path: Path) -> None:
        self._lock = threading.Lock()
        self._marks = [b""]
        self._length: int | None = None

    @staticmethod
    @abstractmethod
    def library() -> Any: ...

    @abstractmethod
    def _walk(self, key: bytes, values: bool) -> AbstractContextManager[Iterator[Any]]:
        """The keys from `key` on, or the records if `values`."""

    def read(self, position: int, count: int) -> list[Record]:
        records: list[Record] = []
        with self._lock, self._reporting():
            while missing := count - len(records):
                with self._walk(self._key_at(position + len(records)), values=True) as walk:
                    records += islice(walk, missing)
        return records

    def scan(self) -> Iterator[Record]:
        """Each record once."""
        with self._reporting(), self._walk(b"", values=True) as walk:
            yield from walk

    def _key_at(self, position: int) -> bytes:
        while self._length is None and len(self._marks) <= position // _STRIDE + 1:
            with self._walk(self._marks[-1], values=False) as walk:
                keys = list(islice(walk, _STRIDE + 1))
            if len(keys) > _STRIDE:
                self._marks.append(keys[-1])
            else:
                self._length = (len(self._marks) - 1) * _STRIDE + len(keys)
        if self._length == 0:
            raise DataError("the database has no records.")
        mark, beyond = divmod(position % self._length if self._length else position, _STRIDE)
        with self._walk(self._marks[mark], values=False) as walk:
            return next(islice(walk, beyond, None))

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        failure = self.library().Error
        try:
            yield
        except failure as error:
            raise DataError(f"cannot be read as {self.title}: {error}") from None


class LMDB(Database):
    title, telltale = "LMDB", "data.mdb"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self._reporting():
            self._environment = self.library().open(str(path), readonly=True, lock=False)
        # The file is mapped into memory, so reading beyond its end would kill the process.
        needed = (self._environment.info()["last_pgno"] + 1) * self._environment.stat()["psize"]
        if (size := (path / self.telltale).stat().st_size) < needed:
            self._environment.close()
            raise DataError(f"{self.telltale} is truncated: it has {size} bytes of {needed}. Copy or convert it again.")

    @staticmethod
    def library() -> Any:
        return require("lmdb", "lmdb")

    @contextmanager
    def _walk(self, key: bytes, values: bool) -> Iterator[Iterator[Any]]:
        with self._environment.begin() as transaction:
            cursor = transaction.cursor()
            yield cursor.iternext(values=values) if cursor.set_range(key) else iter(())


class LevelDB(Database):
    title, telltale = "LevelDB", "CURRENT"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self._reporting():
            self._store = self.library().DB(str(path), max_open_files=100)

    @staticmethod
    def library() -> Any:
        try:
            return require("plyvel", "leveldb")
        except Error:
            raise DataError(
                'LevelDB needs the module plyvel, which the "leveldb" extra installs on x86-64 Linux up to Python '
                "3.12. Elsewhere, build plyvel from its source, or convert the data again with -backend lmdb."
            ) from None

    def _walk(self, key: bytes, values: bool) -> AbstractContextManager[Iterator[Any]]:
        return self._store.iterator(start=key, include_value=values, verify_checksums=True)


BACKENDS: dict[str, type[Database]] = {"lmdb": LMDB, "leveldb": LevelDB}

# Neither library lets a process open one database twice, as a train net and a test net would.
_opened: weakref.WeakValueDictionary[Path, Database] = weakref.WeakValueDictionary()
_opening = threading.Lock()


def open_database(path: StrPath, backend: str) -> Database:
    """The database in the folder `path`. It closes when its last user drops it."""
    kind, folder = BACKENDS[backend], Path(path).resolve()
    with located(path), _opening:
        if not os.path.exists(folder / kind.telltale):
            raise DataError(_why_not(kind, folder))
        database = _opened[folder] = _opened.get(folder) or kind(folder)
    return database


def _why_not(kind: type[Database], folder: Path) -> str:
    for other in BACKENDS.values():
        if os.path.exists(folder / other.telltale):
            return f"this is {other.title}, but the backend is {kind.title}. Set the backend to {other.title.upper()}."
    if not os.path.exists(folder):
        return "there is no such database."
    return f"this is not {kind.title}, which is a folder that holds the file {kind.telltale}."
