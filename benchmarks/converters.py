"""The converters suite: each tool against Caffe's of the same name, from the start of the process to its end."""

import compileall
import shutil
import time
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from benchmarks.command import JCAFFE
from benchmarks.datasets import write_digits, write_photos
from benchmarks.processes import ROOT, Failure, output_of
from benchmarks.table import side_by_side
from benchmarks.turns import check
from jcaffe.data.convert import mean_image
from jcaffe.formats.blobs import read_mean
from jcaffe.formats.database import open_database

RESIZE = "-resize_height=256 -resize_width=256"
TOLERANCE = 0.02  # of a mean image's norm: Caffe's libjpeg 9 smooths colours in another way

# Each command ends in what it makes, which later ones may read.
COMMANDS = {
    "10 photos": "convert_imageset ./ few.txt few_db",
    "200 photos": "convert_imageset ./ photos.txt whole_db",
    "200 photos, resized": f"convert_imageset {RESIZE} ./ photos.txt resized_db",
    "200 photos, encoded": "convert_imageset -encoded ./ photos.txt files_db",
    "200 photos, resized and encoded": f"convert_imageset {RESIZE} -encoded ./ photos.txt encoded_db",
    "10,000 thumbnails": "convert_imageset ./ thumbnails.txt thumbnails_db",
    "1,000 digits": "convert_mnist_data few.images few.labels few_digits_db",
    "60,000 digits": "convert_mnist_data all.images all.labels digits_db",
    "mean of 10 photos": "compute_image_mean few_db few.binaryproto",
    "mean of 200 photos": "compute_image_mean whole_db whole.binaryproto",
    "mean of 200 encoded photos": "compute_image_mean encoded_db encoded.binaryproto",
    "mean of 60,000 digits": "compute_image_mean digits_db digits.binaryproto",
}


def run(pythons: Mapping[str, Path], options: Namespace, folder: Path) -> str:
    compileall.compile_dir(ROOT / "jcaffe", quiet=2)  # as pip does when it installs a package
    for name, *sizes in (("few", 10, 375, 500), ("photos", 200, 375, 500), ("thumbnails", 10_000, 32, 32)):
        write_photos(folder, name, *sizes)
    write_digits(folder, "few", 1000)
    write_digits(folder, "all", 60_000)

    times = {}
    for label, command in COMMANDS.items():
        (tool, *words), seconds, answers = command.split(), dict.fromkeys(pythons, np.inf), {}
        for _ in range(options.rounds or 2):
            for name, python in pythons.items():
                shutil.rmtree(folder / words[-1], ignore_errors=True)
                program = [*JCAFFE, tool] if name == "jcaffe" else [python.with_name(tool)]
                start = time.perf_counter()
                output_of(*program, *words, folder=folder)
                seconds[name] = min(seconds[name], time.perf_counter() - start)
                answers[name] = answers.get(name) or _answer(folder / words[-1])
        try:
            for answer in answers.values():
                check(answer, answers["jcaffe"], TOLERANCE)
        except Failure as failure:
            raise Failure(f"Caffe's {command}: {failure}") from None
        times[f"`{tool}`, {label}"] = seconds
    table = side_by_side("Tool, input", times, list(pythons))
    return f"Seconds, with LMDB. A photo is a JPEG of 375 by 500, and a thumbnail one of 32 by 32.\n\n{table}"


def _answer(path: Path) -> dict[str, np.ndarray]:
    if path.is_file():
        return {"mean": read_mean(path)}
    mean, count = mean_image(path, open_database(path, "lmdb").scan())
    return {"mean": mean, "count": np.array(count)}
