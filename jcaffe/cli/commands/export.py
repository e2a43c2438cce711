"""Write a model as an ONNX file, after checking that ONNX Runtime gets the same results from it."""

import argparse
from pathlib import Path

from jcaffe.cli import flags
from jcaffe.cli.flags import flag
from jcaffe.errors import Error
from jcaffe.export import to_onnx
from jcaffe.export.dynamic_axes import CHOICES
from jcaffe.runtime import load


def declare(parser: argparse.ArgumentParser) -> None:
    flags.declare_net(parser)
    flag(parser, "weights", "a caffemodel or HDF5 file")
    flag(parser, "output", "the .onnx file to write", required=True)
    flag(parser, "blobs", "its outputs, with commas between them; by default the net's", type=flags.listing(str))
    flag(
        parser, "free", "the sizes to leave free where the net allows; all unless given", choices=CHOICES, default="all"
    )
    flags.switch(parser, "check", "compare with ONNX Runtime first; -nocheck does not", default=True)


def main(arguments: argparse.Namespace) -> None:
    sources = [Path(each).resolve() for each in (arguments.model, arguments.weights) if each]
    if Path(arguments.output).resolve() in sources:
        raise Error(f"-output {arguments.output} would overwrite a file that is being read. Give another name.")
    model = load(arguments.model, arguments.weights, outputs=arguments.blobs or None, **flags.net_options(arguments))
    exported = to_onnx(model, arguments.output, free=arguments.free, check=arguments.check)
    for side, shapes in (("input", exported.inputs), ("output", exported.outputs)):
        for name, shape in shapes.items():
            print(f"{side:6} {name}: ({', '.join(map(str, shape))})")
    if exported.difference is None:
        print(f"Wrote {arguments.output}, unchecked.")
    else:
        print(f"Wrote {arguments.output}. ONNX Runtime agrees to {exported.difference:.0e} of the largest value.")
