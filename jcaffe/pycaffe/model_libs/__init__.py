"""Provides the SSD fork's builders of nets. Each adds layers to a `NetSpec`, under the fork's names for them."""

# The fork's scripts get these too from `from caffe.model_libs import *`.
import os

from jcaffe import pycaffe as caffe
from jcaffe.pycaffe.model_libs.blocks import ConvBNLayer, UnpackVariable
from jcaffe.pycaffe.model_libs.inception import InceptionTower, InceptionV3Body
from jcaffe.pycaffe.model_libs.plain_nets import VGGNetBody, ZFNetBody
from jcaffe.pycaffe.model_libs.resnet import ResBody, ResNet101Body, ResNet152Body
from jcaffe.pycaffe.model_libs.ssd import CreateAnnotatedDataLayer, CreateMultiBoxHead
from jcaffe.pycaffe.net_spec import layers as L
from jcaffe.pycaffe.net_spec import params as P
from jcaffe.pycaffe.proto import caffe_pb2

__all__ = [
    "ConvBNLayer",
    "CreateAnnotatedDataLayer",
    "CreateMultiBoxHead",
    "InceptionTower",
    "InceptionV3Body",
    "L",
    "P",
    "ResBody",
    "ResNet101Body",
    "ResNet152Body",
    "UnpackVariable",
    "VGGNetBody",
    "ZFNetBody",
    "caffe",
    "caffe_pb2",
    "check_if_exist",
    "make_if_not_exist",
    "os",
]


def check_if_exist(path: str) -> bool:
    """Tells whether a file or folder exists."""
    return os.path.exists(path)


def make_if_not_exist(path: str) -> None:
    """Makes a folder and its parents, unless it is there."""
    os.makedirs(path, exist_ok=True)
