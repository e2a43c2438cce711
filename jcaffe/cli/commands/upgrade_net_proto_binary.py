"""Rewrite a caffemodel of any age in the current form."""

import argparse

from google.protobuf.message import DecodeError

from jcaffe.errors import WeightsError, located
from jcaffe.formats import files, upgrade
from jcaffe.formats.schema import NetParameter


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="CAFFEMODEL_IN")
    parser.add_argument("target", metavar="CAFFEMODEL_OUT")


def main(arguments: argparse.Namespace) -> None:
    data = files.read_bytes(arguments.source, WeightsError)
    try:
        old = NetParameter.FromString(data)
    except DecodeError:
        old = NetParameter()
    if not (old.layer or old.layers):
        raise WeightsError(f"{arguments.source}: this is not a binary net of Caffe's, or it is damaged.")
    with located(arguments.source):
        new = upgrade.current_net(old)
    if new == old:
        print(f"File already in latest proto format: {arguments.source}")
    with files.replacing(arguments.target, WeightsError) as draft:
        draft.write_bytes(data if new == old else new.SerializeToString())
    print(f"Wrote upgraded NetParameter binary proto to {arguments.target}")
