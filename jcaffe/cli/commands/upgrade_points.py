"""Rewrite .points files of the older form, which has no header, as NAME.upgrade.points."""

import argparse

from jcaffe.cli import octree_files, octree_flags
from jcaffe.octree import read, write


def declare(parser: argparse.ArgumentParser) -> None:
    octree_flags.declare_files(parser)
    octree_flags.boolean(parser, "has_label", "accepted, but a file's length tells whether it has labels")


def main(arguments: argparse.Namespace) -> None:
    octree_files.for_each_file(arguments, ["points"], lambda path, stem: write(f"{stem}.upgrade.points", read(path)))
