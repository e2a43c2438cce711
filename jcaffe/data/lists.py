"""The text files that list pictures or HDF5 files."""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from jcaffe.errors import DataError
from jcaffe.formats import files

_PICTURE = re.compile(r"(.*\S)\s+([-+]?\d+)(\.0*)?")


class Listed(NamedTuple):
    """A picture in a list."""

    line: int
    name: str
    label: int


def read_list(path: files.StrPath) -> list[tuple[int, str]]:
    if not (lines := files.read_lines(path, DataError)):
        raise DataError(f"{path}: the list is empty.")
    return lines


def read_picture_list(path: files.StrPath) -> list[Listed]:
    """Each line is a name, which may hold spaces, and a label. Caffe would take any other last word for label 0."""
    pictures = []
    for number, line in read_list(path):
        if not (match := _PICTURE.fullmatch(line)) or abs(label := int(match[2])) >= 2**31:
            raise DataError(f'{path}:{number}: expected a picture and a whole number, as in "cat.jpg 3", not "{line}".')
        pictures.append(Listed(number, match[1], label))
    return pictures


def under(root: str, name: str) -> str:
    """Caffe joins the two as text, so a root may be the start of a name. Here a folder needs no slash at its end."""
    joined = root + name
    return f"{root}/{name}" if not root.endswith("/") and os.path.isdir(root) and not os.path.exists(joined) else joined


def find_listed(name: str, folders: Iterable[files.StrPath | None]) -> str:
    """The file in the working directory, as in Caffe, or else in the first of `folders` that has it."""
    for folder in folders:
        name = files.find(name, folder)
    return name
