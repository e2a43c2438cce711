"""What the scripts share. They run under Caffe's Python 3.6 too, and write into the current folder."""

import os

import caffe
import numpy as np
from caffe.proto import caffe_pb2
from google.protobuf import text_format
from PIL import Image

DEPLOY = os.path.join(os.path.dirname(os.path.abspath(__file__)), "deploy.prototxt")
RANDOM = np.random.RandomState(0)


def show(label, array):
    """A few values that depend on all of the array and on its order."""
    flat = np.ravel(array).astype(float)
    values = [flat[0], flat.min(), flat.max(), np.mean(flat * np.cos(np.arange(flat.size)))]
    print(label, tuple(np.shape(array)), " ".join(format(value, ".6g") for value in values))


def randomise(net):
    for name, blobs in net.params.items():
        for blob in blobs:
            blob.data[...] = RANDOM.uniform(*(0.5, 1.5) if "norm" in name else (-0.3, 0.3), size=blob.data.shape)


def write_weights():
    net = caffe.Net(DEPLOY, caffe.TEST)
    show("default filler", net.params["fc"][0].data)
    randomise(net)
    net.save("small.caffemodel")
    return "small.caffemodel"


def write_image(height, width):
    Image.fromarray(RANDOM.randint(256, size=(height, width, 3)).astype(np.uint8)).save("picture.png")
    return "picture.png"


def definition():
    with open(DEPLOY) as file:
        return text_format.Merge(file.read(), caffe_pb2.NetParameter())


def write(path, message):
    with open(path, "w") as file:
        file.write(str(message))
    return path
