"""Finds a data set's files and labels, from text files that list them or from folders of class folders."""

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
"""The names of folders that hold a split of a data set, and the split that each means."""

_NAME_AND_LABEL = re.compile(r"(.*\S)\s+([-+]?\d+)(\.0*)?")
_TWO_FILES = re.compile(r"(.+?\.\w+)\s+(.+\.\w+)")
_NUMBER_AT_END = re.compile(r"\s[-+]?[\d.]+$")


class ListEntry(NamedTuple):
    """A listed file and its label."""

    line: int  # 0 if it was found in a class folder
    name: str
    label: int


def read_list(path: files.StrPath) -> list[tuple[int, str]]:
    """Returns the number and the text of each line that is not blank. Raises `DataError` if there is none.

    As in Caffe, names are bytes: those that are not UTF-8 still find their files.
    """
    if not (lines := files.read_lines(path, DataError, errors="surrogateescape")):
        raise DataError(f"{path}: the list is empty.")
    return lines


def read_image_list(path: files.StrPath, needs_labels: bool = True) -> list[ListEntry]:
    """Reads a list of images and labels. Without `needs_labels` it may omit all labels, which are 0 as in Caffe."""
    if not needs_labels:
        lines = read_list(path)
        if not any(_NUMBER_AT_END.search(line) for _, line in lines):
            return [ListEntry(number, line, 0) for number, line in lines]
    return read_labelled_list(path, "an image", "cat.jpg")


def read_labelled_list(path: files.StrPath, what: str, example: str) -> list[ListEntry]:
    """Reads a list in which each line is a name, which may hold spaces, and an integer label.

    Raises `DataError` for any other line, where Caffe would take the last word for label 0. `what` and `example`
    describe a name in that message, as "an image" and "cat.jpg" do.
    """
    listed = []
    for number, line in read_list(path):
        if not (match := _NAME_AND_LABEL.fullmatch(line)) or abs(label := int(match[2])) >= 2**31:
            raise DataError(f'{path}:{number}: expected {what} and a whole number, as in "{example} 3", not "{line}".')
        listed.append(ListEntry(number, match[1], label))
    return listed


def split_pair(line: str) -> tuple[str, str] | None:
    """Returns the two files that a line names, or None. Their names may hold spaces, as each ends in an extension."""
    match = _TWO_FILES.fullmatch(line)
    return match and (match[1], match[2])


def under(root: str, name: str) -> str:
    """Joins a root and a name. As in Caffe, the root may be a prefix of the name; a folder needs no final slash."""
    path = root + name if root.endswith("/") or not os.path.isdir(root) else f"{root}/{name}"
    return files.find(path, None) if "\\" in path else path


def find_listed(name: str, folders: Iterable[files.StrPath | None]) -> str:
    """Resolves a listed name: in the working directory, as in Caffe, or else in the first of `folders` that has it."""
    for folder in folders:
        name = files.find(name, folder)
    return name


def read_class_names(path: files.StrPath) -> list[str]:
    """Returns the name on each line, from class 0 on. A blank line before the last name keeps its place, as ""."""
    by_line = dict(read_list(path))
    return [by_line.get(line, "") for line in range(1, max(by_line) + 1)]


def folder_names(root: str) -> list[str]:
    """Returns the names of the visible folders in `root`, in the sorted order that numbers them as classes."""
    return sorted(path.name for path in Path(root).glob("[!.]*") if path.is_dir() and path.name != "__MACOSX")


def has_splits(root: str) -> bool:
    """Tells whether `root` holds train/, test/ and the like, each with class folders."""
    folders = folder_names(root)
    return bool(folders) and all(name.lower() in SPLITS and folder_names(f"{root}/{name}") for name in folders)


def read_class_folders(root: str, classes: Sequence[str] = ()) -> tuple[list[str], list[tuple[str, int]]]:
    """Returns the class names, and the relative path and label of each image at any depth in a class folder.

    `classes` defaults to the sorted folder names. Raises `DataError` if `root` holds splits, and as `class_folders`.
    """
    if has_splits(root):
        raise DataError(f"{root}: {quoted(folder_names(root))} are parts of a data set, not classes. Name one of them.")
    return class_folders(root, images.extensions(), "images", classes)


def class_folders(
    root: str, extensions: Container[str], what: str, classes: Sequence[str] = ()
) -> tuple[list[str], list[tuple[str, int]]]:
    """Returns the class names, and the relative path and label of each file that has one of `extensions`.

    The class folders lie in `root` or in its splits. `classes` defaults to their sorted names, and an empty class keeps
    its number. `what` names the files in messages. Raises `DataError` if there are no such files, or if `classes` does
    not name each folder once.
    """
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
            "Files left out, as they are not %s in a class folder: %d, ending in %s.", what, len(others), endings
        )
    if not found:
        raise DataError(f"{root}: its class folders hold no {what}.")
    if empty := sorted(set(range(len(classes))) - {label for _, label in found}):
        log.warning("These classes have no %s, and keep their numbers: %s.", what, quoted(classes[n] for n in empty))
    return classes, found
