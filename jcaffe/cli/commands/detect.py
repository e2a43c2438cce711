"""Score listed windows of images as Caffe's detect.py does."""

import argparse
import csv

import numpy as np

from jcaffe import pycaffe
from jcaffe.cli import pycaffe_tools
from jcaffe.cli.flags import flag
from jcaffe.errors import DataError, Error
from jcaffe.formats import files

_CORNERS = ("ymin", "xmin", "ymax", "xmax")


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="INPUT", help="a .csv file with the columns filename, xmin, ymin, xmax, ymax")
    parser.add_argument("target", metavar="OUTPUT", help="the .csv file to write, with a column for each class too")
    pycaffe_tools.declare(parser)
    flag(parser, "crop_mode", "must be list", choices=["list", "selective_search"], default="selective_search")
    flag(parser, "context_pad", "the margin around a window; 16 unless given", type=int, default=16)


def main(arguments: argparse.Namespace) -> None:
    if arguments.crop_mode != "list":
        raise Error(
            "Not supported: -crop_mode selective_search, which calls MATLAB. List the windows, with -crop_mode list."
        )
    if not arguments.target.lower().endswith(".csv"):
        raise Error(f"Not supported: the output {arguments.target}, as a pandas table in HDF5. End its name in .csv.")
    windows, options = _windows(arguments.source), pycaffe_tools.net_options(arguments)
    if options["mean"] is not None:
        options["mean"] = options["mean"].reshape(len(options["mean"]), -1).mean(1)
    found = pycaffe.Detector(context_pad=arguments.context_pad, **options).detect_windows(windows.items())
    with files.replacing(arguments.target, DataError) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(["filename", *_CORNERS, *(f"class{label}" for label in range(found[0]["prediction"].size))])
        table.writerows([each["filename"], *each["window"], *each["prediction"].ravel()] for each in found)
    print(f"Processed {len(found)} windows.")


def _windows(path: str) -> dict[str, list[list[float]]]:
    """Reads the windows of each image."""
    lines = [(number, line) for number, line in files.read_lines(path, DataError) if line.strip(", ")]
    rows = csv.DictReader((line for _, line in lines), skipinitialspace=True)
    rows.fieldnames = [name.strip().lower() for name in rows.fieldnames or ()]
    if not {"filename", *_CORNERS} <= set(rows.fieldnames):
        raise DataError(f"{path}: its first line must be filename,xmin,ymin,xmax,ymax, but it names {rows.fieldnames}.")
    windows: dict[str, list[list[float]]] = {}
    for (number, line), row in zip(lines[1:], rows, strict=False):
        try:
            window = np.asarray_chkfinite([float(row[corner]) for corner in _CORNERS])
        except (TypeError, ValueError):
            raise DataError(f"{path}:{number}: {line!r} is not a file and four numbers.") from None
        windows.setdefault(row["filename"], []).append(window.tolist())
    if not windows:
        raise DataError(f"{path} lists no window.")
    return windows
