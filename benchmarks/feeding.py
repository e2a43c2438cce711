"""The feeding suite: data layers alone, with nothing to wait for, on one core and on all."""

import json
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from benchmarks.command import JCAFFE
from benchmarks.converters import RESIZE
from benchmarks.datasets import write_digits, write_photos
from benchmarks.engines import THREADS
from benchmarks.processes import output_of
from benchmarks.table import side_by_side
from benchmarks.turns import check

TOLERANCE = 0.02  # the engines draw other crops

PREPARATION = (
    f"convert_imageset {RESIZE} ./ photos.txt raw",
    f"convert_imageset {RESIZE} -encoded ./ photos.txt encoded",
    "convert_imageset ./ thumbnails.txt small",
    "convert_mnist_data all.images all.labels digits",
    "compute_image_mean raw photos.binaryproto",
    "compute_image_mean small thumbnails.binaryproto",
)
_PHOTOS = 'transform_param { crop_size: 227 mirror: true mean_file: "photos.binaryproto" }'
_THUMBNAILS = 'transform_param { crop_size: 28 mirror: true mean_file: "thumbnails.binaryproto" }'
_LIST = 'type: "ImageData" image_data_param { source: "photos.txt" batch_size: 16 new_height: 256 new_width: 256 }'
_DATABASE = 'type: "Data" data_param {{ source: "{}" batch_size: {} backend: LMDB }}'.format
LAYERS = {
    "JPEG files, 375x500 to 256 to 227": f"{_LIST} {_PHOTOS}",
    "Encoded LMDB, 256 to 227": f"{_DATABASE('encoded', 32)} {_PHOTOS}",
    "Raw LMDB, 256 to 227": f"{_DATABASE('raw', 64)} {_PHOTOS}",
    "Raw LMDB, 32 to 28": f"{_DATABASE('small', 128)} {_THUMBNAILS}",
    "Raw LMDB, digits, only scaled": f"{_DATABASE('digits', 64)} transform_param {{ scale: 0.00390625 }}",
}


def run(pythons: Mapping[str, Path], options: Namespace, folder: Path) -> str:
    write_photos(folder, "photos", 200, 375, 500)
    write_photos(folder, "thumbnails", 2000, 32, 32)
    write_digits(folder, "all", 10_000)
    for command in PREPARATION:
        output_of(*JCAFFE, *command.split(), folder=folder)
    paths = [folder / f"{number}.prototxt" for number in range(len(LAYERS))]
    for path, settings in zip(paths, LAYERS.values(), strict=True):
        path.write_text(f'layer {{ name: "source" top: "data" top: "label" {settings} }}')

    counts = sorted({1, THREADS})
    times = {(label, cores): dict.fromkeys(pythons, np.inf) for label in LAYERS for cores in counts}
    answers = {}
    for _ in range(options.rounds or 1):
        for cores in counts:
            for name, python in pythons.items():
                output_of(python, "-m", "benchmarks.engines.feeding", name, str(cores), *paths, folder=folder)
                for label, path in zip(LAYERS, paths, strict=True):
                    found = json.loads(path.with_suffix(".json").read_text())
                    times[label, cores][name] = min(times[label, cores][name], 1e6 * found.pop("seconds"))
                    answer = {f"{label}: {what}": np.array(values) for what, values in found.items()}
                    check(answer, answers.setdefault(label, answer), TOLERANCE)
    table = side_by_side("Source; cores", {f"{a}; {b}": row for (a, b), row in times.items()}, list(pythons))
    return f"Microseconds for each image, with a random crop, a mirror and a mean image.\n\n{table}"
