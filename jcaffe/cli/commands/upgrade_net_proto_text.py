"""Rewrite a prototxt of any age in the current form."""

import argparse

from jcaffe.cli import upgrading
from jcaffe.formats.schema import NetParameter
from jcaffe.formats.upgrade import current_net

declare = upgrading.declare


def main(arguments: argparse.Namespace) -> None:
    upgrading.rewrite(arguments, NetParameter(), current_net)
