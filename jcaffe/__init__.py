"""Caffe, reborn in JAX: a prototxt compiles to a pure function over a parameter pytree."""

from jcaffe.compiler.gradients import blob_grads, per_sample_grads
from jcaffe.compiler.model import Model, load
from jcaffe.compiler.net import Net, compile
from jcaffe.errors import DataError, DefinitionError, Error, WeightsError
from jcaffe.formats.definition import parse_net
from jcaffe.graph import Edge, Graph, Node
from jcaffe.layers import Blob, Call, Elementwise, Filler, Layer, layer
from jcaffe.padded import Padded

__all__ = [
    "Blob",
    "Call",
    "DataError",
    "DefinitionError",
    "Edge",
    "Elementwise",
    "Error",
    "Filler",
    "Graph",
    "Layer",
    "Model",
    "Net",
    "Node",
    "Padded",
    "WeightsError",
    "blob_grads",
    "compile",
    "layer",
    "load",
    "parse_net",
    "per_sample_grads",
]
