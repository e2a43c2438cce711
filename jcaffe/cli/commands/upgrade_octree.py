"""Rewrite .octree files of the older form, which has no header, as NAME.upgrade.octree."""

import argparse

from jcaffe.cli import octree_files, octree_flags
from jcaffe.cli.flags import flag
from jcaffe.errors import DataError, located
from jcaffe.formats.files import read_bytes
from jcaffe.octree import write
from jcaffe.octree.encoding import MAGIC, parse_legacy, parse_octree

_PARTS = {
    "node_dis": "displacements",
    "node_label": "labels",
    "split_label": "split labels",
    "adaptive": "features on every level",
}


def declare(parser: argparse.ArgumentParser) -> None:
    octree_flags.declare_files(parser)
    for name, what in _PARTS.items():
        octree_flags.boolean(parser, name, f"whether the files have {what}; unless given, their length tells")
    flag(parser, "adp_depth", "the first level that was pruned; 4 unless given", type=int, default=4)
    octree_flags.boolean(parser, "key2xyz", "whether the keys are x, y and z bytes; on unless given", default=True)


def main(arguments: argparse.Namespace) -> None:
    settings = {name: getattr(arguments, name) for name in (*_PARTS, "adp_depth", "key2xyz")}

    def work(path: str, stem: str) -> None:
        data = read_bytes(path, DataError)
        with located(path):
            octree = parse_octree(data) if data.startswith(MAGIC) else parse_legacy(data, **settings)
        write(f"{stem}.upgrade.octree", octree)

    octree_files.for_each_file(arguments, ["octree"], work)
