"""Run a model on .points, .octree or mesh files: print their classes or parts, or decode them."""

import argparse

from jcaffe.cli import flags, shape_runs
from jcaffe.cli.flags import flag, listing
from jcaffe.cli.verbs.run import _write


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shapes", nargs="+", metavar="SHAPE")
    flags.declare_net(parser)
    flag(parser, "weights", "a caffemodel or HDF5 file")
    flag(parser, "labels", "a text file with one class name on each line, from class 0 on")
    flag(parser, "top", "how many classes to print; 5 unless given", type=flags.positive, default=5)
    flag(parser, "blobs", "the blobs to compute, with commas between them; by default the scores", type=listing(str))
    flag(parser, "output", "an .npz file for the blobs, each with the shapes along axis 0")
    flags.declare_precision(parser)
    shape_runs.declare(parser)


def main(arguments: argparse.Namespace) -> None:
    results = shape_runs.run(arguments, arguments.shapes)
    if arguments.output:
        _write(arguments.output, results)
