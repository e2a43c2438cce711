"""Build .octree files from points or meshes, one for each pose, as O-CNN's tool of this name does."""

import argparse

from jcaffe.cli import flags, shapes
from jcaffe.cli.flags import flag
from jcaffe.octree.building import AXES, Options, poses
from jcaffe.octree.meshes import MESH_TYPES


def declare(parser: argparse.ArgumentParser) -> None:
    shapes.declare_files(parser)
    flag(parser, "axis", "the upright axis, about which poses turn; y unless given", choices=AXES, default="y")
    flag(parser, "rot_num", "how many poses; 12 unless given", type=flags.positive, default=12)
    shapes.declare_builder(parser)


def main(arguments: argparse.Namespace) -> None:
    options = Options(axis=arguments.axis, **shapes.builder_options(arguments))

    def work(path: str, stem: str) -> None:
        shapes.write_poses(stem, poses(path, options, arguments.rot_num))

    shapes.for_each_file(arguments, ("points", *MESH_TYPES), work)
