"""Print an image's five best classes, as Caffe's C++ example does."""

import argparse

import numpy as np

from jcaffe.cli.predictions import fitted_names
from jcaffe.data.images import read_image, resize
from jcaffe.data.lists import read_class_names
from jcaffe.errors import DataError, DefinitionError
from jcaffe.formats.blobs import read_mean
from jcaffe.runtime import load


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="PROTOTXT")
    parser.add_argument("weights", metavar="WEIGHTS")
    parser.add_argument("mean", metavar="MEAN_FILE", help="the mean of each of its channels is subtracted")
    parser.add_argument("labels", metavar="LABELS", help="a text file with one class name on each line")
    parser.add_argument("image", metavar="IMAGE")


def main(arguments: argparse.Namespace) -> None:
    model, mean = load(arguments.model, arguments.weights), read_mean(arguments.mean)
    shapes = [model.net.graph.edge(name, first=True).shape for name in model.net.inputs]
    if [len(shape) for shape in shapes] != [4] or shapes[0][1] not in (1, 3) or len(model.net.outputs) != 1:
        raise DefinitionError(
            f"{arguments.model}: it needs one input, of 1 or 3 channels, and one output, but has inputs of {shapes} "
            f"and {len(model.net.outputs)} outputs. jcaffe run takes other nets."
        )
    _, channels, height, width = shapes[0]
    if len(mean) != channels:
        raise DataError(f"{arguments.mean} has {len(mean)} channels, but the net's input has {channels}.")
    pixels = resize(read_image(arguments.image, colour=channels == 3), height, width).transpose(2, 0, 1)
    (output,) = model((pixels - mean.reshape(channels, -1).mean(1)[:, None, None])[None]).values()
    scores = np.asarray(output).ravel()
    names = fitted_names(read_class_names(arguments.labels), scores.size)
    print(f"---------- Prediction for {arguments.image} ----------")
    for label in np.argsort(-scores, kind="stable")[:5]:
        print(f'{scores[label]:.4f} - "{names[label] if names else label}"')
