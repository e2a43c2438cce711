"""Caffe, reborn in JAX: a prototxt compiles to a pure function over a parameter pytree."""

import importlib
from types import ModuleType

from jcaffe import octree
from jcaffe.compiler.gradients import blob_grads, per_sample_grads
from jcaffe.compiler.model import Model, load
from jcaffe.compiler.net import Net, compile
from jcaffe.errors import DataError, DefinitionError, Error, WeightsError
from jcaffe.formats.definition import parse_net
from jcaffe.graph import Edge, Graph, Node
from jcaffe.layers import Blob, Call, Elementwise, Filler, Layer, Settings, layer
from jcaffe.netspec import L, NetSpec, P
from jcaffe.padded import Padded
from jcaffe.training.run import Run, train
from jcaffe.training.solver import Solver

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
    "L",
    "Layer",
    "Model",
    "Net",
    "NetSpec",
    "Node",
    "P",
    "Padded",
    "Run",
    "Settings",
    "Solver",
    "WeightsError",
    "blob_grads",
    "compile",
    "layer",
    "load",
    "octree",
    "parse_net",
    "per_sample_grads",
    "train",
]


def __getattr__(name: str) -> ModuleType:
    """These packages are imported on first use."""
    if name not in ("dnn", "export", "pycaffe", "view"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
