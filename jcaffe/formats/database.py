"""LMDB and LevelDB databases: reading them by position, in the byte order of their keys, and making new ones."""

import os
import secrets
import shutil
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from jcaffe.errors import DataError, Error, located
from jcaffe.extras import require
from jcaffe.formats.files import StrPath

Record = tuple[bytes, bytes]
"""A key and its value."""

Put = Callable[[Sequence[Record]], None]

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

    @classmethod
    @abstractmethod
    def writing(cls, path: Path) -> AbstractContextManager[Put]:
        """Makes a database in an empty folder."""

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
        needed = _mapped_size(self._environment)
        if (size := (path / self.telltale).stat().st_size) < needed:
            self._environment.close()
            raise DataError(f"{self.telltale} is truncated: it has {size} bytes of {needed}. Copy or convert it again.")

    @staticmethod
    def library() -> Any:
        return require("lmdb", "lmdb")

    @classmethod
    @contextmanager
    def writing(cls, path: Path) -> Iterator[Put]:
        def put(records: Sequence[Record]) -> None:
            room = sum(2 * (len(key) + len(value)) + 64 for key, value in records) + 2**24
            environment.set_mapsize((_mapped_size(environment) + room) >> 20 << 20)
            with environment.begin(write=True) as transaction:
                transaction.cursor().putmulti(records)

        with cls.library().open(str(path), lock=False, sync=False, mode=0o666) as environment:
            yield put
            environment.sync(True)

    @contextmanager
    def _walk(self, key: bytes, values: bool) -> Iterator[Iterator[Any]]:
        with self._environment.begin() as transaction:
            cursor = transaction.cursor()
            yield cursor.iternext(values=values) if cursor.set_range(key) else iter(())


def _mapped_size(environment: Any) -> int:
    return (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]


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

    @classmethod
    @contextmanager
    def writing(cls, path: Path) -> Iterator[Put]:
        def put(records: Sequence[Record]) -> None:
            with store.write_batch(sync=True) as batch:
                for record in records:
                    batch.put(*record)

        with closing(cls.library().DB(str(path), create_if_missing=True, block_size=2**16)) as store:
            yield put

    def _walk(self, key: bytes, values: bool) -> AbstractContextManager[Iterator[Any]]:
        return self._store.iterator(start=key, include_value=values, verify_checksums=True)


BACKENDS: dict[str, type[Database]] = {"lmdb": LMDB, "leveldb": LevelDB}

# Neither library lets a process open one database twice, as a train net and a test net would.
_opened: weakref.WeakValueDictionary[tuple[int, ...], Database] = weakref.WeakValueDictionary()
_opening = threading.Lock()


def open_database(path: StrPath, backend: str) -> Database:
    """The database in the folder `path`. It closes when its last user drops it."""
    kind, folder = BACKENDS[backend], Path(path).resolve()
    with located(path), _opening:
        if not os.path.exists(folder / kind.telltale):
            raise DataError(_why_not(kind, folder))
        database = _opened.get(_identity(folder / kind.telltale)) or kind(folder)
        _opened[_identity(folder / kind.telltale)] = database  # opening a LevelDB writes that file anew
    return database


def _identity(file: Path) -> tuple[int, ...]:
    """Unlike its path, this tells a database from one that has since been made in its place."""
    status = file.stat()
    return status.st_dev, status.st_ino, status.st_mtime_ns


class Draft(NamedTuple):
    """A database that is being written."""

    folder: Path
    put: Put


@contextmanager
def new_database(path: StrPath, backend: str) -> Iterator[Draft]:
    """The database takes its name only once it is whole, and never that of anything but an empty folder."""
    kind, target = BACKENDS[backend], Path(path).resolve()
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.part")
    failure = kind.library().Error
    try:
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise DataError(f"{path}: it already exists. Remove it, or choose another name.")
        draft.mkdir()
        with kind.writing(draft) as put:
            yield Draft(draft, put)
        draft.rename(target)
    except (OSError, failure) as error:
        raise DataError(f"{path}: cannot be written: {getattr(error, 'strerror', None) or error}.") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _why_not(kind: type[Database], folder: Path) -> str:
    for other in BACKENDS.values():
        if os.path.exists(folder / other.telltale):
            return f"this is {other.title}, but the backend is {kind.title}. Set the backend to {other.title.upper()}."
    if not os.path.exists(folder):
        return "there is no such database."
    return f"this is not {kind.title}, which is a folder that holds the file {kind.telltale}."
