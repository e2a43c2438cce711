"""Reads R-CNN's window files, which list images and the labelled windows in each."""

import re
from typing import NamedTuple

import numpy as np

from jcaffe.errors import DataError
from jcaffe.formats import files

_IMAGE = re.compile(r"#\s*\d+\s+(?P<name>.*?\S)(?:\s+\d{1,9}){3}\s+(?P<count>\d{1,9})(?!\S)")
_WINDOW = 'a window as in "3 0.75 10 20 110 220": its class, its overlap, and x1, y1, x2 and y2 in whole pixels'


class WindowImage(NamedTuple):
    """A listed image and its windows."""

    line: int
    name: str
    labels: np.ndarray
    overlaps: np.ndarray  # with the object of that class
    boxes: np.ndarray  # (N, 4): x1, y1, x2, y2, from 0 and with both ends included


def read_windows(path: files.StrPath) -> list[WindowImage]:
    """Reads a window file. Raises `DataError`, naming the line, if it is not one.

    Each image has `# INDEX`, its name, its channels, height and width, the number of its windows, and then those.
    """
    text = files.decode(files.read_bytes(path, DataError), "surrogateescape").replace("\ufeff", "")
    images, line = [], 1
    for block in re.split(r"(?m)^(?=[ \t]*#)", text):
        if block.strip():
            images.append(_image(path, line, block))
        line += block.count("\n")
    if not images:
        raise DataError(f"{path}: the window file is empty.")
    return images


def _image(path: files.StrPath, line: int, block: str) -> WindowImage:
    if not (header := _IMAGE.match(block, len(block) - len(block.lstrip()))):
        raise DataError(
            f'{path}:{line}: expected "# 0", an image, its channels, height and width, and its number of windows, '
            f'each on a line, not "{" ".join(block.split()[:6])}".'
        )
    body = block[header.end() :]
    if (rows := _windows(body)) is None:
        lines = enumerate(body.split("\n"), start=line + block.count("\n", 0, header.end()))
        number, text = next((number, text) for number, text in lines if _windows(text) is None)
        raise DataError(f'{path}:{number}: expected {_WINDOW}, with x1 <= x2 and y1 <= y2, not "{text.strip()}".')
    if len(rows) != int(header["count"]):
        raise DataError(f"{path}:{line}: {header['name']} is said to have {header['count']} windows, not {len(rows)}.")
    labels, boxes = rows[:, 0].astype(np.int32), rows[:, 2:].astype(np.int32)
    return WindowImage(line, header["name"], labels, rows[:, 1].astype(np.float32), boxes)


def _windows(text: str) -> np.ndarray | None:
    """Returns the (N, 6) numbers of some windows, or None if the text is anything else."""
    try:
        rows = np.array(text.split(), np.float64).reshape(-1, 6)
    except ValueError:
        return None
    whole = np.delete(rows, 1, axis=1)
    is_valid = (np.abs(rows) < 2**24).all() and (whole == whole.round()).all() and (rows[:, 2:4] <= rows[:, 4:]).all()
    return rows if is_valid else None
