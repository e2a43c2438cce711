"""Turn .octree files into oriented points, one for each node that holds a piece of the surface."""

import argparse

from jcaffe.cli import shapes
from jcaffe.octree import to_points


def declare(parser: argparse.ArgumentParser) -> None:
    shapes.declare_files(parser)


def main(arguments: argparse.Namespace) -> None:
    shapes.write_surfaces(arguments, to_points, "points")
