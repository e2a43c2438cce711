"""LMDB and LevelDB databases: reading them by position, in the byte order of their keys, and making new ones."""

import glob
import os
import secrets
import shutil
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from jcaffe.errors import DataError, Error, located
from jcaffe.extras import require
from jcaffe.formats import leveldb
from jcaffe.formats.files import StrPath, windows_hint

Record = tuple[bytes, bytes]
"""A key and its value."""

Put = Callable[[Sequence[Record]], None]

_STRIDE = 64
_VERIFIED_BYTES = 2**23


class Database(ABC):
    """An endless run of records, in which the first follows the last. Threads may share it, and it writes nothing.

    Neither format can seek to a position. So every 64th key is noted, as far as anyone has asked to read.
    """

    title: ClassVar[str]
    telltale: ClassVar[str]  # a file that every such database has

    def __init__(self, path: Path) -> None:
        self._lock = threading.Lock()
        self._marks = [b""]
        self._length: int | None = None

    @staticmethod
    @abstractmethod
    def library() -> Any:
        """The one that writes."""

    @classmethod
    @abstractmethod
    def writing(cls, path: Path) -> AbstractContextManager[Put]:
        """Makes a database in an empty folder."""

    @abstractmethod
    def scan(self, start: bytes = b"") -> Iterator[Record]:
        """Each record once, from the key `start` on."""

    def _keys(self, start: bytes) -> Iterator[bytes]:
        return (key for key, _ in self.scan(start))

    def read(self, position: int, count: int) -> list[Record]:
        return list(self.walk(position, count))

    def walk(self, position: int, count: int) -> Iterator[Record]:
        """The same, one at a time."""
        return islice(chain.from_iterable(map(self.scan, chain([self._key_at(position)], repeat(b"")))), count)

    def _key_at(self, position: int) -> bytes:
        with self._lock:
            if self._length is None and len(self._marks) <= position // _STRIDE + 1:
                self._mark(position // _STRIDE + 2)
        if self._length == 0:
            raise DataError("the database has no records.")
        mark, beyond = divmod(position % self._length if self._length else position, _STRIDE)
        return next(islice(self._keys(self._marks[mark]), beyond, None)) if beyond else self._marks[mark]

    def _mark(self, count: int) -> None:
        """Until there are `count` marks, or the length is known."""
        keys = self._keys(self._marks[-1])
        passed = list(islice(keys, 1))
        while len(self._marks) < count:
            passed += islice(keys, _STRIDE)
            if len(passed) <= _STRIDE:
                self._length = (len(self._marks) - 1) * _STRIDE + len(passed)
                return
            passed = passed[-1:]
            self._marks += passed


class LMDB(Database):
    title, telltale = "LMDB", "data.mdb"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._failure = self.library().Error
        try:
            self._environment = self.library().open(str(path), readonly=True, lock=False)
        except self._failure as error:
            raise DataError(f"cannot be read as LMDB: {error}") from None
        # The file is mapped into memory, so reading beyond its end would kill the process.
        needed = _mapped_size(self._environment)
        if (size := (path / self.telltale).stat().st_size) < needed:
            self._environment.close()
            raise DataError(f"{self.telltale} is truncated: it has {size} bytes of {needed}. Copy or convert it again.")
        # So could a damaged page. Checking them takes as long as reading all the keys in Python.
        if needed <= _VERIFIED_BYTES and (fault := _first_fault(path)):
            self._environment.close()
            raise DataError(f"{self.telltale} is damaged: {fault}. Copy or convert it again.")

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

    def scan(self, start: bytes = b"") -> Iterator[Record]:
        return self._from(start, values=True)

    def _keys(self, start: bytes) -> Iterator[bytes]:
        return self._from(start, values=False)

    def _from(self, start: bytes, values: bool) -> Iterator[Any]:
        try:
            with self._environment.begin() as transaction:
                if (cursor := transaction.cursor()).set_range(start):
                    yield from cursor.iternext(values=values)
        except self._failure as error:
            raise DataError(f"cannot be read as LMDB: {error}") from None


def _first_fault(path: Path) -> object:
    verifier = require("lmdb.verify", "lmdb")
    try:
        return next(iter(verifier.verify(str(path))), None)
    except verifier.VerifyError as error:
        return error


def _mapped_size(environment: Any) -> int:
    return (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]


class LevelDB(Database):
    title, telltale = "LevelDB", "CURRENT"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._reader = leveldb.Reader(path)

    @staticmethod
    def library() -> Any:
        try:
            return require("plyvel", "leveldb")
        except Error:
            raise DataError(
                'Writing a LevelDB needs the module plyvel, which the "leveldb" extra installs on x86-64 Linux up to '
                "Python 3.12. Elsewhere, build plyvel from its source, or give -backend lmdb."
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

    def scan(self, start: bytes = b"") -> Iterator[Record]:
        return self._reader.records(start)


BACKENDS: dict[str, type[Database]] = {"lmdb": LMDB, "leveldb": LevelDB}

# A process may not open one LMDB twice, as a train net and a test net would. They also share its marks.
_opened: weakref.WeakValueDictionary[tuple[int, ...], Database] = weakref.WeakValueDictionary()
_opening = threading.Lock()


def open_database(path: StrPath, backend: str) -> Database:
    """The database in the folder `path`. It closes when its last user drops it."""
    kind, folder = BACKENDS[backend], Path(path).resolve()
    with located(path), _opening:
        if not os.path.exists(folder / kind.telltale):
            raise DataError(_why_not(kind, folder) + windows_hint(path))
        identity = _identity(folder / kind.telltale)
        database = _opened[identity] = _opened.get(identity) or kind(folder)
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
        for other in target.parent.glob(f".{glob.escape(target.name)}.{'[0-9a-f]' * 8}.part"):  # left by a kill
            shutil.rmtree(other, ignore_errors=True)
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
