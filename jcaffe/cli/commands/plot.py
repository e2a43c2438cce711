"""Draw the losses, test scores and learning rate in training logs, ours or Caffe's."""

import argparse
import os

from jcaffe.cli import flags
from jcaffe.cli.flags import flag
from jcaffe.view.plots import curves


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("logs", nargs="+", metavar="LOG", help="what `train` wrote to the standard error stream")
    flag(parser, "output", "the image: a name that ends in .png, .svg or .pdf", required=True)
    flag(parser, "blobs", "outputs, loss or lr, with commas between them; by default all", type=flags.listing(str))
    flag(parser, "smooth", "over how many points training curves are averaged; 1 for none", type=flags.positive)
    flags.switch(parser, "log_scale", "give the losses a logarithmic axis")


def main(arguments: argparse.Namespace) -> None:
    """Draws the curves. Several logs are labelled by the parts of their paths that differ."""
    paths = [os.path.abspath(log) for log in arguments.logs]
    folder = os.path.commonpath(map(os.path.dirname, paths))
    labels = [os.path.relpath(path, folder) for path in paths] if len(paths) > 1 else [""]
    logs = dict(zip(labels, arguments.logs, strict=True))
    curves(logs, outputs=arguments.blobs, smooth=arguments.smooth, log_scale=arguments.log_scale).save(arguments.output)
