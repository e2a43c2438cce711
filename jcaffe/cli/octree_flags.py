"""Declares the flags of O-CNN's tools."""

import argparse
from dataclasses import fields
from typing import Any

from jcaffe.cli.flags import flag
from jcaffe.octree.building import AXES, Options

_BUILDER_HELP = {
    "depth": "the finest level",
    "full_depth": "the levels down to this one hold all their nodes",
    "offset": "how many finest cells each point moves along its normal",
    "node_dis": "add each node's displacement to its feature",
    "node_feature": "store features on every level",
    "split_label": "store whether each node is empty, split or pruned",
    "adaptive": "prune nodes whose surface is nearly flat",
    "adp_depth": "the first level that is pruned",
    "th_distance": "the largest distance error of a pruned node",
    "th_normal": "the largest normal error of a pruned node",
    "key2xyz": "store keys as x, y and z bytes",
    "save_pts": "add the mean of each node's points to its feature",
    "extrapolate": "not supported",
}
_BOOLEANS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


def boolean(parser: argparse.ArgumentParser, name: str, help: str, default: bool | None = None) -> None:
    """Adds a boolean flag that is written as in O-CNN's tools, `--name 1`, or as `--name` and `--noname`."""
    flag(parser, name, help, nargs="?", const=True, default=default, type=_boolean, metavar="0|1")
    flag(parser, f"no{name}", argparse.SUPPRESS, dest=name, action="store_const", const=False)


def _boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise argparse.ArgumentTypeError(f"{text!r} is not 0 or 1")
    return _BOOLEANS[text.lower()]


def declare_builder(parser: argparse.ArgumentParser, otherwise: str = "") -> None:
    """Adds a flag for each option of the octree builder. A flag that is not given is None.

    `otherwise` is appended to the help, to say what else may then apply in place of the default.
    """
    for option in fields(Options):
        if isinstance(option.default, bool):
            boolean(parser, option.name, _BUILDER_HELP[option.name])
        elif option.name in _BUILDER_HELP:
            help = f"{_BUILDER_HELP[option.name]}; {option.default} unless given{otherwise}"
            flag(parser, option.name, help, type=type(option.default))


def builder_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Returns the options of the octree builder whose flags were given."""
    return {name: value for name in _BUILDER_HELP if (value := getattr(arguments, name)) is not None}


def declare_up(parser: argparse.ArgumentParser, required: bool) -> None:
    """Adds `-up`, also spelled `-axis`, which names the axis that points up in the input files."""
    help = "the axis that points up in the files: z for ModelNet, y for ShapeNet. Objects are turned to stand along z"
    parser.add_argument("-up", "--up", "-axis", "--axis", help=help, type=str.lower, choices=AXES, required=required)


def declare_surfaces(parser: argparse.ArgumentParser) -> None:
    """Adds the flags of the commands that turn octrees into points or meshes."""
    declare_files(parser)
    flag(parser, "up", "turn the objects back, so that this axis points up in place of z", type=str.lower, choices=AXES)


def declare_files(parser: argparse.ArgumentParser) -> None:
    """Adds `-filenames`, `-output_path` and `-verbose`, which `octree_files.for_each_file` reads."""
    help = "text files with a name on each line, or the files themselves, or folders of them"
    flag(parser, "filenames", help, nargs="+", required=True, metavar="FILE")
    flag(parser, "output_path", "the folder to write to; by default that of the list or file", default=".")
    boolean(parser, "verbose", "name each file when it is done; on unless given", default=True)
