"""Reading and writing whole files, and recognising the things that people download by mistake."""

import io
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jcaffe.errors import Error

StrPath = str | os.PathLike[str]

_LOOKALIKES = {
    (b"<!doctype", b"<html", b"<head", b"<?xml"): "an HTML page. Download the raw file, not the page that shows it",
    (b"version https://git-lfs",): "a Git LFS pointer. Run `git lfs pull` to fetch the real file",
    (b"pk\x03\x04", b"\x1f\x8b\x08"): "a compressed archive. Unpack it first",
    (b"\xff\xfe", b"\xfe\xff"): "UTF-16 text. Save it as UTF-8",
}


def read_bytes(path: StrPath, kind: type[Error], size: int = -1) -> bytes:
    """The file's contents, or its first `size` bytes. A missing, empty or plainly wrong file raises a `kind`."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(size)
    except OSError as error:
        raise kind(f"{path}: cannot be read: {error.strerror}.") from None
    if not data:
        raise kind(f"{path}: the file is empty.")
    start = data[:512].lstrip().lower()
    for marks, what in _LOOKALIKES.items():
        if start.startswith(marks):
            raise kind(f"{path}: this is {what}.")
    return data


def decode(data: bytes) -> str:
    """Text as UTF-8, with any line ends and perhaps a byte-order mark. A stray byte in a comment does no harm."""
    return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", errors="replace").read()


def read_lines(path: StrPath, kind: type[Error]) -> list[tuple[int, str]]:
    """The number and the stripped text of each line that is not blank."""
    lines = enumerate(decode(read_bytes(path, kind)).splitlines(), start=1)
    return [(number, line.strip()) for number, line in lines if line.strip()]


def find(name: str, folder: StrPath | None) -> str:
    """The file that a definition in `folder` calls `name`: in the working directory, as in Caffe, or else beside it."""
    if name and folder is not None and not os.path.exists(name) and os.path.exists(beside := Path(folder, name)):
        return str(beside)
    return name


@contextmanager
def replacing(path: StrPath, kind: type[Error]) -> Iterator[Path]:
    """Yields a path to write, which then replaces `path` in one step. A failure leaves `path` as it was."""
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.part")
    try:
        try:
            draft.touch()
            yield draft
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise kind(f"{path}: cannot be written: {error.strerror or error}.") from None
