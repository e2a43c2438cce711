"""Build .octree files from points or meshes, one for each pose, as O-CNN's tool of this name does."""

import argparse

from jcaffe.cli import flags, octree_files, octree_flags
from jcaffe.cli.flags import flag
from jcaffe.octree.building import AXES, options_for, poses
from jcaffe.octree.meshes import MESH_TYPES


def declare(parser: argparse.ArgumentParser) -> None:
    octree_flags.declare_files(parser)
    flag(parser, "axis", "the upright axis, about which poses turn; y unless given", choices=AXES)
    flag(parser, "up", "in place of -axis: also turn the objects to stand along z", type=str.lower, choices=AXES)
    flag(parser, "rot_num", "how many poses; 12 unless given", type=flags.positive, default=12)
    octree_flags.declare_builder(parser)


def main(arguments: argparse.Namespace) -> None:
    axis = {"axis": arguments.axis} if arguments.axis else {}
    options = options_for(arguments.up, **axis, **octree_flags.builder_options(arguments))

    def work(path: str, stem: str) -> None:
        octree_files.write_poses(stem, poses(path, options, arguments.rot_num, arguments.up))

    octree_files.for_each_file(arguments, ("points", *MESH_TYPES), work)
