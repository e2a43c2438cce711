"""Reads and writes whole files, and recognises files that were downloaded by mistake, such as HTML pages."""

import codecs
import errno
import io
import os
import re
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from jcaffe import limits
from jcaffe.errors import Error

StrPath = str | os.PathLike[str]

_LOOKALIKES = {
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head|\?xml)": (
        "an HTML page. Download the raw file, not the page that shows it"
    ),
    rb"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull` to fetch the real file",
    rb"PK\x03\x04|\x1f\x8b\x08": "a compressed archive. Unpack it first",
}


def read_bytes(path: StrPath, kind: type[Error], size: int = -1) -> bytes:
    """Returns a file's contents, or its first `size` bytes.

    Raises `kind` if the file is unreadable, empty or too large for memory, or is a device, an HTML page, a Git LFS
    pointer or an archive.
    """
    try:
        status = os.stat(path)
        if stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode):
            raise kind(f"{path}: this is a device, not a file.")
        limits.check_memory(status.st_size if size < 0 else size, f"{path}: reading it", kind)
        with open(path, "rb") as file:
            data = file.read(size)
    except (OSError, ValueError) as error:
        raise kind(f"{path}: cannot be read: {_reason(error)}.{windows_hint(path)}") from None
    if not data:
        raise kind(f"{path}: the file is empty.")
    for start, what in _LOOKALIKES.items():
        if re.match(start, data[:512]):
            raise kind(f"{path}: this is {what}.")
    return data


def decode(data: bytes, errors: str = "replace") -> str:
    """Decodes UTF-8, or UTF-16 if a byte-order mark says so, and normalizes the line endings.

    By default invalid bytes are replaced, so that one in a comment does no harm.
    """
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    return io.TextIOWrapper(io.BytesIO(data), encoding, errors).read()


def read_lines(
    path: StrPath, kind: type[Error], errors: str = "replace", may_be_empty: bool = False
) -> list[tuple[int, str]]:
    """Returns the number, from 1, and the stripped text of each line that is not blank. Raises as `read_bytes`."""
    if may_be_empty and os.path.isfile(path) and not os.path.getsize(path):
        return []
    text = decode(read_bytes(path, kind), errors).replace("\ufeff", "")  # joined files each bring their own mark
    lines = enumerate(text.split("\n"), start=1)
    return [(number, line.strip()) for number, line in lines if line.strip()]


def find(name: str, folder: StrPath | None) -> str:
    """Resolves a path that a definition in `folder` names: in the working directory, as in Caffe, or else in `folder`.

    Backslashes may separate its folders. Returns `name` unchanged if there is no such file.
    """
    spellings = dict.fromkeys([name, name.replace("\\", "/")])
    beside = (os.path.join(folder, each) for each in spellings) if name and folder is not None else ()
    return next(filter(os.path.exists, (*spellings, *beside)), name)


def windows_hint(path: StrPath) -> str:
    """Returns a hint to append to an error if `path` is a Windows path on another system, and otherwise ""."""
    if os.name != "nt" and re.search(r"\\|^[A-Za-z]:/", str(path)):
        return " A drive letter or a backslash makes it a Windows path. Give the path that it has on this machine."
    return ""


@contextmanager
def replacing(path: StrPath, kind: type[Error]) -> Iterator[Path]:
    """Yields a temporary path to write, which then replaces `path` atomically.

    A failure or a kill leaves `path` as it was. An `OSError` is raised as `kind`.
    """
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device, such as /dev/null, must stay one
            yield Path(path)
            return
        target = Path(os.path.realpath(path))
        draft = target.with_name(f".{target.name[:48]}.{secrets.token_hex(4)}.part")
        draft.touch(exist_ok=False)
        try:
            if target.exists():
                if not os.access(target, os.W_OK):
                    raise PermissionError(errno.EACCES, "it is write-protected")
                with suppress(OSError):  # some file systems have no modes
                    shutil.copymode(target, draft)
            yield draft
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
        _sync_folder(target.parent)
    except OSError as error:
        raise kind(f"{path}: cannot be written: {_reason(error)}.{windows_hint(path)}") from None


def _sync_folder(folder: Path) -> None:
    """Flushes a folder so that a rename survives a power cut, on the systems that can open a folder."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
