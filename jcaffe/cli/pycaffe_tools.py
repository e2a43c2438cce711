"""Holds the flags of `classify` and `detect`, the command lines of pycaffe's `Classifier` and `Detector`."""

import argparse
from typing import Any

from jcaffe import pycaffe
from jcaffe.cli.flags import flag, listing, switch
from jcaffe.formats.blobs import read_mean


def declare(parser: argparse.ArgumentParser) -> None:
    """Adds the flags of both commands. The three files are required, as Caffe's defaults lie in its source tree."""
    flag(parser, "model_def", "the net's prototxt", required=True)
    flag(parser, "pretrained_model", "its weights", required=True)
    flag(parser, "mean_file", "a mean image as .npy or .binaryproto, or '' for none", required=True)
    flag(parser, "raw_scale", "the value of white; 255 unless given", type=float, default=255.0)
    flag(parser, "input_scale", "a factor that is applied after the mean", type=float)
    flag(parser, "channel_swap", "2,1,0 unless given, which makes RGB into BGR", type=listing(int), default=[2, 1, 0])
    switch(parser, "gpu", "say so if JAX finds no GPU; one that it finds is used anyway")


def net_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Returns the arguments that `Classifier` and `Detector` have in common."""
    if arguments.gpu:
        pycaffe.set_mode_gpu()
    return {
        "model_file": arguments.model_def,
        "pretrained_file": arguments.pretrained_model,
        "mean": read_mean(arguments.mean_file) if arguments.mean_file else None,
        "input_scale": arguments.input_scale,
        "raw_scale": arguments.raw_scale,
        "channel_swap": arguments.channel_swap or None,
    }
