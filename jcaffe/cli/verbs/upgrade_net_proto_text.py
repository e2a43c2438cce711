"""Rewrite a prototxt of any age in the current form."""

import argparse
import os

from google.protobuf import text_format

from jcaffe.errors import DefinitionError, located
from jcaffe.formats import files, text, upgrade
from jcaffe.formats.schema import NetParameter


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="PROTOTXT_IN")
    parser.add_argument("target", metavar="PROTOTXT_OUT")


def main(arguments: argparse.Namespace) -> None:
    old = text.parse(
        files.decode(files.read_bytes(arguments.source, DefinitionError)), NetParameter(), arguments.source
    )
    with located(arguments.source):
        new = _upgraded(old)
    if new == old:
        print(f"File already in latest proto format: {arguments.source}")
        if os.path.realpath(arguments.source) == os.path.realpath(arguments.target):
            return  # rewriting it would only lose its comments
    with files.replacing(arguments.target, DefinitionError) as draft:
        draft.write_text(text_format.MessageToString(new, as_utf8=True), encoding="utf-8")
    print(f"Wrote upgraded NetParameter text proto to {arguments.target}")


def _upgraded(old: NetParameter) -> NetParameter:
    kept = {field.name: value for field, value in old.ListFields() if not field.name.startswith(("layer", "input"))}
    new = NetParameter(layer=upgrade.current_layers(old).values(), **kept)
    for layer in new.layer:
        if layer.type == "BatchNorm" and len(layer.param) == 3:
            for param in layer.param:
                param.lr_mult = param.decay_mult = 0
    return new
