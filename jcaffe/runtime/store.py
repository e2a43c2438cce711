"""Keeps entries by key in a folder that is private to its user, bounded in size, and safe to share among processes."""

import contextlib
import hashlib
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

_BLOCK = 4096  # bytes that even the smallest file takes
_CHECKSUM = hashlib.sha256().digest_size


@dataclass
class Store:
    """An entry that cannot be read or written is as good as absent. It is never an error."""

    folder: Path
    limit: int = 2**28  # bytes. The entries that were used longest ago give way
    _spare: int = 0  # bytes that can be written before the folder must be looked at again

    def is_private(self) -> bool:
        """Makes the folder if there is none."""
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        return _is_ours_alone(self.folder.stat())

    def get(self, key: bytes) -> bytes | None:
        path = self.folder / key.hex()
        with contextlib.suppress(OSError), path.open("rb") as file:
            if _is_ours_alone(os.fstat(file.fileno())):  # even if someone has swapped the folder
                checksum, value = file.read(_CHECKSUM), file.read()
                if checksum == _checksum(key, value):
                    with contextlib.suppress(OSError):
                        os.utime(path)
                    return value
        return None

    def put(self, key: bytes, value: bytes) -> None:
        """Writes an entry atomically. One that a crash leaves half written fails its checksum."""
        with contextlib.suppress(OSError):
            descriptor, draft = tempfile.mkstemp(dir=self.folder)
            try:
                with open(descriptor, "wb") as file:
                    file.writelines([_checksum(key, value), value])
                os.replace(draft, self.folder / key.hex())
            finally:
                Path(draft).unlink(missing_ok=True)
            self._spare -= len(value) + _BLOCK
            if self._spare < 0:
                self._evict()

    def _evict(self) -> None:
        files = []
        for entry in os.scandir(self.folder):
            with contextlib.suppress(FileNotFoundError):  # another process is at work here too
                files.append((entry.stat().st_mtime_ns, entry.stat().st_size + _BLOCK, entry.path))
        self._spare = self.limit
        for _, size, path in sorted(files, reverse=True):
            if size > self._spare:
                Path(path).unlink(missing_ok=True)
            else:
                self._spare -= size


def _is_ours_alone(status: os.stat_result) -> bool:
    return status.st_uid == os.getuid() and not status.st_mode & 0o077


def _checksum(key: bytes, value: bytes) -> bytes:
    return hashlib.sha256(key + value).digest()
