"""Draw a net's graph, with the arguments of Caffe's draw_net.py."""

import argparse

from jcaffe.cli.flags import flag
from jcaffe.formats import schema
from jcaffe.pycaffe.draw import draw_net_to_file
from jcaffe.view.drawing import DIRECTIONS

_PHASES = {"TRAIN": schema.TRAIN, "TEST": schema.TEST, "ALL": None}


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="PROTOTXT")
    parser.add_argument("output", metavar="IMAGE", help="a name that ends in .svg, .png, .pdf or .dot")
    flag(parser, "rankdir", "LR, from left to right, unless given", type=str.upper, choices=DIRECTIONS, default="LR")
    flag(parser, "phase", "ALL unless given", type=str.upper, choices=list(_PHASES), default="ALL")


def main(arguments: argparse.Namespace) -> None:
    print(f"Drawing net to {arguments.output}")
    draw_net_to_file(arguments.model, arguments.output, arguments.rankdir, _PHASES[arguments.phase])
