"""Classify images as Caffe's classify.py does, and save the scores."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from jcaffe import pycaffe
from jcaffe.cli import flags, pycaffe_tools
from jcaffe.errors import DataError
from jcaffe.formats import files


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="INPUT", help="an image, a folder of them, or an .npy file of (N, H, W, C)")
    parser.add_argument("target", metavar="OUTPUT", help="the .npy file to write, with a row for each image")
    pycaffe_tools.declare(parser)
    flags.switch(parser, "center_only", "score the centre crop, not the mean of ten crops")
    flags.flag(parser, "images_dim", "H,W before the crop", type=flags.listing(flags.positive), default=[256, 256])
    flags.flag(parser, "ext", "the ending of the images in a folder; jpg unless given", default="jpg")


def main(arguments: argparse.Namespace) -> None:
    if len(arguments.images_dim) != 2:
        raise DataError(f"-images_dim must be a height and a width, as in 256,256, not {arguments.images_dim}.")
    classifier = pycaffe.Classifier(image_dims=arguments.images_dim, **pycaffe_tools.net_options(arguments))
    images = _images(Path(arguments.source).expanduser(), arguments.ext)
    print(f"Classifying {len(images)} inputs.")
    scores = classifier.predict(images, oversample=not arguments.center_only)
    target = arguments.target.removesuffix(".npy") + ".npy"
    with files.replacing(target, DataError) as draft, draft.open("wb") as file:
        np.save(file, scores)
    print(f"Saving results into {target}")


def _images(source: Path, ending: str) -> Any:
    """Reads the images. Those of a folder come in the order of their names."""
    if source.suffix == ".npy":
        try:
            return np.load(source)
        except (OSError, ValueError, EOFError) as error:
            raise DataError(f"{source}: cannot be read as an array: {error}") from None
    if not (paths := sorted(source.glob(f"[!.]*.{ending}")) if source.is_dir() else [source]):
        raise DataError(f"{source} has no .{ending} file. Give the images' ending with -ext.")
    return [pycaffe.io.load_image(path) for path in paths]
