"""Turn .octree files into oriented points, one for each node that holds a piece of the surface."""

import argparse

from jcaffe.cli import shape_flags, shapes
from jcaffe.octree import to_points


def declare(parser: argparse.ArgumentParser) -> None:
    shape_flags.declare_surfaces(parser)


def main(arguments: argparse.Namespace) -> None:
    shapes.write_surfaces(arguments, to_points, "points")
