"""Reads LMDB and LevelDB databases by position, in the byte order of their keys, and creates new ones."""

import errno
import glob
import os
import secrets
import shutil
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from jcaffe.errors import DataError, Error, located
from jcaffe.extras import require
from jcaffe.formats import leveldb, lmdb
from jcaffe.formats.files import StrPath, windows_hint
from jcaffe.formats.lmdb import Record

Put = Callable[[Sequence[Record]], None]

_INDEX_STRIDE = 64
_DRAFT_SUFFIX = f".{'[0-9a-f]' * 8}.part"  # as a glob


class Database(ABC):
    """A read-only database, seen as an endless sequence in which the first record follows the last. Thread-safe."""

    title: ClassVar[str]
    marker_file: ClassVar[str]  # a file that every such database has

    @abstractmethod
    def __init__(self, path: Path) -> None:
        """Opens the database in this folder."""

    @staticmethod
    @abstractmethod
    def library() -> Any:
        """Returns the module that writes this kind of database. Raises `Error` if it is not installed."""

    @classmethod
    @abstractmethod
    def writing(cls, path: Path) -> AbstractContextManager[Put]:
        """Creates a database in an empty folder, and yields a function that adds records to it."""

    @abstractmethod
    def scan(self) -> Iterator[Record]:
        """Yields each record once."""

    @abstractmethod
    def walk(self, position: int, count: int) -> Iterator[Record]:
        """Yields `count` records, from `position` on."""

    def count(self) -> int:
        """Returns the number of records."""
        return sum(1 for _ in self.scan())

    def read(self, position: int, count: int) -> list[Record]:
        """Returns `count` records, from `position` on."""
        return list(self.walk(position, count))


class LMDB(Database):
    """An LMDB database."""

    title, marker_file = "LMDB", "data.mdb"

    def __init__(self, path: Path) -> None:
        self.reader = lmdb.Reader(path / self.marker_file)

    def count(self) -> int:
        return len(self.reader)

    @staticmethod
    def library() -> Any:
        return require("lmdb", "lmdb")

    @classmethod
    @contextmanager
    def writing(cls, path: Path) -> Iterator[Put]:
        def put(records: Sequence[Record]) -> None:
            headroom = sum(2 * (len(key) + len(value)) + 64 for key, value in records) + 2**24
            environment.set_mapsize((_mapped_size(environment) + headroom) >> 20 << 20)
            with environment.begin(write=True) as transaction:
                transaction.cursor().putmulti(records)

        with cls.library().open(str(path), lock=False, sync=False, mode=0o666) as environment:
            yield put
            environment.sync(True)

    def scan(self) -> Iterator[Record]:
        return self.reader.records()

    def walk(self, position: int, count: int) -> Iterator[Record]:
        while count > 0:
            yield from (chunk := self.reader.chunk(position, count))
            position, count = position + len(chunk), count - len(chunk)


def _mapped_size(environment: Any) -> int:
    return (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]


class LevelDB(Database):
    """A LevelDB database. It cannot seek by position, so every 64th key is indexed, as far as reads have reached."""

    title, marker_file = "LevelDB", "CURRENT"

    def __init__(self, path: Path) -> None:
        self._reader = leveldb.Reader(path)
        self._lock = threading.Lock()
        self._index = [b""]
        self._length: int | None = None

    @staticmethod
    def library() -> Any:
        try:
            return require("plyvel", "leveldb")
        except Error:
            raise DataError(
                'Writing a LevelDB needs the module plyvel, which the "leveldb" extra installs on x86-64 Linux up to '
                "Python 3.12. Elsewhere, build plyvel from its source, or write an LMDB."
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

    def scan(self) -> Iterator[Record]:
        return self._reader.records(b"")

    def walk(self, position: int, count: int) -> Iterator[Record]:
        starts = chain([self._key_at(position)], repeat(b""))
        return islice(chain.from_iterable(map(self._reader.records, starts)), count)

    def _keys(self, start: bytes) -> Iterator[bytes]:
        return (key for key, _ in self._reader.records(start))

    def _key_at(self, position: int) -> bytes:
        with self._lock:
            if self._length is None and len(self._index) <= position // _INDEX_STRIDE + 1:
                self._extend_index(position // _INDEX_STRIDE + 2)
        if self._length == 0:
            raise DataError("the database has no records.")
        entry, beyond = divmod(position % self._length if self._length else position, _INDEX_STRIDE)
        return next(islice(self._keys(self._index[entry]), beyond, None)) if beyond else self._index[entry]

    def _extend_index(self, count: int) -> None:
        """Extends the index until it has `count` keys, or the database's length is known."""
        keys = self._keys(self._index[-1])
        passed = list(islice(keys, 1))
        while len(self._index) < count:
            passed += islice(keys, _INDEX_STRIDE)
            if len(passed) <= _INDEX_STRIDE:
                self._length = (len(self._index) - 1) * _INDEX_STRIDE + len(passed)
                return
            passed = passed[-1:]
            self._index += passed


BACKENDS: dict[str, type[Database]] = {"lmdb": LMDB, "leveldb": LevelDB}


def open_database(path: StrPath, backend: str) -> Database:
    """Opens the database in the folder `path`, whose `backend` is "lmdb" or "leveldb".

    It closes when it is garbage-collected. Raises `DataError` if it is missing, damaged or of the other kind.
    """
    kind, folder = BACKENDS[backend], Path(path).resolve()
    with located(path):
        if not os.path.exists(folder / kind.marker_file):
            raise DataError(_explain_missing(kind, folder) + windows_hint(path))
        return kind(folder)


class PendingDatabase(NamedTuple):
    """A database that is being written."""

    folder: Path
    put: Put


@contextmanager
def new_database(path: StrPath, backend: str) -> Iterator[PendingDatabase]:
    """Creates a database in a temporary folder, and moves it to `path` once the block ends without an error.

    Raises `DataError` if it cannot be written, or if `path` exists and is anything but an empty folder.
    """
    kind, target = BACKENDS[backend], Path(path).resolve()
    # A folder that exists may be a mount point or the working directory, and Windows renames nothing onto one.
    home = target if target.is_dir() else target.parent
    draft = home / f".{target.name}.{secrets.token_hex(4)}.part"
    failure = kind.library().Error
    try:
        with ExitStack() as unfinished:
            if not _is_free(target):
                raise DataError(f"{path}: it already exists. Remove it, or choose another name.")
            draft.mkdir()
            unfinished.callback(shutil.rmtree, draft, ignore_errors=True)
            with kind.writing(draft) as put:
                yield PendingDatabase(draft, put)
            unfinished.pop_all()
    except (OSError, failure) as error:
        raise DataError(f"{path}: cannot be written: {getattr(error, 'strerror', None) or error}.") from None
    try:
        _publish(draft, target, kind.marker_file)
    except OSError as error:
        raise DataError(f"{path}: cannot be written: {error.strerror}. The finished database is in {draft}.") from None
    for other in (*_drafts(target, target.parent), *_drafts(target, target)):  # left by a kill
        shutil.rmtree(other, ignore_errors=True)


def _drafts(target: Path, folder: Path) -> list[Path]:
    return list(folder.glob(f".{glob.escape(target.name)}{_DRAFT_SUFFIX}"))


def _is_free(target: Path) -> bool:
    return not target.exists() or (target.is_dir() and set(target.iterdir()) <= set(_drafts(target, target)))


def _publish(draft: Path, target: Path, marker_file: str) -> None:
    """Moves a finished database to `target`. If that folder exists, the file that marks a database moves last."""
    if not _is_free(target):
        raise FileExistsError(errno.EEXIST, "something else has taken its name meanwhile")
    if not target.exists():
        draft.rename(target)
        return
    for file in sorted(draft.iterdir(), key=lambda file: file.name == marker_file):
        file.rename(target / file.name)


def _explain_missing(kind: type[Database], folder: Path) -> str:
    for other in BACKENDS.values():
        if os.path.exists(folder / other.marker_file):
            return f"this is {other.title}, but the backend is {kind.title}. Set the backend to {other.title.upper()}."
    if not os.path.exists(folder):
        return "there is no such database."
    return f"this is not {kind.title}, which is a folder that holds the file {kind.marker_file}."
