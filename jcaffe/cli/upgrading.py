"""Holds the code that the commands which upgrade a prototxt share."""

import argparse
import os
from collections.abc import Callable

from google.protobuf import text_format

from jcaffe.errors import DefinitionError, located
from jcaffe.formats import files, text
from jcaffe.formats.text import M


def declare(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments for the input and output files."""
    parser.add_argument("source", metavar="PROTOTXT_IN")
    parser.add_argument("target", metavar="PROTOTXT_OUT")


def rewrite(arguments: argparse.Namespace, empty: M, upgraded: Callable[[M], M]) -> None:
    """Parses the input file into the message `empty`, and writes what `upgraded` returns for it to the output file."""
    old = text.parse(files.decode(files.read_bytes(arguments.source, DefinitionError)), empty, arguments.source)
    with located(arguments.source):
        new = upgraded(old)
    if new == old:
        print(f"File already in latest proto format: {arguments.source}")
        if os.path.realpath(arguments.source) == os.path.realpath(arguments.target):
            return  # rewriting it would only lose its comments
    with files.replacing(arguments.target, DefinitionError) as draft:
        draft.write_text(text_format.MessageToString(new, as_utf8=True), encoding="utf-8")
    print(f"Wrote upgraded {new.DESCRIPTOR.name} text proto to {arguments.target}")
