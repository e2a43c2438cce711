"""Which files hold the data: text files that list them, and folders of class folders."""

import glob
import logging
import os
import re
from collections.abc import Container, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from jcaffe.data import images
from jcaffe.errors import DataError, quoted
from jcaffe.formats import files

log = logging.getLogger(__name__)

CLASS_NAMES = "labels.txt"  # in the folder of a database
SPLITS = {"train": "train", "test": "test"} | dict.fromkeys(["val", "valid", "validation"], "val")
"""The names of folders that hold a part of a data set, and the part."""

_PICTURE = re.compile(r"(.*\S)\s+([-+]?\d+)(\.0*)?")
_NUMBER_AT_END = re.compile(r"\s[-+]?[\d.]+$")


class Listed(NamedTuple):
    """A file in a list."""

    line: int  # 0 if it was found in a class folder
    name: str
    label: int


def read_list(path: files.StrPath) -> list[tuple[int, str]]:
    """As in Caffe, names are bytes: those that are not UTF-8 still find their files."""
    if not (lines := files.read_lines(path, DataError, errors="surrogateescape")):
        raise DataError(f"{path}: the list is empty.")
    return lines


def read_image_list(path: files.StrPath, needs_labels: bool = True) -> list[Listed]:
    """Unless labels are needed, a list may have none at all. They are then 0, as in Caffe."""
    if not needs_labels:
        lines = read_list(path)
        if not any(_NUMBER_AT_END.search(line) for _, line in lines):
            return [Listed(number, line, 0) for number, line in lines]
    return read_labelled_list(path, "a picture", "cat.jpg")


def read_labelled_list(path: files.StrPath, what: str, example: str) -> list[Listed]:
    """Each line is a name, which may hold spaces, and a label. Caffe would take any other last word for label 0."""
    listed = []
    for number, line in read_list(path):
        if not (match := _PICTURE.fullmatch(line)) or abs(label := int(match[2])) >= 2**31:
            raise DataError(f'{path}:{number}: expected {what} and a whole number, as in "{example} 3", not "{line}".')
        listed.append(Listed(number, match[1], label))
    return listed


def under(root: str, name: str) -> str:
    """Caffe joins the two as text, so a root may be the start of a name. Here a folder needs no slash at its end."""
    path = root + name if root.endswith("/") or not os.path.isdir(root) else f"{root}/{name}"
    return files.find(path, None) if "\\" in path else path


def find_listed(name: str, folders: Iterable[files.StrPath | None]) -> str:
    """The file in the working directory, as in Caffe, or else in the first of `folders` that has it."""
    for folder in folders:
        name = files.find(name, folder)
    return name


def read_class_names(path: files.StrPath) -> list[str]:
    """Returns the name on each line, from class 0 on. A blank line before the last name keeps its place, as ""."""
    by_line = dict(read_list(path))
    return [by_line.get(line, "") for line in range(1, max(by_line) + 1)]


def folder_names(root: str) -> list[str]:
    """In the order that numbers them as classes."""
    return sorted(path.name for path in Path(root).glob("[!.]*") if path.is_dir() and path.name != "__MACOSX")


def has_splits(root: str) -> bool:
    """Whether it holds train/, test/ and the like, each with class folders."""
    folders = folder_names(root)
    return bool(folders) and all(name.lower() in SPLITS and folder_names(f"{root}/{name}") for name in folders)


def read_class_folders(root: str, classes: Sequence[str] = ()) -> tuple[list[str], list[tuple[str, int]]]:
    """The classes, which unless given are the sorted folders, and the pictures at any depth in each, with labels."""
    if has_splits(root):
        raise DataError(f"{root}: {quoted(folder_names(root))} are parts of a data set, not classes. Name one of them.")
    return class_folders(root, images.extensions(), "pictures", classes)


def class_folders(
    root: str, extensions: Container[str], what: str, classes: Sequence[str] = ()
) -> tuple[list[str], list[tuple[str, int]]]:
    """The same for any kind of file, also within splits. A class that has none keeps its number."""
    if not (folders := folder_names(root)):
        raise DataError(f"{root}: expected a folder with a folder for each class. For other layouts, give a list too.")
    if has_splits(root):
        folders = [f"{split}/{name}" for split in folders for name in folder_names(f"{root}/{split}")]
    named = sorted(set(map(os.path.basename, folders)))
    classes = list(classes or named)
    if unclear := [name for name in named if classes.count(name) != 1]:
        raise DataError(f"{root}: -labels must name each class folder once, but does not so name {quoted(unclear)}.")
    found, others = [], [path.name for path in Path(root).glob("[!.]*") if path.is_file()]
    for folder in folders:
        label = classes.index(os.path.basename(folder))
        for name in sorted(glob.glob(f"{glob.escape(folder)}/**/*", root_dir=root, recursive=True)):  # none hidden
            if os.path.splitext(name)[1].lower() in extensions:
                found.append((name, label))
            elif not Path(root, name).is_dir():
                others.append(name)
    if others:
        endings = quoted(sorted({os.path.splitext(name)[1] for name in others}))
        log.warning(
            "Files left out, as they are no %s in a class folder: %d, ending in %s.", what, len(others), endings
        )
    if not found:
        raise DataError(f"{root}: its class folders hold no {what}.")
    if empty := sorted(set(range(len(classes))) - {label for _, label in found}):
        log.warning("These classes have no %s, and keep their numbers: %s.", what, quoted(classes[n] for n in empty))
    return classes, found
