"""Print a net's layers, shapes, parameters and multiply-adds."""

import argparse

from jcaffe import view
from jcaffe.cli import flags
from jcaffe.runtime import compile


def declare(parser: argparse.ArgumentParser) -> None:
    flags.declare_net(parser)
    flags.flag(parser, "phase", "TEST unless given", type=str.lower, choices=["train", "test"], default="test")


def main(arguments: argparse.Namespace) -> None:
    print(view.summary(compile(arguments.model, phase=arguments.phase, **flags.net_options(arguments))))
