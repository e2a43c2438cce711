"""Which files hold the data: text files that list them, and folders of class folders."""

import glob
import os
import re
from collections.abc import Container, Iterable
from pathlib import Path
from typing import NamedTuple

from jcaffe.errors import DataError
from jcaffe.extras import require
from jcaffe.formats import files

_PICTURE = re.compile(r"(.*\S)\s+([-+]?\d+)(\.0*)?")
_PICTURE_FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")


class Listed(NamedTuple):
    """A file in a list."""

    line: int
    name: str
    label: int


def read_list(path: files.StrPath) -> list[tuple[int, str]]:
    if not (lines := files.read_lines(path, DataError)):
        raise DataError(f"{path}: the list is empty.")
    return lines


def read_picture_list(path: files.StrPath) -> list[Listed]:
    return read_labelled_list(path, "a picture", "cat.jpg")


def read_labelled_list(path: files.StrPath, what: str, example: str) -> list[Listed]:
    """Each line is a name, which may hold spaces, and a label. Caffe would take any other last word for label 0."""
    pictures = []
    for number, line in read_list(path):
        if not (match := _PICTURE.fullmatch(line)) or abs(label := int(match[2])) >= 2**31:
            raise DataError(f'{path}:{number}: expected {what} and a whole number, as in "{example} 3", not "{line}".')
        pictures.append(Listed(number, match[1], label))
    return pictures


def under(root: str, name: str) -> str:
    """Caffe joins the two as text, so a root may be the start of a name. Here a folder needs no slash at its end."""
    return root + name if root.endswith("/") or not os.path.isdir(root) else f"{root}/{name}"


def find_listed(name: str, folders: Iterable[files.StrPath | None]) -> str:
    """The file in the working directory, as in Caffe, or else in the first of `folders` that has it."""
    for folder in folders:
        name = files.find(name, folder)
    return name


def read_class_folders(root: str) -> tuple[list[str], list[tuple[str, int]]]:
    """The names of the folders in `root`, sorted, and the pictures at any depth in each, with its number as label."""
    pillow = require("PIL.Image", "pictures")
    extensions = {extension for extension, kind in pillow.registered_extensions().items() if kind in _PICTURE_FORMATS}
    return class_folders(root, extensions, "pictures")


def class_folders(root: str, extensions: Container[str], what: str) -> tuple[list[str], list[tuple[str, int]]]:
    """The same for any kind of file."""
    classes = sorted(path.name for path in Path(root).glob("[!.]*") if path.is_dir() and path.name != "__MACOSX")
    if not classes:
        raise DataError(f"{root}: expected a folder with a folder for each class. For other layouts, give a list too.")
    pictures = []
    for label, name in enumerate(classes):
        found = glob.glob(f"{glob.escape(name)}/**/*.*", root_dir=root, recursive=True)  # skips hidden files
        names = sorted(each for each in found if os.path.splitext(each)[1].lower() in extensions)
        if not names:
            raise DataError(f"{Path(root, name)}: this class has no {what}. Move the folder away, or give a list.")
        pictures += [(each, label) for each in names]
    return classes, pictures
