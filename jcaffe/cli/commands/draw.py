"""Draw a net's graph as SVG, PNG or PDF."""

import argparse

from jcaffe.cli import flags
from jcaffe.cli.flags import flag
from jcaffe.formats.definition import read_definition
from jcaffe.view import sketch
from jcaffe.view.drawing import DIRECTIONS, Drawing


def declare(parser: argparse.ArgumentParser) -> None:
    flags.declare_net(parser)
    flag(parser, "output", "the image: a name that ends in .svg, .png, .pdf or .dot", required=True)
    flag(parser, "phase", "TEST unless given", type=str.lower, choices=["train", "test"], default="test")
    flag(parser, "rankdir", "TB, from top to bottom, unless given", type=str.upper, choices=DIRECTIONS, default="TB")
    flag(parser, "columns", "how many parts lie side by side; by default as suits a screen", type=flags.positive)
    flags.switch(parser, "fold", "a layer in place joins the box before it, unless -nofold is given", default=True)


def main(arguments: argparse.Namespace) -> None:
    definition, options = read_definition(arguments.model), flags.net_options(arguments)
    boxes = sketch.of_definition(definition, arguments.fold, arguments.phase, **options)
    Drawing(boxes, arguments.rankdir, arguments.columns).save(arguments.output)
